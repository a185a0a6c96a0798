"""A change to a program, as factors on the times in its trace."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from profmagic._trace.intervals import Intervals
from profmagic._trace.model import Floats, Ints


@dataclass(frozen=True, eq=False)
class Change:
    data: float = 1
    host: float = 1  # For the host's time outside the loader.
    # Device work, or on a CPU operators' own times.
    work: tuple[tuple[Ints, float | Floats], ...] = ()
    spans: tuple[tuple[Intervals, float], ...] = ()  # Parts of the host's time, operators included.
    # Calls that no longer wait for the device.
    unawaited: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    overlap: float = 0  # On a CPU: how far the host goes on while other threads compute, up to 1.

    def __or__(self, other: Change) -> Change:
        return Change(
            self.data * other.data,
            self.host * other.host,
            self.work + other.work,
            self.spans + other.spans,
            np.append(self.unawaited, other.unawaited),
            max(self.overlap, other.overlap),
        )

    def factors(self, count: int) -> Floats:
        """For each slice."""
        found = np.ones(count)
        for rows, factor in self.work:
            found[rows] *= factor
        return found

    def left_of(self, time: Intervals) -> float:
        """The share of that time which the factors of `spans` leave."""
        if not self.spans or not time.total_ns:
            return 1
        nothing, edges_ns = time.without(time), np.append(time.start_ns, time.end_ns)
        clock_ns = Change(spans=self.spans).host_clock(nothing, nothing, edges_ns)
        return float(np.diff(clock_ns.reshape(2, -1), axis=0).sum() / time.total_ns)

    def host_clock(self, loading: Intervals, left_out: Intervals, time_ns: Ints) -> Floats:
        """Where these instants fall on a clock that runs as much faster as the host's work does."""
        parts = [(loading, self.data), (left_out, 0), *self.spans]
        edges = (each for spans, _ in parts for each in (spans.start_ns, spans.end_ns))
        edges_ns = np.sort(np.concatenate([[0, time_ns.max(initial=0) + 1], *edges]))
        is_loading = loading.within(edges_ns[:-1], edges_ns[1:]) > 0
        rates = np.where(is_loading, 1.0, self.host)
        for spans, factor in parts:
            rates[spans.within(edges_ns[:-1], edges_ns[1:]) > 0] *= factor
        clock_ns = np.append(0, np.cumsum(np.diff(edges_ns) * rates))
        return np.asarray(np.interp(time_ns, edges_ns, clock_ns))
