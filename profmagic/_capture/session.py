"""One recording, from its start to its outcome. Everything that the program calls enters here.

No fault of ours reaches the program: it ends the recording and becomes a finding.
"""

from __future__ import annotations

import builtins
import os
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from enum import Enum, auto
from types import FrameType
from typing import Any

from profmagic._capture import active
from profmagic._capture.backends.choice import Chooser, when_a_compiler_loads
from profmagic._capture.backends.protocol import Backend, Calls
from profmagic._capture.ledger.clerk import Clerk
from profmagic._capture.options import Options
from profmagic._capture.outcome import Outcomes
from profmagic._capture.process.bystanders import Bystanders
from profmagic._capture.process.signals import signals_deferred
from profmagic._capture.source.calls import CallEvents
from profmagic._capture.source.hooks import CellHooks
from profmagic._capture.source.instrument import HOOKS_NAME
from profmagic._capture.source.program import Program
from profmagic._capture.steps import events
from profmagic._capture.stop import Stop
from profmagic._capture.window import progress
from profmagic._capture.window.budget import Budget, release_freed_memory
from profmagic._capture.window.controller import Controller
from profmagic._capture.window.guard import Guard
from profmagic._capture.window.keeping import Keeper
from profmagic._capture.window.recorder import Recorder
from profmagic._faults import Faults, handler_traceback
from profmagic._trace.facts import armoured
from profmagic._trace.ledger import Activity
from profmagic._trace.notes import Note

_SECONDS_TO_MAKE_WAY = 5


