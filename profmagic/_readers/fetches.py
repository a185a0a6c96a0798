"""Which parts of a run's steps load data without a DataLoader, which marks its own."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from profmagic._trace import scopes
from profmagic._trace.intervals import Intervals
from profmagic._trace.ledger import FETCHING_CALL, NO_SITE, Activity, Ledger
from profmagic._trace.model import Ints, Mask, Slices, Steps, Trace

_TAKES = re.compile(r"^(async )?for |=\s*next\(")
# Below this, a fetch is Python's own work or a progress bar's.
_LEAST_FETCH_NS = 200_000
# Fewer slow fetches than this are a hot loop's pauses, for garbage or for another process.
_LEAST_SLOW_SHARE = 0.01


def loading(trace: Trace, start_ns: Ints, end_ns: Ints, modules: Slices, steps: Steps) -> Mask:
    """For each run of one statement that may fetch: whether it loads data.

    Slow ones in most steps do, unless they run the model or its arithmetic.
    """
    is_slow: Mask = end_ns - start_ns >= _LEAST_FETCH_NS
    fetches = Intervals.covering(start_ns[is_slow], end_ns[is_slow])
    if (
        not len(steps)
        or is_slow.sum() < _LEAST_SLOW_SHARE * len(is_slow)
        or not np.median(fetches.within(steps.start_ns, steps.end_ns))
        or fetches.within(modules.start_ns, modules.end_ns).any()
    ):
        return np.zeros_like(is_slow)
    computing = Intervals.of(trace.slices, trace.are_products & ~scopes.beside_the_program(trace))
    computing_ns = fetches.within(computing.start_ns, computing.end_ns).sum()
    return is_slow & bool(computing_ns < fetches.total_ns / 2)


def cell_lines(trace: Trace, lines: list[int]) -> set[int]:
    """Of those that only take the next item: the ones that the ledger, if any, saw fetching."""
    if (ledger := trace.ledger) is None:
        return set(lines)
    seen = (ledger.sites[each] for each in _have_fetched(ledger) - {NO_SITE})
    return set(lines) & {each.line for each in seen if each.caller == NO_SITE}


def by_the_ledger(trace: Trace, modules: Slices, steps: Steps) -> Iterator[Intervals]:
    """For each statement that loads data, in any of the user's functions."""
    if trace.ledger is None:
        return
    stays = trace.stays
    fetch = _fetch_around(trace.ledger)[stays.site[:-1]]
    for each in set(fetch.tolist()) - {NO_SITE}:
        rows = np.flatnonzero(fetch == each)
        runs = Intervals.covering(stays.since_ns[rows], stays.since_ns[rows + 1])
        kept = loading(trace, runs.start_ns, runs.end_ns, modules, steps)
        yield Intervals(runs.start_ns[kept], runs.end_ns[kept])


def _fetch_around(ledger: Ledger) -> Ints:
    """For each site, and last for NO_SITE: the outermost statement around it that may fetch."""
    has_fetched = _have_fetched(ledger)
    found = [NO_SITE] * (len(ledger.sites) + 1)
    for at, each in enumerate(ledger.sites):
        source = ledger.source_of(each)
        is_fetch = FETCHING_CALL.search(source) or (at in has_fetched and _TAKES.search(source))
        found[at] = at if is_fetch and found[each.caller] == NO_SITE else found[each.caller]
    return np.array(found)


def _have_fetched(ledger: Ledger) -> set[int]:
    """The sites that have waited for data, and their callers."""
    ticks = zip(ledger.ticks.sites, ledger.ticks.activities, strict=True)
    found = {site for site, activity in set(ticks) if activity == Activity.DATA}
    for at in reversed(range(len(ledger.sites))):
        if at in found:
            found.add(ledger.sites[at].caller)
    return found
