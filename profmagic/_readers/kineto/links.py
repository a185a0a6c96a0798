"""Links device work to its launch and operator, and backward operators to forward ones."""

from __future__ import annotations

import numpy as np

from profmagic._readers.kineto.columns import Table
from profmagic._trace.interning import follow, lookup
from profmagic._trace.model import NONE, ON_DEVICE, Flag, Ints, Kind, Mask, Slices
from profmagic._trace.nesting import enclosing


def link_device_work(slices: Slices, spans: Table) -> None:
    work = np.flatnonzero(slices.of_kind(*ON_DEVICE))
    correlation, external_id = spans["correlation"], spans["external_id"]
    calls = np.flatnonzero((slices.kind == Kind.RUNTIME) & (correlation != NONE))
    # A driver call can share its correlation with the runtime call around it, which comes first.
    launch = follow(calls, lookup(correlation[calls], correlation[work]))
    slices.launch[work] = launch

    launched, launch = work[launch != NONE], launch[launch != NONE]
    is_operator = slices.kind == Kind.OPERATOR
    slices.operator[launched] = enclosing(
        slices, is_operator, slices.lane[launch], slices.start_ns[launch], slices.end_ns[launch]
    )
    slices.flags[launched] |= slices.flags[launch] & int(Flag.GRAPH)

    # "External id" is often a mere copy of the correlation, and then names the wrong operator.
    genuine = (external_id[work] != 0) & (external_id[work] != correlation[work])
    orphans = work[(slices.launch[work] == NONE) & genuine]
    operators = np.flatnonzero(is_operator)
    owner = follow(operators, lookup(external_id[operators], external_id[orphans]))
    in_order = follow(slices.start_ns, owner) <= slices.end_ns[orphans]
    slices.operator[orphans] = np.where(in_order, owner, NONE)

    # The operator around a graph launch has the whole graph's inputs, not each kernel's.
    inputs = follow(slices.inputs, slices.operator[work])
    slices.inputs[work] = np.where(slices.flagged(Flag.GRAPH)[work], NONE, inputs)


def link_backward(slices: Slices, spans: Table, flows: Table, is_start: Mask) -> None:
    """Follows flows where there are any, and sequence numbers where those are unambiguous."""
    is_operator = slices.kind == Kind.OPERATOR
    numbered = is_operator & (spans["sequence"] != NONE)
    backward = np.flatnonzero(numbered & (spans["is_backward"] == 1))
    # Of the operators that share a number, the last one made the backward node.
    forward = np.flatnonzero(numbered & (spans["is_backward"] == 0))[::-1]
    slices.forward[backward] = _by_sequence(slices, spans["sequence"], forward, backward)

    ends = enclosing(slices, is_operator, flows["lane"], flows["time_ns"], flows["time_ns"])
    ends = _numbered_at_same_start(slices, numbered, ends)
    source = follow(ends[is_start], lookup(flows["id"][is_start], flows["id"][~is_start]))
    target = ends[~is_start]
    linked = (source != NONE) & (target != NONE)
    slices.forward[target[linked]] = source[linked]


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
