"""What an Ascend recording lacks, in place of the general findings, whose advice is for CUDA."""

from __future__ import annotations

import numpy as np

from profmagic._readers.ascend.contents import Contents
from profmagic._readers.ascend.vocabulary import EXPERT_EXCHANGE
from profmagic._trace.model import NONE, Flag, Kind, Mask, Trace
from profmagic._trace.notes import Note


def damage(contents: Contents) -> Note | None:
    if not contents.damage:
        return None
    return Note("trace-truncated", "npu", errors=contents.damage[:3], more=len(contents.damage[3:]))


def no_operators(trace: Trace) -> Note | None:
    if trace.slices.of_kind(Kind.OPERATOR).any():
        return None
    return Note("no-operators", "npu")


def no_shapes(trace: Trace, contents: Contents) -> Note | None:
    slices = trace.slices
    operators, kernels = slices.kind == Kind.OPERATOR, _compute_kernels(trace)
    inputs = [trace.inputs[at] for at in slices.inputs[kernels & (slices.inputs != NONE)].tolist()]
    if any(each.of_kernel for each in inputs) or not kernels.any():
        if not operators.any() or np.any(slices.inputs[operators] != NONE):
            return None
        return Note("no-shapes", "npu-operators", kernels_have_shapes=bool(inputs))
    return Note(
        "no-shapes",
        "npu-kernels",
        has_table=contents.has_kernel_table,
        kernels=int(kernels.sum()),
        recovered=sum(any(map(str.isdigit, each.shapes)) for each in inputs),
    )


def kernels_missing(trace: Trace, counted: int) -> Note | None:
    """`counted` is the profiler's own total, which leaves out collectives."""
    listed = int(_compute_kernels(trace).sum())
    if not 0 < listed < counted or trace.damaged:
        return None
    return Note("kernels-missing", listed=listed, counted=counted)


def _compute_kernels(trace: Trace) -> Mask:
    slices = trace.slices
    on_the_cores = np.array([bool(EXPERT_EXCHANGE.search(name)) for name in trace.names], bool)
    is_collective = slices.flagged(Flag.COMMUNICATION) & ~on_the_cores[slices.name]
    return np.asarray((slices.kind == Kind.KERNEL) & ~is_collective)
