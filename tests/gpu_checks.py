"""What the checks in `gpu/` share: their kernels, and the report of what they compared."""

from support import PRELUDE, Kernel

_HELPERS = """
import gc
from torch.utils.data import DataLoader, Dataset
ON_GPU = DEVICE == "cuda"

def sync():
    if ON_GPU:
        torch.cuda.synchronize()

def calibrate():
    '''A GPU sleeps by its clock cycles, whose rate settles only under load.'''
    global cycles_per_ms
    for _ in range(3 * ON_GPU):
        began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        began.record(); torch.cuda._sleep(10**8); ended.record(); sync()
        cycles_per_ms = 10**8 / began.elapsed_time(ended)

def busy(ms):
    '''Keeps the device busy. On a GPU the host goes on at once.'''
    torch.cuda._sleep(int(ms * cycles_per_ms)) if ON_GPU else time.sleep(ms / 1000)

def wall_us(code):
    sync(); began = time.perf_counter()
    exec(code, globals())
    sync()
    return (time.perf_counter() - began) * 1e6

class Slow(Dataset):
    def __init__(self, count, ms): self.count, self.ms = count, ms
    def __len__(self): return self.count
    def __getitem__(self, index):
        time.sleep(self.ms / 1000)
        return torch.ones(7)
"""
# On a CPU these run beside other tests, and only show that the checks work.
_SHARE_ON_A_CPU = 1.0


def start_kernel(folder, device, **environment):
    if device == "cuda":  # With an environment it is not forked, and so is as cold as a user's.
        environment.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    return Kernel(folder, f"{PRELUDE}DEVICE = {device!r}\n{_HELPERS}", **environment)


class Checks:
    """One test's comparisons. Leaving the `with` block reports them, and fails if any did."""

    def __init__(self, name, folder, device):
        self.folder, self._name, self._device = folder, name, device
        self._rows, self._failures = [], []

    def same(self, what, ours, truth):
        self._add(what, ours, truth, ours == truth)

    def near(self, what, ours, truth, share):
        is_near = ours is not None and truth / (1 + share) <= ours <= truth * (1 + share)
        self._add(f"{what}, within {share:.0%}", ours, truth, is_near)

    def time(self, what, ours_us, truth_us, share=0.1):
        self.near(f"{what} (µs)", ours_us, truth_us, self._allowed(share))

    def no_slower(self, what, ours, truth, share=0.1):
        most = truth * (1 + self._allowed(share))
        self._add(f"{what}, at most {most:.3g}", ours, truth, ours <= most)

    def note(self, what, value):
        self._rows.append((what, value, "", ""))

    def _allowed(self, share):
        return share if self._device == "cuda" else _SHARE_ON_A_CPU

    def _add(self, what, ours, truth, passed):
        self._rows.append((what, ours, truth, "ok" if passed else "**FAILED**"))
        if not passed:
            self._failures.append(f"{what}: {ours} where the answer is {truth}")

    def __enter__(self):
        return self

    def __exit__(self, kind, error, _):
        if error is not None:
            self._rows.append(("The check did not finish", repr(error), "", "**FAILED**"))
        rows = [("What", "Got", "Answer", "Result"), ("---",) * 4, *self._rows]
        table = "".join(f"| {' | '.join(map(_cell, row))} |\n" for row in rows)
        with (self.folder / "report.md").open("a", encoding="utf-8") as report:
            report.write(f"\n## {self._name}\n\n{table}")
        if error is None:
            assert self._rows, "it compared nothing"
            assert not self._failures, "\n".join(self._failures)


def _cell(value):
    text = f"{value:,.{0 if abs(value) >= 100 else 3}f}" if type(value) is float else str(value)
    return " ".join(text.replace("|", "\\|").split())[:200]
