"""Rules about a step that waits: for data, for its device or for copies."""

from __future__ import annotations

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings import savings
from profmagic._analysis.findings.evidence import (
    WARNING_SHARE,
    Scale,
    has_a_loader,
    in_steps,
    in_torch,
    main_name,
    place_of,
)
from profmagic._analysis.replay import Change
from profmagic._trace import scopes
from profmagic._trace.interning import follow
from profmagic._trace.intervals import Intervals
from profmagic._trace.meanings import WorkKind
from profmagic._trace.model import NONE, Flag, Ints, Kind, Mask
from profmagic._trace.notes import Note

_LEAST_SHARE = 0.02
_LEAST_SYNC_SHARE = 0.05
_LEAST_SCALAR_READS = 100  # In a step on a CPU, where one costs a few microseconds.


def input_bound(seen: Digest) -> Note | None:
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    waited_us = float(seen.breakdown["data_us"].sum())
    if not scale.share(waited_us) > WARNING_SHARE:
        return None
    loading = slices.flagged(Flag.DATA_LOADING)
    rows = np.flatnonzero(loading & (follow(loading.astype(np.int8), slices.parent) != 1))
    by_a_loader = rows[slices.kind[rows] != Kind.LINE]
    name = main_name(trace, by_a_loader) or main_name(trace, rows)
    work = trace.meaning(name or "").work
    return Note(
        "input-bound",
        saving=savings.saved(seen, waited_us, Change(data=0)),
        waited=scale.of(waited_us),
        place=place_of(trace, rows),
        slice_name=name,
        on_device=bool(trace.accelerators),
        awaited=trace.is_noted("steps-awaited"),
        in_main_process=work == WorkKind.LOADING,
        in_workers=work == WorkKind.LOADING_FROM_WORKERS,
    )


def host_sync(seen: Digest) -> Note | None:
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    if not trace.accelerators:
        return _scalar_reads(seen)
    waits, most_us = _syncs(seen)
    if not scale.share(most_us) >= _LEAST_SYNC_SHARE:
        return None
    saving = savings.saved(seen, most_us, Change(unawaited=waits))
    if saving.fraction < _LEAST_SYNC_SHARE:
        return None
    operators = seen.outermost_operator[waits]
    causes = np.unique(np.where(operators == NONE, waits, operators))
    return Note(
        "host-sync",
        "device",
        saving=saving,
        place=place_of(trace, waits),
        slice_name=main_name(trace, causes),
        stops=scale.count(len(causes)),
        blocked=scale.of(Intervals.of(slices, waits).total_ns / 1000),
        in_torch=in_torch(trace),
    )


def _syncs(seen: Digest) -> tuple[Ints, float]:
    """The calls in which the host waited, and the most that not waiting would gain."""
    trace, slices = seen.trace, seen.trace.slices
    waiting: Mask = slices.flagged(Flag.WAITS_FOR_DEVICE)
    if not slices.of_kind(Kind.RUNTIME).any():  # Without the calls, only this is known to wait.
        waiting |= trace.doing(WorkKind.VALUE_READ) & ~slices.flagged(Flag.OPTIMIZER)
    # A copy to the host holds up its caller too.
    reads = slices.launch[slices.flagged(Flag.TO_HOST)]
    waiting[reads[reads != NONE]] = True
    waits = in_steps(seen, np.flatnonzero(waiting & ~slices.flagged(Flag.COMPILING)))
    # A profiler waits for the device as it stops, outside any operator.
    is_bare = seen.outermost_operator[waits] == NONE
    if is_bare.sum() <= 2:
        waits = waits[~is_bare]
    # Not waiting gains neither more than the wait, nor more than the device then idles.
    blocked_us = Intervals.of(slices, waits).total_ns / 1000
    return waits, min(float(seen.breakdown["host_wait_us"].sum()), blocked_us)


def _scalar_reads(seen: Digest) -> Note | None:
    """A CPU has no queue to wait for, but reading values one by one costs all the same."""
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    is_read = trace.doing(WorkKind.VALUE_READ)
    is_read &= ~slices.flagged(Flag.OPTIMIZER | Flag.BACKWARD | Flag.DATA_LOADING | Flag.COMPILING)
    reads = np.flatnonzero(is_read & (slices.parent == NONE))
    if not scale.steps or len(reads) < _LEAST_SCALAR_READS * scale.steps:
        return None
    lines = np.unique(scopes.line_at(trace, scopes.middle_ns(trace, reads)))
    modules = scopes.line_at(
        trace, scopes.middle_ns(trace, np.flatnonzero(slices.kind == Kind.MODULE))
    )
    lines = np.setdiff1d(lines, np.append(modules, NONE))
    rows = np.append(reads, lines)
    spent_us = Intervals.of(slices, rows).total_ns / 1000
    if scale.share(spent_us) <= WARNING_SHARE:
        return None
    return Note(
        "host-sync",
        "scalar-reads",
        saving=savings.saved(seen, spent_us, savings.of_spans(seen, rows)),
        spent=scale.of(spent_us),
        place=place_of(trace, reads),
        slice_name=main_name(trace, reads),
        reads=scale.count(len(reads)),
    )


def pageable_copy(seen: Digest) -> Note | None:
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    copies = in_steps(seen, np.flatnonzero(slices.flagged(Flag.PAGEABLE)))
    if not len(copies):
        return None
    computing = Intervals.of(slices, slices.kind == Kind.KERNEL)
    exposed_us = ((computing | Intervals.of(slices, copies)).total_ns - computing.total_ns) / 1000
    if scale.share(exposed_us) < _LEAST_SHARE:
        return None
    sizes, outermost = slices.size_bytes[copies], seen.outermost_operator
    # From pinned memory they need no wait, and can run beside the step before.
    calls = slices.launch[copies]
    is_theirs = np.isin(outermost, np.setdiff1d(follow(outermost, calls), NONE))
    waits = np.append(calls, np.flatnonzero(is_theirs & slices.flagged(Flag.WAITS_FOR_DEVICE)))
    return Note(
        "pageable-copy",
        saving=savings.saved(seen, exposed_us, savings.of_work(copies) | Change(unawaited=waits)),
        exposed=scale.of(exposed_us),
        has_loader=has_a_loader(trace),
        place=place_of(trace, copies),
        slice_name=main_name(trace, copies),
        copies=scale.count(len(copies)),
        moved=sizes.sum() / scale.steps if np.all(sizes != NONE) else None,
        in_torch=in_torch(trace),
    )
