"""The verdict: a ratio, and an interval around it that alone decides."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from itertools import cycle, islice, repeat
from typing import Literal

import numpy as np

from profmagic._analysis.comparison.drift import drifts
from profmagic._analysis.comparison.timing import DRAWS, Basis, Timing, has_unrecorded_steps
from profmagic._analysis.digest import Digest
from profmagic._analysis.findings.catalogue import ABOUT_THE_PROGRAM
from profmagic._analysis.report import Report
from profmagic._analysis.whole_cell import WholeCell
from profmagic._errors import ProfileError
from profmagic._trace.facts import Finding
from profmagic._trace.ledger import Activity
from profmagic._trace.model import Floats

Verdict = Literal["faster", "slower", "unclear"]

NOISE_FLOOR = 1.05
"""No interval is narrower than this, either way."""

_ALIKE = 1.1  # For amounts of work.
_NOTABLE_SHARE = 0.05


class Side:
    def __init__(self, reports: list[Report], timings: list[Timing]) -> None:
        self.reports, self.timings = reports, timings
        middle = np.argsort([each.us for each in timings])[len(timings) // 2]
        # The tables are of this run.
        self.report, self.timing = reports[middle], timings[middle]
        self.us = float(np.mean([each.us for each in timings]))
        self.step_us = float(np.mean([each.step_us for each in timings]))

    def draws_us(self, random: np.random.Generator) -> Floats:
        """Runs are drawn again, and the steps within each."""
        of_runs = np.array([each.draws_us(random) for each in self.timings])
        chosen = random.integers(len(of_runs), size=of_runs.shape)
        return np.asarray(np.take_along_axis(of_runs, chosen, axis=0).mean(axis=0))

    def findings_without(self, other: Side) -> list[Finding]:
        """About the program, in most of these runs and in none of the other's."""
        theirs = {each.id for report in other.reports for each in report.findings}
        ours = [{each.id for each in report.findings} for report in self.reports]
        return [
            each
            for each in self.report.findings
            if each.id not in theirs
            and sum(each.id in ids for ids in ours) * 2 > len(ours)
            and each.id in ABOUT_THE_PROGRAM
        ]


class Difference:
    """`b` against `a`."""

    def __init__(self, a: list[Report], b: list[Report], by: str = "auto") -> None:
        every = [each.digest for each in (*a, *b)]
        self.basis = _basis(by, a[0].digest, b[0].digest, every)
        self.is_unrecorded = all(map(has_unrecorded_steps, every))
        sharing = None if self.basis == "cell" else _steps_sharing_the_rest(every)
        self.with_between = sharing is not None
        timings = [
            Timing(each, self.basis, self.is_unrecorded, steps)
            for each, steps in zip(every, sharing or repeat(None), strict=False)
        ]
        self.a, self.b = Side(a, timings[: len(a)]), Side(b, timings[len(a) :])
        if self.basis == "sample" and not all(t.batch for t in self.a.timings + self.b.timings):
            raise ProfileError(
                "The samples of one of the two are not known: that takes a run of %%profile with a "
                "DataLoader, or with one call of a model in each step. Compare by step or by cell."
            )

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.a, self.b

    @property
    def ratio(self) -> float | None:
        has_times = all(each.us > 0 for each in self.a.timings + self.b.timings)
        return self.b.us / self.a.us if has_times else None

    @property
    def step_ratio(self) -> float | None:
        return self.b.step_us / self.a.step_us if self.a.step_us and self.b.step_us else None

    @cached_property
    def drifts(self) -> list[float]:
        """What the ratio would be for the same work, by each measure of the machine's speed."""
        count = max(len(each.timings) for each in self.sides)
        pairs = islice(zip(cycle(self.a.timings), cycle(self.b.timings)), count)
        found = [
            [_slowdown(each, a.busy_share, b.busy_share) for each in drifts(a, b)] or [1]
            for a, b in pairs
        ]
        return [_geometric_mean(map(pick, found)) for pick in (min, max)]

    @cached_property
    def chance(self) -> tuple[float, float]:
        """The factors by which chance, and the noise floor, could have moved the ratio."""
        random = np.random.default_rng(0)
        a_us, b_us = (each.draws_us(random) for each in self.sides)
        ratios = np.sort(np.log(np.maximum(b_us, 1e-9) / np.maximum(a_us, 1e-9)))
        edges = ratios[[DRAWS // 40, -1 - DRAWS // 40]] - np.log(self.b.us / self.a.us)
        low, high = np.exp(np.hypot(edges, np.log(NOISE_FLOOR)) * [-1, 1])
        return float(low), float(high)

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        """It holds the ratio as measured, and as it would be on a machine of steady speed."""
        if (ratio := self.ratio) is None:
            return None
        (least, most), (low, high) = self.drifts, self.chance
        return ratio * min(low / most, 1 / NOISE_FLOOR), ratio * max(high / least, NOISE_FLOOR)

    @property
    def verdict(self) -> Verdict:
        low, high = self.interval or (1, 1)
        return "faster" if high < 1 else "slower" if low > 1 else "unclear"

    @property
    def findings_gone(self) -> list[Finding]:
        return self.a.findings_without(self.b)

    @property
    def findings_new(self) -> list[Finding]:
        return self.b.findings_without(self.a)

    @property
    def has_another_batch(self) -> bool:
        a, b = (each.timing.batch for each in self.sides)
        return bool(a and b and not _are_alike(a, b))

    @property
    def arithmetic_ratio(self) -> float | None:
        """Of the FLOPs in a step, where both have some."""
        a, b = (_flops_in_a_step(each.report.digest) for each in self.sides)
        return b / a if a and b else None


def _slowdown(drift: float, a_busy_share: float, b_busy_share: float) -> float:
    """The part of the slower machine's time that is sleep would have been the same."""
    if drift > 1:
        return 1 / (1 - b_busy_share + b_busy_share / drift)
    return 1 - a_busy_share + a_busy_share * drift


def _geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))