class _State(Enum):
    CLOSED = auto()  # Not begun, or ended.
    LISTENING = auto()
    BUSY = auto()  # Handling a call of the program's. Calls that arrive meanwhile are ignored.
    SAVING = auto()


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
        self._state, self._thread = _State.CLOSED, threading.get_ident()
        self._show_status: Callable[[], None] = lambda: show_status(self._status())
        self._undo, self._attached = ExitStack(), ExitStack()
        self._way_asked = threading.Event()

        cell, budget = program.cell, Budget(options.budget_mb)
        self._clerk = clerk = Clerk(cell, program.frame, self._guarded)
        self.activities, self._follower = clerk.activities, clerk.follower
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
        self._chooser = Chooser(options, program.uses, self._take, faults)
        self._calls = CallEvents(cell)
        finder = self._controller.finder
        self._hooks = cell and CellHooks(
            cell, finder.muted, finder.quick, self._from_the_cell, self.repeats
        )
        # The events that have come since the window, by whatever is quickest for their source.
        self._repeating: dict[Hashable, events.Event] = {}
        self._bystanders: Bystanders | None = None
        self.mark_step: Callable[[], None] = self._step_marked

    # Beginning and ending.

    def begin(self) -> None:
        """Call with signals deferred."""
        if active.session is not None:
            self._outcomes.rival = Note("other-profiler", "nested")
            return
        active.session, self._state = self, _State.LISTENING
        if self._hooks:
            setattr(builtins, HOOKS_NAME, self._hooks)
            self._undo.callback(vars(builtins).pop, HOOKS_NAME, None)
        self._guarded(self._prepare)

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
        if self._state is _State.BUSY and threading.get_ident() == self._thread:
            self._attach(make)
        else:
            self._guarded(self._attach, make)
        return self._recorder.backend is not before

    def _attach(self, make: Callable[[], Backend]) -> None:
        if self._outcomes.has_failed or not self._controller.may_change_backend():
            return
        self._repeating.clear()
        with signals_deferred():
            self._controller.stand_down()
            self._controller.stop_counting()
            self._attached.close()
            backend = self._recorder.backend = make()
            self._clerk.steps.devices = backend.devices
            self._outcomes.rival = backend.profiler.rival()
            if self._outcomes.rival is None:
                self._attached.enter_context(backend.profiler.attached(self))
                self._attached.enter_context(backend.calls.attached(self))
                self._guard.watchdog.listen(backend.calls.opaque)
                self.mark_step = backend.calls.opaque(self._step_marked)
                self._controller.begin()

    def _store_window(self) -> None:
        before, self._state = self._state, _State.SAVING
        try:
            self._show_status()
            self._outcomes.store_unfinished()
        finally:
            self._state = before

    def finish(self, error: BaseException | None) -> None:
        """Call with signals deferred."""
        self._state = _State.SAVING
        self._follower.pause()
        self._stop.cancel()
        try:
            if active.session is self:
                self._failing_safely(self._end_the_ledger)
            with self.faults:
                self._show_status()
            self._failing_safely(self._controller.stand_down)
        finally:
            if active.session is self:
                active.session = None
            self._undo.close()
            self._program.forget()
        elsewhere = self._bystanders.report() if self._bystanders else None
        self._outcomes.store_final(error, elsewhere, self._chooser.note(), self.faults)
        self._state = _State.CLOSED

    def _end_the_ledger(self) -> None:
        self._follower.close()
        self._controller.catch_up()
        if self._recorder.live and self._controller.can_switch():
            self._recorder.finish_step()
        self._clerk.end(may_ask_the_device=self._controller.can_switch())

    def note_fork(self) -> None:
        if self._bystanders is not None:
            self._bystanders.forks += 1

    def leave_in_child(self) -> None:
        """A forked worker would go on recording, and never stop."""
        active.session, self._state, self._stop.is_due = None, _State.CLOSED, False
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
        backend = self._recorder.backend if self._recorder.live else None
        return backend.profiler.label(armoured(name)) if backend else nullcontext()

    def _wake_quick_loops(self) -> None:
        if self._hooks:
            self._hooks.wake_quick_loops()

    def _status(self) -> str:
        return "saving" if self._state is _State.SAVING else progress.status(self._controller)

    # What the program does.

    def repeats(self, key: Hashable) -> bool:
        """Reports the event that last had this key. Returns whether that was enough."""
        __tracebackhide__ = True
        event, hooks = self._repeating.get(key), self._hooks
        if (
            event is None
            or self._state is not _State.LISTENING
            or threading.get_ident() != self._thread
        ):
            return False
        with self.faults:
            return not (hooks and hooks.reported < len(hooks.running)) and self._controller.defer(
                event
            )
        self._guarded(self._give_up)
        return False

    def _from_the_cell(self, *happened: events.Event) -> None:
        __tracebackhide__ = True
        self._guarded(self._follow_the_cell, happened)
        if self._stop.is_due and isinstance(happened[-1], events.LineBegan | events.LoopTurned):
            self._stop.now()

    def _follow_the_cell(self, happened: tuple[events.Event, ...]) -> None:
        if self._recorder.backend is not None:
            self._recorder.backend.calls.forget()
        last, finder = happened[-1], self._controller.finder
        self._follow(*happened)
        if self._hooks and self._stop.is_due:
            self._hooks.arm_loops()
        if type(last) is not events.LoopTurned:
            self._expect(None, last)
        else:
            is_plain = last.line not in finder.muted and last.line not in finder.quick
            self._expect(last.line if is_plain else None, events.LoopTurned(last.line))
            self._follower.approach(last.line)

    def model_called(self, model: Hashable, caller: FrameType) -> None:
        if self.activities.present is not Activity.EVALUATION:
            self._from_a_call(None, self._calls.model_called, model, caller)

    def model_returned(self, model: Hashable) -> None:
        if self.activities.present is not Activity.EVALUATION and not self.repeats(model):
            self._from_a_call(model, events.ModelReturned, model)

    def function_called(self, function: Hashable) -> None:
        self._from_a_call(None, events.FunctionCalled, function)

    def optimizer_stepped(self, optimizer: object, key: Hashable, caller: FrameType) -> None:
        self._from_a_call(id(optimizer), self._calls.optimizer_stepped, optimizer, key, caller)

    def _step_marked(self) -> None:
        if not self.repeats(events.StepMarked):
            self._from_a_call(events.StepMarked, events.StepMarked)

    def _from_a_call(self, key: Hashable, make: Callable[..., events.Event], *args: Any) -> None:
        __tracebackhide__ = True
        was_due = self._stop.is_due
        if self._guarded(self._follow_a_call, key, make, args) and self._stop.is_due:
            if was_due or make is events.StepMarked:
                self._stop.now()
            else:
                self._guarded(self._follower.give_up_slot)
                self._stop.after_this_iteration()

    def _follow_a_call(
        self, key: Hashable, make: Callable[..., events.Event], args: tuple[Any, ...]
    ) -> bool:
        self._follower.note_event()
        event, hooks = make(*args), self._hooks
        counted = self._follow(*(hooks.unreported_entries() if hooks else ()), event)
        if hooks:
            hooks.arm_loops()
        self._expect(key if counted else None, event)
        return counted

    def _expect(self, key: Hashable, event: events.Event) -> None:
        """Any other kind of event may begin something new."""
        if key is not None and self._controller.is_at_rest and not self._outcomes.has_failed:
            self._repeating[key] = event
        else:
            self._repeating.clear()

    def _follow(self, *happened: events.Event) -> bool:
        """Returns whether the last of them counted."""
        for event in happened:
            counted = self._controller.follow(event)
        if self._options.stop and counted:
            self._stop.consider()
        return counted

    # What a back end asks.

    def restart(self) -> bool:
        return bool(self._guarded(self._controller.restart))

    def make_way(self) -> bool:
        self._way_asked.set()
        if threading.get_ident() == self._thread:
            self._attend()
        elif self._state is _State.LISTENING and not self._recorder.live:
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
            self._guarded(self._give_way)
        elif self._recorder.live:
            self._guarded(self._controller.check_budget)

    # Keeping our faults from the program.

    def _guarded(self, work: Callable[..., Any], *args: Any) -> Any:
        __tracebackhide__ = True
        if self._state is not _State.LISTENING or threading.get_ident() != self._thread:
            return None
        try:
            self._state = _State.BUSY
            self._follower.pause()
            if not (self._outcomes.has_failed or self._guard.has_failed):
                return self._failing_safely(work, *args)
            self._give_up()  # The last try may have come where the profiler cannot be stopped.
        except BaseException as error:
            # What a signal raised is the program's, and should not look like a fault of ours.
            if (theirs := handler_traceback(error)) or isinstance(error, KeyboardInterrupt):
                error.__traceback__ = theirs
            raise
        finally:
            try:
                self._follower.resume()
            finally:
                self._state = _State.LISTENING
        return None

    def _failing_safely(self, work: Callable[..., Any], *args: Any) -> Any:
        __tracebackhide__ = True
        with self.faults:
            return work(*args)
        self._give_up()
        return None

    def _give_up(self) -> None:
        self._outcomes.has_failed = True
        self._repeating.clear()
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
