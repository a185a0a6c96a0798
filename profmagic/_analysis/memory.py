"""Memory over time, and what made up each device's peak."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from profmagic._analysis.operators import counted_operators, shape_columns, signatures
from profmagic._analysis.sites import Sites
from profmagic._analysis.tables import Groups, Table, known, largest_first, texts
from profmagic._trace import scopes
from profmagic._trace.holdings import free_rows
from profmagic._trace.interning import Interner, follow
from profmagic._trace.locations import Location
from profmagic._trace.meanings import WorkKind
from profmagic._trace.model import HOST, NONE, Flag, Floats, Holdings, Ints, Kind, Purpose, Trace
from profmagic._trace.nesting import enclosing, nearest

EARLIER = "(allocated earlier)"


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

    def rise_bytes(self, trace: Trace) -> int:
        """From the level before the first event up to the peak."""
        start_bytes = self.level_bytes[0] - trace.memory.change_bytes[self.rows[0]]
        return max(int(self.level_bytes[self.peak] - start_bytes), 0)

    def has_addresses(self, trace: Trace) -> bool:
        return bool(np.any(trace.memory.address[self.rows] != NONE))

    def live_rows(self, trace: Trace) -> Ints:
        """The allocations that were live at the peak."""
        until_peak = slice(self.peak + 1)
        return self.rows[until_peak][free_rows(trace.memory, self.rows)[until_peak] > self.peak]


def curves(trace: Trace) -> list[Curve]:
    """Accelerators first, by their peaks."""
    memory, found = trace.memory, []
    for index in np.unique(memory.device).tolist():
        rows = np.flatnonzero(memory.device == index)
        totalled = rows[memory.allocated_bytes[rows] != NONE]
        name = trace.devices[index].name
        if len(totalled):
            found.append(Curve(name, totalled, memory.allocated_bytes[totalled], absolute=True))
        else:
            found.append(Curve(name, rows, np.cumsum(memory.change_bytes[rows]), absolute=False))
    return sorted(found, key=lambda curve: (curve.device == HOST, -curve.level_bytes.max()))


def reserved_under_graphs(trace: Trace) -> dict[str, int | None]:
    """For the devices that replayed graphs, whose memory is only ever seen as reserved."""
    slices, memory = trace.slices, trace.memory
    replaying = {
        trace.lanes[at].device for at in np.unique(slices.lane[slices.flagged(Flag.GRAPH)])
    }
    return {
        device.name: int(
            memory.reserved_bytes[memory.device == index].max(initial=device.reserved_bytes or 0)
        )
        or None
        for index, device in enumerate(trace.devices)
        if index and device.name in replaying
    }


def peak_bytes(trace: Trace, found: list[Curve]) -> dict[str, int]:
    """Accelerators first, the highest first."""
    peaks = {curve.device: int(curve.level_bytes[curve.peak]) for curve in found if curve.absolute}
    peaks |= {name: size for name, size in reserved_under_graphs(trace).items() if size}
    return dict(sorted(peaks.items(), key=lambda each: (each[0] == HOST, -each[1])))


def memory_table(trace: Trace, held: Holdings) -> Table:
    memory = trace.memory
    return {
        "time_us": memory.time_ns / 1000,
        "device": texts([device.name for device in trace.devices], memory.device),
        "allocated_bytes": _whole_if_known(memory.allocated_bytes),
        "reserved_bytes": _whole_if_known(memory.reserved_bytes),
        "change_bytes": memory.change_bytes,
        **purpose_columns(trace, held, np.arange(len(memory))),
    }


def _whole_if_known(values: Ints) -> np.ndarray:
    return known(values) if np.any(values == NONE) else values


def allocating_operators(trace: Trace, rows: Ints) -> Ints:
    """For memory events: the operator that wanted the memory, not the `empty` that fetched it."""
    slices, time_ns = trace.slices, trace.memory.time_ns[rows]
    counted = counted_operators(trace)
    inner = enclosing(slices, counted, trace.memory.lane[rows], time_ns, time_ns)
    outer = follow(nearest(slices.parent, counted & ~trace.doing(WorkKind.ALLOCATION)), inner)
    return np.where(outer == NONE, inner, outer)


def allocating_modules(trace: Trace, rows: Ints, operators: Ints) -> Ints:
    """For memory events and their operators: the innermost module's slice, or NONE."""
    memory = trace.memory
    by_time = scopes.around(trace, Kind.MODULE, memory.lane[rows], memory.time_ns[rows])
    return np.where(operators == NONE, by_time, scopes.module_of(trace, operators))


