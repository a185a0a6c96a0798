"""The steps counted by one possible meaning of "step"."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import IntEnum
from math import inf
from typing import NamedTuple

from profmagic._capture.recorder import Mark
from profmagic._capture.schedule import Phase, Schedule
from profmagic._trace.facts import StepSignal

# Timing a step costs it up to 100 µs. So no more are timed than would, together, cost one step's
# time; then the hooks come off.
_TIMING_COST_NS = 100_000
_LEAST_TIMED_STEPS, _MOST_TIMED_STEPS = 12, 200
_MOST_MICRO_BATCHES = 128


class Rank(IntEnum):
    """How surely a signal marks the steps that the user has in mind."""

    NONE = 0
    LOOP = 1
    FORWARD = 2
    MODEL_LOOP = 3
    OPTIMIZER = 4
    MANUAL = 5


class Step(NamedTuple):
    number: int
    begin: Mark
    end: Mark
    left_early: bool = False  # By `break`.


@dataclass(eq=False)
class Counter:
    signal: StepSignal
    meaning: str
    rank: Rank
    begin: Mark  # Of the step under way.
    line: int | None = None  # Of the loop, or else of the statement, that makes the steps.
    count: int = 0
    established: bool = False  # Its signal has been seen to repeat, or is in a loop.
    finished: bool = False  # No more steps will come.
    has_operators: bool | None = None  # Unknown until a recording has been read.
    paused_until: float = 0  # The step from which it may be recorded again, after an overrun.
    recorded: list[Step] = field(default_factory=list)
    timed: list[Step] = field(default_factory=list)  # Steps that ran with the profiler off.
    is_timed: bool = False
    may_be_micro_batches: bool = False  # The code around its steps calls a step() too.
    first_ns: int = field(init=False)
    warm_ns: int = field(init=False)  # The end of step 0.
    last_ns: int = field(init=False)

    def __post_init__(self) -> None:
        self.first_ns = self.warm_ns = self.last_ns = self.begin.clock_ns

    def end_step(self, end: Mark, schedule: Schedule, left_early: bool = False) -> None:
        if self.begin.stretch == end.stretch:
            step = Step(self.count, self.begin, end, left_early)
            if end.name is not None:
                if schedule.needs_profiler(self.count):
                    self.recorded.append(step)
            elif not (self.is_timed or left_early):
                self.timed.append(step)
                affordable = (end.clock_ns - self.begin.clock_ns) // _TIMING_COST_NS
                most = min(max(affordable, _LEAST_TIMED_STEPS), _MOST_TIMED_STEPS)
                self.is_timed = len(self.timed) >= most
        if self.count == 0:
            self.warm_ns = end.clock_ns
        self.count += 1
        self.begin, self.last_ns = end, end.clock_ns

    def in_window(self, schedule: Schedule) -> list[Step]:
        return [step for step in self.recorded if schedule.phase(step.number) is Phase.ACTIVE]

    def needs_profiler(self, schedule: Schedule) -> bool:
        # If step 0 is wanted, all that may turn out to be part of it must be recorded.
        holds = self.may_be_micro_batches and not schedule.first_active
        wanted = schedule.needs_profiler(self.count) or (holds and self.count < _MOST_MICRO_BATCHES)
        return wanted and self.count >= self.paused_until

    def note_overrun(self, schedule: Schedule) -> None:
        # A costly start is no reason to miss a window that may well fit.
        self.paused_until = schedule.first_active if self.count < schedule.first_active else inf

    def has_seen_enough(self, schedule: Schedule) -> bool:
        return self.is_timed and schedule.phase(self.count) is Phase.OVER

    @property
    def busy_ns(self) -> int:
        """Leaves out step 0 if there are others, since it pays for whatever starts lazily."""
        return self.last_ns - (self.warm_ns if self.count > 1 else self.first_ns)


@dataclass(eq=False)
class LoopCounter(Counter):
    outer: LoopCounter | None = None
    entry: Mark | None = None  # Of the pass under way.
    silent: bool = False  # Its present iteration will not be reported.
    iterations: int = 0  # Also those that were not counted as steps.
    breaking: bool = False
    saw_model: bool = False  # Anywhere inside it.
    models: dict[Hashable, int] = field(default_factory=dict)  # When each was first called.
    repeats_a_model: bool = False
    runs_through_layers: bool = False


@dataclass(eq=False)
class ForwardCounter(Counter):
    call_sites: set[Hashable] = field(default_factory=set)
    training_follows: bool = False  # In a function that called it.


@dataclass(eq=False)
class OptimizerCounter(Counter):
    optimizer: Callable[[], object] = lambda: None  # A weak reference.
    loop: LoopCounter | None = None  # The cell's loop that it steps in.
    ends_with: LoopCounter | None = None  # The step ends when this loop's iteration does.
    stepped_in_iteration: int = -1
    shares_the_cycle: bool = False
    steps_sat_out: int = 0


def best(counters: list[Counter], schedule: Schedule) -> Counter | None:
    """The highest rank. Among equals the later one, as preparation comes first, unless the
    earlier one took far longer, or took longer and alone had enough steps."""
    chosen, enough = None, schedule.first_active + schedule.active
    for counter in counters:
        benefit = 1 if chosen and counter.count < enough <= chosen.count else 4
        if not chosen or (counter.rank, benefit * counter.busy_ns) >= (chosen.rank, chosen.busy_ns):
            chosen = counter
    return chosen
