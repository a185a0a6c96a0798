"""Rules about the types and sizes that matrix products are given."""

from __future__ import annotations

import json
from contextlib import suppress

import numpy as np

from profmagic._analysis import device_peaks
from profmagic._analysis.digest import Digest
from profmagic._analysis.findings import savings
from profmagic._analysis.findings.evidence import (
    Scale,
    Share,
    heaviest,
    in_steps,
    in_torch,
    main_name,
    place_of,
)
from profmagic._analysis.operators import signatures
from profmagic._analysis.tables import Groups
from profmagic._trace import wording
from profmagic._trace.interning import follow
from profmagic._trace.intervals import Intervals
from profmagic._trace.meanings import WorkKind
from profmagic._trace.model import NONE, Flag, Ints, Kind, Trace
from profmagic._trace.nesting import nearest_of
from profmagic._trace.notes import Note

_LEAST_FLOAT32_SHARE = 0.2
_LEAST_UNALIGNED_SHARE = 0.05
_LEFT_IF_ALIGNED = 0.5
_ALIGNMENT = 8  # Elements of 16 bits.
_LEAST_SIZE_WORTH_PADDING = 64
_LEAST_VARYING_SHARE = 0.2
_LEAST_SET_UP_SHARE = 0.05
_LEAST_PATTERNS = 3  # Two are a last, smaller batch.


def _kernels_by_product(seen: Digest) -> tuple[Ints, Ints]:
    """The steps' kernels, and the matrix product or convolution that each ran for, or NONE."""
    trace, slices = seen.trace, seen.trace.slices
    kernels = in_steps(seen, np.flatnonzero(slices.kind == Kind.KERNEL))
    is_product = trace.meaning_is(
        lambda meaning: meaning.first_operand is not None or meaning.work == WorkKind.CONVOLUTION
    )
    product = nearest_of(slices.parent, is_product, slices.operator[kernels])
    return kernels, np.where(slices.flagged(Flag.GRAPH)[kernels], NONE, product)


def fp32_matmul(seen: Digest) -> Note | None:
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    if not trace.accelerators or not (types := device_peaks.fast_types(trace.accelerators[0])):
        return None
    device, (kernels, product) = trace.accelerators[0], _kernels_by_product(seen)
    is_plain = slices.flagged(Flag.NO_TENSOR_CORES)[kernels]
    # Where TF32 exists, float32 may be on the tensor cores already, unless the name says not.
    slow = trace.have_type(product, "float32") & (is_plain | ("tf32" not in types))
    untyped = follow(slices.inputs, product) == NONE
    rows = kernels[slow | (untyped & slices.flagged(Flag.FLOAT32)[kernels])]
    spent_us = Intervals.of(slices, rows).total_ns / 1000
    if scale.share(spent_us) < _LEAST_FLOAT32_SHARE:
        return None
    peak = device_peaks.peak_of(device)
    return Note(
        "fp32-matmul",
        saving=_with_16_bits(seen, rows, spent_us),
        place=place_of(trace, rows),
        slice_name=main_name(trace, rows),
        spent=scale.of(spent_us),
        device=device.model or device.name,
        dtype=types[0],
        gain=peak.half / peak.float32 if peak else None,
        has_tf32="tf32" in types,
        in_torch=in_torch(trace),
    )


def _with_16_bits(seen: Digest, kernels: Ints, spent_us: float) -> Share:
    """At the ratio of the peaks, which small products do not reach."""
    left = 1 / device_peaks.most_gain_from_16_bits(seen.trace.accelerators[0])
    return savings.saved(seen, spent_us * (1 - left), savings.of_work(kernels, left))


def bf16_matmul(seen: Digest) -> Note | None:
    trace, scale = seen.trace, Scale(seen)
    if not trace.accelerators or device_peaks.fast_types(trace.accelerators[0]) != ("float16",):
        return None
    device, (kernels, product) = trace.accelerators[0], _kernels_by_product(seen)
    rows = kernels[trace.have_type(product, "bfloat16")]
    spent_us = Intervals.of(trace.slices, rows).total_ns / 1000
    if scale.share(spent_us) < _LEAST_FLOAT32_SHARE:
        return None
    return Note(
        "bf16-matmul",
        saving=_with_16_bits(seen, rows, spent_us),
        place=place_of(trace, rows),
        slice_name=main_name(trace, rows),
        spent=scale.of(spent_us),
        device=device.model or device.name,
        gain=device_peaks.most_gain_from_16_bits(device),
        in_torch=in_torch(trace),
    )


