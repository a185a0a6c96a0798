"""Finds the steps of a program that does not mark them.

Every possible meaning of "step" has a counter, and they are ranked as the program shows what it
does. The profiler runs while a counter that could still win needs it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from types import FrameType

from profmagic._capture.cell import Cell
from profmagic._capture.counters import (
    Counter,
    ForwardCounter,
    LoopCounter,
    OptimizerCounter,
    Rank,
    best,
)
from profmagic._capture.frames import mentions_step, trains_later
from profmagic._capture.optimizers import Optimizers
from profmagic._capture.options import Options
from profmagic._capture.recorder import Mark, Recorder
from profmagic._capture.schedule import Phase

_MOST_MODELS_PER_STATEMENT = 8
_ITERATIONS_TO_CALL_A_MODEL = 16


class Tracker:
    def __init__(
        self,
        options: Options,
        cell: Cell | None,
        recorder: Recorder,
        settle: Callable[[Counter | None], bool],
    ) -> None:
        """`settle` switches the profiler as needed, and returns whether that took any time."""
        self._options, self._schedule = options, options.schedule
        self._cell, self._recorder = cell, recorder
        self._is_forced = options.step_on != "auto"
        found = ("manual", "optimizer") + (() if cell and cell.is_one_pass else ("loop", "forward"))
        self._signals = (options.step_on,) if self._is_forced else found
        self._settle = settle
        self.counters: list[Counter] = []
        self.statements: list[tuple[int, int]] = []  # Line, and the clock when it began.
        self.top_rank = Rank.NONE
        self._origin: Mark | None = None  # Where the work outside any loop began.
        self._loops: dict[int, LoopCounter] = {}
        self._running: list[LoopCounter] = []
        self._forwards: dict[Hashable, ForwardCounter] = {}
        self._manual: Counter | None = None
        self._optimizers = Optimizers()

    # What the counters want.

    def candidates(self) -> list[Counter]:
        return [each for each in self.counters if each.established and each.rank]

    def leader(self) -> Counter | None:
        candidates = self.candidates()
        return best(
            [each for each in candidates if each.has_operators is not False] or candidates,
            self._schedule,
        )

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
        if any(
            loop.rank == Rank.MODEL_LOOP
            and (loop.repeats_a_model or loop.count >= _ITERATIONS_TO_CALL_A_MODEL)
            for loop in self._running
        ):
            return False
        return not any(each.has_seen_enough(self._schedule) for each in self._forwards.values())

    def needs_optimizer_steps(self) -> bool:
        counters = self._optimizers.counters.values()
        is_done = counters and all(
            each.finished or each.has_seen_enough(self._schedule) for each in counters
        )
        return self._allows("optimizer") and not (self._manual or is_done)

    def _needs_iterations(self, loop: LoopCounter) -> bool:
        """Loops that no longer matter run at full speed."""
        if any(each.loop is loop for each in self._optimizers.counters.values()):
            return self.needs_optimizer_steps()
        if not self._allows("loop") or self.top_rank > Rank.MODEL_LOOP:
            return False
        if loop.rank:
            return not loop.has_seen_enough(self._schedule)
        return not self._options.loop_line and loop.count < _ITERATIONS_TO_CALL_A_MODEL

    def _allows(self, *signals: str) -> bool:
        return any(signal in self._signals for signal in signals)

    def _is_over(self, counter: Counter) -> bool:
        return self._schedule.phase(counter.count) is Phase.OVER

    # What the program does.

    def recording_began(self) -> None:
        self._origin = self._recorder.mark()
        for loop in self._running:
            loop.entry = loop.begin = self._origin

    def has_steps_of_a_model(self) -> bool:
        return any(each.rank > Rank.LOOP and each.count > 1 for each in self.candidates())

    def forget_steps(self) -> None:
        self._optimizers, self._forwards = Optimizers(), {}
        self.counters[:] = filter(None, [*self._running, self._manual])
        for each in self.counters:
            each.recorded.clear()
            each.timed.clear()
            each.has_operators = None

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
            for each in self._optimizers.counters.values():
                if each.loop is loop and each.stepped_in_iteration == loop.iterations - 1:
                    each.begin = loop.begin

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
        loop.may_be_micro_batches = self._cell is not None and self._cell.calls_step_in(line)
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
        loop.iterations += 1
        if self.top_rank <= Rank.MODEL_LOOP and not self._ends_an_optimizer_step(loop):
            loop.established = True
            self._end_step(loop, breaking)
        for each in self._optimizers.counters.values():
            if each.ends_with is loop:
                each.ends_with = None
                self._end_step(each)
        # A stop that the program swallows is raised again when the iteration ends.
        loop.silent = not (self._options.stop or self._needs_iterations(loop))
        return not loop.silent

    def _ends_an_optimizer_step(self, loop: LoopCounter) -> bool:
        return any(each.ends_with is loop for each in self._optimizers.counters.values())

    def loop_left(self, line: int, failed: bool) -> None:
        loop = self._running.pop()
        for counter in self._optimizers.counters.values():
            counter.ends_with = None if counter.ends_with is loop else counter.ends_with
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

    def function_called(self, function: Hashable) -> None:
        if self._running and self._allows("loop"):
            self._credit_loop(function)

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
            counter.may_be_micro_batches = mentions_step(caller)
            counter.training_follows = self._options.stop and trains_later(caller)
            self._add(counter)
        site = (caller.f_code, caller.f_lasti)
        if not counter.established and (site in counter.call_sites or self._is_forced):
            counter.established = True
            for other in [key for key in self._forwards if key != model]:
                self._retire(self._forwards.pop(other))
        counter.call_sites.add(site)

    def model_returned(self, model: Hashable) -> None:
        if model in self._forwards and (self._options.step_on == "forward" or not self._running):
            self._end_step(self._forwards[model])

    def optimizer_stepped(
        self, optimizer: object, key: Hashable, from_the_cell: bool
    ) -> int | None:
        """`key` stays the same when an optimizer is made anew for the same parameters.

        Returns the line of a silent loop that should report again.
        """
        optimizers = self._optimizers
        if not self.needs_optimizer_steps():
            return None
        if optimizers.is_new(key) and not any(map(self._is_over, optimizers.counters.values())):
            optimizers.adopt(optimizer, key, self._new_optimizer_counter)
        if (counter := optimizers.stepped(key)) is None:
            return None
        loop = counter.loop = self._running[-1] if self._running else None
        follows_steps = any(each.established for each in self._forwards.values())
        counter.established |= bool(counter.count or loop or follows_steps or self._is_forced)
        counter.stepped_in_iteration = loop.iterations if loop else -1
        if from_the_cell and loop and not loop.silent:
            # The rest of the iteration, such as zero_grad(), belongs to this step.
            counter.ends_with = loop
        else:
            self._end_step(counter)
        return loop.line if loop and loop.silent else None

    def _new_optimizer_counter(self) -> OptimizerCounter:
        counter = OptimizerCounter(
            "optimizer", "one optimizer step", Rank.OPTIMIZER, self._work_began()
        )
        counter.line = self._statement_line()
        self.counters[:] = [each for each in self.counters if each.established or not each.finished]
        self.counters.append(counter)
        return counter

    def step_marked(self) -> None:
        if not self._allows("manual"):
            return
        if self._manual is None:
            meaning = "the work between two profmagic.step() calls"
            self._manual = Counter("manual", meaning, Rank.MANUAL, self._work_began())
            self._manual.established = True
            self.counters.append(self._manual)
            self._optimizers.counters.clear()
        self._end_step(self._manual)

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