def purpose_columns(trace: Trace, held: Holdings, rows: Ints) -> Table:
    """They add up to the allocated bytes. What is unknown is part of the last."""
    parts, total = held.held_bytes[rows], trace.memory.allocated_bytes[rows]
    rest = total - np.maximum(parts, 0).sum(axis=1)
    # Parts that exceed the total were miscounted, as when the program moves its own memory.
    is_split = np.any(parts != NONE, axis=1) & (total != NONE) & (rest >= 0)
    columns = np.where(is_split[:, None], np.column_stack([parts, rest]), NONE)
    return {f"{each.name.lower()}_bytes": _whole_if_known(columns[:, each]) for each in Purpose}


def live_at_peak(trace: Trace, held: Holdings, curve: Curve, sites: Sites | None = None) -> Table:
    """What held the memory at the peak. Blocks from before the steps have only a purpose.

    The lines are the cell's own. With `sites`, they are the innermost ones, where those are known.
    """
    slices, rows = trace.slices, curve.live_rows(trace)
    operator = allocating_operators(trace, rows)
    signature, distinct = signatures(trace)
    locations, location = _allocating_lines(trace, held, rows, sites)
    keys = {
        "purpose": held.purpose[rows],
        "location": location,
        "module": follow(slices.name, allocating_modules(trace, rows, operator)),
        "name": follow(slices.name, operator),
        "signature": follow(signature, operator),
    }
    groups = Groups.by(*keys.values())
    blocks, sizes = groups.count().astype(float), groups.sum(trace.memory.change_bytes[rows])
    keys = {key: values[groups.first] for key, values in keys.items()}
    purposes, earlier = _earlier_at_peak(trace, held, curve, keys["purpose"], sizes)
    keys = {
        key: np.append(values, purposes if key == "purpose" else np.full_like(purposes, NONE))
        for key, values in keys.items()
    }
    keys["name"][len(sizes) :] = len(trace.names)
    numbers = np.array([each.cell_line or NONE for each in locations], np.int64)
    sources = [each.source if each.cell_line else each.title for each in locations]
    table: Table = {
        "purpose": texts([each.name.lower() for each in Purpose], keys["purpose"]),
        "line": known(follow(numbers, keys["location"])),
        "source": texts(sources, keys["location"]),
        "place": texts([each.with_source for each in locations], keys["location"]),
        "module": texts(trace.names, keys["module"]),
        "name": texts([*trace.names, EARLIER], keys["name"]),
        **shape_columns(distinct, keys["signature"]),
        "blocks": np.append(blocks, earlier * np.nan),
        "bytes": np.append(sizes, earlier).astype(np.int64),
    }
    return largest_first(table, "bytes")


def _allocating_lines(
    trace: Trace, held: Holdings, rows: Ints, sites: Sites | None
) -> tuple[list[Location], Ints]:
    """Locations, and one of them or NONE for each memory event."""
    time_ns, locations = trace.memory.time_ns[rows], Interner[Location]()
    line = scopes.location_at(trace, time_ns)
    line = np.where(line == NONE, held.location[rows], line)
    site = trace.stays.at(time_ns) if sites else np.full(len(rows), NONE)
    found = [
        locations[sites.location(inner) if sites and inner != NONE else trace.locations[outer]]
        if max(inner, outer) != NONE
        else NONE
        for inner, outer in zip(site.tolist(), line.tolist(), strict=True)
    ]
    return list(locations), np.array(found, np.int64)


def _earlier_at_peak(
    trace: Trace, held: Holdings, curve: Curve, purpose: Ints, sizes: Floats
) -> tuple[Ints, Floats]:
    """The purposes and sizes of what the blocks that were seen leave unexplained."""
    totals = purpose_columns(trace, held, curve.rows[curve.peak : curve.peak + 1])
    by_purpose = np.nan_to_num(np.concatenate(list(totals.values())).astype(float))
    purposes = np.arange(len(Purpose))
    earlier = by_purpose - np.bincount(purpose + 1, sizes, len(Purpose) + 1)[1:]
    if not by_purpose.any() or np.any(earlier < 0):
        purposes = np.array([NONE])
        total = curve.level_bytes[curve.peak] if curve.absolute else 0
        earlier = np.array([total - sizes.sum()])
    return purposes[earlier > 0], earlier[earlier > 0]


def at_peak_table(by_device: dict[str, Table]) -> Table:
    tables = [
        {"device": np.full(len(table["bytes"]), device, object), **table}
        for device, table in by_device.items()
    ]
    keys = (
        "device",
        "purpose",
        "line",
        "source",
        "module",
        "name",
        "shapes",
        "dtypes",
        "blocks",
        "bytes",
    )
    return {key: np.concatenate([each[key] for each in tables] or [np.empty(0)]) for key in keys}
