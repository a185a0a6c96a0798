"""What a fix would save, by replaying the trace with it."""

from __future__ import annotations

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings.evidence import Scale, Share
from profmagic._analysis.replay import Change, Replay
from profmagic._analysis.steps import host_causes
from profmagic._trace import scopes
from profmagic._trace.interning import follow
from profmagic._trace.intervals import Intervals
from profmagic._trace.model import DEVICE_WORK, NONE, Flag, Floats, Ints, Mask
from profmagic._trace.nesting import nearest

_MUCH_MORE, _NOTABLE_SHARE = 4, 0.05


def saved(seen: Digest, total_us: float, change: Change) -> Share:
    """`total_us` is the time that the change removes. It stands in if there is no replay."""
    spent = Scale(seen).of(total_us)
    if not isinstance(replay := seen.replay, Replay):
        return spent._replace(is_a_guess=True)
    now_us = replay.gain_us(change)
    found = Share(now_us, replay.usual_us, seen.is_stepped, not replay.is_as_recorded)
    found = found._replace(is_a_guess=seen.has_unknown_limits)
    if now_us * _MUCH_MORE >= spent.part_us:
        return found
    notable_us = min(spent.part_us / _MUCH_MORE, replay.usual_us * _NOTABLE_SHARE)
    for name, other in replay.limits.items():
        later_us = replay.gain_us(change, other)
        if later_us > max(_MUCH_MORE * now_us, notable_us):
            # Only a ledger tells how much the profiler slowed the host.
            limit = "profiled host" if name == "host" and not seen.cell else name
            return found._replace(later_us=later_us, held_up_by=limit)
    return found


def of_work(rows: Ints, factor: float | Floats = 0) -> Change:
    return Change(work=((rows, factor),))


def of_spans(seen: Digest, rows: Ints, factor: float = 0) -> Change:
    """The host's time in these slices."""
    return Change(spans=((Intervals.of(seen.trace.slices, rows), factor),))


def of_launches(seen: Digest, operators: Ints, factors: Floats) -> Change:
    """The device work that these operators launch, or on a CPU their own, by a factor for each."""
    trace, slices = seen.trace, seen.trace.slices
    by_row = np.full(len(slices) + 1, np.nan)
    by_row[operators] = factors
    work = np.flatnonzero(slices.of_kind(*DEVICE_WORK) | (not trace.accelerators))
    owner = follow(nearest(slices.parent, ~np.isnan(by_row[:-1])), scopes.host_side(trace, work))
    return of_work(work[owner != NONE], by_row[owner[owner != NONE]])


def of_collectives(seen: Digest, rows: Ints, factor: float) -> Change:
    """On a CPU they run beside the operators, so they end sooner where nothing else ran."""
    slices = seen.trace.slices
    if seen.trace.accelerators:
        return of_work(rows, factor)
    end_ns = slices.start_ns[rows] + (slices.duration_ns[rows] * factor).astype(np.int64)
    gone = Intervals.of(slices, rows).without(Intervals.covering(slices.start_ns[rows], end_ns))
    return Change(spans=((gone.without(host_causes(seen.trace)["compute_us"]), 0),))


def of_sites(seen: Digest, sites: Mask) -> Change:
    """These lines of the user's no longer run: their time, their waits and their device work."""
    trace, slices, stays = seen.trace, seen.trace.slices, seen.trace.stays
    is_theirs = np.append(sites, False)
    rows = np.flatnonzero(is_theirs[stays.site[:-1]])
    spans = Intervals.covering(stays.since_ns[rows], stays.since_ns[rows + 1])
    work = np.flatnonzero(slices.of_kind(*DEVICE_WORK))
    work = work[is_theirs[stays.at(scopes.middle_ns(trace, scopes.host_side(trace, work)))]]
    waits = np.flatnonzero(scopes.waiting_calls(trace) & is_theirs[stays.at(slices.start_ns)])
    return Change(spans=((spans, 0),), unawaited=waits) | of_work(work)


def less_for_the_host(seen: Digest, total_us: float) -> Share:
    """If it had so much less to do, spread over its steps. Loading data stays as it is."""
    steps, slices = seen.as_steps.steps, seen.trace.slices
    others = Intervals.of(slices, slices.flagged(Flag.DATA_LOADING | Flag.COMPILING))
    spans = Intervals(steps.start_ns, steps.end_ns).without(others)
    left = max(1 - total_us * 1000 / max(spans.total_ns, 1), 0)
    return saved(seen, total_us, Change(spans=((spans, left),)))
