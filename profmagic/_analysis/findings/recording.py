"""Rules about what a recording lacks."""

from __future__ import annotations

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings.evidence import (
    in_torch,
    main_name,
    place_at,
    place_of_site,
    ran_no_operator,
)
from profmagic._analysis.whole_cell import WholeCell
from profmagic._trace.intervals import Intervals
from profmagic._trace.locations import SOMEWHERE_IN_CELL
from profmagic._trace.model import DEVICE_WORK, NONE, Flag, Ints, Kind
from profmagic._trace.notes import Note


def no_operators(seen: Digest) -> Note | None:
    trace, cell = seen.trace, seen.cell
    if not ran_no_operator(trace):
        return None
    if trace.slices.of_kind(*DEVICE_WORK).any():
        return Note("no-operators", "device-only")
    if trace.is_noted("process-running", "process-unfinished", "process-unrecorded"):
        return None  # Those say why.
    if trace.is_noted("unrecorded-work"):
        return Note("no-operators", "elsewhere")
    if cell is None:
        return Note("no-operators", "none-ran")
    return only_lines(cell)


def only_lines(cell: WholeCell) -> Note:
    own_ns = cell.sites.column("self_ns")
    site = cell.sites.explaining(own_ns)
    took_us = cell.sites.with_callees(own_ns)[site] / 1000 if site != NONE else None
    return Note("no-operators", "plain", place=place_of_site(cell.sites, site), took_us=took_us)


def no_device_activity(seen: Digest) -> Note | None:
    trace = seen.trace
    unseen = [device.name for device in trace.accelerators if not device.traced]
    if unseen and unseen[0].startswith("mps"):
        return Note("no-device-activity", "mps")
    if unseen and len(trace.slices):
        log = trace.run.profiler_log if trace.run else None
        return Note("no-device-activity", "untraced", devices=unseen, log=log)
    if (
        trace.slices.of_kind(Kind.DEVICE_OTHER).any()
        and not trace.slices.of_kind(*DEVICE_WORK).any()
    ):
        return Note("no-device-activity", "unsorted")
    return None


def kernels_missing(seen: Digest) -> Note | None:
    trace, slices = seen.trace, seen.trace.slices
    lost = trace.untimed[slices.kind[trace.untimed] == Kind.RUNTIME]
    if not len(lost):
        return None
    return Note(
        "kernels-missing",
        "in-graphs" if np.isin(lost, slices.launch).all() else "launches",
        lost=len(lost),
        launches=len(np.union1d(lost, slices.launch[slices.launch != NONE])),
        slice_name=main_name(trace, lost),
        is_cut_off=trace.damaged,
        steps=_steps_of(seen, lost),
        has_others=seen.of_timed_steps,
    )


def device_times_damaged(seen: Digest) -> Note | None:
    trace, slices = seen.trace, seen.trace.slices
    is_work = slices.of_kind(*DEVICE_WORK)
    damaged = trace.untimed[is_work[trace.untimed]]
    if not len(damaged):
        return None
    return Note(
        "device-times-damaged",
        "impossible",
        damaged=len(damaged),
        work=int(is_work.sum()),
        slice_name=main_name(trace, damaged),
        steps=_steps_of(seen, damaged),
        has_others=seen.of_timed_steps,
    )


def _steps_of(seen: Digest, rows: Ints) -> list[int] | None:
    steps = np.unique(seen.trace.step_rows(rows))
    numbers = seen.trace.steps.number[steps[steps != NONE]].tolist() if seen.is_stepped else []
    return numbers or None


def no_shapes(seen: Digest) -> Note | None:
    trace = seen.trace
    operators = trace.slices.of_kind(Kind.OPERATOR)
    if not operators.any() or np.any(trace.slices.inputs[operators] != NONE):
        return None
    return Note("no-shapes", "operators", is_ours=trace.run is not None)


def no_memory(seen: Digest) -> Note | None:
    trace, run = seen.trace, seen.trace.run
    if not run or not run.options.get("memory") or not trace.slices.of_kind(Kind.KERNEL).any():
        return None
    if any(curve.device != "cpu" for curve in seen.curves):
        return None
    return Note("no-memory", "on-the-device", in_torch=in_torch(trace))


def compile_in_window(seen: Digest) -> Note | None:
    slices = seen.trace.slices
    compiling = Intervals.of(slices, slices.flagged(Flag.COMPILING))
    if not compiling.total_ns:
        return None
    steps = seen.steps["step"][seen.steps["compile_us"] > 0].tolist()
    return Note(
        "compile-in-window",
        took_us=compiling.total_ns / 1000,
        steps=steps if len(seen.trace.steps) > 1 else None,
        span_ns=(int(compiling.start_ns[0]), int(compiling.end_ns[0])),
    )


def lines_incomplete(seen: Digest) -> Note | None:
    trace, name = seen.trace, SOMEWHERE_IN_CELL.title
    if SOMEWHERE_IN_CELL not in trace.locations:
        return None
    is_unknown = trace.slices.location == trace.locations.index(SOMEWHERE_IN_CELL)
    unknown = Intervals.of(trace.slices, is_unknown)
    if not unknown.total_ns:
        return None
    place = place_at(trace, unknown.start_ns - 1, unknown.end_ns - unknown.start_ns)
    return Note("lines-incomplete", loop=place, lost_us=unknown.total_ns / 1000, slice_name=name)
