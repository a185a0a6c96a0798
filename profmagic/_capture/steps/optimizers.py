"""Steps that each hold an optimizer's step, with all the work of its iteration.

An optimizer often steps in nested loops. The training loop is the innermost one in which it steps
more than once in a pass. A loop in which it steps once, such as one over optimizers, micro-batches
or retries, is part of the step. Which kind a loop is shows only later, so until then its turn is
kept as a possible end of the step.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

from profmagic._capture.steps.candidates import Boundary, Candidate, Candidates, Certainty
from profmagic._capture.steps.loops import Loop

# A loop with one optimizer step in each of this many passes is part of the step.
_PASSES_TO_DECIDE = 2
# An optimizer that sits out this many steps of another one is not part of their cycle.
_MOST_STEPS_SAT_OUT = 32

_Level = Loop | tuple[Loop | None]
"""A loop of the cell; or, in a tuple, the unseen loops of the functions that this one calls."""


@dataclass(eq=False)
class _Optimizer(Candidate):
    # Those around its latest step, outermost first. Empty once that step has ended.
    levels: list[_Level] = field(default_factory=list)
    training_levels: set[_Level] = field(default_factory=set)
    passes_with_one_step: Counter[_Level] = field(default_factory=Counter)
    turns_at_last_step: dict[Loop, int] = field(default_factory=dict)
    turns_at_possible_end: int = 0
    steps_sat_out: int = 0
    shares_the_cycle: bool = False

    @property
    def under_way(self) -> int:
        is_likely_over = self.possible_end and not self.passes_with_one_step[self.levels[-1]]
        return self.count + bool(is_likely_over)


class Optimizers:
    """With several, the last to appear closes a full cycle, and so is preferred."""

    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self._by_key: dict[Hashable, _Optimizer] = {}
        self._known: set[Hashable] = set()

    @property
    def counted(self) -> list[Candidate]:
        return list(self._by_key.values())

    @property
    def are_done(self) -> bool:
        for each in self._by_key.values():
            if not (each.finished or each.is_done):
                return False
        return bool(self._by_key)

    def is_new(self, key: Hashable) -> bool:
        return key not in self._known

    def adopt(self, key: Hashable, begin: Boundary, line: int | None) -> None:
        """The first and any that has repeated are counted on, since a newcomer may be rare."""
        self._known.add(key)
        for earlier, optimizer in list(self._by_key.items())[1:]:
            if optimizer.count < 2:
                self._candidates.withdraw(self._by_key.pop(earlier))
        self._by_key[key] = _Optimizer(
            "optimizer", "one optimizer step", Certainty.OPTIMIZER, begin, line
        )
        self._candidates.add(self._by_key[key])

    def stepped(self, key: Hashable, loops: list[Loop], by_the_cell: bool, is_sure: bool) -> None:
        """`is_sure` says that a single step, outside any loop, already counts."""
        own = self._by_key.get(key)
        is_earlier = True
        for other in self._by_key.values():
            is_earlier &= other is not own
            other.shares_the_cycle |= other is not own
            if own is not None and other is not own:
                self._sit_out(other, is_earlier)
        if own is None or own.finished:
            return
        if own.possible_end is not None:
            own.training_levels.add(own.levels[-1])
            self._end_step(own, own.possible_end)
        if own.shares_the_cycle and own.count:
            own.meaning = "one full cycle of the optimizers"
        own.shares_the_cycle, own.steps_sat_out = False, 0
        if own.count or loops or is_sure:
            self._candidates.establish(own)
        own.levels = list(loops)
        if not (by_the_cell and loops):
            own.levels.append((loops[-1] if loops else None,))
        while len(own.levels) > 1 and self._is_part_of_the_step(own, own.levels[-1]):
            own.levels.pop()
        if isinstance(own.levels[-1], tuple):
            self._reach_an_end(own)

    def loop_turned(self, loop: Loop) -> None:
        for each in self._by_key.values():
            if loop in each.levels:
                self._leave_levels(each, each.levels.index(loop) + 1)
                self._reach_an_end(each)

    def loop_left(self, loop: Loop) -> None:
        """A step that no loop is left to end was cut short by an exception."""
        for each in self._by_key.values():
            if loop in each.levels:
                self._leave_levels(each, each.levels.index(loop))

    def needs_turns(self, loop: Loop) -> bool:
        for each in self._by_key.values():
            if loop in each.turns_at_last_step or loop in each.levels:
                return not self.are_done
        return False

    def _sit_out(self, optimizer: _Optimizer, is_earlier: bool) -> None:
        """One that has stepped only once may never again. If it came first, it was preparation."""
        optimizer.steps_sat_out += 1
        is_doubtful = optimizer.count < 2 <= optimizer.steps_sat_out
        if is_doubtful:
            self._candidates.establish(optimizer, False)
        if (is_doubtful and is_earlier) or optimizer.steps_sat_out > _MOST_STEPS_SAT_OUT:
            optimizer.levels, optimizer.possible_end = [], None
            self._candidates.finish(optimizer)

    def _is_part_of_the_step(self, optimizer: _Optimizer, level: _Level) -> bool:
        is_decided = optimizer.passes_with_one_step[level] >= _PASSES_TO_DECIDE
        return is_decided and level not in optimizer.training_levels

    def _leave_levels(self, optimizer: _Optimizer, kept: int) -> None:
        if left := optimizer.levels[kept:]:
            optimizer.passes_with_one_step.update(left)
            optimizer.levels, optimizer.possible_end = optimizer.levels[:kept], None

    def _reach_an_end(self, optimizer: _Optimizer) -> None:
        level = optimizer.levels[-1]
        if optimizer.possible_end is None:
            optimizer.possible_end = self._candidates.here()
            optimizer.turns_at_possible_end = level.turns if isinstance(level, Loop) else 0
        if len(optimizer.levels) == 1 or level in optimizer.training_levels:
            self._end_step(optimizer, optimizer.possible_end)

    def _end_step(self, optimizer: _Optimizer, end: Boundary) -> None:
        loop, optimizer.levels = optimizer.levels[-1], []
        if isinstance(loop, Loop):
            # What ran before this pass, such as an evaluation, is no part of the step, unless the
            # last pass ended in micro-batches that belong to it.
            is_clean = loop.turns_before_this_pass <= optimizer.turns_at_last_step.get(loop, 0)
            if is_clean and loop.entry.order > optimizer.begin.order:
                optimizer.begin = loop.entry
            optimizer.turns_at_last_step[loop] = optimizer.turns_at_possible_end
        self._candidates.end_step(optimizer, end)
