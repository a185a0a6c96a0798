"""One recording, from its start to its outcome. Everything that the program calls enters here.

No fault of ours reaches the program: it ends the recording and becomes a finding.
"""

from __future__ import annotations

import builtins
import os
import sys
import threading
from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from types import FrameType
from typing import Any

from profmagic._capture import active, backends
from profmagic._capture.backends.protocol import Backend
from profmagic._capture.budget import Budget, release_freed_memory
from profmagic._capture.bystanders import Bystanders
from profmagic._capture.cell import Cell
from profmagic._capture.cell_hooks import CellHooks
from profmagic._capture.director import Director
from profmagic._capture.instrument import HOOKS_NAME
from profmagic._capture.interrupts import interrupts_deferred
from profmagic._capture.lines import LineLog
from profmagic._capture.options import Options
from profmagic._capture.outcome import Keeper
from profmagic._capture.program import Program
from profmagic._capture.recorder import Recorder
from profmagic._capture.reporter import Reporter
from profmagic._capture.schedule import Phase
from profmagic._capture.stopping import StopAfterIteration, Stopped
from profmagic._capture.watchdog import Watchdog
from profmagic._trace.context import NO_LINE
from profmagic._trace.facts import armoured
from profmagic._trace.notes import Note

_SECONDS_TO_MAKE_WAY = 5


