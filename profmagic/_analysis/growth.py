"""Memory over the whole cell: whether it was still growing at the end, and since when."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from profmagic._analysis.history import History
from profmagic._trace.model import Floats, Ints

_TAILS = (1, 0.5, 0.25)  # The shares of the steps, up to the last, in which growth is looked for.
_PARTS = 3  # Of a tail. Memory must grow in each.


class Levels(NamedTuple):
    """At the ends of the steps that ran after the profiler, which holds memory of its own."""

    time_ns: Ints
    step: Ints
    size: Floats


class Growth(NamedTuple):
    since_ns: float
    first_step: int
    first: float  # Bytes.
    last_step: int
    last: float

    @property
    def size(self) -> float:
        return self.last - self.first

    @property
    def rise(self) -> float:
        """In each step."""
        return self.size / max(self.last_step - self.first_step, 1)


def levels(history: History, size: Floats) -> Levels:
    """`size` has a value for each row."""
    since_ns = history.end_ns[history.is_disturbed].max(initial=0)
    kept = (history.end_ns > since_ns) & (history.number > 0) & ~np.isnan(size)
    kept &= history.is_memory_new  # Repeated readings would make steady growth look like stairs.
    step = history.number + history.count - 1
    return Levels(history.end_ns[kept], step[kept], size[kept])


def growth(readings: Levels, least_bytes: int) -> Growth | None:
    step = readings.step
    if len(step) <= _PARTS:
        return None
    kept = np.minimum.accumulate(readings.size[::-1])[::-1]  # What is never given back.
    for tail in _TAILS:
        edges = np.linspace(step[-1] - tail * (step[-1] - step[0]), step[-1], _PARTS + 1)
        at = np.searchsorted(step, edges, side="right") - 1
        at[0] = max(at[0], 0)
        rises, steps = np.diff(kept[at]), np.diff(step[at])
        if steps.min() < 1 or rises.sum() <= 0:
            continue
        slope = rises.sum() / steps.sum()
        # What an epoch gathers and then lets go of reaches the same height each time.
        is_a_record = kept[-1] - readings.size[: at[0] + 1].max() >= rises.sum() / 2
        if is_a_record and np.all(rises / steps >= slope * 2 / 3):
            first = int(np.argmin(kept - step * slope / 2))
            if kept[-1] - kept[first] > 1.3 * slope * (step[-1] - step[first]):
                first = at[0]  # Until then it grew faster, as it does while warming up.
            found = Growth(readings.time_ns[first], step[first], kept[first], step[-1], kept[-1])
            return found if found.size >= least_bytes else None
    return None
