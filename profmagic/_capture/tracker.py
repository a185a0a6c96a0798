"""Finds the steps of a program that does not mark them.

Every possible meaning of "step" has a counter, and they are ranked as the program shows what it
does. The profiler runs while a counter that could still win needs it.
"""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable, Hashable
from types import FrameType

from profmagic._capture.counters import Counter, ForwardCounter, LoopCounter, Rank, best
from profmagic._capture.frames import callers
from profmagic._capture.options import Options
from profmagic._capture.recorder import Mark, Recorder
from profmagic._capture.schedule import Phase

_MOST_MODELS_PER_STATEMENT = 8
_ITERATIONS_TO_CALL_A_MODEL = 16
_TRAINING_FUNCTION = re.compile(r"train|fit")


class Tracker:
    def __init__(
        self, options: Options, recorder: Recorder, settle: Callable[[Counter | None], bool]
    ) -> None:
        """`settle` switches the profiler as needed, and returns whether that took any time."""
        self._options, self._schedule = options, options.schedule
        self._recorder = recorder
        self._settle = settle
        self.counters: list[Counter] = []
        self.statements: list[tuple[int, int]] = []  # Line, and the clock when it began.
        self.top_rank = Rank.NONE
        self._origin: Mark | None = None  # Where the work outside any loop began.
        self._loops: dict[int, LoopCounter] = {}
        self._running: list[LoopCounter] = []
        self._forwards: dict[Hashable, ForwardCounter] = {}
        self._manual: Counter | None = None
        self._optimizer: Counter | None = None
        self._optimizer_keys: set[Hashable] = set()
        self._closer: tuple[Hashable, Callable[[], object]] | None = None
        self._step_ends_with: LoopCounter | None = None
        self._optimizer_loop: LoopCounter | None = None
        self._mid_step = False

    # What the counters want.

    def candidates(self) -> list[Counter]:
        return [each for each in self.counters if each.established and each.rank]

    def leader(self) -> Counter | None:
        candidates = self.candidates()
        return best([each for each in candidates if each.has_operators is not False] or candidates)

    def rerank(self) -> None:
        ranks = (each.rank for each in self.candidates() if each.has_operators is not False)
        self.top_rank = max(ranks, default=Rank.NONE)

    def contenders(self) -> list[Counter]:
        return [
            each
            for each in self.counters
            if not each.finished and each.has_operators is not False and self._may_win(each)
        ]

    def _may_win(self, counter: Counter) -> bool:
        if counter.rank and counter.rank >= self.top_rank:
            return True
        # A new loop may yet turn out to call a model.
        return (
            isinstance(counter, LoopCounter)
            and counter.rank == Rank.LOOP
            and self.top_rank <= Rank.MODEL_LOOP
            and not (counter.count or counter.saw_model)
        )

    def needs_model_calls(self) -> bool:
        if self._options.loop_line or not self._allows("loop", "forward"):
            return False
        if self.top_rank > Rank.MODEL_LOOP:
            return False
        if any(loop.rank == Rank.MODEL_LOOP and loop.count >= 2 for loop in self._running):
            return False
        return not any(each.has_seen_enough(self._schedule) for each in self._forwards.values())

    def needs_optimizer_steps(self) -> bool:
        is_done = self._optimizer and self._optimizer.has_seen_enough(self._schedule)
        return self._allows("optimizer") and not (self._manual or is_done)

    def _needs_iterations(self, loop: LoopCounter) -> bool:
        """Loops that no longer matter run at full speed."""
        if loop is self._step_ends_with or loop is self._optimizer_loop:
            return self.needs_optimizer_steps()
        if not self._allows("loop") or self.top_rank > Rank.MODEL_LOOP:
            return False
        if loop.rank:
            return not loop.has_seen_enough(self._schedule)
        return not self._options.loop_line and loop.count < _ITERATIONS_TO_CALL_A_MODEL

    def _allows(self, *signals: str) -> bool:
        return self._options.step_on in ("auto", *signals)

    def _is_over(self, counter: Counter) -> bool:
        return self._schedule.phase(counter.count) is Phase.OVER

    # What the program does.

    def recording_began(self) -> None:
        self._origin = self._recorder.mark()
        for loop in self._running:
            loop.entry = loop.begin = self._origin

    def statement_began(self, line: int) -> None:
        """Only statements outside loops are reported."""
        self.statements.append((line, self._recorder.now_ns()))
        if self._options.step_on == "auto":
            for each in self._forwards.values():
                self._retire(each)
            self._forwards.clear()
        self._settle(None)

    def loop_entered(self, line: int) -> None:
        if line not in self._loops:
            self._loops[line] = self._new_loop(line)
        loop = self._loops[line]
        self._running.append(loop)
        loop.silent = False
        if loop.outer is None or loop.count == 0:
            self._settle(loop)
        if loop.outer is None or self._needs_iterations(loop):
            loop.entry = loop.begin = self._recorder.mark(timed=loop.rank >= self.top_rank)
            if loop.count == 0:
                loop.first_ns = loop.begin.clock_ns
            # What ran between two passes, such as an evaluation, is no part of a step.
            if loop is self._optimizer_loop and self._optimizer and not self._mid_step:
                self._optimizer.begin = loop.begin

    def _new_loop(self, line: int) -> LoopCounter:
        outer = self._running[-1] if self._running else None
        named = self._options.loop_line
        eligible = line == named if named else outer is None and self._allows("loop")
        loop = LoopCounter(
            "loop",
            f"one iteration of the loop on line {line}",
            Rank.LOOP if eligible else Rank.NONE,
            self._recorder.mark(),
            line,
            outer=outer,
        )
        self.counters.append(loop)
        return loop

    def loop_breaking(self, line: int) -> None:
        self._loops[line].breaking = True

    def iteration_ended(self, line: int) -> bool:
        """Returns whether the loop should go on reporting."""
        loop, backend = self._loops[line], self._recorder.backend
        breaking, loop.breaking = loop.breaking, False
        if backend and not backend.can_switch():
            return True
        if loop is self._step_ends_with and self._optimizer:
            self._step_ends_with, self._mid_step = None, False
            self._end_step(self._optimizer)
        elif self.top_rank <= Rank.MODEL_LOOP:
            loop.established = True
            self._end_step(loop, breaking)
        elif loop is self._optimizer_loop:
            self._mid_step = True
        loop.silent = not self._needs_iterations(loop)
        return not loop.silent

    def loop_left(self, line: int, failed: bool) -> None:
        loop = self._running.pop()
        if loop is self._step_ends_with:
            self._step_ends_with = None
        if loop.outer is None:
            for each in self._loops.values():
                if each.silent and not each.finished:  # It stopped counting, but not running.
                    each.last_ns = self._recorder.now_ns()
                each.finished = True
            if not failed:
                self._settle(None)
                self._origin = self._recorder.mark()

    def model_called(self, model: Hashable, caller: FrameType) -> None:
        if self._running and self._options.step_on != "forward":
            self._credit_loop(model)
        elif self._allows("forward"):
            self._count_forward(model, caller)

    def _credit_loop(self, model: Hashable) -> None:
        """The step is the innermost loop that calls the same model each time."""
        for loop in self._running:
            loop.saw_model = True
        loop = next(each for each in reversed(self._running) if not each.runs_through_layers)
        if any(each.rank == Rank.MODEL_LOOP for each in self._running if each is not loop):
            return
        if not loop.repeats_a_model:
            loop.repeats_a_model = loop.models.setdefault(model, loop.count) < loop.count
            if not loop.repeats_a_model and loop.outer and min(loop.models.values()) < loop.count:
                loop.runs_through_layers, loop.rank = True, Rank.NONE
                self._credit_loop(model)
                return
        if loop.rank != Rank.MODEL_LOOP:
            loop.rank, loop.has_operators = Rank.MODEL_LOOP, None
            self._settle(None)

    def _count_forward(self, model: Hashable, caller: FrameType) -> None:
        counter = self._forwards.get(model)
        if counter is None:
            taken = any(each.established for each in self._forwards.values())
            if taken or len(self._forwards) >= _MOST_MODELS_PER_STATEMENT:
                return
            counter = self._forwards[model] = ForwardCounter(
                "forward", "one outermost forward call", Rank.FORWARD, self._recorder.mark()
            )
            counter.within_training = any(
                _TRAINING_FUNCTION.search(frame.f_code.co_name) for frame in callers(caller)
            )
            self._add(counter)
        site = (caller.f_code, caller.f_lasti)
        if not counter.established and (site in counter.call_sites or not self._allows()):
            counter.established = True
            for other in [key for key in self._forwards if key != model]:
                self._retire(self._forwards.pop(other))
        counter.call_sites.add(site)

    def model_returned(self, model: Hashable) -> None:
        if model in self._forwards and (self._options.step_on == "forward" or not self._running):
            self._end_step(self._forwards[model])

    def optimizer_stepped(self, optimizer: object, key: Hashable, from_the_cell: bool) -> None:
        """`key` stays the same when an optimizer is made anew for the same parameters."""
        if not self.needs_optimizer_steps():
            return
        counter = self._optimizer
        if key not in self._optimizer_keys and not (counter and self._is_over(counter)):
            counter = self._adopt(optimizer, key)
        assert counter is not None and self._closer is not None
        if key != self._closer[0]:
            counter.last_ns = self._recorder.now_ns()
            return
        counter.established |= bool(counter.count or self._running) or not self._allows()
        if from_the_cell and self._running:
            self._optimizer_loop = self._running[-1]
        if from_the_cell and self._running and not self._running[-1].silent:
            # The rest of the iteration, such as zero_grad(), belongs to this step.
            self._step_ends_with = self._running[-1]
        else:
            self._end_step(counter)

    def _adopt(self, optimizer: object, key: Hashable) -> Counter:
        """With several optimizers, the last to appear is the one that closes a full cycle."""
        replaces_a_dead_one = self._closer is not None and self._closer[1]() is None
        self._optimizer_keys.add(key)
        self._closer = key, weakref.ref(optimizer)
        if self._optimizer and replaces_a_dead_one:
            return self._optimizer
        meaning = "one optimizer step"
        if self._optimizer:
            self.counters.remove(self._optimizer)
            meaning = "one full cycle of the optimizers"
        self._optimizer = Counter("optimizer", meaning, Rank.OPTIMIZER, self._work_began())
        self._optimizer.line = self._statement_line()
        self.counters.append(self._optimizer)
        return self._optimizer

    def step_marked(self) -> None:
        if not self._allows("manual"):
            return
        if self._manual is None:
            meaning = "what profmagic.step() marks"
            self._manual = Counter("manual", meaning, Rank.MANUAL, self._work_began())
            self._manual.established = True
            self.counters.append(self._manual)
            self._step_ends_with = self._optimizer_loop = None
        self._end_step(self._manual)

    @property
    def silent_optimizer_loop_line(self) -> int | None:
        loop = self._optimizer_loop
        return loop.line if loop and loop.silent and self.needs_optimizer_steps() else None

    def _work_began(self) -> Mark:
        began = self._running[0].entry if self._running else self._origin
        return began or self._recorder.mark()

    def _statement_line(self) -> int | None:
        return self.statements[-1][0] if self.statements else None

    def _add(self, counter: Counter) -> None:
        counter.line = self._statement_line()
        self.counters.append(counter)
        if self._settle(counter):
            counter.begin = self._recorder.mark()

    def _retire(self, counter: Counter) -> None:
        counter.finished = True
        if not counter.established:
            self.counters.remove(counter)

    def _end_step(self, counter: Counter, left_early: bool = False) -> None:
        recorder, schedule = self._recorder, self._schedule
        was_done = counter.has_seen_enough(schedule)
        timed = counter.rank >= self.top_rank and not counter.is_timed
        counter.end_step(recorder.mark(timed), schedule, left_early)
        # Most steps change nothing, and must cost next to nothing.
        quiet = (
            not recorder.live
            and counter.count > 2
            and not counter.needs_profiler(schedule)
            and was_done == counter.has_seen_enough(schedule)
        )
        if not quiet and self._settle(counter):
            counter.begin = recorder.mark(timed)