class Session:
    def __init__(
        self,
        options: Options,
        keeper: Keeper,
        folder: Path,
        cell: Cell | None,
        show_status: Callable[[str], None],
        program: Program,
    ) -> None:
        self._options, self._cell, self._show_status = options, cell, show_status
        self._budget = Budget(options.budget_mb)
        self._program = program
        self._lines = LineLog(cell.present_line if cell else lambda: NO_LINE)
        self._recorder = Recorder(folder, self._budget, self._lines)
        self._watchdog = Watchdog(self._budget, self._attend, lambda: show_status(self.status()))
        self._director = Director(
            options, cell, self._recorder, self._budget, self._watchdog.wake, self._store_window
        )
        self._tracker = self._director.tracker
        self._reporter = Reporter(
            options, cell, keeper, self._recorder, self._director, self._budget
        )
        self._thread: int | None = None  # None while calls are ignored.
        self._busy = self._saving = self._stop_due = False
        self._way_asked, self._way_made = False, threading.Event()
        self._pending_stop: StopAfterIteration | None = None
        self._bystanders: Bystanders | None = None
        self._undo, self._attached = ExitStack(), ExitStack()
        self._chooser = backends.Chooser(options, program.uses, self._take)
        self._hooks = CellHooks(self._tracker, self._lines, self._from_the_cell)
        self.mark_step: Callable[[], None] = self._step_marked

    @property
    def owns_the_cell(self) -> bool:
        return active.session is self and self._cell is not None

    def begin(self) -> None:
        if active.session is not None:
            self._reporter.other_profiler = Note("other-profiler", "nested")
            return
        with interrupts_deferred():
            active.session, self._thread = self, threading.get_ident()
            if self._cell is not None:
                setattr(builtins, HOOKS_NAME, self._hooks)
                self._undo.callback(vars(builtins).pop, HOOKS_NAME, None)
            self._guarded(self._prepare)

    def _prepare(self) -> None:
        release_freed_memory()  # Or the profiler would fill old gaps, unseen by the budget.
        self._watchdog.start()
        self._undo.callback(self._watchdog.stop)
        self._bystanders = Bystanders()
        self._recorder.while_stopping = self._bystanders.excused
        self._undo.callback(self._bystanders.close)
        self._undo.callback(self._attached.close)
        self._undo.callback(self._chooser.close)
        self._chooser.begin()

    def _take(self, backend: Backend) -> bool:
        if self._busy and threading.get_ident() == self._thread:
            self._attach(backend)
        else:
            self._guarded(self._attach, backend)
        return self._recorder.backend is backend

    def _attach(self, backend: Backend) -> None:
        with interrupts_deferred():
            if self._recorder.backend is not None:
                if not self._director.start_over():
                    return
                self._attached.close()
            self._recorder.backend = backend
            self._reporter.other_profiler = backend.other_profiler()
            self._director.stood_down = self._reporter.other_profiler is not None
            if self._director.stood_down:
                return
            self._attached.callback(backend.detach)
            backend.attach(self)
            self._watchdog.listen(backend.opaque)
            self.mark_step = backend.opaque(self._step_marked)
            self._director.settle(None)
            self._tracker.recording_began()

    def finish(self, error: BaseException | None) -> None:
        """Call with interrupts deferred."""
        self._thread, self._saving = None, True
        self._lines.pause()
        end_ns = self._recorder.now_ns()
        self._cancel_stop()
        try:
            self._show_status(self.status())
            self._director.stand_down()
        except Exception as fault:
            self._reporter.fault = self._reporter.fault or fault
        finally:
            if active.session is self:
                active.session = None
            self._undo.close()
        elsewhere = self._bystanders.report() if self._bystanders else None
        self._program.forget()
        self._reporter.note_choice(self._chooser)
        self._reporter.store_final(error, end_ns, elsewhere, self._stop_due)

    def _store_window(self) -> None:
        self._saving = True
        try:
            self._show_status(self.status())
            self._reporter.store_unfinished()
        finally:
            self._saving = False

    # What the program may ask.

    def is_recording(self) -> bool:
        if not self._recorder.live:
            return False
        stepping = [
            each for each in self._tracker.contenders() if each.count or each.signal == "loop"
        ]
        stepping = stepping or list(filter(None, [self._tracker.leader()]))
        schedule = self._options.schedule
        return not stepping or any(schedule.phase(each.count) is Phase.ACTIVE for each in stepping)

    def label(self, name: str) -> AbstractContextManager[object]:
        backend = self._recorder.backend
        return backend.label(armoured(name)) if backend and self._recorder.live else nullcontext()

    def status(self) -> str:
        schedule, leader = self._options.schedule, self._tracker.leader()
        if self._saving:
            return "saving"
        if leader is None:
            return "recording" if self._recorder.live else "not recording"
        phase = schedule.phase(leader.count)
        if leader.finished or self._director.stood_down:
            return "recording" if self._recorder.live else "recorded; the cell is still running"
        if phase is Phase.ACTIVE and leader.paused_until <= leader.count:
            return (
                f"recording step {schedule.place_in_window(leader.count) + 1} of {schedule.active}"
            )
        if phase in (Phase.WAIT, Phase.WARMUP):
            return f"waiting (step {leader.count})"
        return "recorded; the cell is still running"

    def _from_the_cell(
        self, report: Callable[..., None], *args: Any, may_stop: bool = True
    ) -> None:
        __tracebackhide__ = True
        line = self._lines.pause()
        if self._recorder.backend is not None:
            self._recorder.backend.forget_calls()
        self._guarded(report, *args)
        self._lines.resume(line)
        if self._stop_due and may_stop and self._thread:
            self._stop_now()

    # What the framework reports.

    def variables(self) -> Mapping[str, object]:
        return self._program.variables()

    def model_called(self, model: Hashable, caller: FrameType) -> None:
        self._from_a_call(self._tracker.model_called, model, caller)

    def model_returned(self, model: Hashable) -> None:
        self._from_a_call(self._tracker.model_returned, model)

    def function_called(self, function: Hashable) -> None:
        self._from_a_call(self._tracker.function_called, function)

    def optimizer_stepped(self, optimizer: object, key: Hashable, caller: FrameType) -> None:
        code = caller.f_code
        from_the_cell = (
            self._cell is not None
            and code.co_name == "<module>"
            and code.co_filename == self._cell.filename
        )
        self._from_a_call(self._hooks.optimizer_stepped, optimizer, key, from_the_cell)

    def _step_marked(self) -> None:
        self._from_a_call(self._tracker.step_marked, stops_at_once=True)

    def _from_a_call(
        self, report: Callable[..., None], *args: Any, stops_at_once: bool = False
    ) -> None:
        __tracebackhide__ = True
        backend = self._recorder.backend
        if threading.get_ident() != self._thread or (backend and not backend.can_switch()):
            return
        was_due = self._stop_due
        self._guarded(report, *args)
        if self._stop_due and (was_due or stops_at_once):
            self._stop_now()
        elif self._stop_due:
            self._pending_stop = StopAfterIteration(sys._getframe())

    def _stop_now(self) -> None:
        __tracebackhide__ = True
        self._cancel_stop()
        # The program's `finally` blocks must run whole on the way out.
        if not isinstance(sys.exc_info()[1], Stopped):
            raise Stopped

    def _cancel_stop(self) -> None:
        if self._pending_stop is not None:
            self._pending_stop.cancel()

    def make_way(self) -> bool:
        self._way_asked = True
        if threading.get_ident() == self._thread:
            self._attend()
        elif self._recorder.live or self._busy:
            for _ in range(_SECONDS_TO_MAKE_WAY * 20):
                self._watchdog.summon()
                if self._way_made.wait(0.05):
                    break
        else:
            self._note_way_made()
        self._way_asked = False
        return not self._recorder.live

    def _note_way_made(self) -> None:
        self._director.stood_down = True
        self._reporter.other_profiler = Note("other-profiler", "in-cell")

    def _attend(self) -> None:
        """Runs on the program's thread, between any two of its bytecodes."""
        backend = self._recorder.backend
        if not self._way_asked:
            self._guarded(self._director.check_budget)
        elif backend and backend.can_switch() and not self._busy:
            self._note_way_made()
            self._guarded(self._director.stand_down)
            self._way_made.set()

    def _guarded(self, work: Callable[..., None], *args: Any) -> None:
        __tracebackhide__ = True
        if self._busy or threading.get_ident() != self._thread:
            return
        self._busy = True
        try:
            work(*args)
            if self._options.stop and not self._stop_due:
                self._stop_due = self._reporter.may_stop()
        except KeyboardInterrupt as interrupt:  # Likely in a wait for the program's own work.
            raise interrupt.with_traceback(None) from None
        except Exception as fault:
            self._thread = None  # What is still recording stops when the cell ends, or now.
            self._reporter.fault = fault
            self._stop_quietly()
        finally:
            self._busy = False

    def _stop_quietly(self) -> None:
        backend = self._recorder.backend
        try:
            if backend is None or backend.can_switch():
                self._director.stand_down()
        except Exception:  # The first fault is the one to report.
            self._director.stood_down = True

    def _note_fork(self) -> None:
        if self._bystanders is not None:
            self._bystanders.forks += 1

    def _leave_in_child(self) -> None:
        """A forked worker would go on recording, and never stop."""
        active.session, self._thread, self._stop_due = None, None, False
        self._lines.take()
        self._cancel_stop()
        if self._recorder.backend is not None and self._recorder.live:
            self._recorder.live = False
            self._recorder.backend.abandon_after_fork()
        hooks = vars(builtins).get(HOOKS_NAME)
        self._undo.close()
        if hooks is not None:  # The child may run on through the cell's own code.
            setattr(builtins, HOOKS_NAME, hooks)


def _after_fork(method: Callable[[Session], None]) -> Callable[[], None]:
    return lambda: method(active.session) if active.session else None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        after_in_parent=_after_fork(Session._note_fork),
        after_in_child=_after_fork(Session._leave_in_child),
    )
