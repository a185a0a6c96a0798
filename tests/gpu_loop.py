"""A whole training loop on a made-up clock, with a host, a loader's workers and a GPU.

It shares nothing with the product's replay, so acting it out again with a fix checks a saving.
"""

from random import Random

from ledgers import MS, Cell
from msgspec import structs
from traces import launched, span

from profmagic._trace.ledger import Activity, Loader

STEPS, _QUEUE, _KERNELS = 120, 4, 5
_MOST_STEPS_AHEAD = 8  # Then the queue of launches is full.
_WITH_THE_PROFILER = 1.3  # The host launches so much more slowly.
_SOURCE = """
    for x in loader:
        learn(x)
        measure(x)
        if logs: loss.item()
        if due: save()
"""


class GpuLoop:
    def __init__(
        self,
        device_ms,
        batch_ms=0,
        workers=2,
        python_ms=0,
        saving_ms=0,
        reads_every=STEPS,
        host_ms=10,
        unevenness=0,
    ):
        """The loader delivers a batch in `batch_ms`, and the host launches a step in `host_ms`.
        Steps that are not recorded have more or less work, by a share up to `unevenness`."""
        random = Random(0)
        self._cell = cell = Cell(_SOURCE)
        self._workers, self._batch_ns = workers, batch_ms * MS
        self._asked_ns, self._free_ns = [0] * _QUEUE, [0] * workers
        self._waits_ns, self._device_ns = [], []
        self._done_ns, ends_ns = 0, [0]
        for n in cell.loop(1, STEPS):
            paused_ns = self._pause() if n in (1, 7) else 0
            self._fetch(n)
            size = 1 + unevenness * random.uniform(-1, 1) * (n > 7)
            slowness = _WITH_THE_PROFILER if n in cell.recorded else 1
            self._launch(n, host_ms * size * slowness, device_ms * size)
            self._wait(2, ends_ns[max(n - _MOST_STEPS_AHEAD, 0)])
            cell.run(3, python_ms, "python")
            if (n + 1) % reads_every == 0:
                self._read(n, 4)
            if saving_ms and n % 20 == 9:
                self._read(n, 5)
                cell.run(5, saving_ms, "idle", goes_on=True)
            cell.step(by_a_statement=False)
            ends_ns.append(max(cell.now_ns, self._done_ns))
            self._device_ns.append(ends_ns[-1] - ends_ns[-2] - paused_ns)
        self.total_ms = sum(self._device_ns) / MS
        self.step_ms = sum(self._device_ns[20:]) / MS / (STEPS - 20)

    def _pause(self):
        """As the profiler starts or stops. The wait for the device is the program's own time."""
        self._wait(1, self._done_ns)
        with self._cell.doing(Activity.RECORDING):
            self._cell.run(1, 300)
        return 300 * MS

    def _fetch(self, n):
        cell, wait_ns = self._cell, self._batch_ns
        if workers := self._workers:
            begun_ns = max(self._free_ns[n % workers], self._asked_ns.pop(0))
            self._free_ns[n % workers] = begun_ns + workers * self._batch_ns
            wait_ns = max(self._free_ns[n % workers] - cell.now_ns, 0) + MS // 10
        cell.fetch(1, wait_ns / MS, "idle" if workers else "python")
        self._asked_ns.append(cell.now_ns)
        self._waits_ns.append(wait_ns)

    def _launch(self, n, host_ms, device_ms):
        cell, kernel_ns = self._cell, round(device_ms * MS / _KERNELS)
        for each in range(_KERNELS):
            at_ns = cell.now_ns + 10_000
            start_ns = max(at_ns + 8000, self._done_ns + 1000)
            self._done_ns = start_ns + kernel_ns
            if n in cell.recorded or (n + 1 in cell.recorded):
                times_us = _on_the_trace(at_ns), _on_the_trace(start_ns), kernel_ns / 1000
                cell.events += launched("gemm", n * _KERNELS + each, *times_us)
            cell.run(2, host_ms / _KERNELS, goes_on=each > 0)

    def _wait(self, line, until_ns):
        if until_ns > self._cell.now_ns:
            self._cell.run(line, (until_ns - self._cell.now_ns) / MS, "idle", goes_on=True)

    def _read(self, n, line):
        cell, began_ns = self._cell, self._cell.now_ns
        cell.run(line, 0.05, "idle")
        self._wait(line, self._done_ns + 5000)
        if n in cell.recorded:
            times_us = _on_the_trace(began_ns) + 25, (cell.now_ns - began_ns) / 1000 - 26
            cell.events.append(span("cuda_runtime", "cudaStreamSynchronize", *times_us))

    def profile(self, folder):
        cell, workers, waits_ns = self._cell, self._workers, self._waits_ns
        counts = 1, STEPS, sum(waits_ns), waits_ns[0]
        making_ns = max(workers * self._batch_ns, 1) if workers else None
        cell.loaders = [Loader(0, workers, False, _QUEUE * bool(workers), *counts, making_ns)]
        log = cell.ledger().steps
        rows = [
            structs.replace(row, device_ns=device_ns, is_disturbed=1 <= row.number <= 7)
            for row, device_ns in zip(log.rows, self._device_ns, strict=True)
        ]
        return cell.profile(folder, steps=structs.replace(log, rows=rows))


def _on_the_trace(time_ns):
    return 1000 + time_ns / 1000
