"""Memory over time, and what made up each device's peak."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from profmagic._analysis.operators import counted_operators, shape_columns, signatures
from profmagic._analysis.tables import Groups, Table, known, largest_first, texts
from profmagic._trace.interning import follow
from profmagic._trace.model import NONE, Ints, Trace
from profmagic._trace.nesting import enclosing, nearest


@dataclass(frozen=True)
class Curve:
    """One device's allocated bytes after each of its events."""

    device: str
    rows: Ints  # Into Trace.memory.
    level_bytes: Ints
    absolute: bool  # False: the file has changes only, so levels count from the first event.

    @property
    def peak(self) -> int:
        """As a position in this curve."""
        return int(np.argmax(self.level_bytes))


def curves(trace: Trace) -> list[Curve]:
    """Accelerators first."""
    memory, found = trace.memory, []
    for index in np.unique(memory.device).tolist():
        rows = np.flatnonzero(memory.device == index)
        totalled = rows[memory.allocated_bytes[rows] != NONE]
        name = trace.devices[index].name
        if len(totalled):
            found.append(Curve(name, totalled, memory.allocated_bytes[totalled], absolute=True))
        else:
            found.append(Curve(name, rows, np.cumsum(memory.change_bytes[rows]), absolute=False))
    return sorted(found, key=lambda curve: curve.device == trace.devices[0].name)


def peak_bytes(found: list[Curve]) -> dict[str, int]:
    return {curve.device: int(curve.level_bytes[curve.peak]) for curve in found if curve.absolute}


def memory_table(trace: Trace) -> Table:
    memory = trace.memory
    return {
        "time_us": memory.time_ns / 1000,
        "device": texts([device.name for device in trace.devices], memory.device),
        "allocated_bytes": _whole_if_known(memory.allocated_bytes),
        "reserved_bytes": _whole_if_known(memory.reserved_bytes),
        "change_bytes": memory.change_bytes,
    }


def _whole_if_known(values: Ints) -> np.ndarray:
    return known(values) if np.any(values == NONE) else values


def allocating_operators(trace: Trace, rows: Ints) -> Ints:
    """For memory events: the operator that wanted the memory, not the `empty` that fetched it."""
    slices, time_ns = trace.slices, trace.memory.time_ns[rows]
    counted = counted_operators(trace)
    inner = enclosing(slices, counted, trace.memory.lane[rows], time_ns, time_ns)
    plumbing = ("aten::empty", "aten::resize_", "aten::new_empty")
    is_plumbing = np.array([name.startswith(plumbing) for name in trace.names], bool)[slices.name]
    outer = np.append(nearest(slices.parent, counted & ~is_plumbing), NONE)[inner]
    return np.where(outer == NONE, inner, outer)


def free_rows(trace: Trace, rows: Ints) -> Ints:
    """For one device's events: the position of the event that frees each allocation.

    It is `len(rows)` for a block that is never freed, and NONE for an event that allocates
    nothing.
    """
    address, change = trace.memory.address[rows], trace.memory.change_bytes[rows]
    order = np.argsort(address, kind="stable")
    same_block = np.append(address[order][1:] == address[order][:-1], False)
    freed_at = np.empty(len(rows), np.int64)
    freed_at[order] = np.where(same_block[: len(rows)], np.roll(order, -1), len(rows))
    return np.where((change > 0) & (address != NONE), freed_at, NONE)


def live_at_peak(trace: Trace, curve: Curve) -> Table:
    """What held the memory at the peak, by operator. Empty if the trace has no addresses."""
    until_peak = slice(curve.peak + 1)
    rows = curve.rows[until_peak][free_rows(trace, curve.rows)[until_peak] > curve.peak]
    operator = allocating_operators(trace, rows)
    signature, distinct = signatures(trace)
    name, signature = follow(trace.slices.name, operator), follow(signature, operator)
    groups = Groups.by(name, signature)
    names = texts(trace.names, name[groups.first])
    table: Table = {
        "name": np.where(name[groups.first] == NONE, "(no operator)", names),
        **shape_columns(distinct, signature[groups.first]),
        "blocks": groups.count().astype(float),
        "bytes": groups.sum(trace.memory.change_bytes[rows]),
    }
    earlier = curve.level_bytes[curve.peak] - table["bytes"].sum()
    if curve.absolute and earlier > 0:
        row = ("(allocated before the recorded steps)", None, None, np.nan, earlier)
        table = {
            key: np.append(values, np.array([value], values.dtype))
            for (key, values), value in zip(table.items(), row, strict=True)
        }
    return largest_first(table, "bytes")
