"""The ranks of a distributed job, side by side."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings import communication, savings
from profmagic._analysis.findings.evidence import Share
from profmagic._trace.intervals import Intervals
from profmagic._trace.locations import Location
from profmagic._trace.model import Flag

_MOST_LINES = 50
# Each rank is replayed on its own, before it is known how long it waits for the others.
_LEFT = (0, 0.1, 0.25, 0.5, 0.75, 1)
_COLLECTIVE = re.compile(r"\b(barrier|all_reduce|all_gather\w*|broadcast\w*|wait_for_everyone)\(")


class InTheCell(NamedTuple):
    """All but `cell_us` leave out the first step."""

    cell_us: float
    steps: int
    steps_us: float
    lines_us: dict[Location, float]  # The costliest.
    waiting_lines: set[Location]  # Those that can wait for other ranks.
    waiting_us: float  # On those lines.


@dataclass(frozen=True)
class RankFigures:
    """Means per step. Small, since it travels back from another process or machine."""

    rank: int
    steps: int
    step_us: float
    compute_us: float
    communication_us: float
    copy_us: float
    idle_us: float
    collectives_us: dict[int, float]  # By step, hidden behind compute or not.
    name: str | None  # Of its run.
    lines_us: dict[Location, float]  # The user's costliest lines, on the host.
    in_the_cell: InTheCell | None
    savings: list[Share]  # If its collectives took each of _LEFT of their time.

    def saving(self, left: float) -> Share:
        """If its collectives took that share of their time."""
        part_us = np.interp(left, _LEFT, [each.part_us for each in self.savings])
        later_us = np.interp(left, _LEFT, [each.later_us or 0 for each in self.savings])
        return self.savings[0]._replace(part_us=float(part_us), later_us=float(later_us) or None)


def figures(rank: int, digest: Digest) -> RankFigures:
    table, trace = digest.breakdown, digest.as_steps
    slices, talking = trace.slices, communication.collectives(digest)
    step = digest.step_of_slice[talking]

    def mean(*columns: str) -> float:
        return float(sum(table[each].mean() for each in columns)) if len(trace.steps) else np.nan

    return RankFigures(
        rank,
        len(digest.trace.steps),
        mean("duration_us"),
        mean("compute_us"),
        mean("communication_us"),
        mean("copy_us"),
        mean("data_us", "host_wait_us", "other_us"),
        {
            number: Intervals.of(slices, talking[step == row]).total_ns / 1000
            for row, number in enumerate(trace.steps.number.tolist())
        },
        trace.run.name if trace.run else None,
        _lines_us(digest),
        _in_the_cell(digest),
        _savings(digest.of_timed_steps or digest),
    )


def _savings(digest: Digest) -> list[Share]:
    rows = communication.collectives(digest)
    spent_us = Intervals.of(digest.trace.slices, rows).total_ns / 1000
    return [
        savings.saved(digest, spent_us * (1 - left), savings.of_collectives(digest, rows, left))
        for left in (_LEFT if spent_us else ())
    ]


def _in_the_cell(digest: Digest) -> InTheCell | None:
    cell, trace = digest.cell, digest.trace
    if cell is None or not len(cell.history):
        return None
    waits = np.flatnonzero(trace.slices.flagged(Flag.COMMUNICATION | Flag.WAITS_FOR_DEVICE))
    can_wait = cell.sites.mask(trace.stays.at(trace.slices.start_ns[waits]))
    can_wait |= cell.sites.matching(_COLLECTIVE)
    is_later = cell.ticks.time_ns >= cell.history.end_ns[0]
    time_us = cell.ticks.by_site_ns(is_later) / 1000
    lines_us: dict[Location, float] = defaultdict(float)
    for site in np.argsort(-time_us)[:_MOST_LINES].tolist():
        lines_us[cell.sites.location(site)] += time_us[site]
    return InTheCell(
        cell.own_ns / 1000,
        int(cell.history.count[1:].sum()),
        float(cell.history.duration_ns[1:].sum()) / 1000,
        dict(lines_us),
        {cell.sites.location(site) for site in np.flatnonzero(can_wait).tolist()},
        float(time_us[can_wait].sum()),
    )


def _lines_us(digest: Digest) -> dict[Location, float]:
    table = digest.source
    time_us = np.nan_to_num(table["window_us"]) / max(len(digest.trace.steps), 1)
    columns = [table[each].tolist() for each in ("file", "function", "line", "source")]
    return {
        Location(*(each[row] for each in columns)): float(time_us[row])
        for row in np.argsort(-time_us)[:_MOST_LINES].tolist()
    }
