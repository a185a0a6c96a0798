"""What a fix would save, by replaying the trace with it."""

from __future__ import annotations

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings.evidence import Scale, Share
from profmagic._analysis.replay import Change, Replay
from profmagic._trace import scopes
from profmagic._trace.interning import follow
from profmagic._trace.intervals import Intervals
from profmagic._trace.model import DEVICE_WORK, NONE, Floats, Ints
from profmagic._trace.nesting import nearest

_MUCH_MORE, _NOTABLE_SHARE = 4, 0.05


def saved(seen: Digest, total_us: float, change: Change) -> Share:
    """`total_us` is the time that the change removes. On a CPU that is also what it saves, and it
    stands in where the trace cannot be replayed."""
    spent = Scale(seen).of(total_us)
    if not seen.trace.accelerators:
        return spent
    if not isinstance(replay := seen.replay, Replay):
        return spent._replace(is_a_guess=True)
    now_us = max(replay.usual_us - replay.estimate_us(change), 0)
    found = Share(now_us, replay.usual_us, seen.is_stepped, not replay.is_as_recorded)
    if now_us * _MUCH_MORE >= spent.part_us:
        return found
    notable_us = min(spent.part_us / _MUCH_MORE, replay.usual_us * _NOTABLE_SHARE)
    for name, other in replay.limits.items():
        later_us = replay.estimate_us(other) - replay.estimate_us(other | change)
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
    """The device work that these operators launch, by a factor for each."""
    slices = seen.trace.slices
    by_row = np.full(len(slices) + 1, np.nan)
    by_row[operators] = factors
    work = np.flatnonzero(slices.of_kind(*DEVICE_WORK))
    owner = follow(
        nearest(slices.parent, ~np.isnan(by_row[:-1])), scopes.host_side(seen.trace, work)
    )
    return of_work(work[owner != NONE], by_row[owner[owner != NONE]])


def less_for_the_host(seen: Digest, total_us: float) -> Share:
    """If it had so much less to do, spread over its steps."""
    host_us = float(np.nansum(seen.breakdown["host_us"]))
    return saved(seen, total_us, Change(host=max(1 - total_us / max(host_us, 1), 0)))
