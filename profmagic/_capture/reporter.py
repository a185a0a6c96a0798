"""Puts together the outcome of a session, each time there is one to store."""

from __future__ import annotations

import traceback
from math import inf

from profmagic._capture import backends, notes
from profmagic._capture.budget import Budget
from profmagic._capture.bystanders import Elsewhere
from profmagic._capture.cell import Cell
from profmagic._capture.contention import Contention
from profmagic._capture.counters import Counter, ForwardCounter, Rank
from profmagic._capture.director import Director
from profmagic._capture.options import Options
from profmagic._capture.outcome import Keeper, Outcome, Selection, choose
from profmagic._capture.recorder import Recorder
from profmagic._capture.schedule import Phase
from profmagic._capture.stopping import Stopped
from profmagic._trace.facts import Status
from profmagic._trace.notes import Note

_MOST_ERROR_CHARACTERS = 2000


class Reporter:
    def __init__(
        self,
        options: Options,
        cell: Cell | None,
        keeper: Keeper,
        recorder: Recorder,
        director: Director,
        budget: Budget,
    ) -> None:
        self._options, self._cell, self._keeper = options, cell, keeper
        self._recorder, self._director, self._budget = recorder, director, budget
        self.other_profiler: Note | None = None
        self.fault: BaseException | None = None
        self._contention = Contention()
        self._choice: Note | None = None
        self._doubts: dict[Counter, Note | None] = {}

    def note_choice(self, chooser: backends.Chooser) -> None:
        loaded = backends.loaded_frameworks()
        if chooser.chosen is None:
            self.fault = self.fault or chooser.fault
        elif self._options.backend == "auto" and len(loaded) > 1:
            self._choice = notes.backend_chosen(chooser.chosen.framework, loaded)

    def store_unfinished(self) -> None:
        selection = self._choose()
        is_idle = selection.counter is not None and selection.counter.has_operators is False
        if not is_idle and (selection.counter or self._director.whole_cell_overran):
            self._keep(selection, "unfinished", None, [])

    def store_final(
        self, error: BaseException | None, end_ns: int, elsewhere: Elsewhere | None, stopped: bool
    ) -> None:
        status = _status(error)
        try:
            selection = self._choose()
        except Exception as fault:
            self.fault, selection = self.fault or fault, Selection(None, [], [])
        counter, found = selection.counter, [self._choice]
        if not (self.fault or self.other_profiler or self._overran(selection)):
            found.append(notes.short_run(selection, self._options, status != "complete"))
        if counter and status == "complete" and not any(found[1:]):
            found.append(notes.passed_over(counter, self._director.tracker.candidates()))
        if counter and self._cell and status == "complete":
            statements = self._director.tracker.statements
            found.append(notes.time_outside_steps(counter, statements, end_ns, self._cell))
        if status == "complete":
            found.append(notes.slow_first_step(selection, end_ns))
        if counter and not stopped and (doubt := self._doubts.get(counter)):
            found.append(doubt)
        exports = [segment.export for segment in selection.segments]
        found += exports[-1].limits if exports else ()
        if elsewhere and any(export.has_all_threads for export in exports):
            elsewhere = elsewhere._replace(threads=[])
        if elsewhere:
            found.append(notes.work_elsewhere(elsewhere))
        failure = None if status == "complete" else error
        self._keep(selection, status, failure, list(filter(None, found)))

    def may_stop(self) -> bool:
        """Whether the last step to record has ended, and no better steps can follow."""
        tracker, schedule = self._director.tracker, self._options.schedule
        leader = tracker.leader()
        if leader is None or schedule.phase(leader.count) is not Phase.OVER:
            return False
        if any(each.needs_profiler(schedule) for each in tracker.contenders()):
            return False
        if leader not in self._doubts:
            self._doubts[leader] = self._doubt(leader)
        return self._doubts[leader] is None

    def _doubt(self, leader: Counter) -> Note | None:
        step_on = self._options.step_on
        if leader.rank >= Rank.OPTIMIZER or self._options.loop_line or step_on == "forward":
            return None
        sure = f"loop:{leader.line}" if leader.signal == "loop" else leader.signal
        if self._cell and (line := self._cell.work_after(leader.line or 0, step_on == "loop")):
            return Note("not-stopped", "later-line", line=line, step_on=sure)
        segments = self._recorder.segments
        if step_on == "auto" and segments and segments[-1].export.awaits_optimizer:
            return Note("not-stopped", "no-optimizer-yet", step_on=sure)
        if isinstance(leader, ForwardCounter) and leader.training_follows:
            return Note("not-stopped", "training-follows", step_on=sure)
        return None

    def _choose(self) -> Selection:
        candidates = self._director.tracker.candidates()
        return choose(candidates, self._recorder, self._options.schedule, self._keeper)

    def _overran(self, selection: Selection) -> bool:
        if selection.counter is None:
            return self._director.whole_cell_overran
        reached = self._options.schedule.phase(selection.steps[0].number) is Phase.ACTIVE
        paused_until = selection.counter.paused_until
        return paused_until == inf or (paused_until > 0 and not reached)

    def _keep(
        self,
        selection: Selection,
        status: Status,
        error: BaseException | None,
        found: list[Note],
    ) -> None:
        whole = "the whole cell" if self._cell else "the whole block"
        if self._overran(selection):
            found.append(notes.budget_reached(self._budget.total_bytes, selection))
        if self._overran(selection) or self.other_profiler or self.fault:
            whole = f"{whole.replace('whole ', '')} until recording stopped"
        if any(segment.export.device_buffer_full for segment in selection.segments):
            found.append(Note("budget-reached", "device-buffer"))
        if inflated := notes.memory_inflated(selection):
            found.append(inflated)
        if self.other_profiler:
            found.append(self.other_profiler)
        if self.fault:
            found.append(notes.recording_failed(self.fault))
        backend, counter = self._recorder.backend, selection.counter
        self._keeper.keep(
            Outcome(
                selection,
                status,
                None if error is None else _describe(error),
                self._cell.line_of_failure(error) if self._cell and error is not None else None,
                counter.meaning if counter else whole,
                found,
                self._unrecorded_steps_us(counter) if counter else [],
                self._contention.share(),
                backend.versions() if backend else {},
                backend.place_in_job() if backend else (None, None),
            )
        )

    def _unrecorded_steps_us(self, counter: Counter) -> list[tuple[int, float]]:
        backend, timings = self._recorder.backend, []
        for number, begin, end, _ in counter.timed:
            duration_us: float | None = (end.clock_ns - begin.clock_ns) / 1000
            if backend and end.device_stamp is not None:
                duration_us = backend.between_stamps_us(begin.device_stamp, end.device_stamp)
            if duration_us is not None:
                timings.append((number, duration_us))
        return timings


def _status(error: BaseException | None) -> Status:
    if error is None or isinstance(error, Stopped):
        return "complete"
    if isinstance(error, SystemExit):
        return "error" if error.code else "complete"
    return "error" if isinstance(error, Exception) else "interrupted"


def _describe(error: BaseException) -> str:
    text = "".join(traceback.format_exception_only(error)).strip()
    return text[:_MOST_ERROR_CHARACTERS].encode(errors="replace").decode()
