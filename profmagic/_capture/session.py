"""One recording, from its start to its outcome. It joins the parts of capture.

No fault of ours reaches the program: it ends the recording and becomes a finding.
"""

from __future__ import annotations

import builtins
import os
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

from profmagic._capture import active
from profmagic._capture.backends.choice import Chooser, when_a_compiler_loads
from profmagic._capture.backends.protocol import Backend, Calls
from profmagic._capture.gate import Gate, GateState
from profmagic._capture.intake import Intake
from profmagic._capture.ledger.clerk import Clerk
from profmagic._capture.options import Options
from profmagic._capture.outcome import Outcomes
from profmagic._capture.process.bystanders import Bystanders
from profmagic._capture.source.instrument import HOOKS_NAME
from profmagic._capture.source.program import Program
from profmagic._capture.stop import Stop
from profmagic._capture.window import progress
from profmagic._capture.window.budget import Budget, release_freed_memory
from profmagic._capture.window.controller import Controller
from profmagic._capture.window.guard import Guard
from profmagic._capture.window.keeping import Keeper
from profmagic._capture.window.recorder import Recorder
from profmagic._faults import Faults
from profmagic._trace.facts import armoured
from profmagic._trace.notes import Note

_SECONDS_TO_MAKE_WAY = 5


class Session:
    def __init__(
        self,
        options: Options,
        program: Program,
        keeper: Keeper,
        faults: Faults,
        show_status: Callable[[str], None],
    ) -> None:
        self._options, self._program, self.faults = options, program, faults
        self._gate = gate = Gate(faults, self._has_failed, self._give_up)
        self._show_status: Callable[[], None] = lambda: show_status(self._status())
        self._undo, self._attached = ExitStack(), ExitStack()
        self._way_asked = threading.Event()

        cell, budget = program.cell, Budget(options.budget_mb)
        self._clerk = clerk = Clerk(cell, program.frame, gate.guarded)
        self._follower = gate.follower = clerk.follower
        self._recorder = Recorder(keeper.folder, budget, clerk, program)
        self._guard = Guard(
            budget,
            faults,
            [self._show_status, clerk.load.read, self._wake_quick_loops],
            self._attend,
        )
        self._controller = Controller(
            options, program, self._recorder, keeper, self._guard.watchdog.wake, self._store_window
        )
        self._stop = Stop(options, cell, self._controller)
        self._outcomes = Outcomes(options, cell, self._controller, self._stop)
        self._chooser = Chooser(
            options, program.uses, self._take, faults, bool(cell and cell.sets_up_gpus)
        )
        self._intake = Intake(options, cell, gate, self._controller, self._stop, self._make_way)
        self._hooks = self._intake.hooks
        self._bystanders: Bystanders | None = None
        self.mark_step: Callable[[], None] = self._intake.step_marked

    # Beginning and ending.

    def begin(self) -> None:
        """Call with signals deferred."""
        if active.session is not None:
            self._outcomes.rival = Note("other-profiler", "nested")
            return
        active.session, self._gate.state = self, GateState.LISTENING
        if self._hooks:
            setattr(builtins, HOOKS_NAME, self._hooks)
            self._undo.callback(vars(builtins).pop, HOOKS_NAME, None)
        self._gate.guarded(self._prepare)

    def _prepare(self) -> None:
        release_freed_memory()  # The budget would not see the profiler reuse freed pages.
        self._guard.watchdog.start()
        self._undo.callback(self._guard.watchdog.stop)
        self._guard.watchdog.listen(Calls().opaque)
        self._bystanders = Bystanders()
        self._recorder.while_stopping = self._bystanders.excused
        self._undo.callback(self._bystanders.close)
        self._undo.callback(self._attached.close)
        self._undo.callback(self._chooser.close)
        self._undo.callback(self._clerk.close)
        self._undo.callback(when_a_compiler_loads(self._follower.hide_from, self.faults))
        self._chooser.begin()
        self._follower.start(self._guard.watchdog, self.faults)

    def _take(self, make: Callable[[], Backend]) -> bool:
        before = self._recorder.backend
        if self._gate.state is GateState.BUSY and threading.get_ident() == self._gate.thread:
            self._attach(make)
        else:
            self._gate.guarded(self._attach, make)
        return self._recorder.backend is not before

    def _attach(self, make: Callable[[], Backend]) -> None:
        if self._outcomes.has_failed or not self._controller.may_change_backend():
            return
        self._intake.repeating.clear()
        self._controller.stand_down()
        self._controller.stop_counting()
        self._attached.close()
        backend = self._recorder.backend = make()
        self._clerk.steps.devices = backend.devices
        self._outcomes.rival = backend.profiler.rival()
        if self._outcomes.rival is None:
            self._attached.enter_context(backend.profiler.attached(self._intake))
            self._attached.enter_context(backend.calls.attached(self._intake))
            self._guard.watchdog.listen(backend.calls.opaque)
            self.mark_step = backend.calls.opaque(self._intake.step_marked)
            self._controller.begin()

    def _store_window(self) -> None:
        before, self._gate.state = self._gate.state, GateState.SAVING
        try:
            self._show_status()
            self._outcomes.store_unfinished()
        finally:
            self._gate.state = before

    def finish(self, error: BaseException | None) -> None:
        """Call with signals deferred."""
        self._gate.state = GateState.SAVING
        self._follower.pause()
        self._stop.cancel()
        choice = self._chooser.note()
        try:
            if active.session is self:
                self._gate.failing_safely(self._end_the_ledger)
            with self.faults:
                self._show_status()
                if self._program.has_run_tensorflow():
                    choice = Note("no-operators", "tensorflow")
            self._gate.failing_safely(self._controller.stand_down)
        finally:
            if active.session is self:
                active.session = None
            self._undo.close()
            self._program.forget()
        elsewhere = self._bystanders.report() if self._bystanders else None
        self._outcomes.store_final(error, elsewhere, choice, self.faults)
        self._gate.state = GateState.CLOSED

    def _end_the_ledger(self) -> None:
        self._follower.close()
        self._controller.catch_up()
        if self._controller.can_switch():
            self._recorder.drain()
        self._clerk.end()

    def note_fork(self) -> None:
        if self._bystanders is not None:
            self._bystanders.forks += 1

    def leave_in_child(self) -> None:
        """A forked worker would go on recording, and never stop."""
        active.session, self._gate.state, self._stop.is_due = None, GateState.CLOSED, False
        self._stop.cancel()
        if self._recorder.backend is not None and self._recorder.live:
            self._recorder.live = False
            self._recorder.backend.profiler.abandon()
        self._undo.close()
        if self._hooks:  # The child may run on through the cell's own code.
            setattr(builtins, HOOKS_NAME, self._hooks)
            self._hooks.muted.update(self._hooks.loop)

    # What the program asks.

    def is_recording(self) -> bool:
        return self._recorder.live and progress.is_in_a_window(self._controller)

    def label(self, name: str) -> AbstractContextManager[object]:
        return self._intake.label(armoured(name))

    def _wake_quick_loops(self) -> None:
        if self._hooks:
            self._hooks.wake_quick_loops()

    def _status(self) -> str:
        return (
            "saving" if self._gate.state is GateState.SAVING else progress.status(self._controller)
        )

    # Stopping where the program makes no step.

    def stop_from_outside(self) -> bool:
        """For `--stop`, from another thread. Returns whether the program had to be told."""

        def stop() -> None:
            if self._gate.state is GateState.LISTENING:
                self._stop.now()

        if is_needed := not self._stop.is_due and self._gate.state is GateState.LISTENING:
            self._guard.watchdog.send_on(stop)
            self._guard.watchdog.summon()
        return is_needed

    def _make_way(self) -> bool:
        self._way_asked.set()
        if threading.get_ident() == self._gate.thread:
            self._attend()
        elif self._gate.state is GateState.LISTENING and not self._recorder.live:
            self._give_way()
        else:
            deadline = time.monotonic() + _SECONDS_TO_MAKE_WAY
            while self._way_asked.is_set() and time.monotonic() < deadline:
                self._guard.watchdog.summon()
                time.sleep(0.05)
        self._way_asked.clear()
        return not self._recorder.live

    def _give_way(self) -> None:
        if self._controller.can_switch():
            self._outcomes.rival = Note("other-profiler", "in-cell")
            self._controller.stand_down()
            self._way_asked.clear()

    def _attend(self) -> None:
        """Runs on the program's thread, between any two of its bytecodes."""
        if self._way_asked.is_set():
            self._gate.guarded(self._give_way)
        elif self._recorder.live:
            self._gate.guarded(self._controller.check_budget)

    # After a fault of ours.

    def _has_failed(self) -> bool:
        return self._outcomes.has_failed or self._guard.has_failed

    def _give_up(self) -> None:
        self._outcomes.has_failed = True
        self._intake.repeating.clear()
        if self._hooks:
            self._hooks.muted.update(self._hooks.loop)
        with self.faults:
            self._follower.close()
            self._controller.stop_counting()
        with self.faults:
            self._controller.stand_down()


def _after_fork(method: Callable[[Session], None]) -> Callable[[], None]:
    return lambda: method(active.session) if isinstance(active.session, Session) else None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        after_in_parent=_after_fork(Session.note_fork),
        after_in_child=_after_fork(Session.leave_in_child),
    )