def unaligned_shapes(seen: Digest) -> Note | None:
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    if not trace.accelerators or not trace.accelerators[0].compute_capability:
        return None
    kernels, product = _kernels_by_product(seen)
    is_half = trace.have_type(product, *device_peaks.fast_types(trace.accelerators[0]))
    kernels, product = kernels[is_half], product[is_half]
    groups = Groups.by(slices.name[product], slices.inputs[product], slices.flags[product])
    first = product[groups.first]
    sizes = [_sizes(trace, row) for row in first]
    # The row count of a forward product does no harm. Its other sizes do, also going backward.
    odd = {
        size
        for each, is_backward in zip(sizes, slices.flagged(Flag.BACKWARD)[first], strict=True)
        for size in each[1:]
        if size % _ALIGNMENT and size >= _LEAST_SIZE_WORTH_PADDING and not is_backward
    }
    culprit = np.array([max(odd & set(each), default=NONE) for each in sizes], int)[groups.of_row]
    rows, culprit = kernels[culprit != NONE], culprit[culprit != NONE]
    spent_us = Intervals.of(slices, rows).total_ns / 1000
    if scale.share(spent_us) < _LEAST_UNALIGNED_SHARE:
        return None
    size = heaviest(culprit, slices.duration_ns[rows])
    return Note(
        "unaligned-shapes",
        saving=savings.saved(
            seen, spent_us * (1 - _LEFT_IF_ALIGNED), savings.of_work(rows, _LEFT_IF_ALIGNED)
        ),
        spent=scale.of(spent_us),
        place=place_of(trace, rows),
        slice_name=main_name(trace, rows),
        alignment=_ALIGNMENT,
        size=size,
        aligned=size + -size % _ALIGNMENT,
        well_aligned=size + -size % 64,
    )


def _sizes(trace: Trace, row: int) -> tuple[int, ...]:
    """A matrix product's rows, inner size and columns."""
    meaning = trace.meaning(trace.names[trace.slices.name[row]])
    if meaning.work == WorkKind.MATMUL:
        with suppress(LookupError, TypeError, ValueError):
            shapes = json.loads(trace.inputs[trace.slices.inputs[row]].shapes)
            left, right = shapes[meaning.first_operand :][:2]
            return int(left[-2]), int(left[-1]), int(right[-1])
    return ()


def varying_shapes(seen: Digest) -> Note | None:
    trace, scale = seen.trace, Scale(seen)
    if scale.steps < _LEAST_PATTERNS:
        return None
    signature, distinct = signatures(trace)
    rows, cost_ns, share = _varying_calls(seen, signature)
    step = seen.step_of_slice[rows]
    patterns = {frozenset(signature[rows[step == each]].tolist()) for each in np.unique(step)}
    if share < _LEAST_VARYING_SHARE or len(patterns) < _LEAST_PATTERNS:
        return None
    main = heaviest(trace.slices.name[rows], cost_ns)
    name, rows = trace.names[main], rows[trace.slices.name[rows] == main]
    forward = rows[~trace.slices.flagged(Flag.BACKWARD)[rows]]
    rows = forward if len(forward) else rows
    examples = (
        wording.shapes(distinct[each][0]) for each in signature[_largest_by_step(seen, rows)]
    )
    setting_up = _setting_up(seen)
    set_up_us = Intervals.of(trace.slices, setting_up).total_ns / 1000
    saving = scale.of(set_up_us)
    if not trace.slices.flagged(Flag.COMPILING)[setting_up].any():  # That is in no step's time.
        saving = savings.saved(seen, set_up_us, savings.of_spans(seen, setting_up))
    return Note(
        "varying-shapes",
        "free" if saving.fraction < _LEAST_SET_UP_SHARE else "costly",
        saving=saving,
        set_up_us=set_up_us / scale.steps,
        saving_us=0,  # Unless it is costly.
        place=place_of(trace, rows),
        slice_name=name,
        share=share,
        examples=[wording.clipped(each, 50) for each in list(dict.fromkeys(examples))[:3]],
        in_torch=in_torch(trace),
    )


def _varying_calls(seen: Digest, signature: Ints) -> tuple[Ints, Ints, float]:
    """Calls of operators that run in most steps, with shapes that do not; their time and share."""
    slices, costs, step_count = seen.trace.slices, seen.costs, len(seen.trace.steps)
    is_counted = costs.is_call & (signature != NONE) & ~slices.flagged(Flag.DATA_LOADING)
    rows = in_steps(seen, np.flatnonzero(is_counted))

    def steps_with(groups: Groups) -> Ints:
        once = Groups.by(groups.of_row, seen.step_of_slice[rows]).first
        return np.bincount(groups.of_row[once], minlength=len(groups.first))[groups.of_row]

    varies = steps_with(Groups.by(slices.name[rows])) >= max(0.75 * step_count, _LEAST_PATTERNS)
    varies &= steps_with(Groups.by(slices.name[rows], signature[rows])) <= step_count / 2
    cost_ns = (costs.self_device_ns if costs.self_device_ns.any() else costs.self_ns)[rows]
    return rows[varies], cost_ns[varies], cost_ns[varies].sum() / max(cost_ns.sum(), 1)


def _largest_by_step(seen: Digest, rows: Ints) -> Ints:
    rows = rows[np.argsort(-seen.trace.slices.duration_ns[rows], kind="stable")]
    return rows[Groups.by(seen.step_of_slice[rows]).first]


def _setting_up(seen: Digest) -> Ints:
    """What new shapes set off, if it comes up in more than one step."""
    slices = seen.trace.slices
    rows = in_steps(seen, np.flatnonzero(slices.flagged(Flag.COMPILING | Flag.RESERVES_MEMORY)))
    recurs = len(np.unique(seen.step_of_slice[rows])) > 1
    return rows if recurs else rows[:0]
