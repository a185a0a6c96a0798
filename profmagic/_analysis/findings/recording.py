"""Findings about what a recording lacks."""

from __future__ import annotations

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings.evidence import place_at
from profmagic._trace import wording
from profmagic._trace.context import UNKNOWN_LINE, line_name
from profmagic._trace.facts import Finding
from profmagic._trace.intervals import Intervals
from profmagic._trace.model import DEVICE_WORK, NONE, Flag, Kind


def no_operators(seen: Digest) -> Finding | None:
    slices = seen.trace.slices
    explained = any(note.id in ("other-profiler", "recording-failed") for note in seen.trace.notes)
    if explained or slices.are_operations.any():
        return None
    if slices.of_kind(*DEVICE_WORK).any():
        return Finding(
            "no-operators",
            "info",
            "Only the device was recorded",
            "The trace has device work but no host operators, so kernels have no shapes.",
            "Record with %%profile, or add ProfilerActivity.CPU to the profiler's activities.",
        )
    return Finding(
        "no-operators",
        "warning",
        "No operators were recorded",
        "No operator ran on the recorded thread. Plain Python, NumPy, other frameworks, "
        "other threads and child processes are not traced.",
        "Profile the cell that runs the model. For plain Python, use %%prun.",
    )


def no_device_activity(seen: Digest) -> Finding | None:
    trace = seen.trace
    unseen = ", ".join(device.name for device in trace.accelerators if not device.traced)
    if unseen.startswith("mps"):
        return Finding(
            "no-device-activity",
            "info",
            "Host times only: work on MPS is not recorded",
            "PyTorch cannot trace Apple's GPU. Operator times are those of queuing the work, and "
            "device times are unknown.",
            "For kernel times, use torch.mps.profiler with Xcode Instruments.",
        )
    if unseen and len(trace.slices):
        return Finding(
            "no-device-activity",
            "warning",
            f"Work on {unseen} was not recorded",
            "The program used the device, but the trace holds none of its work, so device times "
            "are unknown. Likely causes: the file is cut off, the profiler was asked for the CPU "
            "only, the tracing library (CUPTI or its like) is missing or does not match the "
            "driver, another tool such as Nsight or DCGM holds it, or the container forbids it."
            + (
                f" The profiler said: {log[:500]}"
                if (log := trace.run and trace.run.profiler_log)
                else ""
            ),
            "Run %profile_doctor, which tries a tiny recording and shows the profiler's own log. "
            "Close other profilers and restart the kernel.",
        )
    if (
        trace.slices.of_kind(Kind.DEVICE_OTHER).any()
        and not trace.slices.of_kind(*DEVICE_WORK).any()
    ):
        return Finding(
            "no-device-activity",
            "info",
            "This device's events are shown but not counted",
            "Its trace mixes work, copies and waits without naming any as kernels. A kernel count "
            "or busy time of 0 does not mean that it was idle.",
            "Read the device's lanes in the timeline, or use Profile.events().",
        )
    return None


def no_shapes(seen: Digest) -> Finding | None:
    trace = seen.trace
    operators = trace.slices.of_kind(Kind.OPERATOR)
    if not operators.any() or np.any(trace.slices.inputs[operators] != NONE):
        return None
    return Finding(
        "no-shapes",
        "info",
        "Shapes were not recorded",
        "No operator in the trace has its input shapes, so neither have the kernels.",
        "Leave out --no-shapes." if trace.run else "Record with record_shapes=True, or %%profile.",
    )


def compile_in_window(seen: Digest) -> Finding | None:
    slices = seen.trace.slices
    compiling = Intervals.of(slices, slices.flagged(Flag.COMPILING))
    if not compiling.total_ns:
        return None
    steps = seen.steps["step"][seen.steps["compile_us"] > 0].tolist()
    in_steps = len(seen.trace.steps) > 1 and steps
    return Finding(
        "compile-in-window",
        "warning",
        "Code was compiled while recording",
        f"Compiling took {wording.duration(compiling.total_ns / 1000)}"
        f"{f' in {wording.step_numbers(steps)}' if in_steps else ''}. That time and the operators "
        "that the compiler ran are left out of the step figures and operator tables.",
        "Run the cell again, or record later steps with --steps. If it keeps compiling, "
        "TORCH_LOGS=recompiles says why.",
        span_ns=(int(compiling.start_ns[0]), int(compiling.end_ns[0])),
    )


def lines_incomplete(seen: Digest) -> Finding | None:
    trace, name = seen.trace, line_name(UNKNOWN_LINE, "")
    if name not in trace.names:
        return None
    unknown = Intervals.of(trace.slices, trace.slices.name == trace.names.index(name))
    if not unknown.total_ns:
        return None
    place = place_at(trace, unknown.start_ns - 1, unknown.end_ns - unknown.start_ns)
    return Finding(
        "lines-incomplete",
        "info",
        "Some of the cell's time is in no line",
        f"A loop ran too many statements to note them all{place.words}, so the lines lack "
        f"{wording.duration(unknown.total_ns / 1000)}. Operators and steps are complete.",
        "Move the hot loop into a function, which then counts as one line. %%prun sees inside it.",
        slice_name=name,
    )
