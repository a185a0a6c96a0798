"""Findings about a step that waits: for data, for the host, for copies or for other ranks."""

from __future__ import annotations

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings.evidence import (
    WARNING_SHARE,
    Place,
    Scale,
    in_steps,
    in_torch,
    main_name,
    place_of,
)
from profmagic._analysis.steps import extents_ns
from profmagic._trace import scopes, wording
from profmagic._trace.facts import Finding
from profmagic._trace.interning import follow
from profmagic._trace.intervals import Intervals
from profmagic._trace.model import DEVICE_WORK, NONE, Flag, Ints, Kind, Mask, Trace
from profmagic._trace.nesting import nearest

_LEAST_SHARE = 0.02
_LEAST_SYNC_SHARE = 0.05
_LEAST_SCALAR_READS = 100  # In a step on a CPU, where one costs a few microseconds.
_LAUNCH_BOUND_SHARE = 0.3
_LEAST_LAUNCHES = 30
_LONGEST_SHORT_KERNEL_NS = 20_000
_LONGEST_LAUNCH_GAP_NS = 500_000  # In a longer one the host does more than launch.


def input_bound(seen: Digest) -> Finding | None:
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    waited_us = float(seen.breakdown["data_us"].sum())
    if not scale.share(waited_us) > WARNING_SHARE:
        return None
    loading = slices.flagged(Flag.DATA_LOADING)
    rows = np.flatnonzero(loading & (follow(loading.astype(np.int8), slices.parent) != 1))
    by_a_loader = rows[slices.kind[rows] != Kind.LINE]
    name = main_name(trace, by_a_loader) or main_name(trace, rows)
    fix = "Prepare batches ahead of time, or on another thread or process while the model works."
    if "SingleProcess" in (name or ""):
        fix = (
            "Batches are made in the main process. Give the DataLoader num_workers=2 or more and "
            "persistent_workers=True, or make each sample cheaper: preprocess once, or slice whole "
            "batches from tensors."
        )
    elif "MultiProcessing" in (name or ""):
        fix = (
            "The DataLoader's workers cannot keep up. Raise num_workers up to the number of cores, "
            "set persistent_workers=True, or make each sample cheaper."
        )
    place = place_of(trace, rows)
    what = "The device sits idle for" if trace.accelerators else "Fetching batches takes"
    reason = " while a batch is fetched" if trace.accelerators else ""
    evidence = f"{what} {scale.time(waited_us)}{reason}{place.words}."
    if any(note.id == "steps-awaited" for note in trace.notes):
        evidence += " Without the profiler, some of that may overlap with the step before."
    return scale.finding(
        "input-bound", "The step waits for its data", evidence, fix, waited_us, place, name
    )


def host_sync(seen: Digest) -> Finding | None:
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    if not trace.accelerators:
        return _scalar_reads(seen)
    waits, saving_us = _syncs(seen)
    if not scale.share(saving_us) >= _LEAST_SYNC_SHARE:
        return None
    operators = _outermost_operators(trace)[waits]
    causes = np.where(operators == NONE, waits, operators)
    name, place = main_name(trace, np.unique(causes)), place_of(trace, waits)
    blocked_us = Intervals.of(slices, waits).total_ns / 1000
    return scale.finding(
        "host-sync",
        "The host waits for the device, which then waits for the host",
        f"The host stops {scale.count(len(np.unique(causes)), 'time')} until the device has caught "
        f"up, for {scale.time(blocked_us)}, mostly in {name}{place.words}. Each stop empties the "
        "device's queue.",
        "Keep values on the device, and read them back only every so many steps."
        + in_torch(
            trace,
            " .item(), .cpu(), print(tensor), `if tensor:`, boolean masks and synchronize() all "
            "wait; so does .to(device) without non_blocking=True.",
        ),
        saving_us,
        place,
        name,
    )


