"""From a file's columns to a Trace."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from profmagic._readers.kineto import links, modules, vocabulary
from profmagic._readers.kineto.columns import EventColumns, Table
from profmagic._readers.kineto.events import Event
from profmagic._readers.kineto.places import Places, pool_name
from profmagic._readers.kineto.spans import close_pairs, place_lost_times
from profmagic._trace.facts import MARK_PREFIX, unarmoured
from profmagic._trace.interning import Interner, follow
from profmagic._trace.model import (
    NONE,
    Flag,
    Inputs,
    Ints,
    Kind,
    LaunchConfig,
    Mask,
    Memory,
    Refusal,
    Slices,
    Steps,
    Trace,
)
from profmagic._trace.nesting import nested, nesting_order


def build(columns: EventColumns, header: dict[str, Any]) -> Trace:
    spans, memory, flows = map(columns.take_table, ("spans", "memory", "flows"))
    places = Places(columns, header)
    names = [unarmoured(name) for name in columns.names]
    close_pairs(spans, columns.take_table("edges"), _phase(columns, "B"), places.thread_of_track)
    place_lost_times(spans)
    times = (spans["time_ns"], memory["time_ns"])
    first_ns = min((int(each.min()) for each in times if len(each)), default=0)
    for table in (spans, memory, flows):
        table["time_ns"] -= first_ns
    marks = _take_marks(spans, list(columns.names))

    kinds = np.array([vocabulary.kind_of(category) for _, category in columns.types], np.int8)
    spans["kind"] = kinds[spans["type"]]
    has_module_frames = modules.add_module_spans(spans, names)
    kind = spans["kind"]
    places.claim_device_spans(spans, kind)
    calls = np.unique(spans["name"][kind == Kind.RUNTIME])
    launched = any("Launch" in names[name] for name in calls)
    memory_device = places.find_devices(spans, kind, memory, launched)
    spans["lane"] = places.span_lanes(spans, kind)
    spans["flags"] = _flags(spans, list(columns.names))
    steps = _take_steps(spans, names)

    spans["end_ns"] = spans["time_ns"] + spans.pop("duration_ns")
    _keep_rows(spans, nesting_order(spans["lane"], spans["time_ns"], spans["end_ns"]))
    inputs, configs = Interner[Inputs](), Interner[LaunchConfig]()
    slices = _slices(spans, _inputs(columns, inputs), _configs(columns, configs))
    if has_module_frames:
        modules.name_by_callers(slices, names)
    compiled = np.array([vocabulary.runs_compiled_code(name) for name in names], bool)[slices.name]
    compiled &= slices.kind == Kind.LABEL
    slices.operation[compiled] = slices.name[compiled]
    links.link_device_work(slices, spans)
    flows["lane"] = places.host_lanes(flows["track"])
    links.link_backward(slices, spans, flows, is_start=_phase(columns, "s")[flows["type"]])

    base_ns = header.get("baseTimeNanoseconds")
    return Trace(
        source="kineto",
        origin_ns=first_ns + (base_ns if type(base_ns) is int else 0),
        slices=slices,
        memory=_memory(memory, memory_device, places),
        steps=steps,
        names=names,
        inputs=list(inputs),
        configs=list(configs),
        lanes=places.lanes,
        devices=places.devices,
        marks=marks,
        sequence=spans["sequence"] if marks else None,
        refusals=tuple(_refusal(each, first_ns) for each in columns.refusals),
        rank=rank_in(header),
    )


def rank_in(header: dict[str, Any]) -> int | None:
    distributed = header.get("distributedInfo")
    rank = distributed.get("rank") if isinstance(distributed, dict) else None
    return rank if type(rank) is int else None


def _refusal(event: Event, first_ns: int) -> Refusal:
    args = event.args
    device = pool_name(args.device_type, max(args.device_id, 0))
    return Refusal(round(event.ts * 1000) - first_ns, device, args.change, args.allocated)


def _phase(columns: EventColumns, phase: str) -> Mask:
    return np.array([each == phase for each, _ in columns.types], bool)


def _keep_rows(table: Table, rows: Ints | Mask) -> None:
    for name in table:
        table[name] = table[name][rows]


def _take_marks(spans: Table, names: list[str]) -> dict[str, int]:
    is_mark = np.array([name.startswith(MARK_PREFIX) for name in names], bool)[spans["name"]]
    found = zip(spans["name"][is_mark].tolist(), spans["time_ns"][is_mark].tolist(), strict=True)
    marks = {names[name].removeprefix(MARK_PREFIX): time_ns for name, time_ns in found}
    if marks:
        _keep_rows(spans, ~is_mark)
    return marks


def _flags(spans: Table, names: list[str]) -> Ints:
    keys = spans["name"].astype(np.int64) * len(Kind) + spans["kind"]
    flags_of_key = np.zeros(len(names) * len(Kind), np.int16)
    for key in np.flatnonzero(np.bincount(keys)).tolist():
        name, kind = divmod(key, len(Kind))
        flags_of_key[key] = vocabulary.flags_of(Kind(kind), names[name])
    flags: Ints = flags_of_key[keys]
    flags[(spans.pop("is_collective") == 1) & (spans["kind"] == Kind.KERNEL)] |= Flag.COMMUNICATION
    flags[spans.pop("finished") == 0] |= Flag.CLIPPED
    return flags


def _take_steps(spans: Table, names: list[str]) -> Steps:
    """Steps stop being slices, except in files that count them among their operators."""
    is_step = (spans["flags"] & int(Flag.STEP)) != 0
    rows = np.flatnonzero(is_step)
    found: list[tuple[int, int, int]] = []
    for row in rows[np.argsort(spans["time_ns"][rows], kind="stable")]:
        number = int(names[spans["name"][row]].partition("#")[2])
        start_ns = int(spans["time_ns"][row])
        # The same step may be marked on several threads. A number that returns later is new.
        if not (found and found[-1][0] == number and start_ns < found[-1][2]):
            found.append((number, start_ns, start_ns + int(spans["duration_ns"][row])))
    if found:
        _keep_rows(spans, ~is_step | (spans["kind"] == Kind.OPERATOR))
    return Steps.of(found)


def _slices(spans: Table, inputs: Ints, configs: Ints) -> Slices:
    slices = Slices.of(
        len(spans["kind"]),
        start_ns=spans.pop("time_ns"),
        inputs=inputs[spans.pop("inputs")],
        config=follow(configs, spans.pop("config")),
        **{
            key: spans.pop(key) for key in ("end_ns", "name", "kind", "flags", "lane", "size_bytes")
        },
    )
    return nested(slices)


def _tidy(raw: bytes) -> str | None:
    """A JSON value spelled one way, however its file was indented."""
    try:
        value = json.loads(raw)
    except ValueError:
        return None
    return None if value is None else json.dumps(value)


def _inputs(columns: EventColumns, table: Interner[Inputs]) -> Ints:
    rows = []
    for dims, old_dims, types, scalars in columns.inputs:
        shapes = _tidy(dims or old_dims)
        rows.append(NONE if shapes is None else table[Inputs(shapes, _tidy(types), _tidy(scalars))])
    return np.array(rows, np.int32)


def _configs(columns: EventColumns, table: Interner[LaunchConfig]) -> Ints:
    # Kineto writes an occupancy of 0 where it cannot work one out.
    return table.column(
        LaunchConfig(_tidy(grid), _tidy(block), occupancy or None)
        for grid, block, occupancy in columns.configs
    )


def _memory(events: Table, device: Ints, places: Places) -> Memory:
    memory = Memory(
        time_ns=events["time_ns"],
        device=device,
        lane=places.host_lanes(events["track"]),
        change_bytes=events["change"],
        address=events["address"],
        allocated_bytes=np.maximum(events["allocated"], NONE),
        # The host's allocator reserves nothing and writes 0.
        reserved_bytes=np.where(device == 0, NONE, np.maximum(events["reserved"], NONE)),
    )
    return memory.take(np.argsort(memory.time_ns, kind="stable"))
