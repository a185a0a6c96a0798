"""The machine itself: it passes each event to the kinds of candidate that it concerns."""

from __future__ import annotations

from collections.abc import Hashable

from profmagic._capture.steps import events
from profmagic._capture.steps.candidates import (
    Boundary,
    Candidate,
    Candidates,
    Certainty,
    Step,
    best,
)
from profmagic._capture.steps.forwards import Forwards
from profmagic._capture.steps.loops import Loop, Loops
from profmagic._capture.steps.optimizers import Optimizers
from profmagic._capture.steps.schedule import Phase, Schedule


class StepFinder:
    def __init__(
        self,
        schedule: Schedule,
        step_on: str = "auto",
        loop_line: int | None = None,
        is_one_pass: bool = False,
    ) -> None:
        """`is_one_pass` says that all loops lead up to a single backward pass and step."""
        self._schedule, self._step_on, self._loop_line = schedule, step_on, loop_line
        found = {"manual", "optimizer"} | (set() if is_one_pass else {"loop", "forward"})
        self._signals = found if step_on == "auto" else {step_on}
        self.candidates = Candidates()
        self.loops = Loops(self.candidates, "loop" in self._signals, loop_line)
        self._forwards = Forwards(self.candidates, is_forced=step_on == "forward")
        self._optimizers = Optimizers(self.candidates)
        self._manual: Candidate | None = None
        self._line: int | None = None  # Of the latest statement outside the loops.
        self._origin: Boundary | None = None  # Where the work since the last loop began.
        # Loops that need not report. A model call or optimizer step inside one unmutes it.
        self.muted: set[int] = set()
        self.quick: set[int] = set()  # Loops that need report only now and then.
        self._has_profiler = False

    def feed(self, event: events.Event, time_ns: int) -> tuple[Boundary | None, list[Step]]:
        """Returns this instant if it may be a boundary, and the steps now known to have ended."""
        self.candidates.advance(time_ns)
        match event:
            case events.LoopTurned(line, by_break, turns):
                self._loop_turned(line, by_break, turns)
            case events.OptimizerStepped(key, by_the_cell) if self.needs_optimizer_steps:
                self._optimizer_stepped(key, by_the_cell)
            case events.LoopEntered(line, calls_step):
                self._leave_loops(self._depth_of(line))
                self.loops.entered(line, calls_step)
                self.quick.discard(line)
            case events.LoopLeft(line):
                self._leave_loops(self._depth_of(line))
            case events.LineBegan(line):
                self._line = line
                self._leave_loops(0)
                if self._step_on == "auto":
                    self._forwards.finish()
            case events.ModelCalled(model) if self._calls_go_to_loops:
                self._loop_called(model)
            case events.ModelCalled() if "forward" in self._signals:
                self._forwards.called(event, self._line)
            case events.ModelReturned(model) if not self._calls_go_to_loops:
                self._forwards.returned(model)
            case events.FunctionCalled(function) if self._calls_go_to_loops:
                self._loop_called(function)
            case events.StepMarked() if "manual" in self._signals:
                self._step_marked()
            case events.RecordingBegan():
                self._begin_again()
        return self.candidates.boundary, self.candidates.ended

    def leader(self) -> Candidate | None:
        established = self.candidates.established()
        return self.best([each for each in established if not each.is_idle] or established)

    def best(self, among: list[Candidate]) -> Candidate | None:
        return best(among, self._schedule.first_active + self._schedule.active)

    def contenders(self) -> list[Candidate]:
        """The unfinished candidates that could still be the one shown."""
        least = self.candidates.top or Certainty.LOOP
        return [
            each
            for each in self.candidates.open
            if not each.is_idle
            and (
                each.certainty >= least
                or (
                    least <= Certainty.MODEL_LOOP
                    and isinstance(each, Loop)
                    and each.may_yet_call_a_model
                )
            )
        ]

    @property
    def needs_model_calls(self) -> bool:
        return (
            self.candidates.top <= Certainty.MODEL_LOOP
            and not self._loop_line
            and not self._signals.isdisjoint(("loop", "forward"))
            and not any(each.has_shown_its_models for each in self.loops.running)
            and not self._forwards.are_done
        )

    @property
    def counted_model(self) -> Hashable | None:
        """The one whose calls are steps. They are needed even when those of others are not."""
        return self._forwards.counted if self.candidates.top == Certainty.FORWARD else None

    @property
    def needs_optimizer_steps(self) -> bool:
        return "optimizer" in self._signals and not self._manual

    @property
    def _calls_go_to_loops(self) -> bool:
        return bool(self.loops.running) and self._step_on != "forward"

    def _depth_of(self, line: int) -> int:
        for depth, each in enumerate(self.loops.running):
            if each.line == line:
                return depth
        return len(self.loops.running)

    def _leave_loops(self, depth: int) -> None:
        """An interrupt can cost an event, so a loop may be left without having said so."""
        while len(self.loops.running) > depth:
            self._optimizers.loop_left(self.loops.running[-1])
            self.loops.left()
            if not self.loops.running:
                self._origin = self.candidates.here()

    def _loop_turned(self, line: int, by_break: bool, turns: int) -> None:
        depth = self._depth_of(line)
        if depth == len(self.loops.running):
            return
        self._leave_loops(depth + 1)
        loop = self.loops.running[-1]
        self.loops.turned(by_break, turns)
        self._optimizers.loop_turned(loop)
        self.quick.discard(line)
        if self._optimizers.needs_turns(loop):
            return
        if not self.loops.needs_turns(loop):
            self.muted.add(line)
        elif self._is_over(loop) and self.loops.is_quick(loop, self._has_profiler):
            self.quick.add(line)

    def _loop_called(self, model: object) -> None:
        if "loop" in self._signals:
            self.loops.model_called(model)
            self._hear_running_loops()

    def _hear_running_loops(self) -> None:
        for each in self.loops.running:
            self.muted.discard(each.line)
        self.quick.clear()

    def _optimizer_stepped(self, key: object, by_the_cell: bool) -> None:
        optimizers = self._optimizers
        if optimizers.is_new(key) and not any(map(self._is_over, optimizers.counted)):
            optimizers.adopt(key, self._work_began(), self._line)
        is_sure = self._step_on == "optimizer" or self._forwards.are_established
        optimizers.stepped(key, self.loops.running, by_the_cell, is_sure)
        self._hear_running_loops()

    def _is_over(self, candidate: Candidate) -> bool:
        return self._schedule.phase(candidate.count) is Phase.OVER

    def _step_marked(self) -> None:
        if self._manual is None:
            meaning = "the work between two profmagic.step() calls"
            self._manual = Candidate("manual", meaning, Certainty.MANUAL, self._work_began())
            self.candidates.add(self._manual)
            self.candidates.establish(self._manual)
            self._optimizers = Optimizers(self.candidates)
        self.candidates.end_step(self._manual, self.candidates.here())

    def _work_began(self) -> Boundary:
        running = self.loops.running
        return (running[0].entry if running else self._origin) or self.candidates.here()

    def _begin_again(self) -> None:
        self._has_profiler = True
        self.quick.clear()
        self._forwards.finish()
        self._optimizers = Optimizers(self.candidates)
        for each in list(self.candidates.all):
            if each is not self._manual and (each.finished or not isinstance(each, Loop)):
                self.candidates.withdraw(each)
        self._origin = self.candidates.here()
        for loop in self.loops.running:
            loop.entry = loop.begin = self._origin
