"""The rank that the others wait for. The recorded steps show the waits, and the ledgers tell
whether the rest of the cell is like those steps."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from profmagic._analysis.findings.cell.costs import LEAST_NS, WASTE
from profmagic._analysis.findings.evidence import WARNING_SHARE, place_of_line
from profmagic._analysis.ranks import InTheCell, RankFigures
from profmagic._trace.locations import Location
from profmagic._trace.notes import Note

_LEAST_WAIT_SHARE = 0.1
_MOST_DIFFERENCE = 0.25  # Between a line's delay in the recorded steps and in all steps.


class _Lateness(NamedTuple):
    """In a recorded step, or else in the whole cell."""

    rank: int
    waited_us: float  # By the others.
    line: Location | None  # One that explains a third of that or more.
    extra_us: float  # How much longer that line takes than in the others.


def straggler(ranks: list[RankFigures]) -> Note | None:
    if len(ranks) < 2:
        return None
    recorded, note = _late_in_the_window(ranks) or (None, None)
    cells = {each.rank: each.in_the_cell for each in ranks if each.in_the_cell}
    if len(cells) < len(ranks):
        return note
    late = _late_in_the_cell(cells)
    if recorded:
        in_all_steps, is_typical = _in_all_steps(recorded, cells)
        has_the_same_cause = late and (late.rank, late.line) == (recorded.rank, recorded.line)
        if not late or has_the_same_cause or late.waited_us < in_all_steps.waited_us:
            if is_typical:
                return note
            late = in_all_steps
    return _about_the_cell(late, cells) if late else None


def _about_the_cell(late: _Lateness, cells: dict[int, InTheCell]) -> Note:
    """The others gain only as much as the one of them that waits least."""
    own_us = cells[late.rank].waiting_us
    waits_us = {rank: each.waiting_us - own_us for rank, each in cells.items() if rank != late.rank}
    next_rank = min(waits_us, key=lambda each: waits_us[each])
    usual_us = float(np.median(list(waits_us.values())))
    gained = max(waits_us[next_rank] / usual_us, 0) if usual_us > 0 else 1
    is_large = late.waited_us > WARNING_SHARE * cells[late.rank].steps_us
    return Note(
        "straggler",
        "cell" if is_large else "briefly",
        rank=late.rank,
        place=place_of_line(late.line),
        extra_us=late.extra_us,
        cell_saving_us=late.waited_us * gained,
        next_rank=next_rank if gained < 0.5 else None,
    )


def _extra_us(line: Location, rank: int, lines_us: dict[int, dict[Location, float]]) -> float:
    """How much longer that rank spends on the line than the others do."""
    others_us = [each.get(line, 0) for other, each in lines_us.items() if other != rank]
    return lines_us[rank].get(line, 0) - float(np.median(others_us))


def _explained(
    rank: int,
    waited_us: float,
    suspects: Iterable[Location],
    lines_us: dict[int, dict[Location, float]],
) -> _Lateness:
    extras_us = {line: _extra_us(line, rank, lines_us) for line in suspects}
    line, extra_us = max(extras_us.items(), key=lambda each: each[1], default=(None, 0))
    return _Lateness(rank, waited_us, line if extra_us > waited_us / 3 else None, extra_us)


def _in_all_steps(recorded: _Lateness, cells: dict[int, InTheCell]) -> tuple[_Lateness, bool]:
    """Also whether the recorded steps are typical. Only a line's time can show that they are not.

    The wait that the line does not explain is taken to shrink with it, but not to grow.
    """
    rank, steps = recorded.rank, cells[recorded.rank].steps
    waited_us, expected_us = recorded.waited_us * steps, recorded.extra_us * steps
    if recorded.line is None or not steps:
        return recorded._replace(waited_us=waited_us, extra_us=expected_us), True
    lines_us = {key: each.lines_us for key, each in cells.items()}
    extra_us = max(_extra_us(recorded.line, rank, lines_us), 0)
    ratio = extra_us / expected_us
    waited_us = extra_us + (waited_us - expected_us) * min(ratio, 1)
    is_typical = abs(ratio - 1) <= _MOST_DIFFERENCE
    return recorded._replace(waited_us=waited_us, extra_us=extra_us), is_typical


def _late_in_the_cell(cells: dict[int, InTheCell]) -> _Lateness | None:
    """As when one rank evaluates or saves now and then. A line's time is not all waiting, so only
    the difference between ranks counts, and a line of the late one must explain it."""
    rank = min(cells, key=lambda each: cells[each].waiting_us)
    its, others_us = cells[rank], [each.waiting_us for key, each in cells.items() if key != rank]
    waited_us = float(np.median(others_us)) - its.waiting_us
    if waited_us < max(WASTE * its.cell_us, LEAST_NS / 1000):
        return None
    suspects = (line for line in its.lines_us if line not in its.waiting_lines)
    lines_us = {key: each.lines_us for key, each in cells.items()}
    late = _explained(rank, waited_us, suspects, lines_us)
    return late if late.line else None


def _late_in_the_window(ranks: list[RankFigures]) -> tuple[_Lateness, Note] | None:
    """Collectives end together, so the rank that arrives last spends the least time in them."""
    steps = sorted(set.intersection(*(set(each.collectives_us) for each in ranks)))
    if not steps:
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
        each.rank: each.saving(own_us.mean() / its_us.mean())
        for each, its_us in zip(ranks, waits_us, strict=True)
        if each.savings and each is not ranks[slowest]
    }
    if not gains:
        return None
    next_rank = min(gains, key=lambda each: gains[each].part_us)
    lines_us = {each.rank: each.lines_us for each in ranks}
    late = _explained(ranks[slowest].rank, waited_us, ranks[slowest].lines_us, lines_us)
    return late, Note(
        "straggler",
        rank=late.rank,
        place=place_of_line(late.line),
        extra_us=late.extra_us,
        own_us=own_us.mean(),
        others_us=others_us.mean(),
        step_us=step_us,
        steps=len(steps),
        saving=gains[next_rank],
        next_rank=next_rank if gains[next_rank].part_us < waited_us / 2 else None,
    )
