"""The possible meanings of "step". Each counts its own steps, and the surest one is shown."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

from profmagic._trace.facts import StepSignal

# Of two equally sure candidates the later is taken, since preparation comes first, unless the
# earlier took this many times as long.
_ADVANTAGE_OF_THE_LATER = 4


class Certainty(IntEnum):
    """How surely a candidate's steps are those that the user has in mind."""

    NONE = 0
    LOOP = 1
    FORWARD = 2
    MODEL_LOOP = 3
    OPTIMIZER = 4
    MANUAL = 5


@dataclass(eq=False, slots=True)
class Boundary:
    """The instant of an event at which a step begins or ends, or may later turn out to."""

    order: int  # The event's number.
    time_ns: int
    # For the caller to tie the instant to a recording, and to the ledger. Not read here.
    marks: Any = None
    reading: Any = None


class Step(NamedTuple):
    candidate: Candidate
    number: int
    begin: Boundary
    end: Boundary
    by_break: bool = False
    steps: int = 1  # It stands for that many.


@dataclass(eq=False)
class Candidate:
    signal: StepSignal
    meaning: str
    certainty: Certainty
    begin: Boundary  # Of the step under way.
    line: int | None = None  # Of the loop, or else of the statement, that makes the steps.
    count: int = 0
    established: bool = False  # Its signal has been seen to repeat, or is in a loop.
    finished: bool = False  # No more steps will come.
    may_be_micro_batches: bool = False  # Something near its steps is named `step`.
    # The turn of an inner loop that ended the step under way, if that is the training loop.
    possible_end: Boundary | None = None
    # The caller sets these two.
    is_idle: bool = False  # Its steps run no operator.
    is_done: bool = False  # No more of its steps are to be recorded.
    first_ns: int = field(init=False)
    warm_ns: int = field(init=False)  # The end of step 0.
    last_ns: int = field(init=False)

    def __post_init__(self) -> None:
        self.first_ns = self.warm_ns = self.last_ns = self.begin.time_ns

    @property
    def under_way(self) -> int:
        """The number of the step that is most likely running."""
        return self.count

    @property
    def busy_ns(self) -> int:
        """Leaves out step 0 if there are others, since it pays for whatever starts lazily."""
        return self.last_ns - (self.warm_ns if self.count > 1 else self.first_ns)


def best(candidates: Iterable[Candidate], enough_steps: int) -> Candidate | None:
    """The surest of `candidates`, which come in the order of their appearance."""
    chosen = None
    for each in candidates:
        has_too_few = chosen is not None and each.count < enough_steps <= chosen.count
        busy_ns = each.busy_ns * (1 if has_too_few else _ADVANTAGE_OF_THE_LATER)
        if chosen is None or (each.certainty, busy_ns) >= (chosen.certainty, chosen.busy_ns):
            chosen = each
    return chosen


class Candidates:
    """All candidates, and what the present event has done to them."""

    def __init__(self) -> None:
        self.all: list[Candidate] = []
        self.open: list[Candidate] = []  # Those that are not finished.
        self.top = Certainty.NONE  # Of the established ones that run operators.
        self.boundary: Boundary | None = None
        self.ended: list[Step] = []
        self.have_changed = False  # In any way but by ending a step.
        self._order = self._time_ns = 0

    def advance(self, time_ns: int) -> None:
        """Moves on to the next event."""
        self._order += 1
        self._time_ns, self.boundary, self.ended, self.have_changed = time_ns, None, [], False

    def here(self) -> Boundary:
        if self.boundary is None:
            self.boundary = Boundary(self._order, self._time_ns)
        return self.boundary

    def add(self, candidate: Candidate) -> None:
        self.all.append(candidate)
        self.open.append(candidate)
        self.have_changed = True

    def end_step(
        self, candidate: Candidate, end: Boundary, by_break: bool = False, steps: int = 1
    ) -> None:
        self.ended.append(Step(candidate, candidate.count, candidate.begin, end, by_break, steps))
        if candidate.count == 0:
            candidate.first_ns, candidate.warm_ns = candidate.begin.time_ns, end.time_ns
        candidate.count += steps
        candidate.begin, candidate.possible_end, candidate.last_ns = end, None, end.time_ns

    def establish(self, candidate: Candidate, established: bool = True) -> None:
        if candidate.established != established:
            candidate.established = established
            self.rate()

    def finish(self, candidate: Candidate) -> None:
        if not candidate.finished:
            candidate.finished = self.have_changed = True
            self.open.remove(candidate)
            if not (candidate.established and candidate.certainty):
                self.all.remove(candidate)

    def withdraw(self, candidate: Candidate) -> None:
        self.establish(candidate, False)
        self.finish(candidate)
        if candidate in self.all:
            self.all.remove(candidate)

    def established(self) -> list[Candidate]:
        return [each for each in self.all if each.established and each.certainty]

    def rate(self) -> None:
        """Call after changing a candidate's certainty, or whether it is idle."""
        working = (each.certainty for each in self.all if each.established and not each.is_idle)
        self.top, self.have_changed = max(working, default=Certainty.NONE), True
