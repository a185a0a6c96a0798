"""The load of the CPU and the GPU, and the memory in use, over the whole cell."""

from __future__ import annotations

import mmap
import os
import sys
from collections.abc import Callable
from time import perf_counter_ns

import psutil

from profmagic._capture.process.cpu import CpuClock, read_numbers, usable_cores
from profmagic._capture.process.gpu import GpuMeter
from profmagic._faults import tolerating
from profmagic._trace.ledger import Load

_MOST_READINGS = 2000
_MACHINE_CORES = os.cpu_count() or 1
_SHORTEST_NS = 50_000_000  # The system counts some CPU time in ticks of 10 ms.


class LoadLog:
    def __init__(self, allocated_bytes: Callable[[], int | None]) -> None:
        self.readings: list[Load] = []  # Times are by `perf_counter_ns`.
        self.cores = usable_cores()
        self._allocated_bytes = allocated_bytes
        self._process, self._cpu, self._gpu = psutil.Process(), CpuClock(), GpuMeter()
        self._cpu_s = self._cpu.seconds()
        self._began_ns = self._read_ns = perf_counter_ns()
        self._spacing_ns = 0  # Of the readings that are kept. It grows as they are thinned.

    def read(self) -> None:
        cpu_s, now_ns = self._cpu.seconds(), perf_counter_ns()
        allocated_bytes = self._allocated_bytes()
        span_ns = now_ns - self._read_ns
        # A child that is found late brings more time than fits. The rest goes to the next reading.
        used_s = min(max(cpu_s - self._cpu_s, 0), span_ns / 1e9 * _MACHINE_CORES)
        cores = used_s * 1e9 / span_ns if span_ns >= _SHORTEST_NS else None
        self._read_ns, self._cpu_s = now_ns, self._cpu_s + used_s
        gpu_share = self._gpu.share() if allocated_bytes else None
        self._keep(Load(now_ns, cores, gpu_share, self.process_bytes(), allocated_bytes))

    def process_bytes(self) -> int | None:
        """Resident memory, without that of child processes."""
        with tolerating(psutil.Error, OSError):
            if sys.platform == "linux":  # Several times as quick as psutil.
                return read_numbers("/proc/self/statm")[1] * mmap.PAGESIZE
            return self._process.memory_info().rss
        return None

    def close(self) -> None:
        self._gpu.close()

    def _keep(self, reading: Load) -> None:
        self._add(self.readings, reading)
        if len(self.readings) > _MOST_READINGS:
            self._spacing_ns = 2 * (reading.time_ns - self._began_ns) // _MOST_READINGS
            thinned: list[Load] = []
            for each in self.readings:
                self._add(thinned, each)
            self.readings = thinned

    def _add(self, readings: list[Load], new: Load) -> None:
        """The last reading takes in new ones until it spans the spacing."""
        since_ns = readings[-2].time_ns if len(readings) > 1 else self._began_ns
        if not readings or readings[-1].time_ns - since_ns >= self._spacing_ns:
            readings.append(new)
            return
        last = readings[-1]
        weight = (new.time_ns - last.time_ns) / (new.time_ns - since_ns)
        cores = _mean(last.cpu_cores, new.cpu_cores, weight)
        gpu_share = _mean(last.gpu_share, new.gpu_share, weight)
        readings[-1] = Load(new.time_ns, cores, gpu_share, new.process_bytes, new.allocated_bytes)


def _mean(first: float | None, second: float | None, second_weight: float) -> float | None:
    if first is None or second is None:
        return second if first is None else first
    return first + (second - first) * second_weight
