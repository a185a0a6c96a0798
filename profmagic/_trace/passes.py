"""Where autograd's backward passes begin and end."""

from __future__ import annotations

import numpy as np

from profmagic._trace.intervals import Intervals
from profmagic._trace.model import Flag, Kind, Slices


def backward_passes(slices: Slices) -> Intervals:
    """A pass is a run of nodes with no other operator between them."""
    nodes = Intervals.of(slices, slices.flagged(Flag.BACKWARD))
    others = slices.of_kind(Kind.OPERATOR) & ~slices.flagged(
        Flag.BACKWARD | Flag.COMMUNICATION | Flag.FRAMING
    )
    others_ns = np.sort(slices.start_ns[others])
    between = np.searchsorted(others_ns, nodes.start_ns[1:]) - np.searchsorted(
        others_ns, nodes.end_ns[:-1]
    )
    count = len(nodes.start_ns)
    return Intervals(
        nodes.start_ns[np.append(True, between)[:count] > 0],
        nodes.end_ns[np.append(between, True)[:count] > 0],
    )


def closures(slices: Slices) -> Intervals:
    """An optimizer that is given a closure, as by Lightning, first runs all of a training step up
    to the end of its backward pass."""
    stepping = Intervals.of(slices, slices.flagged(Flag.OPTIMIZER))
    ends_ns = np.append(backward_passes(slices).end_ns, 2**62)
    first_end_ns = ends_ns[np.searchsorted(ends_ns, stepping.start_ns, side="right")]
    has_one = first_end_ns <= stepping.end_ns
    return Intervals(stepping.start_ns[has_one], first_end_ns[has_one])
