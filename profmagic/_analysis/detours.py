"""What the cell does besides its ordinary steps: set-up, evaluation, saving and other stalls."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from profmagic._analysis.whole_cell import WholeCell
from profmagic._trace.ledger import BETWEEN_STEPS, Activity
from profmagic._trace.model import NONE, Floats, Ints, Mask

_LEAST_SHARE = 0.01  # Of the ticks. There may be thousands of statements with less.
MOST_OCCASIONAL_SHARE = 1 / 3  # Of the steps.
_STALL_FACTOR = 3
_NEIGHBOURS = 10  # On each side of a step, to compare it with.
_LEAST_STALL_NS = 20_000_000
_LONGEST_HICCUP_NS = 250_000_000  # Other processes take the core for tens of ms at a time.


class Detour(NamedTuple):
    """One cause, however often it came up."""

    ticks: Mask
    by_site_ns: Floats
    statement: int  # Its outermost site; NONE if it is on lines that ordinary steps run too.
    activity: Activity  # What a trainer calls it, or OTHER.
    rows: Ints  # Each time, the row of the history that it was in or came before.
    is_in_steps: bool

    @property
    def time_ns(self) -> float:
        return float(self.by_site_ns.sum())

    @property
    def recurs(self) -> bool:
        return len(self.rows) > 1


def detours(cell: WholeCell, core_wait_ns: float) -> list[Detour]:
    """The longest first. Compiling and importing do not count."""
    if not len(cell.history):
        return []
    ticks, history = cell.ticks, cell.host_history
    is_plain = ticks.doing(Activity.OTHER, Activity.DATA) & ~cell.importing
    statement = np.where(is_plain, np.append(_statements_aside(cell), NONE)[ticks.site], NONE)
    sites, counts = np.unique(statement[statement != NONE], return_counts=True)
    found = [
        *(_detour(cell, ticks.doing(each), activity=each) for each in BETWEEN_STEPS),
        *(
            _detour(cell, statement == site, statement=site)
            for site in sites[counts >= _LEAST_SHARE * len(statement)].tolist()
        ),
        *_in_a_library(cell, is_plain & (statement == NONE) & ~history.in_steps),
        *_long_steps(cell, history.in_steps & (statement != NONE), core_wait_ns),
    ]
    return sorted((each for each in found if each.time_ns), key=lambda each: -each.time_ns)


def _detour(
    cell: WholeCell, chosen: Mask, statement: int = NONE, activity: Activity = Activity.OTHER
) -> Detour:
    history = cell.host_history
    rows = np.unique(np.searchsorted(history.end_ns, cell.ticks.time_ns[chosen], side="right"))
    is_in_steps = history.in_steps[chosen].sum() > chosen.sum() / 2
    return Detour(chosen, cell.ticks.by_site_ns(chosen), statement, activity, rows, is_in_steps)


def _statements_aside(cell: WholeCell) -> Ints:
    """For each site, the outermost statement around it that is no part of an ordinary step."""
    sites, history = cell.sites, cell.host_history
    if not history.loops:
        return np.full(len(sites), NONE)
    entries = sites.column("entries")
    is_counted = np.array([each.calls is not None for each in sites.all], bool)
    # A hot loop's passes are all seen, unless the steps' loop is hot too.
    is_counted |= (sites.column("is_loop") > 0) & is_counted[history.loops].all()
    is_occasional = is_counted & (entries <= MOST_OCCASIONAL_SHARE * history.steps)
    # One branch of several is occasional too, but makes its steps no longer than the others.
    is_occasional &= sites.with_contents(sites.column("self_ns")) >= entries * history.usual_ns
    return sites.outermost(~history.holds_steps & (is_occasional | ~history.in_the_loop))


def _in_a_library(cell: WholeCell, is_outside: Mask) -> Iterator[Detour]:
    """What a call that makes the steps does before the first, between them and after the last."""
    history, time_ns = cell.host_history, cell.ticks.time_ns
    is_before, is_after = time_ns < history.start_ns[0], time_ns >= history.end_ns[-1]
    for part in (is_before, ~is_before & ~is_after, is_after):
        yield _detour(cell, is_outside & part)


def _long_steps(cell: WholeCell, is_explained: Mask, core_wait_ns: float) -> Iterator[Detour]:
    """Steps that run the same lines as the others and take far longer, unless by chance."""
    ticks, history = cell.ticks, cell.host_history
    spans = history.start_ns, history.end_ns
    is_work = history.in_steps & ~is_explained & ticks.doing(Activity.OTHER)
    explained_ns = ticks.by_span_ns(is_explained & ticks.doing(Activity.OTHER), *spans)
    work_ns = np.maximum(history.duration_ns - history.data_ns - explained_ns, 0)
    around = np.pad(work_ns / history.count, _NEIGHBOURS, "reflect")
    usual_ns = np.median(sliding_window_view(around, 2 * _NEIGHBOURS + 1), axis=1)
    extra_ns = np.minimum(work_ns - usual_ns * history.count, work_ns)
    is_long = (history.longest_ns >= _STALL_FACTOR * usual_ns) & (history.number > 0)
    is_long &= extra_ns >= np.maximum((_STALL_FACTOR - 1) * usual_ns, _LEAST_STALL_NS)
    is_long &= ~history.is_disturbed | (extra_ns >= _LONGEST_HICCUP_NS)
    if not is_long.any():
        return
    typical_ns = np.average(extra_ns[is_long], weights=extra_ns[is_long])
    is_long &= extra_ns >= typical_ns / 3
    in_long = is_work & ticks.during(history.start_ns[is_long], history.end_ns[is_long])
    ordinary = ticks.by_site_ns(is_work & ~in_long)
    ordinary /= max(ordinary.sum(), 1)
    expected_ns = ordinary * (usual_ns * history.count)[is_long].sum()
    by_site_ns = np.maximum(ticks.by_site_ns(in_long) - expected_ns, 0)
    total_ns = extra_ns[is_long].sum()
    by_site_ns *= total_ns / max(by_site_ns.sum(), 1)
    is_one_line = by_site_ns.max(initial=0) >= 0.8 * total_ns and is_long.sum() >= 4
    is_one_line = is_one_line and ordinary[np.argmax(by_site_ns)] < 0.1
    is_suspect = typical_ns >= _LONGEST_HICCUP_NS or is_one_line
    if are_regular(history.number[is_long]) or (is_suspect and core_wait_ns < total_ns / 2):
        yield Detour(in_long, by_site_ns, NONE, Activity.OTHER, np.flatnonzero(is_long), True)


def are_regular(numbers: Ints) -> bool:
    """Whether three or more steps come at even distances, give or take a few."""
    gaps, counts = np.unique(np.diff(numbers), return_counts=True)
    if not len(gaps):
        return False
    gap = gaps[np.argmax(counts)]
    return bool(gap > 1 and counts.max() >= max(2, 0.6 * counts.sum()))
