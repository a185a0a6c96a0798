"""A run of our own: its trace files joined, and cut down to the steps that its manifest names."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

import numpy as np

from profmagic._readers import host_memory, soundness
from profmagic._readers.context import with_scopes
from profmagic._readers.limits import Unreadable
from profmagic._trace.context import Context
from profmagic._trace.editing import cut_to, joined
from profmagic._trace.facts import RunFacts, TraceFile
from profmagic._trace.holdings import AT_THE_END, Census, explained, holdings
from profmagic._trace.ledger import Ledger
from profmagic._trace.model import DEVICE_WORK, NONE, Device, Flag, Slices, Steps, Trace


def assemble(
    facts: RunFacts, traces: list[Trace], context: Context, ledger: Ledger | None
) -> Trace:
    """`traces` are those of `facts.files`, in order."""
    trace = on_one_clock(facts.files, traces)
    # A reader can only guess at the cause of a failure that the recording process saw.
    known = {each.id for each in facts.findings if each.severity == "error"}
    trace = replace(
        trace,
        slices=_without_idle_threads(trace),
        devices=_devices(trace, facts),
        rank=facts.rank,
        run=facts,
        ledger=ledger,
        notes=tuple(note for note in trace.notes if note.id not in known),
    )
    spans = [
        (step.number, trace.marks[step.first_mark], trace.marks[step.last_mark])
        for step in facts.steps
        if step.first_mark in trace.marks and step.last_mark in trace.marks
    ]
    if len(spans) < len(facts.steps) and not trace.damaged:
        raise Unreadable(
            "does not match the trace files beside it. They open on their own, by their paths."
        )
    steps = Steps.of(spans if facts.steps else _as_one_span(trace.slices))
    stretches = host_memory.stretches_of(facts.files)
    trace = replace(trace, memory=host_memory.with_true_totals(trace, stretches, context, steps))
    trace = with_scopes(trace, facts, context, steps)
    # What is held in a step was often allocated before it, so this comes ahead of the cut.
    stretch = host_memory.stretch_at(trace, stretches, trace.memory.time_ns)
    held = holdings(trace, stretch, [_censuses(trace, files, context) for files in stretches])
    refusals = tuple(explained(trace, held, each) for each in trace.refusals[-1:])
    trace = replace(trace, holdings=held, refusals=refusals)
    trace = cut_to(trace, steps) if spans else replace(trace, steps=steps)
    return _without_stale_notes(soundness.checked_against_the_ledger(trace))


def _as_one_span(slices: Slices) -> list[tuple[int, int, int]]:
    """A run whose steps could not be located is all one step."""
    return [(0, int(slices.start_ns.min()), int(slices.end_ns.max()))] if len(slices) else []


def _without_stale_notes(trace: Trace) -> Trace:
    """A reader's note is about one whole file, and may not hold for the recorded steps."""
    slices = trace.slices
    stale = {
        "no-operators": slices.are_operations.any(),
        "no-shapes": np.any(slices.inputs != NONE),
        "compile-in-window": not slices.flagged(Flag.COMPILING).any(),
    }
    return replace(trace, notes=tuple(note for note in trace.notes if not stale.get(note.id)))


def on_one_clock(files: list[TraceFile], traces: list[Trace]) -> Trace:
    """Joins the files, without the pauses in which the program and its device stood still."""
    shifts = [0]
    for (before, earlier), (file, later) in pairwise(zip(files, traces, strict=True)):
        gap_ns = later.origin_ns - earlier.origin_ns
        if file.continues and before.last_mark in earlier.marks and file.first_mark in later.marks:
            work_ns = earlier.slices.end_ns[earlier.slices.of_kind(*DEVICE_WORK)]
            done_ns = int(work_ns.max(initial=earlier.marks[before.last_mark]))
            gap_ns = done_ns - later.marks[file.first_mark]
        shifts.append(shifts[-1] + gap_ns)
    return joined(list(map(_without_our_waits, files, traces)), shifts)


def _without_our_waits(file: TraceFile, trace: Trace) -> Trace:
    """Those for the device, at a stop. They would pass for the program's if it goes on."""
    slices = trace.slices
    is_ours = slices.flagged(Flag.WAITS_FOR_DEVICE)
    is_ours &= slices.start_ns > trace.marks.get(file.last_mark, np.inf)
    if not is_ours.any():
        return trace
    kept = np.flatnonzero(~is_ours & ~np.append(is_ours, False)[slices.launch])
    sequence = None if trace.sequence is None else trace.sequence[kept]
    return replace(trace, slices=slices.take(kept), sequence=sequence)


def _without_idle_threads(trace: Trace) -> Slices:
    """Python stacks are recorded on every thread, the kernel's own included."""
    slices = trace.slices
    working = {lane.thread for lane in trace.lanes if lane.role == "thread"}
    is_idle = np.array(
        [lane.role == "python" and lane.thread not in working for lane in trace.lanes]
    )
    return slices.take(np.flatnonzero(~is_idle[slices.lane])) if is_idle.any() else slices


def _devices(trace: Trace, facts: RunFacts) -> list[Device]:
    devices = {device.name: device for device in trace.devices}
    any_traced = any(device.traced for device in trace.accelerators)
    for used in facts.devices:
        # Memory events point into the list by position, so a known entry keeps its place.
        family = used.name.partition(":")[0]
        key = family if family in devices and devices[family].name == family else used.name
        if key in devices or not any_traced:
            known = devices.get(key, Device(used.name, traced=False))
            devices[key] = known._replace(name=used.name, model=known.model or used.model)
    reserved = facts.reserved_bytes
    return [each._replace(reserved_bytes=reserved.get(each.name)) for each in devices.values()]


def _censuses(trace: Trace, files: list[TraceFile], context: Context) -> list[Census]:
    """Those taken in one stretch of recording."""
    found = [
        Census(trace.marks[file.first_mark] + time_ns, tensors)
        for file in files
        if file.name in context and file.first_mark in trace.marks
        for time_ns, tensors in context[file.name].tensors_seen
    ]
    last = context[files[-1].name].tensors if files[-1].name in context else None
    return [*found, Census(AT_THE_END, last)] if last else found
