"""Lays slices out in rows, within which none overlap."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from profmagic._analysis.tables import Groups
from profmagic._trace.model import Ints, Trace
from profmagic._trace.nesting import depths

_MOST_SUBROWS = 64


@dataclass(frozen=True)
class Rows:
    of_slice: Ints
    lane: Ints  # Of each row.
    order: Ints  # The slices by row, then start.


def lay_out(trace: Trace) -> Rows:
    slices = trace.slices
    depth = depths(slices.parent)
    level = Groups.by(slices.lane, depth).of_row
    rows = Groups.by(level, _subrows(level, slices.start_ns, slices.end_ns))
    return Rows(rows.of_row, slices.lane[rows.first], np.argsort(rows.of_row, kind="stable"))


def _subrows(level: Ints, start_ns: Ints, end_ns: Ints) -> Ints:
    """Kernels overlap on a stream. Each pass keeps those that start after all before them end."""
    subrow = np.zeros(len(level), np.int32)
    waiting = np.argsort(level, kind="stable")
    earlier, later = waiting[:-1], waiting[1:]
    if not np.any((level[earlier] == level[later]) & (start_ns[later] < end_ns[earlier])):
        return subrow
    # Ranks of the times, so that adding the level cannot overflow.
    times = np.unique(np.concatenate([start_ns, end_ns]), return_inverse=True)[1]
    start, end = times.reshape(2, -1) + level * len(times)
    for _ in range(_MOST_SUBROWS):
        reach = np.maximum.accumulate(end[waiting])
        waiting = waiting[1:][start[waiting[1:]] < reach[:-1]]
        if not len(waiting):
            break
        subrow[waiting] += 1
    return subrow
