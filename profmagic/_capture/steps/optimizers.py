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
from typing import NamedTuple

from profmagic._capture.steps.candidates import Boundary, Candidate, Candidates, Certainty
from profmagic._capture.steps.loops import Loop

# Votes on whether a loop is a training loop. There is a floor, so that a loop whose first passes
# were short can still become one.
_FOR_A_SECOND_STEP, _FOR_A_PASS_WITH_ONE, _FEWEST_VOTES = 2, -1, -4
# An optimizer that sits out this many steps of another one is not part of their cycle.
_MOST_STEPS_SAT_OUT = 32


class _Function(NamedTuple):
    """Stands for the loops inside a function, which are not seen. Each step is a turn of them."""

    called_from: Loop | None


_Level = Loop | _Function


@dataclass(eq=False)
class _Optimizer(Candidate):
    around: list[_Level] = field(default_factory=list)  # Its latest step; outermost first.
    waiting_in: list[_Level] = field(default_factory=list)  # Those that could still end that step.
    votes: Counter[_Level] = field(default_factory=Counter)
    # Of its latest step: how deep the level was that ended it, and the iterations that it took.
    depth: int = 0
    iterations: int = 0
    turns_at_last_step: dict[Loop, int] = field(default_factory=dict)
    turns_at_possible_end: int = 0
    steps_sat_out: int = 0
    shares_the_cycle: bool = False

    @property
    def under_way(self) -> int:
        is_likely_over = self.possible_end is not None and self.votes[self.waiting_in[-1]] >= 0
        return self.count + is_likely_over


class Optimizers:
    """With several, the last to appear closes a full cycle, and so is preferred."""

    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self._by_key: dict[Hashable, _Optimizer] = {}
        self._known: set[Hashable] = set()

    @property
    def counted(self) -> list[Candidate]:
        return list(self._by_key.values())

    def is_new(self, key: Hashable) -> bool:
        return key not in self._known

    def adopt(self, key: Hashable, begin: Boundary, line: int | None) -> None:
        """The new one may step only rarely, so the first optimizer is still counted, as is any that
        has stepped twice. Dropping the others keeps a model with an optimizer per layer cheap."""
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
        for other in self._by_key.values():
            other.shares_the_cycle |= other is not own
        if own is None or own.steps_sat_out > _MOST_STEPS_SAT_OUT:
            return
        own.steps_sat_out = 0
        if own.finished:  # It is no longer counted, but may still be part of another's cycle.
            return
        if own.possible_end is not None:
            own.votes[own.waiting_in[-1]] += _FOR_A_SECOND_STEP
            self._end_step(own, own.possible_end)
        if own.shares_the_cycle and own.count:
            own.meaning = "one full cycle of the optimizers"
        own.shares_the_cycle = False
        if own.count or loops or is_sure:
            self._candidates.establish(own)
        levels: list[_Level] = list(loops)
        if not (by_the_cell and loops):
            levels.append(_Function(loops[-1] if loops else None))
        # A step after the training loop, for the micro-batches left over, has no iteration to end.
        left = (each for each in own.turns_at_last_step if not each.finished and each not in loops)
        is_a_flush = len(loops) < own.depth and any(left)
        own.around = levels
        own.waiting_in = levels[: self._depth_of_the_cycle(own)]
        if is_a_flush:
            own.waiting_in, own.iterations = [], 1
            self._candidates.end_step(own, self._candidates.here())
        elif isinstance(own.waiting_in[-1], _Function):
            self._reach_an_end(own)

    def loop_turned(self, loop: Loop) -> None:
        for each in self._by_key.values():
            if loop in each.waiting_in:
                self._leave_levels(each, each.waiting_in.index(loop) + 1)
                self._reach_an_end(each)

    def loop_left(self, loop: Loop) -> None:
        """If this was the outermost loop, an exception cut the step short, and it never ends."""
        for each in self._by_key.values():
            if loop in each.waiting_in:
                self._leave_levels(each, each.waiting_in.index(loop))

    def needs_turns(self, loop: Loop) -> bool:
        for each in self._by_key.values():
            if loop in each.turns_at_last_step or loop in each.waiting_in:
                return True
        return False

    def _depth_of_the_cycle(self, own: _Optimizer) -> int:
        """How many of the levels around its step also hold the earlier optimizers' steps. Any level
        inside those is part of a cycle. This also notes that the others have sat out a step."""
        depth, is_earlier = len(own.around), True
        for other in self._by_key.values():
            is_earlier &= other is not own
            if other is own or other.steps_sat_out > _MOST_STEPS_SAT_OUT:
                continue
            pairs = zip(own.around, other.around, strict=False)
            shared = sum(ours == theirs for ours, theirs in pairs)
            other.steps_sat_out += 1
            is_one_off = other.count < 2 <= other.steps_sat_out
            if is_one_off:
                self._candidates.establish(other, False)
            was_preparation = is_earlier and is_one_off and not shared
            if was_preparation or other.steps_sat_out > _MOST_STEPS_SAT_OUT:
                other.possible_end, other.waiting_in = None, []
                self._candidates.finish(other)
            elif is_earlier and shared:
                depth = min(depth, shared)
                if own.count and own.depth < other.depth and not other.finished:  # It misses ours.
                    other.possible_end, other.waiting_in = None, []
                    self._candidates.withdraw(other)
        return depth

    def _leave_levels(self, optimizer: _Optimizer, kept: int) -> None:
        for level in optimizer.waiting_in[kept:]:
            optimizer.possible_end = None
            votes = optimizer.votes[level] + _FOR_A_PASS_WITH_ONE
            optimizer.votes[level] = max(votes, _FEWEST_VOTES)
        optimizer.waiting_in = optimizer.waiting_in[:kept]

    def _reach_an_end(self, optimizer: _Optimizer) -> None:
        level = optimizer.waiting_in[-1]
        if optimizer.possible_end is None:
            optimizer.turns_at_possible_end = level.turns if isinstance(level, Loop) else 0
            optimizer.possible_end = self._candidates.here()
        if _is_in_its_training_loop(optimizer):
            self._end_step(optimizer, optimizer.possible_end)

    def _end_step(self, optimizer: _Optimizer, end: Boundary) -> None:
        loop, is_training = optimizer.waiting_in[-1], _is_in_its_training_loop(optimizer)
        optimizer.depth = len(optimizer.waiting_in)
        optimizer.possible_end, optimizer.waiting_in = None, []
        if isinstance(loop, Loop) and is_training:
            # What ran before this pass, such as an evaluation, is no part of the step, unless the
            # last pass ended in micro-batches that belong to it.
            since = optimizer.turns_at_last_step.get(loop, 0)
            has_left_overs = loop.turns_before_this_pass > since and optimizer.iterations != 1
            if loop.entry.order > optimizer.begin.order and not has_left_overs:
                optimizer.begin, since = loop.entry, loop.turns_before_this_pass
            optimizer.iterations = optimizer.turns_at_possible_end - since
            optimizer.turns_at_last_step[loop] = optimizer.turns_at_possible_end
        self._candidates.end_step(optimizer, end)


def _is_in_its_training_loop(optimizer: _Optimizer) -> bool:
    return len(optimizer.waiting_in) == 1 or optimizer.votes[optimizer.waiting_in[-1]] > 0
