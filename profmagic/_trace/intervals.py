"""Sets of time, for questions such as "how long was the device busy, and not computing?"."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from profmagic._trace.model import Ints, Mask, Slices

_EARLIEST_NS, _LATEST_NS = -(2**61), 2**62  # Their difference fits 64 bits.


@dataclass(frozen=True)
class Intervals:
    """Sorted, disjoint, half-open intervals."""

    start_ns: Ints
    end_ns: Ints

    @classmethod
    def covering(cls, start_ns: Ints, end_ns: Ints) -> Intervals:
        """The union of intervals that come in any order and may overlap."""
        if not len(start_ns):
            return cls(start_ns, end_ns)
        order = np.argsort(start_ns, kind="stable")
        start_ns, reach_ns = start_ns[order], np.maximum.accumulate(end_ns[order])
        opens = np.append(True, start_ns[1:] > reach_ns[:-1])
        return cls(start_ns[opens], reach_ns[np.append(opens[1:], True)])

    @classmethod
    def of(cls, slices: Slices, rows: Mask | Ints) -> Intervals:
        return cls.covering(slices.start_ns[rows], slices.end_ns[rows])

    def __or__(self, other: Intervals) -> Intervals:
        return self.covering(
            np.append(self.start_ns, other.start_ns), np.append(self.end_ns, other.end_ns)
        )

    def without(self, other: Intervals) -> Intervals:
        kept = (self.gaps() | other).gaps()
        is_some = kept.end_ns > kept.start_ns
        return Intervals(kept.start_ns[is_some], kept.end_ns[is_some])

    def gaps(self) -> Intervals:
        """All time that this set leaves out, also before 0, where the warm-up lies."""
        return Intervals(np.append(_EARLIEST_NS, self.end_ns), np.append(self.start_ns, _LATEST_NS))

    @property
    def total_ns(self) -> int:
        return int((self.end_ns - self.start_ns).sum())

    def within(self, start_ns: Ints, end_ns: Ints) -> Ints:
        """How much of this set lies inside each of the given spans."""
        return self._before(end_ns) - self._before(start_ns)

    def _before(self, time_ns: Ints) -> Ints:
        if not len(self.start_ns):
            return np.zeros(len(time_ns), np.int64)
        through = np.cumsum(self.end_ns - self.start_ns)
        last = np.searchsorted(self.start_ns, time_ns, side="right") - 1
        return np.where(last < 0, 0, through[last] - np.maximum(self.end_ns[last] - time_ns, 0))
