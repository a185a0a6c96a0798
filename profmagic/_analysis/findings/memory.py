"""Rules about memory that grows, or runs out."""

from __future__ import annotations

import re

import numpy as np

from profmagic._analysis import memory
from profmagic._analysis.digest import Digest
from profmagic._analysis.findings.evidence import Place, heaviest, in_torch, place_at, place_of_line
from profmagic._trace import wording
from profmagic._trace.context import source_lines
from profmagic._trace.holdings import explained, free_rows
from profmagic._trace.interning import follow
from profmagic._trace.locations import CELL, TOP_LEVEL, Location
from profmagic._trace.model import NONE, Purpose
from profmagic._trace.notes import Note

_LEAST_STEPS = 3
_LEAST_GROWTH_BYTES = 16 * 1024  # In each step.
_MOSTLY = 0.8
_OUT_OF_MEMORY = re.compile(
    r"^[\w.]*(MemoryError|ResourceExhausted)"
    r"|^[\w.]*(Runtime|OS|System|Accelerator|Value)Error: .*?"
    r"((CUDA|HIP|XPU|NPU|backend|error:) out of memory|can't allocate memory|not enough memory"
    r"|RESOURCE_EXHAUSTED|ResourceExhausted)",
    re.DOTALL,
)
_ASKED = re.compile(
    r"alloc(?:ate|ating| memory of) (\d+(?:\.\d+)?)\.? ?([KMGTPE]?)i?(?:B\b|bytes|\b)",
    re.IGNORECASE,
)
_PURPOSES = ("parameters", "gradients", "optimizer state", "activations")  # In Purpose's order.


def graph_memory(seen: Digest) -> Note | None:
    for device, reserved in memory.reserved_under_graphs(seen.trace).items():
        if reserved or device in seen.peak_bytes:
            return Note("graph-memory", device=device, reserved=reserved)
    return None


def memory_growth(seen: Digest) -> Note | None:
    if seen.trace.is_noted("memory-inflated") or len(seen.trace.steps) < _LEAST_STEPS:
        return None
    found = (_growth(seen, curve) for curve in seen.curves if curve.absolute)
    return next(filter(None, found), None)


def _growth(seen: Digest, curve: memory.Curve) -> Note | None:
    trace = seen.trace
    steps, time_ns = trace.steps, trace.memory.time_ns[curve.rows]
    last = np.searchsorted(time_ns, steps.end_ns) - 1
    levels = curve.level_bytes[last]
    rises = np.diff(levels) / np.diff(steps.number).clip(1)
    if last[0] < 0 or rises.min() < _LEAST_GROWTH_BYTES:
        return None
    # What the last step leaves may yet be freed by the next.
    outlives = free_rows(trace.memory, curve.rows) == len(curve.rows)
    kept = curve.rows[outlives & (time_ns >= steps.start_ns[0]) & (time_ns < steps.start_ns[-1])]
    sizes, rise = trace.memory.change_bytes[kept], float(np.median(rises))
    piles_up = sizes.sum() >= rise * (len(steps) - 1) / 2
    if not piles_up and levels[-1] < levels[0] * 1.01:
        return None
    place = place_at(trace, trace.memory.time_ns[kept], sizes) if piles_up else Place()
    state = seen.holdings.held_bytes[curve.rows[last], Purpose.OPTIMIZER]
    if np.median(np.diff(state) / np.diff(steps.number).clip(1)) >= _MOSTLY * rise:
        return Note("memory-growth", "optimizer", saving_us=0, place=place, rise=rise)
    name = heaviest(follow(trace.slices.name, memory.allocating_operators(trace, kept)), sizes)
    capacity = next(each.capacity_bytes for each in trace.devices if each.name == curve.device)
    return Note(
        "memory-growth",
        "piles-up" if piles_up else "replaced",
        saving_us=0,
        place=place,
        maker=place,
        keeper=None,
        slice_name=trace.names[name] if piles_up and name != NONE else None,
        device=curve.device,
        rise=rise,
        first=levels[0],
        first_step=steps.number[0],
        last=levels[-1],
        last_step=steps.number[-1],
        steps_left=(capacity - levels[-1]) / rise if capacity and capacity > levels[-1] else None,
        in_torch=in_torch(trace),
    )


def out_of_memory(seen: Digest) -> Note | None:
    trace, run = seen.trace, seen.trace.run
    error = run.error if run and run.error and _OUT_OF_MEMORY.search(run.error) else None
    refusal = trace.refusals[-1] if trace.refusals else None
    if not (error or refusal):
        return None
    if refusal and not run:
        refusal = explained(trace, seen.holdings, refusal)
    asked = _asked_bytes(error) if error else None
    if refusal and asked and abs(refusal.asked_bytes - asked) > max(asked / 20, 2**21):
        refusal = None  # An earlier one, which the program survived.
    place = Place()
    if run and run.error_line and error:
        source = source_lines(run.cell_source or "")[run.error_line - 1 : run.error_line]
        where = Location(CELL, TOP_LEVEL, run.error_line, "".join(source).strip())
        place = place_of_line(where)
    if refusal and run:
        refused = place_at(trace, np.array([refusal.time_ns]), np.ones(1, np.int64))
        place = refused if not place.line or refused.line == place.line else place
    device, peak = next(iter(seen.peak_bytes.items()), (None, None))
    held, parts, largest = None, {}, None
    if refusal and refusal.allocated_bytes != NONE:
        device, held = refusal.device, refusal.allocated_bytes
        parts = {
            what: size
            for what, size in zip(_PURPOSES, refusal.held_bytes, strict=False)
            if size > 0
        }
        if parts and max(parts.values()) > max(held / 3, refusal.asked_bytes):
            largest = max(parts, key=parts.__getitem__)
    went_on = run is not None or np.any(trace.steps.start_ns > trace.refusals[-1].time_ns)
    shapes = wording.shapes(refusal.shapes or "") if refusal else ""
    return Note(
        "out-of-memory",
        "fatal" if error else "survived" if went_on else "at-the-end",
        saving_us=0,
        place=place,
        asked=refusal.asked_bytes if refusal else asked,
        operator=(refusal and refusal.operator) or None,
        shapes=wording.clipped(shapes, 80) if shapes[:1].isdigit() else None,
        module=(refusal and refusal.module) or None,
        device=device,
        held=held,
        parts=parts,
        largest=largest,
        peak=peak,
    )


def _asked_bytes(error: str) -> int | None:
    match = _ASKED.search(error)
    return (
        round(float(match[1]) * 1024 ** " KMGTPE".index(match[2].upper() or " ")) if match else None
    )
