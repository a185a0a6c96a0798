"""Turns the profiler on and off as the counters and the budget require, and stores windows."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter_ns

from profmagic._capture.budget import Budget
from profmagic._capture.cell import Cell
from profmagic._capture.counters import Counter, Rank
from profmagic._capture.interrupts import interrupts_deferred
from profmagic._capture.options import Options
from profmagic._capture.recorder import Recorder
from profmagic._capture.tracker import Tracker

# A window starts a recording of its own if what went before has used this much of the budget.
_SHARE_FOR_THE_SPARE = 0.25


class Director:
    def __init__(
        self,
        options: Options,
        cell: Cell | None,
        recorder: Recorder,
        budget: Budget,
        on_start: Callable[[], None],
        on_stop: Callable[[], None],
    ) -> None:
        self._schedule = options.schedule
        self._recorder, self._budget = recorder, budget
        self._on_start, self._on_stop = on_start, on_stop
        self.tracker = Tracker(options, cell, recorder, self.settle)
        self.stood_down = False
        self.whole_cell_overran = False
        self._whole_cell_broken = False

    def settle(self, stepped: Counter | None) -> bool:
        """`stepped` is about to begin a step. Returns whether the program had to wait."""
        recorder, tracker = self._recorder, self.tracker
        tracker.rerank()
        if recorder.backend is None or self.stood_down or not recorder.backend.can_switch():
            return False
        recorder.backend.watch(tracker.needs_model_calls(), tracker.needs_optimizer_steps())
        opens_window = (
            stepped is not None
            and self._schedule.opens_window(stepped.count)
            and stepped in tracker.contenders()
        )
        over_budget = self._budget.share_used >= 1
        if recorder.live == self._wanted() and not (opens_window or over_budget):
            return False
        began_ns = perf_counter_ns()
        try:
            with interrupts_deferred():
                self._switch(stepped if opens_window else None)
        finally:
            recorder.own_ns += perf_counter_ns() - began_ns
        return True

    def _switch(self, opening: Counter | None) -> None:
        recorder = self._recorder
        assert recorder.backend is not None
        was_live = recorder.live
        if recorder.live and not self._wanted():
            recorder.stop()
            self._on_stop()  # Reading it may show that a loop was idle, so that more is wanted.
            self.tracker.rerank()
        elif opening and recorder.live:
            recorder.backend.synchronize()
            is_first = opening.established and opening.count == self._schedule.first_active > 0
            costly = self._budget.share_used > _SHARE_FOR_THE_SPARE
            if is_first and costly and recorder.backend.can_resume_after_stop():
                recorder.stop()
                was_live = False
        if recorder.live and self._budget.share_used >= 1:
            recorder.stop()
        if not recorder.live and self._wanted():
            self._start(continues=was_live)
        self._whole_cell_broken |= not recorder.live

    def check_budget(self) -> None:
        """Called between any two bytecodes of the program."""
        recorder, share = self._recorder, self._budget.share_used
        if share < 1 or recorder.backend is None or not recorder.backend.can_switch():
            return
        # The alarm may be false, so wait a while for a place where recording can go on.
        if share >= 2 or recorder.backend.can_resume_after_stop():
            self.settle(None)

    def stand_down(self) -> None:
        """Records no more in this cell."""
        self.stood_down = True
        if self._recorder.backend is not None:
            self._recorder.backend.watch(models=False, optimizers=False)
        if self._recorder.live:
            self._recorder.stop()

    def start_over(self) -> bool:
        """Sets aside all that was recorded, for another back end. Returns whether it could."""
        backend = self._recorder.backend
        if (backend and not backend.can_switch()) or self.tracker.has_steps_of_a_model():
            return False
        self.stand_down()
        self._recorder.set_aside()
        self.tracker.forget_steps()
        self.whole_cell_overran = self._whole_cell_broken = False
        return True

    def _wanted(self) -> bool:
        if self.tracker.top_rank == Rank.NONE and not self._whole_cell_broken:
            return True
        return any(each.needs_profiler(self._schedule) for each in self.tracker.contenders())

    def _start(self, continues: bool) -> None:
        spent_bytes = self._spent_bytes(continues)
        if not self._budget.is_spent(spent_bytes) and self._recorder.start(spent_bytes, continues):
            self._on_start()
        elif continues or self._budget.is_spent(spent_bytes):
            self.whole_cell_overran |= not self._whole_cell_broken
            for each in self.tracker.contenders():
                each.note_overrun(self._schedule)
            self._on_stop()

    def _spent_bytes(self, continues: bool) -> int:
        """The cost of what would be stored together with the next segment."""
        segments = self._recorder.segments
        stretches = {segments[-1].stretch} if continues else set()
        for counter in self.tracker.contenders():
            stretches |= {step.end.stretch for step in counter.in_window(self._schedule)}
        return sum(each.cost_bytes for each in segments if each.stretch in stretches)