def _syncs(seen: Digest) -> tuple[Ints, float]:
    """The calls in which the host waited, and the most that not waiting would gain."""
    trace, slices = seen.trace, seen.trace.slices
    waiting: Mask = slices.flagged(Flag.WAITS_FOR_DEVICE)
    if not slices.of_kind(Kind.RUNTIME).any():  # Without the calls, only this is known to wait.
        waiting |= _reads_a_value(trace) & ~slices.flagged(Flag.OPTIMIZER)
    # A copy to the host holds up its caller too.
    reads = slices.launch[slices.flagged(Flag.TO_HOST)]
    waiting[reads[reads != NONE]] = True
    waits = in_steps(seen, np.flatnonzero(waiting & ~slices.flagged(Flag.COMPILING)))
    # A profiler waits for the device as it stops, outside any operator.
    is_bare = _outermost_operators(trace)[waits] == NONE
    if is_bare.sum() <= 2:
        waits = waits[~is_bare]
    # Not waiting gains neither more than the wait, nor more than the device then idles.
    blocked_us = Intervals.of(slices, waits).total_ns / 1000
    return waits, min(float(seen.breakdown["host_wait_us"].sum()), blocked_us)


def _reads_a_value(trace: Trace) -> Mask:
    return np.array([name == "aten::item" for name in trace.names], bool).take(trace.slices.name)


def _outermost_operators(trace: Trace) -> Ints:
    slices = trace.slices
    is_operator = slices.of_kind(Kind.OPERATOR) & ~slices.flagged(Flag.FRAMING)
    inside_one = follow(nearest(slices.parent, is_operator), slices.parent) != NONE
    return nearest(slices.parent, is_operator & ~inside_one)


def _scalar_reads(seen: Digest) -> Finding | None:
    """A CPU has no queue to wait for, but reading values one by one costs all the same."""
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    is_read = _reads_a_value(trace)
    is_read &= ~slices.flagged(Flag.OPTIMIZER | Flag.BACKWARD | Flag.DATA_LOADING | Flag.COMPILING)
    reads = np.flatnonzero(is_read & (slices.parent == NONE))
    if not scale.steps or len(reads) < _LEAST_SCALAR_READS * scale.steps:
        return None
    lines = np.unique(scopes.line_at(trace, scopes.middle_ns(trace, reads)))
    modules = scopes.line_at(
        trace, scopes.middle_ns(trace, np.flatnonzero(slices.kind == Kind.MODULE))
    )
    lines = np.setdiff1d(lines, np.append(modules, NONE))
    spent_us = Intervals.of(slices, np.append(reads, lines)).total_ns / 1000
    if scale.share(spent_us) <= WARNING_SHARE:
        return None
    place = place_of(trace, reads)
    return scale.finding(
        "host-sync",
        "Values are read out of tensors one at a time",
        f".item() is called {scale.count(len(reads), 'time')}{place.words}, and that code takes "
        f"{scale.time(spent_us)}.",
        "Work on the whole tensor, as in (a == b).sum(), and call .item() or .tolist() once.",
        spent_us,
        place,
        "aten::item",
    )


