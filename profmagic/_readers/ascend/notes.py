"""What an Ascend recording lacks, in place of the general findings, whose advice is for CUDA."""

from __future__ import annotations

import numpy as np

from profmagic._readers.ascend.contents import Contents
from profmagic._readers.ascend.layout import Folder
from profmagic._trace import wording
from profmagic._trace.facts import Finding
from profmagic._trace.model import NONE, Flag, Kind, Mask, Trace

_LEVEL_1 = (
    "Record with record_shapes=True and experimental_config=torch_npu.profiler._ExperimentalConfig("
    "profiler_level=ProfilerLevel.Level1, aic_metrics=AiCMetrics.PipeUtilization), as %%profile "
    "does. With msprof, use --task-time=l1."
)

DEVICE_UNKNOWN = Finding(
    "no-device-activity",
    "info",
    "Device times are unknown, not zero",
    "The files hold none of the NPU's kernels.",
    "Follow the first finding.",
)
DEVICE_ELSEWHERE = Finding(
    "no-device-activity",
    "info",
    "Device times are unknown, not zero",
    "This file does not list the NPU's tasks.",
    "Open the folder around it, which has them or shows why there are none.",
)


def damage(contents: Contents) -> Finding | None:
    if not contents.damage:
        return None
    more = len(contents.damage) - 3
    return Finding(
        "trace-truncated",
        "warning",
        "Part of the recording is cut off or damaged",
        f"{' '.join(contents.damage[:3])}{f' So it is with {more} more.' * (more > 0)} "
        "The figures cover what is left.",
        "Copy the files again. If the export was stopped while writing, export again.",
    )


def no_operators(trace: Trace) -> Finding | None:
    if trace.slices.of_kind(Kind.OPERATOR).any():
        return None
    return Finding(
        "no-operators",
        "info",
        "There are no PyTorch operators in this recording",
        "They are only in torch_npu's trace_view.json or database. msprof and the kernel tables "
        "know nothing of them.",
        "For a PyTorch program, record with %%profile, or with torch_npu.profiler and "
        "ProfilerActivity.CPU, and open the whole *_ascend_pt folder.",
    )


def no_shapes(trace: Trace, contents: Contents) -> Finding | None:
    slices = trace.slices
    operators, kernels = slices.kind == Kind.OPERATOR, _compute_kernels(trace)
    inputs = [trace.inputs[at] for at in slices.inputs[kernels & (slices.inputs != NONE)].tolist()]
    if any(each.of_kernel for each in inputs) or not kernels.any():
        if not operators.any() or np.any(slices.inputs[operators] != NONE):
            return None
        return Finding(
            "no-shapes",
            "info",
            "The operators' shapes were not recorded",
            "No operator has its input shapes." + " The kernels have their own." * bool(inputs),
            "Record with record_shapes=True, or with %%profile and without --no-shapes.",
        )
    cause = (
        "The kernel table has no shapes, as at Level0, the profiler's default."
        if contents.has_kernel_table
        else "A timeline has no kernel shapes. They are in kernel_details.csv or op_summary, "
        "from Level1 on."
    )
    recovered = sum(any(map(str.isdigit, each.shapes)) for each in inputs)
    if not recovered:
        return Finding("no-shapes", "info", "The kernels have no shapes", cause, _LEVEL_1)
    return Finding(
        "no-shapes",
        "info",
        "Kernel shapes were recovered from the operators that launched them",
        f"{cause} {recovered:,} of {wording.counted(int(kernels.sum()), 'kernel')} show their "
        'operator\'s inputs instead, marked "operator" under shapes_from.',
        _LEVEL_1,
    )


def kernels_missing(trace: Trace, counted: int) -> Finding | None:
    """`counted` is the profiler's own total, which leaves out collectives."""
    listed = int(_compute_kernels(trace).sum())
    if not 0 < listed < counted or trace.damaged:
        return None
    return Finding(
        "kernels-missing",
        "warning",
        "The kernel table holds only part of the run",
        f"It lists {wording.counted(listed, 'kernel')} besides collectives, but op_statistic "
        f"counts {counted:,}. The figures cover those that are listed.",
        "Use the table as the profiler wrote it, or export the recording again.",
    )


def part_of(folder: Folder) -> Finding:
    return Finding(
        "part-of-recording",
        "info",
        "This file is only part of a recording",
        "The timeline, the kernels' shapes and the memory are in separate files.",
        f"Open {folder.source.file} to see them together.",
    )


def _compute_kernels(trace: Trace) -> Mask:
    slices = trace.slices
    return np.asarray((slices.kind == Kind.KERNEL) & ~slices.flagged(Flag.COMMUNICATION))
