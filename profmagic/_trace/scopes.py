"""The lines and modules of a trace, which lie on lanes of their own beside the operators."""

from __future__ import annotations

import numpy as np

from profmagic._trace.interning import follow
from profmagic._trace.intervals import Intervals
from profmagic._trace.model import NONE, ON_DEVICE, Flag, Ints, Kind, Mask, Trace
from profmagic._trace.nesting import enclosing, nearest, nearest_of

CLOCK_ERROR_NS = 10_000


def line_at(trace: Trace, time_ns: Ints) -> Ints:
    """The line's slice, or NONE. Threads do not matter: a backward pass runs on its own."""
    slices = trace.slices
    lines = np.flatnonzero(slices.kind == Kind.LINE)
    row = follow(lines, np.searchsorted(slices.start_ns[lines], time_ns, side="right") - 1)
    return np.where(time_ns < follow(slices.end_ns, row), row, NONE)


def location_at(trace: Trace, time_ns: Ints) -> Ints:
    """The row in `trace.locations` of the line that was running, or NONE."""
    return follow(trace.slices.location, line_at(trace, time_ns))


def around(
    trace: Trace, kind: Kind, lane: Ints, time_ns: Ints, until_ns: Ints | None = None
) -> Ints:
    """The innermost slice of a kind that was under way on each lane's thread, or NONE."""
    slices = trace.slices
    among = slices.kind == kind
    beside = {trace.lanes[each].thread: each for each in np.unique(slices.lane[among]).tolist()}
    # Our own lanes name no thread, and stand for any.
    partner = [beside.get(each.thread, beside.get(None, NONE)) for each in trace.lanes]
    partner.append(beside.get(None, NONE))
    return enclosing(
        slices, among, np.array(partner)[lane], time_ns, time_ns if until_ns is None else until_ns
    )


def host_side(trace: Trace, rows: Ints) -> Ints:
    """Each slice itself, or for device work the call that launched it, or NONE."""
    slices = trace.slices
    cause = np.where(slices.launch[rows] == NONE, slices.operator[rows], slices.launch[rows])
    return np.where(slices.of_kind(*ON_DEVICE)[rows], cause, rows)


def waiting_calls(trace: Trace) -> Mask:
    """A copy to the host, or from memory that is not pinned, holds up its caller too."""
    slices = trace.slices
    waits = slices.flagged(Flag.WAITS_FOR_DEVICE)
    copying = slices.launch[slices.flagged(Flag.TO_HOST | Flag.PAGEABLE)]
    waits[copying[copying != NONE]] = True
    return waits


def beside_the_program(trace: Trace) -> Mask:
    """For each slice: whether it is on a thread that computes while the program goes on, as XLA's
    do on a CPU. Such threads call nothing."""
    slices = trace.slices
    if trace.shows_waits or trace.accelerators:
        return np.zeros(len(slices), bool)
    calling = slices.lane[slices.of_kind(Kind.LABEL, Kind.PYTHON, Kind.LINE)]
    return np.asarray(~np.isin(slices.lane, calling) & ~slices.flagged(Flag.DATA_LOADING))


def while_lines_go_on(trace: Trace, beside: Intervals) -> Intervals:
    """The part of such threads' time in which a line of the user's does work of its own. A line
    that has them beside it for most of its time may only be waiting for them."""
    site, since_ns = trace.stays.site[:-1] + 1, trace.stays.since_ns
    steps = Intervals.covering(trace.steps.start_ns, trace.steps.end_ns)
    # Lines are also followed in the warm-up, of which the trace has no operators.
    beside_ns, seen_ns = (
        np.bincount(site, each.within(since_ns[:-1], since_ns[1:]))
        for each in (beside.without(steps.gaps()), steps)
    )
    goes_on = (beside_ns < seen_ns / 2)[site] & (site > 0)
    return beside.without(Intervals.covering(since_ns[:-1][goes_on], since_ns[1:][goes_on]).gaps())


def middle_ns(trace: Trace, rows: Ints) -> Ints:
    """Lines and modules are timed by another clock, so a slice's edges may stick out of them."""
    return (follow(trace.slices.start_ns, rows) + follow(trace.slices.end_ns, rows)) // 2


def module_of(trace: Trace, rows: Ints) -> Ints:
    """For host slices: the innermost module, in a backward pass that of the forward operator."""
    from_forward = forward_of(trace, rows)
    is_backward = np.append(trace.slices.flagged(Flag.BACKWARD), False)[rows]
    rows = np.where(is_backward | (from_forward != NONE), from_forward, rows)
    # An operator can have modules inside it, as a checkpoint does, so all of it must fit.
    slices, middle = trace.slices, middle_ns(trace, rows)
    reach_ns = np.maximum(follow(slices.duration_ns, rows) // 2 - CLOCK_ERROR_NS, 0)
    found = around(
        trace, Kind.MODULE, follow(slices.lane, rows), middle - reach_ns, middle + reach_ns
    )
    return np.where(rows == NONE, NONE, found)


def forward_of(trace: Trace, rows: Ints) -> Ints:
    """For host slices: the forward operator whose gradient they help to compute, or NONE."""
    slices = trace.slices
    return follow(slices.forward, nearest_of(slices.parent, backward_nodes(trace), rows))


def backward_nodes(trace: Trace) -> Mask:
    """The outermost slices that name a forward operator."""
    parent, is_linked = trace.slices.parent, trace.slices.forward != NONE
    return np.asarray(is_linked & (follow(nearest(parent, is_linked), parent) == NONE))
