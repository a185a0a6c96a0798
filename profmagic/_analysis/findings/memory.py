"""Findings about memory that grows, or runs out."""

from __future__ import annotations

import re

import numpy as np

from profmagic._analysis import memory
from profmagic._analysis.digest import Digest
from profmagic._analysis.findings.evidence import Place, heaviest, in_torch, place_at, place_on
from profmagic._trace import wording
from profmagic._trace.context import source_lines
from profmagic._trace.facts import Finding, Severity
from profmagic._trace.holdings import explained, free_rows
from profmagic._trace.interning import follow
from profmagic._trace.model import NONE, Purpose, Refusal, Trace

_LEAST_STEPS = 3
_LEAST_GROWTH_BYTES = 16 * 1024  # In each step.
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
_WORDS = ("parameters", "gradients", "optimizer state", "activations")  # By Purpose.
_ADVICE = {
    Purpose.ACTIVATIONS: "Activations hold the most: use a smaller batch with gradient "
    "accumulation, or activation checkpointing. For inference, turn gradients off.",
    Purpose.OPTIMIZER: "The optimizer's state holds the most: use an optimizer with less, or "
    "train fewer parameters.",
    Purpose.PARAMETERS: "The parameters hold the most: use 16-bit or quantised weights.",
    Purpose.GRADIENTS: "Gradients hold the most: freeze some parameters.",
}
_ANY_ADVICE = (
    "Use a smaller batch or smaller inputs, and delete the tensors that you no longer need."
)


def memory_growth(seen: Digest) -> Finding | None:
    is_inflated = any(note.id == "memory-inflated" for note in seen.trace.notes)
    if is_inflated or len(seen.trace.steps) < _LEAST_STEPS:
        return None
    found = (_growth(seen.trace, curve) for curve in seen.curves if curve.absolute)
    return next(filter(None, found), None)


def _growth(trace: Trace, curve: memory.Curve) -> Finding | None:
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
    name = heaviest(follow(trace.slices.name, memory.allocating_operators(trace, kept)), sizes)
    maker = trace.names[name] if piles_up and name != NONE else None
    evidence = (
        f"Each step leaves about {wording.size(rise)} more on {curve.device}: from "
        f"{wording.size(levels[0])} after step {steps.number[0]} to {wording.size(levels[-1])} "
        f"after step {steps.number[-1]}."
    )
    capacity = next(each.capacity_bytes for each in trace.devices if each.name == curve.device)
    if capacity and capacity > levels[-1]:
        evidence += f" At that rate it is full in {(capacity - levels[-1]) / rise:,.0f} steps."
    if piles_up:
        evidence += f" What stays is made{f' by {maker}' if maker else ''}{place.words}." * bool(
            maker or place.line
        )
        fix = "Look for a list or running total that holds each step's tensors." + in_torch(
            trace,
            " Keep loss.item() or a .detach()ed summary instead, and evaluate under no_grad().",
        )
    else:
        evidence += " Old tensors are freed and larger ones take their place, as in a KV cache."
        fix = "Nothing, if that is meant and bounded. Else look for a tensor that is appended to."
    severity: Severity = "warning" if piles_up else "info"
    title = "Memory grows with every step"
    return Finding("memory-growth", severity, title, evidence, fix, 0, place.line, None, maker)


def out_of_memory(seen: Digest) -> Finding | None:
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
        place = place_on(run.error_line, "".join(source).strip())
    asked = refusal.asked_bytes if refusal else asked
    request = f"A request for {wording.size(asked)}" if asked else "A request for memory"
    evidence, fix = f"{request}{_asker(refusal)} failed{place.words}.", _ANY_ADVICE
    if refusal and refusal.allocated_bytes != NONE:
        held = dict(zip(Purpose, refusal.held_bytes, strict=False))
        parts = [
            f"{wording.size(size)} of {_WORDS[what]}" for what, size in held.items() if size > 0
        ]
        evidence += f" Tensors held {wording.size(refusal.allocated_bytes)} on {refusal.device}"
        evidence += f", including {', '.join(parts)}." if parts else "."
        if parts and max(held.values()) > max(refusal.allocated_bytes / 3, refusal.asked_bytes):
            fix = _ADVICE[max(held, key=held.__getitem__)]
    elif peaks := memory.peak_bytes(seen.curves[:1]):
        ((device, peak),) = peaks.items()
        evidence += f" Until then, the recorded peak on {device} was {wording.size(peak)}."
    if error:
        return Finding(
            "out-of-memory", "error", "The cell ran out of memory", evidence, fix, 0, place.line
        )
    # Libraries try large workspaces and batch sizes on purpose.
    went_on = run is not None or np.any(trace.steps.start_ns > trace.refusals[-1].time_ns)
    evidence += " The program went on." * bool(went_on)
    return Finding(
        "out-of-memory", "info" if went_on else "warning", "An allocation failed", evidence, fix, 0
    )


def _asked_bytes(error: str) -> int | None:
    match = _ASKED.search(error)
    return (
        round(float(match[1]) * 1024 ** " KMGTPE".index(match[2].upper() or " ")) if match else None
    )


def _asker(refusal: Refusal | None) -> str:
    if refusal is None:
        return ""
    shapes = wording.shapes(refusal.shapes or "")
    inputs = f" ({wording.clipped(shapes, 80)})" if shapes[0].isdigit() else ""
    return f" by {refusal.operator}{inputs}" * bool(
        refusal.operator
    ) + f" in {refusal.module}" * bool(refusal.module)
