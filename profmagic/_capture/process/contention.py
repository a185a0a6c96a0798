"""How much of its time the process spent waiting for a core. Only Linux tells."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from time import perf_counter_ns


class Contention:
    def __init__(self) -> None:
        self._began_ns, self._waits_ns = perf_counter_ns(), _waits_ns()

    def share(self) -> float | None:
        """Since this was made, for the thread that waited most."""
        waits_ns = (ns - self._waits_ns.get(thread, 0) for thread, ns in _waits_ns().items())
        most_ns = max(waits_ns, default=None)
        return most_ns and round(most_ns / (perf_counter_ns() - self._began_ns), 3)


def _waits_ns() -> dict[str, int]:
    found = {}
    with suppress(OSError):
        for task in Path("/proc/self/task").iterdir():
            with suppress(OSError, IndexError, ValueError):
                found[task.name] = int((task / "schedstat").read_bytes().split()[1])
    return found
