"""Keeps a recording within its share of memory.

No profiler says how much it holds, and the process's size also counts the user's tensors. So
this only estimates, from two upper bounds: how much the process has grown, and how much a
profiler could have gathered in the time that the program was not inside a long native call.
When the estimate passes the limit, the session stops, measures the real trace, and goes on if
the alarm was false. From then on it knows what this program's mix of calls gathers, and charges
the worst case only for time in which the calls are shorter than they were.
"""

from __future__ import annotations

import ctypes
import sys
import zipfile
from contextlib import suppress
from pathlib import Path
from time import perf_counter

import psutil

_MB = 10**6
_DEFAULT_BYTES = 2000 * _MB

# The largest measured with torch 2.6 and 2.13, on operators of about 2 µs. Stopping needs 7 to
# 16 times what recording did, and 6 to 9 times the size of the exported text.
_PEAK_PER_RECORDED_BYTE = 16
_PEAK_PER_EXPORTED_BYTE = 9
_FASTEST_BYTES_PER_S = 500 * _MB
# Plain Python always answers promptly and records nothing. Without a cap on what counts as usual,
# it would hide the cost of tiny operators that come after it.
_MOST_USUAL_PROMPTNESS, _PROMPTNESS_MARGIN = 0.6, 0.15
_RATE_MARGIN = 2


def cost_of_file(path: Path) -> int:
    size_bytes = path.stat().st_size
    with path.open("rb") as file:
        if file.read(4) == b"PK\3\4":
            size_bytes = sum(each.file_size for each in zipfile.ZipFile(file).infolist())
    return size_bytes * _PEAK_PER_EXPORTED_BYTE


def release_freed_memory() -> None:
    """glibc keeps nearly all that a stopped profiler frees, unless asked."""
    if sys.platform == "linux":
        with suppress(AttributeError, OSError):
            ctypes.CDLL(None).malloc_trim(0)


class Budget:
    def __init__(self, megabytes: float | None) -> None:
        free_bytes = psutil.virtual_memory().available
        self.total_bytes = int(
            megabytes * _MB if megabytes else min(_DEFAULT_BYTES, free_bytes / 4)
        )
        self._process = psutil.Process()
        self.watching = False
        self._spent_bytes = 0
        self._lowest_bytes = 0
        self._held_bytes = 0.0
        self._began_at = self._sampled_at = self._ended_at = 0.0
        self._answers = [0, 0]  # Slow ones and prompt ones.
        self._usual_promptness = self._usual_bytes_per_s = self._unusual_bytes = 0.0

    def watch(self, spent_bytes: int) -> None:
        self._spent_bytes, self._held_bytes, self._unusual_bytes = spent_bytes, 0, 0
        self._lowest_bytes, self._answers = self._process.memory_info().rss, [0, 0]
        self._began_at = self._sampled_at = perf_counter()
        self.watching = True

    def rest(self) -> None:
        self.watching, self._ended_at = False, perf_counter()

    def learn(self, cost_bytes: int) -> None:
        """From what the recording that has just ended really cost."""
        if asked := sum(self._answers):
            promptness = self._answers[True] / asked + _PROMPTNESS_MARGIN
            self._usual_promptness = min(promptness, _MOST_USUAL_PROMPTNESS)
            rate = cost_bytes / _PEAK_PER_RECORDED_BYTE / (self._ended_at - self._began_at)
            self._usual_bytes_per_s = max(self._usual_bytes_per_s, rate * _RATE_MARGIN)

    def sample(self, is_prompt: bool | None) -> None:
        """`is_prompt` is False inside a long native call, and None if that was not asked."""
        size_bytes, now = self._process.memory_info().rss, perf_counter()
        self._lowest_bytes = min(self._lowest_bytes, size_bytes)
        grown_bytes, usual = size_bytes - self._lowest_bytes, self._usual_promptness
        if is_prompt is not None:
            self._answers[is_prompt] += 1
        excess = ((is_prompt is not False) - usual) / (1 - usual)
        gathered = (now - self._sampled_at) * _FASTEST_BYTES_PER_S * excess
        self._unusual_bytes = min(max(self._unusual_bytes + gathered, 0), grown_bytes)
        usual_bytes = (now - self._began_at) * self._usual_bytes_per_s
        self._held_bytes = min(self._unusual_bytes + usual_bytes, grown_bytes)
        self._sampled_at = now

    @property
    def share_used(self) -> float:
        """An estimate that errs on the high side."""
        if not self.watching:
            return 0
        return (self._spent_bytes + self._held_bytes * _PEAK_PER_RECORDED_BYTE) / self.total_bytes

    def is_spent(self, spent_bytes: int) -> bool:
        # Going on for the last tenth would mean stopping again at once.
        return spent_bytes >= 0.9 * self.total_bytes
