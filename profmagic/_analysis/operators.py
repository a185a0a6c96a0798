"""Host operators, counted as torch's `key_averages()` counts them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from profmagic._analysis import flops
from profmagic._analysis.tables import Groups, Table, largest_first, texts
from profmagic._trace import scopes
from profmagic._trace.interning import Interner, follow
from profmagic._trace.model import DEVICE_WORK, NONE, Flag, Ints, Kind, Mask, Trace
from profmagic._trace.nesting import nearest, self_times, subtree_sums


@dataclass(frozen=True)
class Costs:
    """For every slice. An operator's same-named only child is part of the same call."""

    is_call: Mask
    call: Ints  # The call that an operator is part of, or NONE.
    self_ns: Ints
    self_device_ns: Ints
    device_ns: Ints
    is_untimed: Mask  # Its own device time is unknown, or that of something that it calls.


def counted_operators(trace: Trace) -> Mask:
    """Operators that did the program's work: not a compiler's trial runs, nor mere ranges."""
    slices = trace.slices
    stands_for_one: Mask = slices.of_kind(Kind.LABEL) & (slices.operation != NONE)
    return (slices.of_kind(Kind.OPERATOR) | stands_for_one) & ~slices.flagged(
        Flag.FRAMING | Flag.COMPILING
    )


def costs(trace: Trace) -> Costs:
    slices = trace.slices
    parent, counted = slices.parent, counted_operators(trace)
    children = np.bincount(parent + 1, minlength=len(slices) + 1)[1:]
    merged = (parent != NONE) & counted & counted[parent]
    merged &= (slices.name[parent] == slices.name) & (children[parent] == 1)
    call = np.where(counted, nearest(parent, ~merged), NONE)

    work = np.flatnonzero(slices.of_kind(*DEVICE_WORK))
    owner = np.where(slices.operator[work] == NONE, slices.launch[work], slices.operator[work])
    work, owner = work[owner != NONE], owner[owner != NONE]
    self_device_ns = np.zeros(len(slices), np.int64)
    np.add.at(self_device_ns, owner, slices.end_ns[work] - slices.start_ns[work])
    device_ns = subtree_sums(parent, self_device_ns)

    self_ns = self_times(slices)
    for own in (self_ns, self_device_ns):
        np.add.at(own, call[merged], own[merged])
    return Costs(
        counted & ~merged, call, self_ns, self_device_ns, device_ns, _has_untimed_work(trace)
    )


def _has_untimed_work(trace: Trace) -> Mask:
    causes = np.append(trace.untimed, scopes.host_side(trace, trace.untimed))
    counts = np.bincount(causes[causes != NONE], minlength=len(trace.slices))
    return np.asarray((subtree_sums(trace.slices.parent, counts) if len(causes) else counts) > 0)


def signatures(trace: Trace) -> tuple[Ints, list[tuple[str, str | None]]]:
    """Each slice's row in a list of the distinct shapes and types, or NONE."""
    distinct = Interner[tuple[str, str | None]]()
    rows = distinct.column((each.shapes, each.dtypes) for each in trace.inputs)
    return follow(rows, trace.slices.inputs), list(distinct)


def shape_columns(distinct: list[tuple[str, str | None]], rows: Ints) -> Table:
    return {
        "shapes": texts([shapes for shapes, _ in distinct], rows),
        "dtypes": texts([dtypes for _, dtypes in distinct], rows),
    }


def operator_table(trace: Trace, cost: Costs, by_shape: bool) -> Table:
    slices = trace.slices
    rows = np.flatnonzero(cost.is_call)
    name = slices.name[rows]
    signature, distinct = signatures(trace)
    groups = Groups.by(name, signature[rows]) if by_shape else Groups.by(name)
    is_unknown = (groups.sum(cost.is_untimed[rows]) > 0) | trace.device_work_unknown
    unknown = np.where(is_unknown, np.nan, 0)
    table: Table = {"name": texts(trace.names, name[groups.first])}
    if by_shape:
        table |= shape_columns(distinct, signature[rows][groups.first])
    table |= {
        "calls": groups.count(),
        "self_us": groups.sum(cost.self_ns[rows]) / 1000,
        "total_us": groups.sum(slices.duration_ns[rows]) / 1000,
        "self_device_us": groups.sum(cost.self_device_ns[rows]) / 1000 + unknown,
        "device_us": groups.sum(cost.device_ns[rows]) / 1000 + unknown,
    }
    if by_shape:
        work = flops.of_operators(trace, cost.is_call)
        # On an accelerator the host's time is that of asking, not of doing.
        time_us = table["device_us"] if trace.accelerators else table["total_us"]
        if not trace.accelerators:  # An operator that went on unseen would seem too fast.
            time_us = np.where(groups.sum(slices.flagged(Flag.CLIPPED)[rows]), np.nan, time_us)
        table |= flops.columns(groups, work.flops[rows], work.moved_bytes[rows], time_us)
        inherited = groups.sum(flops.of_convolution_back_ends(trace, work)[rows])
        table["flops_per_s"] = np.fmax(table["flops_per_s"], flops.rate(inherited, time_us))
    return largest_first(table, "total_us")
