"""How much of its time the process spent waiting for a core. Only Linux tells."""

from __future__ import annotations

from pathlib import Path
from time import perf_counter_ns

from profmagic._capture.process.cpu import read_numbers
from profmagic._faults import tolerating


class Contention:
    def __init__(self) -> None:
        self._began_ns, self._waits_ns = perf_counter_ns(), _waits_ns()

    def share(self) -> float | None:
        """Since this was made, for the thread that waited most."""
        waits_ns = (ns - self._waits_ns.get(thread, 0) for thread, ns in _waits_ns().items())
        span_ns = perf_counter_ns() - self._began_ns
        return round(max(waits_ns, default=0) / span_ns, 3) if self._waits_ns else None


def core_wait_ns(schedstat: str = "/proc/thread-self/schedstat") -> int:
    """One thread's so far."""
    with tolerating(OSError, IndexError, ValueError):
        return read_numbers(schedstat)[1]
    return 0


def _waits_ns() -> dict[Path, int]:
    with tolerating(OSError):
        return {
            each: core_wait_ns(str(each)) for each in Path("/proc/self/task").glob("*/schedstat")
        }
    return {}
