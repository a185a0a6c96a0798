"""Modules by path. Each figure includes the modules that one calls."""

from __future__ import annotations

import numpy as np

from profmagic._analysis.lines import device_share_unknown, launched_work, own_durations_ns, sums_by
from profmagic._analysis.memory import Curve, allocating_modules, allocating_operators
from profmagic._analysis.tables import Groups, Table, texts
from profmagic._trace import scopes
from profmagic._trace.intervals import Intervals
from profmagic._trace.model import NONE, Flag, Floats, Ints, Kind, Mask, Trace
from profmagic._trace.nesting import subtree_sums

FIGURES = (
    *("forward_us", "backward_us", "forward_device_us", "backward_device_us"),
    *("allocated_bytes", "at_peak_bytes"),
)


def call_table(trace: Trace, curve: Curve | None) -> Table:
    """A row for each forward call, with its backward pass. Memory is that of `curve`'s device."""
    slices = trace.slices
    rows = _outermost_calls(trace)

    def summed(module: Ints, values: Ints | Floats) -> Floats:
        own = sums_by(module, values, len(slices))
        return subtree_sums(slices.parent, own)[rows] if len(rows) else np.zeros(0)

    nodes = np.flatnonzero(scopes.backward_nodes(trace)) if len(rows) else rows
    cause, work_ns = launched_work(trace) if len(rows) else (rows, np.zeros(0))
    module = scopes.module_of(trace, cause)
    is_backward = scopes.forward_of(trace, cause) != NONE
    device_unknown = device_share_unknown(trace)
    allocated, kept = _memory(trace, curve if len(rows) else None)
    return {
        "slice": rows,
        "hides_its_backward": _hides_its_backward(trace, rows, nodes),
        "forward_us": own_durations_ns(trace, rows) / 1000,
        "backward_us": summed(scopes.module_of(trace, nodes), own_durations_ns(trace, nodes))
        / 1000,
        "forward_device_us": summed(module, np.where(is_backward, 0, work_ns)) / 1000
        + device_unknown,
        "backward_device_us": summed(module, np.where(is_backward, work_ns, 0)) / 1000
        + device_unknown,
        "allocated_bytes": summed(*allocated) if allocated else np.full(len(rows), np.nan),
        "at_peak_bytes": summed(*kept) if kept else np.full(len(rows), np.nan),
    }


def module_table(trace: Trace, calls: Table) -> Table:
    """In the order of their first calls, outer first."""
    slices, rows = trace.slices, calls["slice"]
    groups = Groups.by(slices.name[rows])
    first = rows[groups.first]
    table: Table = {
        "module": texts(trace.names, slices.name[first]),
        "type": texts(trace.names, slices.operation[first]),
        "calls": groups.count(),
        **{column: groups.sum(calls[column]) for column in FIGURES},
    }
    is_unknown = (groups.sum(calls["hides_its_backward"]) > 0) & (table["backward_us"] == 0)
    for column in ("backward_us", "backward_device_us"):
        table[column] = np.where(is_unknown, np.nan, table[column])
    order = np.lexsort((first, slices.start_ns[first]))
    return {key: values[order] for key, values in table.items()}


def _outermost_calls(trace: Trace) -> Ints:
    """A module that is called again within its own call, however deep, makes one call."""
    slices = trace.slices
    rows = np.flatnonzero(slices.kind == Kind.MODULE)
    is_repeat, ancestor = np.zeros(len(rows), bool), slices.parent[rows]
    while len(climbing := np.flatnonzero((ancestor != NONE) & ~is_repeat)):
        is_repeat[climbing] = slices.name[ancestor[climbing]] == slices.name[rows[climbing]]
        ancestor[climbing] = slices.parent[ancestor[climbing]]
    return rows[~is_repeat]


def _hides_its_backward(trace: Trace, rows: Ints, nodes: Ints) -> Mask:
    """Whether each call's gradients may have been computed without any link to it."""
    slices = trace.slices
    backward_ns = Intervals.of(slices, slices.flagged(Flag.BACKWARD)).total_ns if len(rows) else 0
    # Adding to `.grad` has no link either, but takes far less than the rest.
    if Intervals.of(slices, nodes).total_ns < backward_ns / 2:
        return np.ones(len(rows), bool)
    # Inside one forward operator, such as a checkpoint, modules have no nodes of their own.
    forward = Intervals.of(slices, slices.forward[nodes])
    start_ns, end_ns = slices.start_ns[rows], slices.end_ns[rows]
    return np.asarray(forward.within(start_ns, end_ns) == end_ns - start_ns)


_Blocks = tuple[Ints, Ints]
"""Each one's module and size."""


def _memory(trace: Trace, curve: Curve | None) -> tuple[_Blocks | None, _Blocks | None]:
    """All that was allocated, and what of it was live at the peak."""
    if curve is None:
        return None, None
    change = trace.memory.change_bytes

    def blocks(rows: Ints) -> _Blocks:
        return allocating_modules(trace, rows, allocating_operators(trace, rows)), change[rows]

    live = blocks(curve.live_rows(trace)) if curve.has_addresses(trace) else None
    return blocks(curve.rows[change[curve.rows] > 0]), live


def parent_rows(paths: list[str]) -> Ints:
    """For each path, the row of the longest one that leads to it, or NONE."""
    row_of, parents = {path: row for row, path in enumerate(paths)}, []
    for path in paths:
        while (path := path.rpartition(".")[0]) and path not in row_of:
            pass
        parents.append(row_of.get(path, NONE) if path else NONE)
    return np.array(parents, np.int64)
