"""The viewer's memory curves."""

from __future__ import annotations

from typing import Any

import numpy as np

from profmagic._analysis import memory
from profmagic._analysis.report import Report
from profmagic._trace import wording
from profmagic._trace.interning import Interner
from profmagic._trace.model import NONE, Ints
from profmagic._views import headline, table_content

_MOST_ROWS_AT_PEAK = 500


def thinned(level: Ints, most_points: int) -> Ints:
    """The positions to draw: the lowest, highest and last of each run, so that no peak is lost."""
    if len(level) <= most_points:
        return np.arange(len(level))
    run = -(-3 * len(level) // most_points)
    runs = np.pad(level, (0, -len(level) % run), mode="edge").reshape(-1, run)
    firsts = np.arange(len(runs)) * run
    kept = [[0], firsts + runs.argmin(axis=1), firsts + runs.argmax(axis=1), firsts + run - 1]
    return np.unique(np.minimum(np.concatenate(kept), len(level) - 1))


def peak_operator(report: Report, curve: memory.Curve) -> int:
    """The slice that allocated last before the peak, or NONE."""
    row = curve.rows[curve.peak : curve.peak + 1]
    allocates = report.trace.memory.change_bytes[row[0]] > 0
    return int(memory.allocating_operators(report.trace, row)[0]) if allocates else NONE


def content(
    report: Report, curve: memory.Curve, strings: Interner[str], most_points: int, most_rows: int
) -> dict[str, Any]:
    trace = report.trace
    kept = thinned(curve.level_bytes, most_points)
    rows, operator = curve.rows[kept], peak_operator(report, curve)
    reserved = trace.memory.reserved_bytes[rows]
    live = table_content.live_at_peak(report, curve, min(most_rows, _MOST_ROWS_AT_PEAK))
    device = next(each for each in trace.devices if each.name == curve.device)
    if not curve.absolute:
        note = "This trace has only changes, so the curve counts from the start of the recording."
    elif curve.device == "cpu" and trace.run is None:
        note = "Only tensors made while the profiler ran are counted."
    elif device.process_peak_bytes:
        note = f"The whole process was sampled at up to {wording.size(device.process_peak_bytes)}."
    else:
        note = ""
    return {
        "device": curve.device,
        "absolute": curve.absolute,
        "note": note,
        "timeGapNs": np.diff(trace.memory.time_ns[rows], prepend=0),
        "allocated": curve.level_bytes[kept],
        "reserved": reserved if np.all(reserved != NONE) else None,
        "parts": [
            part._asdict() | {"bytes": level}
            for part, level in headline.memory_parts(report, curve, rows)
        ],
        "peakNs": trace.memory.time_ns[curve.rows[curve.peak]],
        "peakBytes": curve.level_bytes[curve.peak],
        "peakSlice": operator,
        "peakOperator": None if operator == NONE else trace.names[trace.slices.name[operator]],
        "live": table_content.content(live, strings, np.empty(0, np.int32)),
    }
