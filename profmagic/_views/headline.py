"""The words about the recorded steps. They head every view of a trace without a ledger."""

from __future__ import annotations

import os
import shlex
from typing import NamedTuple

import numpy as np

from profmagic._analysis.memory import Curve, purpose_columns, reserved_under_graphs
from profmagic._analysis.report import Report
from profmagic._analysis.steps import idle_has_causes
from profmagic._trace import wording
from profmagic._trace.extents import extents_ns
from profmagic._trace.model import Ints


class Figure(NamedTuple):
    label: str
    value: str
    detail: str
    help: str


class Part(NamedTuple):
    column: str
    label: str
    help: str
    colour: str


# Okabe and Ito's colours, which colour-blind readers can tell apart.
_DEVICE_PARTS = (
    Part(
        "compute_us", "Compute", "The device was running its programs, called kernels.", "#0072b2"
    ),
    Part(
        "communication_us",
        "Communication",
        "Exchanging data with other ranks, while nothing was computed.",
        "#cc79a7",
    ),
    Part("copy_us", "Copies", "Copying or filling memory, and nothing else.", "#009e73"),
    Part(
        "data_us", "Waiting for data", "The device was idle while a batch was fetched.", "#d55e00"
    ),
    Part("host_wait_us", "Host busy", "The device waited for the CPU to give it work.", "#e69f00"),
    Part("other_us", "Other idle", "The device was idle although work was queued.", "#8c939c"),
)
_HOST_PARTS = (
    Part("compute_us", "Operators", "Time inside the framework's operations.", "#0072b2"),
    _DEVICE_PARTS[1],
    Part("data_us", "Loading data", "Time spent fetching batches.", "#d55e00"),
    Part("other_us", "Python and other", "Time between operators: Python, I/O, sleep.", "#8c939c"),
)
_IDLE = Part("other_us", "Idle", "The device was idle. The trace does not say why.", "#8c939c")
# Paul Tol's "bright" scheme.
MEMORY_PARTS = (
    Part("parameters_bytes", "Parameters", "The weights of the model that ran.", "#4477aa"),
    Part("optimizer_bytes", "Optimizer state", "Such as Adam's two moments.", "#228833"),
    Part("gradients_bytes", "Gradients", "What a backward pass leaves behind.", "#ee6677"),
    Part(
        "activations_bytes",
        "Activations",
        "Made inside a module's forward call, or kept for the backward pass.",
        "#ccbb44",
    ),
    Part(
        "other_bytes",
        "Other",
        "Data, buffers, temporaries, idle models, and any part that is not listed.",
        "#a9b0b8",
    ),
)
_PREDICATES = {
    "Idle": "the device is idle for {share} of the time",
    "Compute": "the device computes for {share} of the time",
    "Communication": "{share} of the time is spent waiting for communication",
    "Copies": "{share} of the time is spent copying",
    "Waiting for data": "the device waits for data for {share} of the time",
    "Host busy": "the device waits for the host for {share} of the time",
    "Other idle": "the device is idle with work queued for {share} of the time",
    "Operators": "{share} of the time is inside operators",
    "Loading data": "{share} of the time is spent loading data",
    "Python and other": "{share} of the time is outside any operator",
}
_NOTABLY_MORE = 1.02
_STATUS = {
    "error": "The cell failed",
    "interrupted": "The cell was interrupted",
    "unfinished": "The cell is still running, or its process was killed",
    "partial": "The file is damaged",
}


def title(report: Report) -> str:
    name = report.trace.run.name if report.trace.run else report.path.name
    if not (job := report.job):
        return name
    count = (report.trace.run and report.trace.run.world_size) or len(job.ranks)
    has_all = max(report.trace.waits_for_ranks_ns, default=0) < count
    return f"{name} · {job.noun} {job.shown}" + (f" of {count}" if has_all else "")


def status_note(report: Report) -> str | None:
    error = report.trace.run.error if report.trace.run else None
    if report.status == "error" and error:
        return f"The {report.subject} failed with {error.splitlines()[0][:200]}"
    return report.worded(_STATUS.get(report.status, "")) or None


def parts(report: Report) -> list[Part]:
    """Those that are known, and ever more than nothing."""
    table = report.digest.breakdown
    every: tuple[Part, ...] = _DEVICE_PARTS if report.trace.accelerators else _HOST_PARTS
    if not idle_has_causes(report.trace):
        every = (*every[:-1], _IDLE)
    return [part for part in every if np.nansum(table[part.column]) > 0]


def shares(report: Report) -> list[tuple[Part, float]]:
    """Of the steps whose parts are known."""
    table = report.digest.breakdown
    total = table["duration_us"][~np.isnan(table["compute_us"])].sum()
    return [(part, float(np.nansum(table[part.column]) / total)) for part in parts(report)]


def memory_parts(report: Report, curve: Curve, rows: Ints) -> list[tuple[Part, Ints]]:
    """Each part's level at the given events. Empty unless the split is known at all of them."""
    table = purpose_columns(report.trace, report.digest.holdings, rows)
    if not curve.absolute or np.isnan(table["other_bytes"]).any():
        return []
    levels = ((part, np.nan_to_num(table[part.column]).astype(np.int64)) for part in MEMORY_PARTS)
    return [(part, level) for part, level in levels if level.any()]


