"""The ranks of a distributed job, side by side."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings import communication, savings
from profmagic._analysis.findings.cell.costs import LEAST_NS, WASTE
from profmagic._analysis.findings.evidence import Place, Share
from profmagic._trace.intervals import Intervals
from profmagic._trace.ledger import Activity
from profmagic._trace.locations import Location
from profmagic._trace.model import Flag
from profmagic._trace.notes import Note

_LEAST_WAIT_SHARE = 0.1
_MOST_LINES = 50
# Each rank is replayed on its own, before it is known how long it waits for the others.
_LEFT = (0, 0.1, 0.25, 0.5, 0.75, 1)
_COLLECTIVE = re.compile(r"\b(barrier|all_reduce|all_gather\w*|broadcast\w*|wait_for_everyone)\(")


class InTheCell(NamedTuple):
    """Totals from the first step on."""

    cell_us: float
    waiting_us: float  # On the lines that can wait for other ranks.
    lines_us: dict[Location, float]  # The costliest of the others.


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


def _saving(rank: RankFigures, left: float) -> Share:
    """If its collectives took that share of their time."""
    part_us = np.interp(left, _LEFT, [each.part_us for each in rank.savings])
    later_us = np.interp(left, _LEFT, [each.later_us or 0 for each in rank.savings])
    return rank.savings[0]._replace(part_us=float(part_us), later_us=float(later_us) or None)


def _in_the_cell(digest: Digest) -> InTheCell | None:
    cell, trace = digest.cell, digest.trace
    if cell is None or not len(cell.history):
        return None
    waits = np.flatnonzero(trace.slices.flagged(Flag.COMMUNICATION | Flag.WAITS_FOR_DEVICE))
    can_wait = cell.sites.mask(trace.stays.at(trace.slices.start_ns[waits]))
    can_wait |= cell.sites.matching(_COLLECTIVE)
    is_later = cell.ticks.time_ns >= cell.history.end_ns[0]
    time_us = cell.ticks.by_site_ns(is_later & ~cell.ticks.doing(Activity.RECORDING)) / 1000
    lines_us: dict[Location, float] = defaultdict(float)
    for site in np.argsort(np.where(can_wait, 0, -time_us))[:_MOST_LINES].tolist():
        lines_us[cell.sites.location(site)] += time_us[site] * (not can_wait[site])
    return InTheCell(cell.own_ns / 1000, float(time_us[can_wait].sum()), dict(lines_us))


def _lines_us(digest: Digest) -> dict[Location, float]:
    table = digest.source
    time_us = np.nan_to_num(table["window_us"]) / max(len(digest.trace.steps), 1)
    columns = [table[each].tolist() for each in ("file", "function", "line", "source")]
    return {
        Location(*(each[row] for each in columns)): float(time_us[row])
        for row in np.argsort(-time_us)[:_MOST_LINES].tolist()
    }


def _late_line(
    late: dict[Location, float], others: list[dict[Location, float]]
) -> tuple[Location | None, float]:
    """The one that takes longest beyond its time in the other ranks, and by how much."""
    extra_us = {
        line: us - float(np.median([each.get(line, 0) for each in others]))
        for line, us in late.items()
    }
    return max(extra_us.items(), key=lambda each: each[1], default=(None, 0))


def straggler(ranks: list[RankFigures]) -> Note | None:
    return _late_in_the_window(ranks) or _late_in_the_cell(ranks)


def _late_in_the_cell(ranks: list[RankFigures]) -> Note | None:
    """As when one rank evaluates or saves now and then. A line's time is not all waiting, so only
    the difference between ranks counts, and a line of the late one must explain it."""
    known = {each.rank: each.in_the_cell for each in ranks if each.in_the_cell}
    if len(known) < max(len(ranks), 2):
        return None
    rank = min(known, key=lambda each: known[each].waiting_us)
    late = known.pop(rank)
    waited_us = float(np.median([each.waiting_us for each in known.values()])) - late.waiting_us
    line, extra_us = _late_line(late.lines_us, [each.lines_us for each in known.values()])
    if waited_us < max(WASTE * late.cell_us, LEAST_NS / 1000) or extra_us < waited_us / 3:
        return None
    place = Place(where=line)
    return Note(
        "straggler", "cell", rank=rank, cell_saving_us=waited_us, extra_us=extra_us, place=place
    )


def _late_in_the_window(ranks: list[RankFigures]) -> Note | None:
    """Collectives end together, so the rank that arrives last spends the least time in them."""
    steps = sorted(set.intersection(*(set(each.collectives_us) for each in ranks)))
    if len(ranks) < 2 or not steps:
        return None
    waits_us = np.array([[each.collectives_us[step] for step in steps] for each in ranks])
    slowest = int(np.argmin(waits_us.mean(axis=1)))
    own_us, others_us = waits_us[slowest], np.median(np.delete(waits_us, slowest, axis=0), axis=0)
    step_us = float(np.median([each.step_us for each in ranks]))
    held_up = (others_us - own_us > _LEAST_WAIT_SHARE * step_us) & (others_us > 2 * own_us)
    if not own_us.any() or held_up.mean() < 0.8:
        return None
    waited_us = float((others_us - own_us).mean())
    gains = {
        each.rank: _saving(each, own_us.mean() / its_us.mean())
        for each, its_us in zip(ranks, waits_us, strict=True)
        if each.savings and each is not ranks[slowest]
    }
    if not gains:
        return None
    next_rank = min(gains, key=lambda each: gains[each].part_us)
    lines_us = [each.lines_us for each in ranks]
    line, extra_us = _late_line(lines_us.pop(slowest), lines_us)
    return Note(
        "straggler",
        place=Place(where=line if extra_us > waited_us / 3 else None),
        extra_us=extra_us,
        rank=ranks[slowest].rank,
        own_us=own_us.mean(),
        others_us=others_us.mean(),
        step_us=step_us,
        steps=len(steps),
        saving=gains[next_rank],
        next_rank=next_rank if gains[next_rank].part_us < waited_us / 2 else None,
    )
