"""Links device work to its launch, and backward operators to forward ones."""

from __future__ import annotations

import numpy as np

from profmagic._readers.draft import Table
from profmagic._trace.interning import follow, lookup
from profmagic._trace.model import NONE, ON_DEVICE, Flag, Ints, Kind, Mask, Slices, is_any_of
from profmagic._trace.nesting import enclosing


def link_device_work(spans: Table) -> None:
    """Turns the columns `correlation` and `external_id` into `launch` and `operator`."""
    kind, start_ns, end_ns = spans["kind"], spans["start_ns"], spans["end_ns"]
    correlation, external_id = spans.pop("correlation"), spans.pop("external_id")
    spans["launch"], spans["operator"] = (np.full(len(kind), NONE, np.int32) for _ in range(2))

    def first_with(ids: Ints, among: Mask, rows: Ints) -> Ints:
        """For each row, the earliest and outermost span `among` with the same id, or NONE."""
        others = np.flatnonzero(among) if len(rows) else rows
        others = others[np.lexsort((-end_ns[others], start_ns[others]))]
        return follow(others, lookup(ids[others], ids[rows]))

    # A driver call can share its correlation with the runtime call around it.
    work = np.flatnonzero(is_any_of(kind, ON_DEVICE))
    launch = first_with(correlation, (kind == Kind.RUNTIME) & (correlation != NONE), work)
    spans["launch"][work] = launch
    launched = launch != NONE
    spans["flags"][work[launched]] |= spans["flags"][launch[launched]] & Flag.GRAPH.value

    # "External id" is often a mere copy of the correlation, and then names the wrong operator.
    genuine = (external_id[work] != 0) & (external_id[work] != correlation[work])
    orphans = work[~launched & genuine]
    owner = first_with(external_id, kind == Kind.OPERATOR, orphans)
    spans["operator"][orphans] = np.where(start_ns[owner] <= end_ns[orphans], owner, NONE)


def link_backward(
    slices: Slices, sequence: Ints, is_backward: Mask, flows: Table, is_start: Mask
) -> None:
    """Follows flows where there are any, and sequence numbers where those are unambiguous."""
    is_operator = slices.kind == Kind.OPERATOR
    numbered = is_operator & (sequence != NONE)
    backward = np.flatnonzero(numbered & is_backward)
    # Of the operators that share a number, the last one made the backward node.
    forward = np.flatnonzero(numbered & ~is_backward)[::-1]
    _flag_graph_builders(slices, sequence, forward[::-1])
    slices.forward[backward] = _by_sequence(slices, sequence, forward, backward)

    ends = enclosing(slices, is_operator, flows["lane"], flows["time_ns"], flows["time_ns"])
    ends = _numbered_at_same_start(slices, numbered, ends)
    source = follow(ends[is_start], lookup(flows["id"][is_start], flows["id"][~is_start]))
    target = ends[~is_start]
    linked = (source != NONE) & (target != NONE)
    slices.forward[target[linked]] = source[linked]


def _flag_graph_builders(slices: Slices, sequence: Ints, forward: Ints) -> None:
    """A thread's number goes up with each node that autograd makes, and else stands still."""
    this, following = forward[:-1], forward[1:]
    made_one = (slices.lane[this] == slices.lane[following]) & (
        sequence[this] < sequence[following]
    )
    slices.flags[this[made_one]] |= Flag.BUILDS_GRAPH.value


def _by_sequence(slices: Slices, sequence: Ints, forward: Ints, backward: Ints) -> Ints:
    """Each thread counts for itself, so a number that two threads used says nothing."""
    last = follow(forward, lookup(sequence[forward], sequence[backward]))
    first = follow(forward[::-1], lookup(sequence[forward[::-1]], sequence[backward]))
    certain = follow(slices.lane, last) == follow(slices.lane, first)
    return np.where(
        certain & (follow(slices.start_ns, last) < slices.start_ns[backward]), last, NONE
    )


def _numbered_at_same_start(slices: Slices, numbered: Mask, rows: Ints) -> Ints:
    """With whole microseconds, a flow's time can also be the start of an inner operator."""
    rows = rows.copy()
    moving = np.flatnonzero(rows != NONE)
    while len(moving):
        parent = slices.parent[rows[moving]]
        same_start = (parent != NONE) & (slices.start_ns[parent] == slices.start_ns[rows[moving]])
        climbs = same_start & ~numbered[rows[moving]]
        moving = moving[climbs]
        rows[moving] = parent[climbs]
    return rows