def verdict(report: Report) -> str:
    durations = report.digest.breakdown["duration_us"]
    is_broken = report.trace.run is None and any(
        each.severity == "error" for each in report.findings
    )
    if is_broken or not len(report.trace.slices) or not len(durations):
        return f"{report.findings[0].title}." if report.findings else "The trace is empty."
    if report.digest.is_stepped:
        step = "A recorded step" if report.digest.cell else "A step"
        opening = f"{step} takes {wording.duration(report.digest.step_time.recorded_us or 0)}"
    else:
        opening = f"The recording lasts {wording.duration(durations[0])}"
    if not (split := shares(report)):
        return f"{opening} on the host; how the device spent it is unknown."
    part, share = max(split, key=lambda each: each[1])
    predicate = _PREDICATES[part.label].format(share=f"{share:.0%}")
    if len(report.trace.accelerators) > 1:  # The parts are those of all devices taken together.
        predicate = predicate.replace(
            "the device", "some device" if part.label == "Compute" else "every device"
        )
    is_known = ~np.isnan(report.digest.breakdown["compute_us"])
    if not is_known.all():
        known = wording.step_numbers(report.digest.steps["step"][is_known].tolist())
        predicate = f"{predicate} in {known}; the others lack device times"
    return f"{opening}, and {predicate}."


def key_figures(report: Report) -> list[Figure]:
    return [device_figure(report), steps_figure(report), time_figure(report), memory_figure(report)]


def device_figure(report: Report) -> Figure:
    devices = report.trace.accelerators
    help = "Where the work ran. The host is the CPU, which launches work on a device."
    if not devices:
        return Figure("Device", "CPU", "no accelerator in use", help)
    names = ", ".join(each.name + ("" if each.traced else ", not recorded") for each in devices)
    models = ", ".join(dict.fromkeys(each.model for each in devices if each.model))
    return Figure("Device", models or names, names if models else "", help)


def steps_figure(report: Report) -> Figure:
    run, numbers = report.trace.run, report.trace.steps.number.tolist()
    help = "What the figures cover. Steps count from 0."
    if run and not numbers:
        return Figure("Recorded", "nothing", "", help)
    if not report.digest.is_stepped:
        return Figure(
            "Recorded",
            report.worded(run.step_meaning) if run else "the whole file",
            "no steps",
            help,
        )
    meaning = run.step_meaning if run else "as marked in the trace"
    return Figure("Recorded", wording.step_numbers(numbers), f"a step is {meaning}", help)


def time_figure(report: Report) -> Figure:
    time, durations = report.digest.step_time, report.digest.breakdown["duration_us"]
    if not report.digest.is_stepped or time.recorded_us is None:
        value = wording.duration(durations[0]) if len(durations) else "unknown"
        earlier_us = _earlier_work_us(report) if len(durations) else 0
        is_notable = len(durations) and durations[0] + earlier_us > durations[0] * _NOTABLY_MORE
        detail = f"after {wording.duration(earlier_us)} of earlier work" if is_notable else ""
        return Figure(
            "Duration", value, detail, "How long the recorded work took, less any compiling."
        )
    detail = f"median of {time.recorded_count}" if len(durations) > 1 else ""
    host_us = float(np.median(report.digest.steps["host_us"]))
    if len(durations) == 1 and host_us > time.recorded_us * _NOTABLY_MORE:
        detail = f"{wording.duration(host_us)} on the host; earlier work held the device for the "
        detail += f"first {wording.duration(_earlier_work_us(report))}"
    if time.unrecorded_us and time.unrecorded_count >= 3:
        inflation = time.recorded_us / time.unrecorded_us - 1
        added = f"; recording added {inflation:.0%}" if inflation >= 0.005 else ""
        detail = f"{wording.duration(time.unrecorded_us)} unrecorded{added}"
    return Figure(
        "Step time",
        wording.duration(time.recorded_us),
        detail,
        "The median step, up to the end of the device work that it launched. Recording slows a "
        "step down, so the steps that were not recorded are timed too.",
    )


def _earlier_work_us(report: Report) -> float:
    trace = report.digest.as_steps
    return float(extents_ns(trace)[0][0] - trace.steps.start_ns[0]) / 1000


def memory_figure(report: Report) -> Figure:
    peaks = report.digest.peak_bytes
    help = "The most memory that tensors took at one time during the recording."
    if not peaks and report.digest.curves:
        return Figure("Peak memory", "unknown", "the trace has only changes", help)
    if not peaks:
        return Figure("Peak memory", "not recorded", "", help)
    device, peak = next(iter(peaks.items()))
    detail = f"on {device}"
    if reserved_under_graphs(report.trace).get(device):
        detail = f"reserved on {device}"
        help = "What the allocator has taken from the device. CUDA graphs hide how much is in use."
    elif device == "cpu" and report.trace.run is None and report.trace.source == "kineto":
        detail += ", new tensors only"  # Torch's own host totals start from nothing.
    others = len(peaks.keys() - {"cpu"}) > 1
    detail += f", the highest of {len(peaks.keys() - {'cpu'})} devices" if others else ""
    return Figure("Peak memory", wording.size(peak), detail, help)


def open_line(report: Report) -> str:
    """The code that opens the live workbench."""
    place = str(report.opened or report.path) if report.job else str(report.path)
    quoted = shlex.quote(place) if os.name != "nt" else f'"{place}"'
    rank = f" --rank {report.job.shown}" if report.job else ""
    # IPython would expand these as variables.
    return (
        printable(f"%profile_open {quoted}{rank} --widget")
        .replace("{", "{{")
        .replace("}", "}}")
        .replace("$", "$$")
    )


def printable(text: str) -> str:
    """A path may hold bytes that are no text."""
    return text.encode(errors="replace").decode()
