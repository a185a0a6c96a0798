"""How long each step took, and what the time went on."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from profmagic._analysis.operators import counted_operators
from profmagic._analysis.tables import Table
from profmagic._trace.extents import extents_ns, untimed_steps
from profmagic._trace.intervals import Intervals
from profmagic._trace.model import DEVICE_WORK, NONE, ON_DEVICE, Flag, Kind, Steps, Trace

PARTS = ("compute_us", "communication_us", "copy_us", "data_us", "host_wait_us", "other_us")


@dataclass(frozen=True)
class StepTime:
    """Medians. Steps that compiled or lost device times count only if all did."""

    recorded_us: float | None
    unrecorded_us: float | None
    unrecorded_count: int
    recorded_count: int


def as_one_step(trace: Trace) -> Trace:
    """The trace as it is if it has steps, else with its whole span as step 0."""
    slices = trace.slices
    if len(trace.steps) or not len(slices):
        return trace
    work = counted_operators(trace) | slices.of_kind(Kind.RUNTIME, *DEVICE_WORK)
    work = work if work.any() else ~work
    span = (0, int(slices.start_ns[work].min()), int(slices.end_ns[work].max()))
    return replace(trace, steps=Steps.of([span]))


def until_the_host_ends(trace: Trace) -> Trace:
    """For a whole trace as one step, whose end may be the device's alone."""
    slices, steps = trace.slices, trace.steps
    end_ns = slices.end_ns[~slices.of_kind(*ON_DEVICE)].max(initial=0)
    return replace(
        trace, steps=replace(steps, end_ns=np.clip(end_ns, steps.start_ns, steps.end_ns))
    )


def step_table(trace: Trace) -> Table:
    slices, steps = trace.slices, trace.steps
    begin_ns, end_ns = extents_ns(trace)
    compiling = Intervals.of(slices, slices.flagged(Flag.COMPILING))
    compile_ns = compiling.within(begin_ns, end_ns)
    table: Table = {
        "step": steps.number,
        "duration_us": (end_ns - begin_ns - compile_ns) / 1000,
        "host_us": (steps.end_ns - steps.start_ns - compiling.within(steps.start_ns, steps.end_ns))
        / 1000,
    }
    causes = _device_causes(trace) if trace.accelerators else host_causes(trace)
    # Each instant goes to the first cause that claims it.
    claimed, claimed_ns = compiling, compile_ns
    parts = dict.fromkeys(PARTS, np.zeros(len(steps)))
    for part, cause in causes.items():
        claimed = claimed | cause
        before_ns, claimed_ns = claimed_ns, claimed.within(begin_ns, end_ns)
        parts[part] = (claimed_ns - before_ns) / 1000
    parts["other_us"] = (end_ns - begin_ns - claimed_ns) / 1000
    is_unknown = untimed_steps(trace) | trace.device_work_unknown | _work_is_unclassified(trace)
    unknown = np.where(is_unknown, np.nan, 0)
    table |= {part: values + unknown for part, values in parts.items()}
    if not idle_has_causes(trace):
        table["host_wait_us"] = table["host_wait_us"] + np.nan
    if len(slices) and slices.of_kind(*ON_DEVICE).all():
        table |= {key: table[key] + np.nan for key in ("host_us", "data_us")}
    return table | {"compile_us": compile_ns / 1000}


def _work_is_unclassified(trace: Trace) -> bool:
    slices = trace.slices
    return bool(slices.of_kind(Kind.DEVICE_OTHER).any() and not slices.of_kind(*DEVICE_WORK).any())


def host_causes(trace: Trace) -> dict[str, Intervals]:
    slices = trace.slices
    loading, talking = slices.flagged(Flag.DATA_LOADING), slices.flagged(Flag.COMMUNICATION)
    continues_an_operator = slices.of_kind(Kind.OTHER) & (slices.operation != NONE)
    computing = (counted_operators(trace) | continues_an_operator) & ~talking
    return {
        "data_us": Intervals.of(slices, loading),
        "compute_us": Intervals.of(slices, computing),
        "communication_us": Intervals.of(slices, talking),
    }


def _device_causes(trace: Trace) -> dict[str, Intervals]:
    slices = trace.slices
    kernels, talking = slices.kind == Kind.KERNEL, slices.flagged(Flag.COMMUNICATION)
    # Work that has been launched and not started waits for something other than the host.
    cause = np.where(slices.launch == NONE, slices.operator, slices.launch)
    queued = np.flatnonzero(slices.of_kind(*DEVICE_WORK) & (cause != NONE))
    launched_ns = np.minimum(slices.end_ns[cause[queued]], slices.start_ns[queued])
    waiting = Intervals.covering(launched_ns, slices.start_ns[queued])
    waiting |= Intervals.of(slices, slices.flagged(Flag.WAITS_FOR_DEVICE))
    copies = slices.of_kind(Kind.COPY, Kind.MEMSET) | slices.flagged(Flag.COPIES)
    causes = {
        "compute_us": Intervals.of(slices, kernels & ~talking & ~copies),
        "communication_us": Intervals.of(slices, kernels & talking),
        "copy_us": Intervals.of(slices, copies),
        "data_us": Intervals.of(slices, slices.flagged(Flag.DATA_LOADING)),
    }
    return causes | {"host_wait_us": waiting.gaps()} if idle_has_causes(trace) else causes


def idle_has_causes(trace: Trace) -> bool:
    """False if the trace does not say when work was launched. Idle time is then all "other"."""
    slices = trace.slices
    work = slices.of_kind(*DEVICE_WORK)
    return not work.any() or bool(np.any(np.maximum(slices.launch, slices.operator)[work] != NONE))


def step_time(trace: Trace, table: Table) -> StepTime:
    is_clean = table["compile_us"] == 0
    choices = (is_clean & ~untimed_steps(trace), is_clean)
    durations = table["duration_us"][next(filter(np.any, choices), ~is_clean)]
    # Step 0 pays for whatever starts lazily.
    unrecorded = [us for step, us in trace.run.unrecorded_steps_us if step] if trace.run else []
    return StepTime(
        float(np.median(durations)) if len(durations) else None,
        float(np.median(unrecorded)) if unrecorded else None,
        len(unrecorded),
        len(durations),
    )
