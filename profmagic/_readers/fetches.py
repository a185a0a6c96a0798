"""Which parts of a run's steps load data without a DataLoader, which marks its own."""

from __future__ import annotations

import re

import numpy as np
from msgspec.structs import replace

from profmagic._trace import scopes
from profmagic._trace.intervals import Intervals
from profmagic._trace.ledger import NO_SITE, Activity, Ledger
from profmagic._trace.model import Flag, Ints, Mask, Slices, Steps, Trace

_FETCHING_CALL = re.compile(  # Such as `x, y = get_batch()`.
    r"=\s*([\w.]+\.)?_?(get|next|load|read|fetch|make)\w*(batch|data)(es)?\("
)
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


def by_the_ledger(trace: Trace, modules: Slices, steps: Steps) -> dict[int, Intervals]:
    """By the site of each statement that loads data, in any of the user's functions."""
    if trace.ledger is None:
        return {}
    found, stays = {}, trace.stays
    fetch = _fetch_around(trace.ledger)[stays.site[:-1]]
    for each in set(fetch.tolist()) - {NO_SITE}:
        rows = np.flatnonzero(fetch == each)
        runs = Intervals.covering(stays.since_ns[rows], stays.since_ns[rows + 1])
        if (kept := loading(trace, runs.start_ns, runs.end_ns, modules, steps)).any():
            found[each] = Intervals(runs.start_ns[kept], runs.end_ns[kept])
    return found


def corrected_ledger(trace: Trace, by_site: dict[int, Intervals]) -> Ledger | None:
    """Only the window tells that a call such as `get_batch()` runs no model, and what share of a
    fetch is a wait for the device, as in `.to(device)`."""
    if (ledger := trace.ledger) is None or not by_site:
        return ledger
    # Other threads, such as the one that pins memory, hold nothing up.
    slices = trace.slices
    is_the_programs = np.isin(slices.lane, slices.lane[slices.flagged(Flag.LAUNCHES)])
    waits = Intervals.of(slices, scopes.waiting_calls(trace) & is_the_programs)
    fetch, before = _fetch_around(ledger)[ledger.ticks.sites], np.array(ledger.ticks.activities)
    after = before.copy()
    for site, spans in by_site.items():
        is_a_call = _FETCHING_CALL.search(ledger.source_of(ledger.sites[site]))
        kinds = [Activity.DATA, Activity.OTHER] if is_a_call else [Activity.DATA]
        its = np.flatnonzero((fetch == site) & np.isin(before, kinds))
        share = spans.without(waits).total_ns / spans.total_ns
        is_data = np.diff(np.floor(np.arange(len(its) + 1) * share)) > 0
        after[its] = np.where(is_data, Activity.DATA, Activity.OTHER)
    return _with_activities(ledger, before, after)


def _with_activities(ledger: Ledger, before: Ints, after: Ints) -> Ledger:
    """The waits for data change as much as their ticks do."""
    log, every_ns = ledger.steps, ledger.ticks.every_ns
    more = (after == Activity.DATA).astype(np.int64) - (before == Activity.DATA)
    if not more.any():
        return ledger
    more_until_ns = np.append(0, np.cumsum(more)) * every_ns
    if log:
        edges_ns = np.array([(row.start_ns, row.end_ns) for row in log.rows]).reshape(-1, 2)
        edges = np.searchsorted(np.arange(len(more)) * every_ns, edges_ns)
        rows = [
            replace(row, data_ns=min(max(row.data_ns + end_ns - start_ns, 0), row.duration_ns))
            for row, (start_ns, end_ns) in zip(log.rows, more_until_ns[edges].tolist(), strict=True)
        ]
        log = replace(log, rows=rows)
    data_ns = max(ledger.activity_ns.get(Activity.DATA, 0) + int(more_until_ns[-1]), 0)
    return replace(
        ledger,
        steps=log,
        activity_ns=ledger.activity_ns | {Activity.DATA: data_ns},
        ticks=replace(ledger.ticks, activities=after.tolist()),
    )


def _fetch_around(ledger: Ledger) -> Ints:
    """For each site, and last for NO_SITE: the outermost statement around it that may fetch."""
    has_fetched = _have_fetched(ledger)
    found = [NO_SITE] * (len(ledger.sites) + 1)
    for at, each in enumerate(ledger.sites):
        source = ledger.source_of(each)
        is_fetch = _FETCHING_CALL.search(source) or (at in has_fetched and _TAKES.search(source))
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