def launch_bound(seen: Digest) -> Finding | None:
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    kernels = in_steps(
        seen, np.flatnonzero((slices.kind == Kind.KERNEL) & ~slices.flagged(Flag.GRAPH))
    )
    if not scale.steps or len(kernels) < _LEAST_LAUNCHES * scale.steps:
        return None
    busy = Intervals.of(slices, slices.of_kind(*DEVICE_WORK))
    gap_start_ns, gap_end_ns = busy.end_ns[:-1], busy.start_ns[1:]
    is_short = gap_end_ns - gap_start_ns < _LONGEST_LAUNCH_GAP_NS
    gaps = Intervals(gap_start_ns[is_short], gap_end_ns[is_short])
    gaps_us = gaps.within(*extents_ns(seen.as_steps)).sum() / 1000
    idle_us = min(float(seen.breakdown["host_wait_us"].sum()), gaps_us)
    note = ""
    if (time := seen.step_time).unrecorded_us and time.recorded_us and time.unrecorded_count >= 3:
        idle_us -= max(time.recorded_us - time.unrecorded_us, 0) * scale.steps
    elif slices.of_kind(Kind.PYTHON).any():
        note = " Recording Python stacks slows the host, and so overstates this."
    usual_ns = float(np.median(slices.duration_ns[kernels]))
    # A file without steps may begin with seconds of setting up.
    span_us = scale.total_us if seen.is_stepped else (busy.end_ns[-1] - busy.start_ns[0]) / 1000
    if not idle_us >= _LAUNCH_BOUND_SHARE * span_us > 0 or usual_ns > _LONGEST_SHORT_KERNEL_NS:
        return None
    place = place_of(trace, kernels)
    return scale.finding(
        "launch-bound",
        "The device finishes its kernels faster than the host launches them",
        f"The host launches {scale.count(len(kernels), 'kernel')}, half of them shorter than "
        f"{wording.duration(usual_ns / 1000)}, and between them the device idles for "
        f"{scale.time(idle_us)}.{note}",
        "Use a larger batch, or fewer and larger operations."
        + in_torch(trace, ' torch.compile(model, mode="reduce-overhead") fuses them.')
        + in_torch(trace, _optimizer_advice(trace, kernels)),
        idle_us,
        Place(place.line),
    )


def _optimizer_advice(trace: Trace, kernels: Ints) -> str:
    launches = scopes.host_side(trace, kernels)
    share = trace.slices.flagged(Flag.OPTIMIZER)[launches[launches != NONE]].sum() / len(kernels)
    return f" The optimizer launches {share:.0%} of them: try fused=True." * bool(share > 0.25)


def pageable_copy(seen: Digest) -> Finding | None:
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    copies = in_steps(seen, np.flatnonzero(slices.flagged(Flag.PAGEABLE)))
    if not len(copies):
        return None
    computing = Intervals.of(slices, slices.kind == Kind.KERNEL)
    exposed_us = ((computing | Intervals.of(slices, copies)).total_ns - computing.total_ns) / 1000
    if scale.share(exposed_us) < _LEAST_SHARE:
        return None
    place, sizes = place_of(trace, copies), slices.size_bytes[copies]
    moved = f" of {wording.size(sizes.sum() / scale.steps)} in all" * bool(np.all(sizes != NONE))
    return scale.finding(
        "pageable-copy",
        "Data reaches the device from memory that is not pinned",
        f"{scale.count(len(copies), 'transfer')}{moved}{place.words} cannot overlap with compute, "
        f"and hold up the device for {scale.time(exposed_us)}.",
        in_torch(
            trace,
            "Give the DataLoader pin_memory=True, and copy with .to(device, non_blocking=True). "
            "Data that fits can stay on the device.",
            "Copy from pinned memory, or keep data that fits on the device.",
        ),
        exposed_us,
        place,
        main_name(trace, copies),
    )


def exposed_communication(seen: Digest) -> Finding | None:
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    exposed_us = float(seen.breakdown["communication_us"].sum())
    if not scale.share(exposed_us) > WARNING_SHARE:
        return None
    talking = slices.flagged(Flag.COMMUNICATION)
    rows = np.flatnonzero(talking & (slices.kind == Kind.KERNEL) if trace.accelerators else talking)
    place = place_of(trace, rows)
    return scale.finding(
        "exposed-communication",
        "Communication is not hidden behind compute",
        f"Collectives{place.words} run with no compute beside them for {scale.time(exposed_us)}. "
        "That includes any wait for slower ranks.",
        "First rule out a slow rank with profmagic.ranks(folder). Then do more work per exchange "
        "(a larger batch, or gradient accumulation"
        + in_torch(trace, " under no_sync()")
        + "), send 16-bit values, or start collectives earlier and wait for them later.",
        exposed_us,
        place,
        main_name(trace, rows),
    )
