"""From a file's columns to a Trace."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

import numpy as np

from profmagic._readers import torch_names
from profmagic._readers.draft import Draft, Table
from profmagic._readers.kineto import links, modules, vocabulary
from profmagic._readers.kineto.columns import EventColumns
from profmagic._readers.kineto.events import Event
from profmagic._readers.kineto.places import Places, pool_name
from profmagic._readers.kineto.spans import close_pairs, place_lost_times
from profmagic._trace.interning import Interner, follow
from profmagic._trace.model import (
    NONE,
    ON_DEVICE,
    Flag,
    Inputs,
    Ints,
    Kind,
    LaunchConfig,
    Mask,
    Refusal,
    Trace,
    is_any_of,
)


def build(draft: Draft, columns: EventColumns, header: dict[str, Any]) -> Trace:
    spans, edges, memory, flows = columns.take_tables()
    places, names = Places(draft, columns, header), list(draft.names)
    close_pairs(spans, edges, _phase(columns, "B"), places.thread_of_track)
    place_lost_times(spans)
    spans["start_ns"] = spans.pop("time_ns")
    spans["end_ns"] = spans["start_ns"] + spans.pop("duration_ns")
    kinds = np.array([vocabulary.kind_of(category) for _, category in columns.types], np.int8)
    spans["kind"] = kinds[spans["type"]]
    has_module_frames = modules.add_module_spans(spans, names)

    places.claim_device_spans(spans)
    calls = np.flatnonzero(np.bincount(spans["name"][spans["kind"] == Kind.RUNTIME]))
    launched = any("Launch" in names[name] for name in calls)
    memory["device"] = places.find_devices(spans, memory, launched)
    spans["lane"] = places.span_lanes(spans)
    spans["flags"] = _flags(spans, names)
    _take_steps(draft, spans, names)
    _describe_work(draft, columns, spans)
    _locate_lines(draft, spans, names)
    links.link_device_work(spans)
    draft.refusals += map(_refusal, columns.refusals)

    sequence, is_backward = spans.pop("sequence"), spans.pop("is_backward")
    del spans["type"], spans["track"]
    trace = draft.finish_with(spans, _memory(memory, places))

    # What follows needs the slices nested.
    sequence, is_backward = sequence[draft.order], is_backward[draft.order] == 1
    if has_module_frames:
        modules.name_by_callers(trace.slices, trace.names)
    flows["time_ns"] -= trace.origin_ns
    flows["lane"] = follow(draft.lane_moved_to, places.thread_lanes(flows["track"]))
    is_start = _phase(columns, "s")[flows["type"]]
    links.link_backward(trace.slices, sequence, is_backward, flows, is_start)
    base_ns = header.get("baseTimeNanoseconds")
    return replace(
        trace,
        origin_ns=trace.origin_ns + (base_ns if type(base_ns) is int else 0),
        sequence=sequence if trace.marks else None,
        rank=rank_in(header),
    )


def rank_in(header: dict[str, Any]) -> int | None:
    distributed = header.get("distributedInfo")
    rank = distributed.get("rank") if isinstance(distributed, dict) else None
    return rank if type(rank) is int else None


def _refusal(event: Event) -> Refusal:
    args = event.args
    device = pool_name(args.device_type, max(args.device_id, 0))
    return Refusal(round(event.ts * 1000), device, args.change, args.allocated)


def _phase(columns: EventColumns, phase: str) -> Mask:
    return np.array([each == phase for each, _ in columns.types], bool)


def _flags(spans: Table, names: list[str]) -> Ints:
    keys = spans["name"].astype(np.int64) * len(Kind) + spans["kind"]
    flags_of_key = np.zeros(len(names) * len(Kind), np.int32)
    for key in np.flatnonzero(np.bincount(keys)).tolist():
        name, kind = divmod(key, len(Kind))
        flags_of_key[key] = vocabulary.flags_of(Kind(kind), names[name])
    flags: Ints = flags_of_key[keys]
    flags[(spans.pop("is_collective") == 1) & (spans["kind"] == Kind.KERNEL)] |= Flag.COMMUNICATION
    flags[spans.pop("finished") == 0] |= Flag.CLIPPED
    return flags


def _take_steps(draft: Draft, spans: Table, names: list[str]) -> None:
    """Steps stop being slices, except in files that count them among their operators."""
    for row in np.flatnonzero(spans["flags"] & Flag.STEP.value):
        number = int(names[spans["name"][row]].partition("#")[2])
        draft.step(number, int(spans["start_ns"][row]), int(spans["end_ns"][row]))
        if spans["kind"][row] != Kind.OPERATOR:
            spans["lane"][row] = NONE


def _describe_work(draft: Draft, columns: EventColumns, spans: Table) -> None:
    """Fills the columns `inputs`, `config` and `operation` as the draft wants them."""
    inputs = np.array([_inputs(text, draft.inputs) for text in columns.inputs], np.int32)
    spans["inputs"] = follow(inputs, spans["inputs"])
    spans["inputs"][is_any_of(spans["kind"], ON_DEVICE)] = NONE  # It gets its operator's.
    configs = draft.configs.column(_config(*each) for each in columns.configs)
    spans["config"] = follow(configs, spans["config"])
    compiled = [torch_names.runs_compiled_code(name) for name in draft.names]
    is_compiled = np.array(compiled, bool)[spans["name"]] & (spans["kind"] == Kind.LABEL)
    spans["operation"] = np.where(is_compiled, spans["name"], NONE)


def _locate_lines(draft: Draft, spans: Table, names: list[str]) -> None:
    rows = np.flatnonzero(spans["kind"] == Kind.LINE)
    if len(rows):
        distinct, which = np.unique(spans["name"][rows], return_inverse=True)
        locations = draft.locations.column(vocabulary.location_in(names[at]) for at in distinct)
        spans["location"] = np.full(len(spans["kind"]), NONE, np.int32)
        spans["location"][rows] = locations[which]


def _inputs(text: bytes, table: Interner[Inputs]) -> int:
    shapes, dtypes, scalars = map(_tidy, text.split(b"\0", 2))
    return NONE if shapes is None else table[Inputs(shapes, dtypes, scalars)]


def _config(text: bytes, occupancy: float | None) -> LaunchConfig:
    grid, block = map(_tidy, text.split(b"\0", 1))
    # Kineto writes an occupancy of 0 where it cannot work one out.
    return LaunchConfig(grid, block, occupancy or None)


def _tidy(raw: bytes) -> str | None:
    """A JSON value spelled one way, however its file was indented."""
    try:
        value = json.loads(raw)
    except ValueError:
        return None
    return None if value is None else json.dumps(value)


def _memory(events: Table, places: Places) -> Table:
    device = events["device"]
    memory = {
        "time_ns": events["time_ns"],
        "device": device,
        "lane": places.thread_lanes(events["track"]),
        "change_bytes": events["change"],
        "address": events["address"],
        "allocated_bytes": np.maximum(events["allocated"], NONE),
        # The host's allocator reserves nothing and writes 0.
        "reserved_bytes": np.where(device == 0, NONE, np.maximum(events["reserved"], NONE)),
    }
    events.clear()
    return memory
