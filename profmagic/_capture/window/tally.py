"""What has been recorded of one candidate's steps, and whether more is wanted."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

from profmagic._capture.steps.candidates import Candidate, Step
from profmagic._capture.steps.schedule import Phase, Schedule
from profmagic._capture.window.recorder import Mark

_MOST_MICRO_BATCHES = 128


class Marks(NamedTuple):
    """Those of a boundary. They differ if the profiler was switched there."""

    ending: Mark | None
    beginning: Mark | None


class MarkedStep(NamedTuple):
    number: int
    begin: Mark
    end: Mark
    by_break: bool


class Tally:
    def __init__(self, candidate: Candidate, schedule: Schedule) -> None:
        self.candidate, self._schedule = candidate, schedule
        self.recorded: list[MarkedStep] = []
        self.has_operators = False  # A recording of its steps has shown some.
        self._paused_until: float = 0  # The step from which it may be recorded again.

    def add(self, step: Step, begin: Mark | None, end: Mark | None) -> None:
        is_recorded = begin and end and begin.stretch == end.stretch and end.name is not None
        if begin and end and is_recorded and self._schedule.needs_profiler(step.number):
            self.recorded.append(MarkedStep(step.number, begin, end, step.by_break))
        self.candidate.is_done = self._schedule.phase(self.candidate.count) is Phase.OVER

    def in_window(self) -> list[MarkedStep]:
        return [step for step in self.recorded if self._schedule.phase(step.number) is Phase.ACTIVE]

    def needs_profiler(self) -> bool:
        candidate, schedule = self.candidate, self._schedule
        # If step 0 is wanted, all that may turn out to be part of it must be recorded.
        may_be_in_step_0 = candidate.may_be_micro_batches and candidate.count < _MOST_MICRO_BATCHES
        return candidate.count >= self._paused_until and (
            schedule.needs_profiler(candidate.count)
            or (candidate.possible_end is not None and schedule.needs_profiler(candidate.count + 1))
            or (may_be_in_step_0 and not schedule.first_active)
        )

    def note_overrun(self) -> None:
        """The budget ran out. If that was before the window, recording resumes there."""
        first = self._schedule.first_active
        self._paused_until = first if self.candidate.count < first else inf

    @property
    def overran(self) -> bool:
        """Whether the budget cost it steps of the window."""
        return self._paused_until == inf or (self._paused_until > 0 and not self.in_window())


class Tallies(dict[Candidate, Tally]):
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule

    def __missing__(self, candidate: Candidate) -> Tally:
        self[candidate] = tally = Tally(candidate, self._schedule)
        return tally
