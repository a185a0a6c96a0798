"""Joining traces and cutting them down."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from profmagic._trace import scopes
from profmagic._trace.interning import Interner, follow, lookup
from profmagic._trace.locations import Location
from profmagic._trace.model import (
    DEVICE_WORK,
    NONE,
    ON_DEVICE,
    Device,
    Flag,
    Inputs,
    Ints,
    Kind,
    Lane,
    LaunchConfig,
    Mask,
    Memory,
    Refusal,
    Slices,
    Steps,
    Trace,
)
from profmagic._trace.nesting import nesting_order


def joined(traces: list[Trace], shifts_ns: list[int]) -> Trace:
    """One trace from successive ones, each moved later by its shift. Steps are not carried."""
    if len(traces) == 1:
        return replace(traces[0], sequence=None)
    names, inputs = Interner[str](), Interner[Inputs]()
    configs, lanes, device_rows = Interner[LaunchConfig](), Interner[Lane](), Interner[str]()
    locations = Interner[Location]()
    devices: dict[str, Device] = {}
    all_slices, all_memory, marks, refusals = [], [], {}, list[Refusal]()
    for trace, shift_ns in zip(traces, shifts_ns, strict=True):
        slices, memory = trace.slices, trace.memory
        name_of, lane_of = names.column(trace.names), lanes.column(trace.lanes)
        all_slices.append(
            replace(
                slices,
                start_ns=slices.start_ns + shift_ns,
                end_ns=slices.end_ns + shift_ns,
                name=name_of[slices.name],
                operation=follow(name_of, slices.operation),
                location=follow(locations.column(trace.locations), slices.location),
                lane=lane_of[slices.lane],
                inputs=follow(inputs.column(trace.inputs), slices.inputs),
                config=follow(configs.column(trace.configs), slices.config),
            )
        )
        all_memory.append(
            replace(
                memory,
                time_ns=memory.time_ns + shift_ns,
                lane=follow(lane_of, memory.lane),
                device=device_rows.column(each.name for each in trace.devices)[memory.device],
            )
        )
        marks.update({name: time_ns + shift_ns for name, time_ns in trace.marks.items()})
        refusals += (each._replace(time_ns=each.time_ns + shift_ns) for each in trace.refusals)
        for device in trace.devices:
            if device.traced or device.name not in devices:
                devices[device.name] = device
    slices = Slices.concatenate(all_slices)
    numbers = [each.sequence for each in traces if each.sequence is not None]
    if len(numbers) == len(traces):
        _link_across_files(slices, np.concatenate(numbers))
    return replace(
        traces[0],
        slices=slices.take(nesting_order(slices.lane, slices.start_ns, slices.end_ns)),
        memory=Memory.concatenate(all_memory),
        steps=Steps.of([]),
        names=list(names),
        meanings={name: each for trace in traces for name, each in trace.meanings.items()},
        locations=list(locations),
        inputs=list(inputs),
        configs=list(configs),
        lanes=list(lanes),
        devices=list(devices.values()),
        marks=marks,
        sequence=None,
        refusals=tuple(refusals),
        damaged=any(trace.damaged for trace in traces),
        notes=tuple({note.id: note for trace in traces for note in trace.notes}.values()),
    )


def _link_across_files(slices: Slices, sequence: Ints) -> None:
    """Recording can pause between a forward pass and its backward pass."""
    is_backward, numbered = slices.flagged(Flag.BACKWARD), sequence != NONE
    loose = np.flatnonzero(numbered & is_backward & (slices.forward == NONE))
    # Of the operators that share a number, the last one made the backward node.
    forward = np.flatnonzero(numbered & ~is_backward)[::-1]
    found = follow(forward, lookup(sequence[forward], sequence[loose]))
    slices.forward[loose] = np.where(
        follow(slices.start_ns, found) < slices.start_ns[loose], found, NONE
    )


def cut_to(trace: Trace, spans: Steps) -> Trace:
    """Only what the host did during `spans`, and the device work that this launched.

    Time then counts from the first span's start, and `spans` become the steps.
    """
    trace = replace(trace, steps=spans)
    slices = trace.slices
    every = np.arange(len(slices))
    on_device = slices.of_kind(*ON_DEVICE)
    # Work that has lost its launch can only be placed by its own time.
    unlaunched = on_device & (slices.launch == NONE) & (slices.operator == NONE)
    inside = np.where(unlaunched, spans.at(slices.start_ns), trace.step_rows()) != NONE

    window_start_ns, window_end_ns = _windows(spans)
    window = np.searchsorted(window_end_ns, slices.start_ns, side="right")
    window = np.minimum(window, len(window_end_ns) - 1)
    start_ns = np.where(inside, slices.start_ns, window_start_ns[window])
    end_ns = np.where(on_device, slices.end_ns, np.minimum(slices.end_ns, window_end_ns[window]))
    clipped = (start_ns != slices.start_ns) | (end_ns != slices.end_ns)
    entering = (
        slices.of_kind(Kind.LABEL, Kind.PYTHON) & ~inside & (slices.start_ns < start_ns)
    ) & _holds_an_operator(slices, start_ns, end_ns)

    # Work of earlier steps that the device is still doing is drawn, and not counted.
    is_work = slices.of_kind(*DEVICE_WORK)
    earlier = is_work & ~inside & (slices.end_ns > start_ns) & np.any(is_work & inside)
    earlier &= unlaunched | (follow(slices.start_ns, scopes.host_side(trace, every)) < start_ns)
    start_ns = np.where(earlier, np.maximum(slices.start_ns, start_ns), start_ns)

    flags = np.where(clipped, slices.flags | Flag.CLIPPED.value, slices.flags)
    zero_ns = int(spans.start_ns[0])
    slices = replace(
        slices,
        start_ns=start_ns - zero_ns,
        end_ns=end_ns - zero_ns,
        kind=np.where(earlier, Kind.DEVICE_OTHER, slices.kind).astype(np.int8),
        flags=np.where(earlier, Flag.EARLIER.value, flags).astype(np.int32),
        operation=np.where(earlier, NONE, slices.operation),
    )
    events = np.flatnonzero(spans.at(trace.memory.time_ns) != NONE)
    memory = trace.memory.take(events)
    return replace(
        trace,
        origin_ns=trace.origin_ns + zero_ns,
        slices=slices.take(np.flatnonzero(inside | entering | earlier)),
        memory=replace(memory, time_ns=memory.time_ns - zero_ns),
        holdings=None if trace.holdings is None else trace.holdings.take(events),
        refusals=tuple(each._replace(time_ns=each.time_ns - zero_ns) for each in trace.refusals),
        stays=replace(trace.stays, since_ns=trace.stays.since_ns - zero_ns),
        steps=Steps(spans.number, spans.start_ns - zero_ns, spans.end_ns - zero_ns),
        marks={name: time_ns - zero_ns for name, time_ns in trace.marks.items()},
    )


def _windows(spans: Steps) -> tuple[Ints, Ints]:
    """The runs of consecutively numbered spans."""
    opens = np.append(True, np.diff(spans.number) != 1)
    return spans.start_ns[opens], spans.end_ns[np.append(opens[1:], True)]


def _holds_an_operator(slices: Slices, start_ns: Ints, end_ns: Ints) -> Mask:
    starts = np.sort(slices.start_ns[slices.are_operations])
    return np.less(np.searchsorted(starts, start_ns), np.searchsorted(starts, end_ns))
