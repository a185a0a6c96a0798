"""The figures of `Profile.summary()`."""

from __future__ import annotations

from typing import Any

import numpy as np

from profmagic._analysis.report import Report
from profmagic._analysis.tables import records
from profmagic._analysis.whole_cell import WholeCell
from profmagic._trace.facts import Finding
from profmagic._trace.intervals import Intervals
from profmagic._trace.model import DEVICE_WORK, NONE, Flag, Kind, Trace

_SCHEMA = 1
_TOP = 10


def device_busy_ns(trace: Trace) -> int:
    slices = trace.slices
    work = slices.of_kind(*DEVICE_WORK)
    total_ns = 0
    for device in trace.accelerators:
        its_lanes = np.array([lane.device == device.name for lane in trace.lanes], bool)
        total_ns += Intervals.of(slices, work & its_lanes[slices.lane]).total_ns
    return total_ns


def finding_record(finding: Finding) -> dict[str, Any]:
    keys = ("id", "severity", "title", "evidence", "fix", "saving_us", "line", "cell_saving_us")
    where = finding.where and finding.where._asdict()
    return {key: getattr(finding, key) for key in keys} | {"where": where}


def _cell(cell: WholeCell) -> dict[str, Any]:
    history = cell.history
    return {
        "wall_us": cell.ledger.wall_ns / 1000,
        "steps": history.steps,
        "mean_step_us": history.pace and history.pace.step_us,
        "samples": history.samples,
        "samples_per_s": history.pace and history.pace.samples_per_s,
    }


def summary(report: Report) -> dict[str, Any]:
    trace, digest, slices = report.trace, report.digest, report.trace.slices
    kernels = slices.kind == Kind.KERNEL
    collectives = kernels & slices.flagged(Flag.COMMUNICATION)
    duration_ns = slices.duration_ns
    has_operator = (slices.operator != NONE) | (slices.operation != NONE)
    device_totals = {
        "kernel_count": int(kernels.sum()),
        "kernel_time_us": int(duration_ns[kernels].sum()) / 1000,
        "communication_count": int(collectives.sum()),
        "communication_time_us": int(duration_ns[collectives].sum()) / 1000,
        "kernels_with_operator": int((kernels & has_operator).sum()),
        "device_busy_us": device_busy_ns(trace) / 1000,
    }
    time, top = digest.step_time, ("name", "calls", "total_us")
    return {
        "schema": _SCHEMA,
        "source": trace.source,
        "path": str(report.path),
        "status": report.status,
        "rank": trace.rank,
        "step_signal": trace.run.step_signal if trace.run else None,
        "cell": digest.cell and _cell(digest.cell),
        "steps": records(digest.steps, "step", "duration_us"),
        "step_time_us": time.recorded_us,
        "unrecorded_step_time_us": time.unrecorded_us,
        "devices": [device.name for device in trace.devices],
        "operator_count": int((slices.kind == Kind.OPERATOR).sum()),
        **(dict.fromkeys(device_totals) if trace.device_work_unknown else device_totals),
        "flops_utilisation": digest.utilisation,
        "top_operators": records(digest.operators, *top, most=_TOP),
        "top_kernels": records(digest.kernels, *top, most=_TOP),
        "peak_memory_bytes": digest.peak_bytes,
        "findings": [finding_record(finding) for finding in report.findings],
        "other_traces": list(report.other_traces),
    }
