"""The cell's statements, with the time and memory that each one caused."""

from __future__ import annotations

import numpy as np

from profmagic._analysis.memory import Curve
from profmagic._analysis.steps import idle_has_causes
from profmagic._analysis.tables import Groups, Table
from profmagic._trace import scopes
from profmagic._trace.interning import follow
from profmagic._trace.intervals import Intervals
from profmagic._trace.model import DEVICE_WORK, NONE, Flag, Floats, Ints, Kind, Trace


def own_durations_ns(trace: Trace, rows: Ints) -> Ints:
    """Without the time spent compiling, as for steps."""
    slices = trace.slices
    start_ns, end_ns = slices.start_ns[rows], slices.end_ns[rows]
    compiling = Intervals.of(slices, slices.flagged(Flag.COMPILING))
    return end_ns - start_ns - compiling.within(start_ns, end_ns)


def device_share_unknown(trace: Trace) -> float:
    """To add to device times by line or module: NaN unless launches are known."""
    return 0 if idle_has_causes(trace) and not trace.device_work_unknown else np.nan


def launched_work(trace: Trace) -> tuple[Ints, Floats]:
    """For all device work: the host's slice that caused it or NONE, and its length or NaN."""
    slices = trace.slices
    is_untimed = slices.flagged(Flag.UNTIMED)
    work = np.flatnonzero(slices.of_kind(*DEVICE_WORK) | is_untimed)
    return causes(trace, work), np.where(is_untimed, np.nan, slices.duration_ns)[work]


def causes(trace: Trace, work: Ints) -> Ints:
    """A launch on another thread, as torch_npu's are, can come long after its operator."""
    lane, operator = trace.slices.lane, trace.slices.operator[work]
    cause = scopes.host_side(trace, work)
    return np.where((operator != NONE) & (lane[operator] != lane[cause]), operator, cause)


def sums_by(owner: Ints, values: Ints | Floats, count: int) -> Floats:
    """Leaves out the values whose owner is NONE."""
    return np.bincount(owner + 1, values, count + 1)[1:].astype(np.float64)


def line_table(trace: Trace, curve: Curve | None) -> Table:
    """In the order of the cell. Memory is that of `curve`'s device."""
    slices = trace.slices
    rows = np.flatnonzero(slices.kind == Kind.LINE)
    groups = Groups.by(slices.location[rows])
    lines = [trace.locations[at] for at in slices.location[rows[groups.first]]]
    group_of = np.full(len(slices), NONE)
    group_of[rows] = groups.of_row

    cause, work_ns = launched_work(trace) if len(rows) else (rows, np.zeros(0))
    launcher = follow(group_of, scopes.line_at(trace, scopes.middle_ns(trace, cause)))
    allocated, at_peak = np.full((2, len(lines)), np.nan)

    def bytes_of(events: Ints) -> Floats:
        line = follow(group_of, scopes.line_at(trace, trace.memory.time_ns[events]))
        return sums_by(line, np.maximum(trace.memory.change_bytes[events], 0), len(lines))

    if curve is not None and len(rows):
        allocated = bytes_of(curve.rows)
        at_peak = bytes_of(curve.live_rows(trace)) if curve.has_addresses(trace) else at_peak
    table: Table = {
        "line": np.array([each.cell_line or NONE for each in lines], np.int64),
        "source": np.array([each.source for each in lines], object),
        "total_us": groups.sum(own_durations_ns(trace, rows)) / 1000,
        "device_us": sums_by(launcher, work_ns, len(lines)) / 1000 + device_share_unknown(trace),
        "allocated_bytes": allocated,
        "at_peak_bytes": at_peak,
    }
    order = np.argsort(table["line"])
    order = order[table["line"][order] != NONE]
    return {key: values[order] for key, values in table.items()}