def _are_alike(a: float, b: float) -> bool:
    return a < b * _ALIKE and b < a * _ALIKE


def _flops_in_a_step(seen: Digest) -> float:
    total = np.nansum(seen.of_steps_alone.operators_by_shape["flops"])
    return float(total) / max(len(seen.trace.steps), 1)


def _basis(by: str, a: Digest, b: Digest, every: list[Digest]) -> Basis:
    has_cells = all(each.cell for each in every)
    if by == "auto":
        return "cell" if has_cells and _is_one_job_in_other_steps(a, b) else "step"
    if by == "cell" and not has_cells:
        raise ProfileError(
            "Only a finished run of %%profile knows its whole cell, and one of the two has just "
            "its recorded steps. Compare by step."
        )
    for basis in ("step", "sample", "cell"):
        if by == basis:
            return basis
    raise ProfileError(f"Cannot compare by {by!r}. Choose auto, step, sample or cell.")


def _is_one_job_in_other_steps(a: Digest, b: Digest) -> bool:
    """The same samples, or failing those the same arithmetic. Code without steps is one job."""
    assert a.cell and b.cell
    first, second = a.cell.history, b.cell.history
    if not first.steps or not second.steps:
        return True
    if _are_alike(first.steps, second.steps):
        return False
    if first.samples and second.samples:
        return _are_alike(first.samples, second.samples)
    return _are_alike(_flops_in_a_step(a) * first.steps, _flops_in_a_step(b) * second.steps)


def _steps_sharing_the_rest(every: list[Digest]) -> list[int] | None:
    """For work between the steps, such as a checkpoint after each epoch: over how many steps each
    run spreads it. None if there is little, or if more steps alone would change a step's share."""
    cells = [each.cell for each in every if each.cell and each.cell.history.steps]
    having = [e for e in cells if e.parts_ns["between"] > _NOTABLE_SHARE * e.parts_ns["steps"]]
    if len(cells) < len(every) or not having:
        return None
    steps, passes = np.array([(each.history.steps, each.history.passes) for each in cells]).T
    if _are_alike(steps.min(), steps.max()):
        return list(steps.tolist())
    in_a_pass = steps / passes
    are_regular = passes.min() > 1 and all(map(_has_the_same_after_each_pass, having))
    if are_regular and _are_alike(in_a_pass.min(), in_a_pass.max()):
        return list((steps - steps // passes).tolist())  # What follows the last is not between.
    return None


def _has_the_same_after_each_pass(cell: WholeCell) -> bool:
    """Within a factor of two. Not so for a checkpoint after every second epoch."""
    ticks, history = cell.ticks, cell.host_history
    is_between = ticks.during(history.end_ns[:1], history.end_ns[-1:]) & ~history.in_steps
    is_between &= ~ticks.doing(Activity.RECORDING, Activity.COMPILING)
    rows = np.searchsorted(history.end_ns, ticks.time_ns[is_between], side="right")
    longest = np.sort(np.bincount(rows, minlength=history.passes))[1 - history.passes :]
    return bool(longest[0] * 2 >= longest.mean())
