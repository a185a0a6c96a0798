"""Hears the user's functions through `sys.monitoring`, from Python 3.12. Libraries run as usual."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from profmagic._capture.ledger.hot_loops import Gap
from profmagic._capture.ledger.listening import Listening
from profmagic._capture.ledger.log import ENTERED, LEFT, Log
from profmagic._capture.ledger.replay import Replay
from profmagic._capture.ledger.stack import CAN_AWAIT, Stack
from profmagic._capture.ledger.user_code import UserCode
from profmagic._capture.process.uninterrupted import THREAD, uninterrupted

MONITORING: Any = getattr(sys, "monitoring", None)
# The others are those of debuggers, coverage and cProfile.
_TOOL_IDS = (3, 4, 5)
# Lines that other threads may run of a function, before it is left alone for their sake.
_MOST_LINES_ELSEWHERE = 100_000


class Monitoring(Listening):
    """One tool finds the user's code, and hears each function once. Another follows that code, so
    that its events can be switched on again without those of the first."""

    def __init__(self, user_code: UserCode, stack: Stack, log: Log, replay: Replay) -> None:
        self._user_code, self._stack, self._log, self._replay = user_code, stack, log, replay
        self._followed: dict[int, CodeType] = {}  # By id: equal code objects may be different ones.
        self._files: set[str] = set()  # Of those.
        self._lines_elsewhere: dict[int, int] = {}
        self._tools = [each for each in _TOOL_IDS if MONITORING.get_tool(each) is None][:2]
        self.has_its_slot = len(self._tools) == 2
        events = MONITORING.events
        self._finding = {events.PY_START: self._found, events.PY_RESUME: self._found}
        # From Python 3.13, a function of one line has no LINE event without PY_START.
        self._following: dict[int, Callable[..., object]] = {
            events.PY_START: self._started,
            events.PY_RESUME: self._resumed,
            events.LINE: log.note,
            events.PY_RETURN: self._left,
            events.PY_YIELD: self._suspended,
        }
        self._local_events = sum(self._following)
        self._following[events.PY_UNWIND] = self._unwound
        log.on_another_thread = self._heard_elsewhere

    def start(self) -> None:
        for tool, callbacks in zip(self._tools, (self._finding, self._following), strict=True):
            MONITORING.use_tool_id(tool, "profmagic")
            for event, callback in callbacks.items():
                MONITORING.register_callback(tool, event, callback)
        MONITORING.restart_events()  # What an earlier recording found would not be found again.
        MONITORING.set_events(self._tools[0], sum(self._finding))
        MONITORING.set_events(self._tools[1], MONITORING.events.PY_UNWIND)
        for frame in self._stack.frames(sys._getframe()):
            self._found(frame.f_code, 0)

    def close(self) -> None:
        for tool, callbacks in zip(self._tools, (self._finding, self._following), strict=True):
            if MONITORING.get_tool(tool) == "profmagic":
                MONITORING.set_events(tool, 0)
                for code in self._followed.values():
                    MONITORING.set_local_events(tool, code, 0)
                for event in callbacks:
                    MONITORING.register_callback(tool, event, None)
                MONITORING.free_tool_id(tool)
        self._followed.clear()

    def callbacks(self) -> list[Callable[..., Any]]:
        return [self._found, self._heard_elsewhere, self.silence_again, *self._following.values()]

    def silence_again(self) -> object:
        return MONITORING.DISABLE

    def listen(self, after: Gap | None) -> None:
        for code in after.codes if after else ():
            if id(code) in self._followed:
                MONITORING.set_local_events(self._tools[1], code, 0)
                MONITORING.set_local_events(self._tools[1], code, self._local_events)

    def _found(self, code: CodeType, _: int) -> object:
        __tracebackhide__ = True
        if self._user_code.is_followed(code):
            if next(THREAD) != self._log.thread:
                return None  # The program's own thread may yet call it.
            self._followed[id(code)] = code
            self._files.add(code.co_filename)
            MONITORING.set_local_events(self._tools[1], code, self._local_events)
        return MONITORING.DISABLE

    def _heard_elsewhere(self, code: CodeType) -> None:
        count = self._lines_elsewhere[id(code)] = self._lines_elsewhere.get(id(code), 0) + 1
        if count > _MOST_LINES_ELSEWHERE and id(code) in self._followed:
            del self._followed[id(code)]
            MONITORING.set_local_events(self._tools[1], code, 0)
            self._replay.abandoned.append(code)

    @uninterrupted
    def _started(self, code: CodeType, _: int) -> object:
        __tracebackhide__ = True
        return self._log.note(code, ENTERED)

    def _resumed(self, code: CodeType, _: int) -> object:
        __tracebackhide__ = True
        is_awaited = code.co_flags & CAN_AWAIT and self._stack.is_awaited(sys._getframe(1))
        answer = None if is_awaited else self._log.note(code, ENTERED)
        if answer is None and next(THREAD) == self._log.thread:
            self._log.add(self._replay.return_to, (code, sys._getframe(1).f_lineno))
        return answer

    @uninterrupted
    def _suspended(self, code: CodeType, _: int, __: object) -> object:
        __tracebackhide__ = True
        is_awaited = code.co_flags & CAN_AWAIT and self._stack.is_awaited(sys._getframe(1))
        return None if is_awaited else self._log.note(code, LEFT)

    @uninterrupted
    def _left(self, code: CodeType, _: int, __: object) -> object:
        __tracebackhide__ = True
        return self._log.note(code, LEFT)

    @uninterrupted
    def _unwound(self, code: CodeType, _: int, __: object) -> None:
        __tracebackhide__ = True
        if code.co_filename in self._files and id(code) in self._followed:
            self._log.note(code, LEFT)
