"""What the rules about the program share: shares of a step, and places in the source."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import wraps
from typing import NamedTuple

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.sites import Sites
from profmagic._analysis.tables import Groups
from profmagic._trace import scopes
from profmagic._trace.interning import follow
from profmagic._trace.locations import TOP_LEVEL, Location
from profmagic._trace.meanings import WorkKind
from profmagic._trace.model import NONE, Ints, Kind, Mask, Trace
from profmagic._trace.notes import Note

WARNING_SHARE = 0.1
"""Of a step. A smaller saving is worth knowing of, but no fault."""

_LIBRARY_FRAME = re.compile(r"<|(.*[/\\])?torch[/\\]|.*contextlib\.py")


Rule = Callable[[Digest], Note | None]


class Place(NamedTuple):
    line: int | None = None
    source: str = ""  # Of that line.
    function: str | None = None  # From a recorded stack, where no line is known.
    where: Location | None = None  # The innermost line of the user's.


class Share(NamedTuple):
    """A part of the mean step, or else of the whole recording or cell."""

    part_us: float
    step_us: float
    is_stepped: bool
    # The rest is for a saving.
    is_unrecorded: bool = False  # Of the step as it runs without the profiler.
    is_a_guess: bool = False  # There is no replay, or it lacks what could set the pace.
    later_us: float | None = None  # The saving once what holds the step up is out of the way.
    held_up_by: str | None = None  # A key of `Replay.limits`, or "profiled host".

    @property
    def fraction(self) -> float:
        return self.part_us / self.step_us if self.step_us > 0 else 0


class Cost(NamedTuple):
    """A part of the whole cell's time."""

    part_us: float
    cell_us: float  # Without profmagic's own.
    saving: Share  # Of the cell.
    is_large: bool  # Enough for a warning.
    blamed: Mask  # The ledger's ticks in which it was spent.


class Scale:
    """Turns totals over the recording into figures per step."""

    def __init__(self, seen: Digest) -> None:
        durations_us = seen.breakdown["duration_us"]
        self.steps = len(durations_us)
        self.total_us = float(durations_us.sum())
        self._is_stepped = seen.is_stepped

    def share(self, total_us: float) -> float:
        return total_us / self.total_us if self.total_us > 0 else 0

    def of(self, total_us: float) -> Share:
        return Share(total_us / self.steps, self.total_us / self.steps, self._is_stepped)

    def count(self, total: int) -> int:
        return max(round(total / self.steps), 1)


def on_timed_steps(rule: Rule) -> Rule:
    """For a rule that weighs the device's time, and would take lost work for idling."""
    return wraps(rule)(lambda seen: seen.of_timed_steps and rule(seen.of_timed_steps))


def in_steps(seen: Digest, rows: Ints) -> Ints:
    """An opened file may hold more than its steps."""
    return np.compress(seen.step_of_slice[rows] != NONE, rows)


def heaviest(keys: Ints, weights: Ints) -> int:
    """The key with the largest sum of weights; NONE if there are none."""
    groups = Groups.by(keys)
    return int(keys[groups.first[np.argmax(groups.sum(weights))]]) if len(keys) else NONE


def main_name(trace: Trace, rows: Ints) -> str | None:
    """Of the slices that take most of the time."""
    name = heaviest(trace.slices.name[rows], trace.slices.duration_ns[rows])
    return None if name == NONE else trace.names[name]


def place_of(trace: Trace, rows: Ints) -> Place:
    """The user's line behind most of these slices' time, or else the Python function."""
    slices, weights = trace.slices, trace.slices.duration_ns[rows]
    cause = scopes.host_side(trace, rows)
    rows, weights = cause[cause != NONE], weights[cause != NONE]
    time_ns = scopes.middle_ns(trace, rows)
    if (place := place_at(trace, time_ns, weights)) != Place():
        return place
    frame = scopes.around(trace, Kind.PYTHON, slices.lane[rows], time_ns)
    is_library = np.array([bool(_LIBRARY_FRAME.match(each)) for each in trace.names] + [False])
    while (climbs := is_library[follow(slices.name, frame)]).any():
        frame[climbs] = slices.parent[frame[climbs]]
    name = heaviest(follow(slices.name, frame), weights)
    return Place() if name == NONE else Place(function=trace.names[name])


def place_at(trace: Trace, time_ns: Ints, weights: Ints) -> Place:
    if trace.ledger:
        sites = Sites(trace.ledger)
        site = sites.explaining(sites.sums(trace.stays.at(time_ns), weights))
        if site != NONE:
            return place_of_site(sites, site)
    at = heaviest(scopes.location_at(trace, time_ns), weights)
    if at == NONE or not (location := trace.locations[at]).cell_line:
        return Place()
    return place_of_line(location._replace(function=TOP_LEVEL))


def place_of_line(where: Location | None) -> Place:
    """For a line whose callers are not known."""
    if where and where.cell_line and where.function == TOP_LEVEL:
        return Place(where.cell_line, where.source, where=where)
    return Place(where=where)


def place_of_site(sites: Sites, site: int) -> Place:
    if site == NONE:
        return Place()
    outermost = sites.location(sites.chain(site)[0])
    source = outermost.source if outermost.cell_line else ""
    return Place(outermost.cell_line, source, where=sites.location(site))


def ran_no_operator(trace: Trace) -> bool:
    """As far as a profiler that worked can tell."""
    return not (
        trace.is_noted("other-profiler", "recording-failed") or trace.slices.are_operations.any()
    )


def in_torch(trace: Trace) -> bool:
    return trace.framework == "torch"


def is_compiled(trace: Trace) -> bool:
    return any(each.work == WorkKind.COMPILED for each in trace.meanings.values())


def has_a_loader(trace: Trace) -> bool:
    return bool(trace.doing(WorkKind.LOADING, WorkKind.LOADING_FROM_WORKERS).any())
