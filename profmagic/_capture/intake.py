"""Takes in what the cell and the frameworks report, and passes it to the controller as events."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from time import perf_counter_ns
from types import FrameType
from typing import Any

from profmagic._capture.gate import Gate, GateState
from profmagic._capture.options import Options
from profmagic._capture.source.calls import CallEvents
from profmagic._capture.source.cell import Cell
from profmagic._capture.source.hooks import CellHooks
from profmagic._capture.steps import events
from profmagic._capture.stop import Stop
from profmagic._capture.window.controller import Controller
from profmagic._trace.ledger import Activity

_WITHOUT_STEPS = (Activity.EVALUATION, Activity.COMPILING)


class Intake:
    """The `Listener` of the back ends."""

    def __init__(
        self,
        options: Options,
        cell: Cell | None,
        gate: Gate,
        controller: Controller,
        stop: Stop,
        make_way: Callable[[], bool],
    ) -> None:
        self._gate, self._controller, self._stop, self._stops = gate, controller, stop, options.stop
        self._make_way, self._calls, self._follower = make_way, CallEvents(cell), gate.follower
        self.faults, self.activities = gate.faults, controller.recorder.clerk.activities
        finder = controller.finder
        self.hooks = (
            CellHooks(cell, finder.muted, finder.quick, self._from_the_cell, self.repeats)
            if cell
            else None
        )
        # The events that are expected again, by whatever is quickest for their source.
        self.repeating: dict[Hashable, events.Event] = {}

    def label(self, name: str) -> AbstractContextManager[object]:
        recorder = self._controller.recorder
        backend = recorder.backend if recorder.live else None
        return backend.profiler.label(name) if backend else nullcontext()

    def make_way(self) -> bool:
        return self._make_way()

    def restart(self) -> bool:
        return bool(self._gate.guarded(self._controller.restart))

    def repeats(self, key: Hashable) -> bool:
        """Reports the event that last had this key. Returns whether that was enough."""
        __tracebackhide__ = True
        began_ns, event = perf_counter_ns(), self.repeating.get(key)
        hooks, gate = self.hooks, self._gate
        if (
            event is None
            or gate.state is not GateState.LISTENING
            or threading.get_ident() != gate.thread
            or (hooks and hooks.reported < len(hooks.running))
        ):
            return False
        try:
            is_noted = self._controller.defer(event)
        except Exception as error:
            if not self.faults.keep(error):
                raise
            gate.guarded(gate.give_up)
            return False
        self.activities.own_spans += began_ns, perf_counter_ns()
        return is_noted

    def _from_the_cell(self, *happened: events.Event) -> None:
        __tracebackhide__ = True
        self._gate.guarded(self._follow_the_cell, happened)
        if self._stop.is_due and isinstance(happened[-1], events.LineBegan | events.LoopTurned):
            self._stop.now()

    def _follow_the_cell(self, happened: tuple[events.Event, ...]) -> None:
        if self._controller.recorder.backend is not None:
            self._controller.recorder.backend.calls.forget()
        last, finder = happened[-1], self._controller.finder
        self._follow(*happened)
        if self.hooks and self._stop.is_due:
            self.hooks.arm_loops()
        if type(last) is not events.LoopTurned:
            self._expect(None, last)
        else:
            is_plain = last.line not in finder.muted and last.line not in finder.quick
            self._expect(last.line if is_plain else None, events.LoopTurned(last.line))
            self._follower.approach(last.line)

    def model_called(self, model: Hashable, caller: FrameType) -> None:
        if self.activities.present not in _WITHOUT_STEPS:
            self._from_a_call(None, self._calls.model_called, model, caller)

    def model_returned(self, model: Hashable) -> None:
        if self.activities.present not in _WITHOUT_STEPS and not self.repeats(model):
            self._from_a_call(model, events.ModelReturned, model)

    def function_called(self, function: Hashable) -> None:
        self._from_a_call(None, events.FunctionCalled, function)

    def optimizer_stepped(self, optimizer: object, key: Hashable, caller: FrameType) -> None:
        self._from_a_call(id(optimizer), self._calls.optimizer_stepped, optimizer, key, caller)

    def step_marked(self) -> None:
        if not self.repeats(events.StepMarked):
            self._from_a_call(events.StepMarked, events.StepMarked)

    def _from_a_call(self, key: Hashable, make: Callable[..., events.Event], *args: Any) -> None:
        __tracebackhide__ = True
        was_due = self._stop.is_due
        if self._gate.guarded(self._follow_a_call, key, make, args) and self._stop.is_due:
            if was_due or make is events.StepMarked:
                self._stop.now()
            else:
                self._gate.guarded(self._follower.give_up_slot)
                self._stop.after_this_iteration()

    def _follow_a_call(
        self, key: Hashable, make: Callable[..., events.Event], args: tuple[Any, ...]
    ) -> bool:
        self._follower.note_event()
        event, hooks = make(*args), self.hooks
        counted = self._follow(*(hooks.unreported_entries() if hooks else ()), event)
        if hooks:
            hooks.arm_loops()
        self._expect(key if counted else None, event)
        return counted

    def _expect(self, key: Hashable, event: events.Event) -> None:
        """Any other kind of event may begin something new."""
        if key is not None and self._controller.expect_repeats() and not self._gate.has_failed():
            self.repeating[key] = event
        else:
            self.repeating.clear()

    def _follow(self, *happened: events.Event) -> bool:
        """Returns whether the last of them counted."""
        for event in happened:
            counted = self._controller.follow(event)
        if self._stops and counted:
            self._stop.consider()
        return counted
