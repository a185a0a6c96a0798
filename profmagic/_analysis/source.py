"""The user's own lines: their time in the whole cell, and what they caused in the window."""

from __future__ import annotations

import numpy as np

from profmagic._analysis.lines import device_share_unknown, launched_work
from profmagic._analysis.memory import Curve
from profmagic._analysis.operators import counted_operators
from profmagic._analysis.sites import Sites
from profmagic._analysis.tables import Groups, Table
from profmagic._analysis.whole_cell import WholeCell
from profmagic._trace import scopes
from profmagic._trace.interning import follow
from profmagic._trace.intervals import Intervals
from profmagic._trace.model import NONE, Flag, Floats, Ints, Mask, Trace
from profmagic._trace.nesting import nearest

PUBLIC_COLUMNS = ("file", "function", "line", "source", "calls", "total_us", "self_us", "device_us")
_OF_THE_WINDOW = (
    "window_us",  # On the host.
    "operator_us",  # Of that, inside operators.
    "waiting_us",  # Of that, waiting for the device.
    "with_hot_loops_us",  # On the host, with the hot loops that it calls. Theirs is unknown.
    "device_us",
    "allocated_bytes",
    "at_peak_bytes",
)


def site_table(trace: Trace, cell: WholeCell | None, curve: Curve | None) -> Table:
    """A row for each site, without the sites that it calls. Memory is that of `curve`'s device."""
    count = len(cell.sites) if cell else 0
    table: Table = {column: np.full(count, np.nan) for column in _OF_THE_WINDOW}
    if cell is None or not len(trace.stays) or not len(trace.steps):
        return table
    sites, slices, stays = cell.sites, trace.slices, trace.stays
    steps = Intervals.covering(trace.steps.start_ns, trace.steps.end_ns)

    def time_us(intervals: Intervals) -> Floats:
        within_ns = intervals.within(stays.since_ns[:-1], stays.since_ns[1:])
        return sites.sums(stays.site[:-1], within_ns) / 1000

    def bytes_of(events: Ints) -> Floats:
        sizes = np.maximum(trace.memory.change_bytes[events], 0)
        return sites.sums(stays.at(trace.memory.time_ns[events]), sizes)

    cause, work_ns = launched_work(trace)
    launcher = np.where(cause == NONE, NONE, stays.at(scopes.middle_ns(trace, cause)))
    device_us = sites.sums(launcher, work_ns) / 1000
    table |= {
        "window_us": (window_us := time_us(steps)),
        "with_hot_loops_us": _with_hot_loops_in_their_callers(sites, window_us),
        "operator_us": time_us(Intervals.of(slices, counted_operators(trace))),
        "waiting_us": time_us(Intervals.of(slices, _waits(trace))),
        "device_us": device_us + device_share_unknown(trace),
    }
    if curve is not None:
        table["allocated_bytes"] = bytes_of(curve.rows)
        if curve.has_addresses(trace):
            table["at_peak_bytes"] = bytes_of(curve.live_rows(trace))
    # Of a line that ran only outside the window, the window knows nothing.
    unseen = np.where(sites.with_callees(window_us) > 0, 0, np.nan)
    return {column: values + unseen for column, values in table.items()}


def _with_hot_loops_in_their_callers(sites: Sites, own_us: Floats) -> Floats:
    """While a hot loop's lines are not followed, the window knows only which line called them."""
    is_hot = sites.column("estimated_ns") > sites.column("self_ns") / 2
    caller = follow(nearest(sites.caller, ~is_hot), sites.caller)
    return np.where(is_hot, np.nan, own_us + sites.sums(caller[is_hot], own_us[is_hot]))


def _waits(trace: Trace) -> Mask:
    """A copy to the host holds up its caller too."""
    slices = trace.slices
    waits, reads = (
        slices.flagged(Flag.WAITS_FOR_DEVICE),
        slices.launch[slices.flagged(Flag.TO_HOST)],
    )
    waits[reads[reads != NONE]] = True
    return waits


def source_table(cell: WholeCell | None, by_site: Table) -> Table:
    """A row for each line, whoever called it. The functions come in the order of their first call.

    Besides the public columns, it has those of `site_table`, and `estimated_us`.
    """
    if cell is None or not len(cell.sites):
        texts = {column: np.empty(0, object) for column in ("file", "function", "source")}
        numbers = {column: np.empty(0) for column in (*PUBLIC_COLUMNS, "estimated_us", *by_site)}
        return numbers | texts | {"line": np.empty(0, np.int64)}
    sites = cell.sites
    groups = Groups.by(sites.column("function"), sites.column("line"))
    locations = [sites.location(site) for site in groups.first.tolist()]
    self_ns, calls = sites.column("self_ns"), np.array([each.calls for each in sites.all], float)
    device_us = by_site["device_us"]
    is_untimed = np.isnan(device_us) & ~np.isnan(by_site["window_us"])
    return {
        "file": np.array([each.file for each in locations], object),
        "function": np.array([each.function for each in locations], object),
        "line": np.array([each.line for each in locations], np.int64),
        "source": np.array([each.source for each in locations], object),
        "calls": groups.sum(calls),
        "total_us": groups.sum(sites.with_callees(self_ns)) / 1000,
        "self_us": groups.sum(self_ns) / 1000,
        "estimated_us": groups.sum(sites.column("estimated_ns")) / 1000,
        **{column: groups.sum_of_known(values) for column, values in by_site.items()},
        "device_us": groups.sum_of_known(device_us) + np.where(groups.sum(is_untimed), np.nan, 0),
    }
