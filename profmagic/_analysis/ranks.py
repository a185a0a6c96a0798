"""The ranks of a distributed job, side by side."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings.evidence import Place, Share
from profmagic._trace.intervals import Intervals
from profmagic._trace.locations import Location
from profmagic._trace.model import Flag, Kind
from profmagic._trace.notes import Note

_LEAST_WAIT_SHARE = 0.1
_MOST_LINES = 50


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


def figures(rank: int, digest: Digest) -> RankFigures:
    table, trace = digest.breakdown, digest.as_steps
    slices, step = trace.slices, trace.step_rows()
    talking = slices.flagged(Flag.COMMUNICATION)
    if trace.accelerators:
        talking &= slices.kind == Kind.KERNEL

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
            number: Intervals.of(slices, talking & (step == row)).total_ns / 1000
            for row, number in enumerate(trace.steps.number.tolist())
        },
        trace.run.name if trace.run else None,
        _lines_us(digest),
    )


def _lines_us(digest: Digest) -> dict[Location, float]:
    table = digest.source
    time_us = np.nan_to_num(table["window_us"]) / max(len(digest.trace.steps), 1)
    columns = [table[each].tolist() for each in ("file", "function", "line", "source")]
    return {
        Location(*(each[row] for each in columns)): float(time_us[row])
        for row in np.argsort(-time_us)[:_MOST_LINES].tolist()
    }


def _late_line(late: RankFigures, others: list[RankFigures]) -> tuple[Location | None, float]:
    """The one that takes longest beyond its time in the other ranks, and by how much."""
    extra_us = {
        line: us - float(np.median([each.lines_us.get(line, 0) for each in others]))
        for line, us in late.lines_us.items()
    }
    return max(extra_us.items(), key=lambda each: each[1], default=(None, 0))


def straggler(ranks: list[RankFigures]) -> Note | None:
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
    saving_us = float((others_us - own_us).mean())
    line, extra_us = _late_line(ranks[slowest], ranks[:slowest] + ranks[slowest + 1 :])
    return Note(
        "straggler",
        place=Place(where=line if extra_us > saving_us / 3 else None),
        extra_us=extra_us,
        rank=ranks[slowest].rank,
        own_us=own_us.mean(),
        others_us=others_us.mean(),
        step_us=step_us,
        steps=len(steps),
        saving=Share(saving_us, step_us, is_stepped=True, is_a_guess=True),
    )
