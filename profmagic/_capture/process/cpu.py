"""The CPU time of this process and its children, read cheaply enough to follow it over time.

A thread that reads a file must win the GIL back from the program afterwards. So this never lists
the machine's processes, and on Linux it asks a clock instead of a file.
"""

from __future__ import annotations

import math
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

_SEARCHED_PER_READING = 4  # Processes, on average. Each costs the reading of a file.
_QUOTAS = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))  # cgroups 2 and 1.


def usable_cores() -> int | None:
    """A container may be allowed fewer than it sees."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for files in _QUOTAS:
        with suppress(OSError, ValueError):  # Without a limit, the quota is "max" or -1.
            text = " ".join(Path("/sys/fs/cgroup", each).read_text("ascii") for each in files)
            quota, period = map(int, text.split())
            if cores and quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores


class CpuClock:
    def __init__(self) -> None:
        self._readings = 0
        self._living_s: dict[int, float] = {}  # By process id.
        self._gone_s = 0.0  # What children had used when they were last seen.
        self._awaited_before_s = _awaited_s()

    def seconds(self) -> float:
        """Only differences have a meaning."""
        children = {*self._living_s, *_workers()}
        if self._readings % (1 + len(children) // _SEARCHED_PER_READING) == 0:
            children.update(_descendants(os.getpid()))
        self._readings += 1
        awaited_s = _awaited_s() - self._awaited_before_s
        living_s = {pid: used_s for pid in children if (used_s := _used_s(pid)) is not None}
        self._gone_s += sum(used_s for pid, used_s in self._living_s.items() if pid not in living_s)
        self._living_s = living_s
        # Each count of ended children misses some: the short-lived, or those that others awaited.
        return time.process_time() + sum(living_s.values()) + max(self._gone_s, awaited_s)


def read_numbers(path: str) -> list[int]:
    """From a short file, with a third of the system calls that `open` would make."""
    file = os.open(path, os.O_RDONLY)
    try:
        return [*map(int, os.read(file, 4096).split())]
    finally:
        os.close(file)


def _awaited_s() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _workers() -> list[int]:
    """`active_children` would also collect those that have ended, which is up to the program."""
    processes = list(getattr(sys.modules.get("multiprocessing.process"), "_children", ()))
    return [handle.pid for each in processes if (handle := each._popen)]


def _descendants(pid: int) -> list[int]:
    """Those that main threads started. Only Linux tells."""
    try:
        children = read_numbers(f"/proc/{pid}/task/{pid}/children")
    except OSError:
        return []
    return children + [each for child in children for each in _descendants(child)]


def _used_s(pid: int) -> float | None:
    with suppress(OSError, psutil.Error):
        if sys.platform == "linux":
            return time.clock_gettime(~pid << 3 | 2)  # The id that clock_getcpuclockid gives.
        return float(sum(psutil.Process(pid).cpu_times()[:2]))
    return None
