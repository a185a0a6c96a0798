"""Which of the user's lines are Python's own work, and not the framework's."""

from __future__ import annotations

import numpy as np

from profmagic._analysis.operators import counted_operators
from profmagic._analysis.whole_cell import WholeCell
from profmagic._trace import scopes
from profmagic._trace.intervals import Intervals
from profmagic._trace.model import NONE, Flag, Floats, Kind, Mask, Trace

_MOST_FRAMEWORK_SHARE = 0.05  # Lines are timed by another clock, so a neighbour's may reach in.
_LEAST_HOT_RUNS = 100  # In each step.
_LONGEST_HOT_RUN_NS = 60_000  # Even with operators in it, so short a line is mostly overhead.


def in_hot_loops(cell: WholeCell) -> Mask:
    """For each site: whether it is a short line that a loop within a step runs very often."""
    sites, history = cell.sites, cell.history
    is_loop, entries = sites.column("is_loop") > 0, sites.column("entries")
    calls = np.array([each.calls for each in sites.all], np.float64)
    is_uncounted = np.isnan(calls)
    self_ns = np.maximum(sites.column("self_ns"), 1)
    followed_ns = (self_ns - sites.column("estimated_ns")) * (1 - sites.column("idle_ns") / self_ns)
    # A line that calls the user's functions runs in pieces, as `max` does around its key.
    runs = np.where(is_uncounted, entries, calls) + sites.sums(sites.caller, entries)
    is_short = followed_ns < _LONGEST_HOT_RUN_NS * runs
    steps = np.maximum(np.where(history.in_the_loop, history.steps, 0), 10)
    is_frequent = is_uncounted | (calls >= _LEAST_HOT_RUNS * steps)
    in_a_loop = sites.and_contents(is_loop & ~history.holds_steps)
    return np.asarray(in_a_loop & is_frequent & (is_short | (is_loop & is_uncounted)))


def without_framework(trace: Trace, cell: WholeCell) -> Mask:
    """For each site: whether the window saw it run, and call no operator and no device."""
    sites, slices, stays = cell.sites, trace.slices, trace.stays
    if not len(stays) or not len(trace.steps):
        return np.zeros(len(sites), bool)

    def time_ns(intervals: Intervals) -> Floats:
        return sites.sums(
            stays.site[:-1], intervals.within(stays.since_ns[:-1], stays.since_ns[1:])
        )

    is_framework = counted_operators(trace) | slices.of_kind(Kind.RUNTIME, Kind.OTHER)
    beside = Intervals.of(slices, is_framework & scopes.beside_the_program(trace))
    framework = Intervals.of(slices, is_framework).without(scopes.while_lines_go_on(trace, beside))
    # A range such as an optimizer's step may call the user's code, so it counts for its first line.
    ranges = np.flatnonzero(slices.flagged(Flag.FRAMING) & ~slices.flagged(Flag.STEP))
    start_ns = slices.start_ns[ranges]
    line_ends_ns = np.append(stays.since_ns, 2**62)[
        np.searchsorted(stays.since_ns, start_ns + scopes.CLOCK_ERROR_NS)
    ]
    framework |= Intervals.covering(start_ns, np.minimum(slices.end_ns[ranges], line_ends_ns))
    seen_ns = time_ns(Intervals.covering(trace.steps.start_ns, trace.steps.end_ns))
    is_plain = time_ns(framework) < _MOST_FRAMEWORK_SHARE * seen_ns
    # A line may do other things at other times, as a call that saves in every 100th step does.
    steps, total_ns = cell.history.steps, sites.column("self_ns")
    is_like_the_rest = total_ns * len(trace.steps) <= 20 * seen_ns * max(steps, 1)
    return np.asarray(is_plain & is_like_the_rest & ~cell.history.holds_steps)


def share_in(cell: WholeCell, chosen: Mask) -> Floats:
    """Of each site's own time, the share that is in the chosen ticks."""
    all_ns = cell.ticks.by_site_ns(cell.ticks.site != NONE)
    return np.asarray(cell.ticks.by_site_ns(chosen) / np.maximum(all_ns, 1))
