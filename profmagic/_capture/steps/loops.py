"""Steps that are iterations of one of the cell's loops."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from profmagic._capture.steps.candidates import Boundary, Candidate, Candidates, Certainty
from profmagic._trace.ledger import MOST_STEP_ROWS

# A loop that has called no model in this many iterations is no longer followed.
_ITERATIONS_TO_CALL_A_MODEL = 16
# Turns that take less than this, together with their report, are not worth reporting singly.
_QUICK_NS = 200_000


@dataclass(eq=False, kw_only=True)
class Loop(Candidate):
    """A pass is one run of the loop, from entering to leaving it. A turn ends an iteration."""

    line: int
    entry: Boundary  # Of the pass under way.
    is_outermost: bool
    turns: int = 0  # Also those that were not counted as steps.
    turns_before_this_pass: int = 0
    saw_model: bool = False  # Anywhere inside it.
    models: dict[Hashable, int] = field(default_factory=dict)  # When each was first called.
    repeats_a_model: bool = False
    runs_through_layers: bool = False

    @property
    def may_yet_call_a_model(self) -> bool:
        return self.certainty == Certainty.LOOP and not (self.count or self.saw_model)

    @property
    def has_shown_its_models(self) -> bool:
        is_long = self.count >= _ITERATIONS_TO_CALL_A_MODEL
        return self.certainty == Certainty.MODEL_LOOP and (self.repeats_a_model or is_long)


class Loops:
    def __init__(self, candidates: Candidates, may_be_steps: bool, named_line: int | None) -> None:
        self._candidates = candidates
        self._may_be_steps, self._named_line = may_be_steps, named_line
        self._by_line: dict[int, Loop] = {}
        self.running: list[Loop] = []  # Outermost first.

    def entered(self, line: int, calls_step: bool) -> Loop:
        here = self._candidates.here()
        if (loop := self._by_line.get(line)) is None:
            is_outermost = not self.running
            counts = line == self._named_line if self._named_line else is_outermost
            loop = self._by_line[line] = Loop(
                "loop",
                f"one iteration of the loop on line {line}",
                Certainty.LOOP if counts and self._may_be_steps else Certainty.NONE,
                here,
                line=line,
                entry=here,
                is_outermost=is_outermost,
                may_be_micro_batches=calls_step,
            )
            self._candidates.add(loop)
        loop.entry = loop.begin = here
        loop.turns_before_this_pass = loop.turns
        self.running.append(loop)
        return loop

    def turned(self, by_break: bool, turns: int) -> None:
        loop = self.running[-1]
        loop.turns += turns
        if self.needs_turns(loop):
            self._candidates.establish(loop)
            self._candidates.end_step(loop, self._candidates.here(), by_break, turns)

    def is_quick(self, loop: Loop, has_profiler: bool) -> bool:
        """Whether its next report may stand for many turns. Call as it turns, past its window."""
        has_enough_rows = loop.is_idle or not has_profiler or loop.count >= MOST_STEP_ROWS
        if not (has_enough_rows and self._candidates.ended):
            return False
        step = self._candidates.ended[0]
        return step.end.time_ns - step.begin.time_ns < _QUICK_NS * step.steps

    def left(self) -> None:
        self.running.pop()
        if not self.running:
            for each in self._by_line.values():
                if each.is_done:  # It ran on after we stopped counting its steps.
                    each.last_ns = self._candidates.here().time_ns
                self._candidates.finish(each)
            self._by_line.clear()

    def needs_turns(self, loop: Loop) -> bool:
        if not self._may_be_steps or self._candidates.top > Certainty.MODEL_LOOP:
            return False
        if loop.certainty:
            return not loop.is_done or loop.certainty >= self._candidates.top
        return not self._named_line and loop.count < _ITERATIONS_TO_CALL_A_MODEL

    def model_called(self, model: Hashable) -> None:
        """The step is the innermost loop that calls the same model each time."""
        for each in self.running:
            each.saw_model = True
        loop = next(each for each in reversed(self.running) if not each.runs_through_layers)
        if any(each.certainty == Certainty.MODEL_LOOP for each in self.running if each is not loop):
            return
        if not loop.repeats_a_model:
            loop.repeats_a_model = loop.models.setdefault(model, loop.count) < loop.count
            self._candidates.have_changed = True
            called_another_before = min(loop.models.values()) < loop.count
            if called_another_before and not (loop.repeats_a_model or loop.is_outermost):
                loop.runs_through_layers, loop.certainty = True, Certainty.NONE
                self.model_called(model)
                return
        if loop.certainty != Certainty.MODEL_LOOP:
            loop.certainty, loop.is_idle, loop.is_done = Certainty.MODEL_LOOP, False, False
            self._candidates.rate()
