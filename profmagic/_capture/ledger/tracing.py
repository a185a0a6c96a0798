"""Hears the user's functions through `sys.settrace`, before Python 3.12.

Tracing slows all Python code to about half its speed. So it is switched off for calls into a
library that have not led back to the user's code before, and for hot loops. An object in a frame's
`f_trace` switches it on again when that frame ends.
"""

from __future__ import annotations

import dis
import inspect
import sys
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from time import perf_counter_ns
from types import FrameType
from typing import Any

from profmagic._capture.ledger.hot_loops import Gap
from profmagic._capture.ledger.listening import Listening
from profmagic._capture.ledger.log import ENTERED, LEFT, Log
from profmagic._capture.ledger.replay import Replay
from profmagic._capture.ledger.stack import CAN_AWAIT, Stack
from profmagic._capture.ledger.user_code import COMPREHENSIONS, OUR_FOLDER, UserCode
from profmagic._capture.process.uninterrupted import THREAD, uninterrupted
from profmagic._capture.source import hooks
from profmagic._capture.source.probes import CELL_CODE, report_hit

# No call is passed over for this many, at the start and again after each such time. That costs
# about 1%, and finds what a library calls only now and then.
_CALLS_HEARD, _CALLS_HEARD_EVERY_NS = 1000, 500_000_000
_CALLS_TO_LEARN_FROM = 2
_CALLS_OF_A_HOT_LOOP = 200
_MOST_CHAINS = 200_000
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_RETURN = dis.opmap["RETURN_VALUE"]
_IMPORTING = "<frozen importlib._bootstrap>"
# Code of ours that runs in every step and never calls the program: the cell's hooks, and by caller
# and callee, our notes around a fetch and around a torch module's call.
_HOOKS = hooks.__file__
_NOTES = {(caller, "unseen") for caller in ("marked", "noted", "inner")}
_NOTE, _HIT = Log.note.__code__, report_hit.__code__


class _Switch:
    """A subclass has the finalizer."""

    __slots__ = ()

    def __call__(self, *_: object) -> None:
        pass


def _switch_to(tracer: Callable[..., object]) -> type[_Switch]:
    """The finalizer is `settrace(gettrace() or tracer)` without any Python code, in which an
    interrupt would be lost."""
    present = iter(sys.gettrace, NotImplemented)
    wanted = map({None: tracer}.get, present, present)  # type: ignore[arg-type]
    finalizer = partial(next, map(sys.settrace, wanted))  # type: ignore[arg-type]
    return type("Switch", (_Switch,), {"__slots__": (), "__del__": staticmethod(finalizer)})


def _is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(OUR_FOLDER)


class Tracing(Listening):
    """A chain is a number that stands for all the calls that led to a frame."""

    is_deaf_in_gaps = True
    check_every_s = 0.02

    def __init__(self, user_code: UserCode, stack: Stack, log: Log, replay: Replay) -> None:
        self._user_code, self._stack, self._log, self._replay = user_code, stack, log, replay
        self._is_users_file = user_code.is_users_file
        self._tracer, self._line_tracer = self._on_call, self._on_line
        self._switch = _switch_to(self._tracer)
        self.has_its_slot = self._is_open = sys.gettrace() is None
        self._is_on = self._rests = False  # The first holds during a pause.
        # The chain of a library's loop that it has left, without knowing where that leads.
        self._left_loop: int | None = None
        self._chains: dict[int, int] = {}  # By the frame's id.
        self._counts: dict[int, int] = {}
        self._passed_over: set[int] = set()  # Of those, the ones that need no more thought.
        self._leading: set[int] = set()  # The chains that have led to the user's code.
        self._calls_ahead, self._earned_ns = _CALLS_HEARD, perf_counter_ns()
        self._last_seen_in = self._last_chain = 0

    def start(self) -> None:
        self.listen(None)

    def close(self) -> None:
        if self._is_open:
            self._is_open = self._is_on = False
            del self._switch.__del__  # type: ignore[attr-defined]
            if sys.gettrace() is self._tracer:
                sys.settrace(None)
            for frame in self._stack.frames(sys._getframe()):
                if frame.f_trace is self._line_tracer or isinstance(frame.f_trace, _Switch):
                    frame.f_trace = None

    def give_up_slot(self) -> None:
        self.close()

    def callbacks(self) -> list[Callable[..., Any]]:
        hearing = self._on_call, self._on_line, self._entered, _Switch.__call__
        passing = self._passing_over, self._has_left_the_loop_in, self._is_plain, _is_ours
        return [*hearing, *passing, self.silence_again]

    def pause(self) -> None:
        present = sys.gettrace()
        self._is_on = present is self._tracer
        if self._is_on:
            sys.settrace(None)
        elif present is not None and self._is_open:
            self.has_its_slot = False
            self.close()

    def resume(self) -> None:
        if self._is_on and self._is_open:
            sys.settrace(self._tracer)

    def silence(self, gap: Gap) -> None:
        """The end of the frame that holds the loop is a sure end of the gap."""
        self._is_on, holder = False, None
        for frame in self._stack.frames(sys._getframe()):
            is_the_cell = self._user_code.is_the_cell(frame.f_code)
            code = CELL_CODE if is_the_cell else frame.f_code
            if is_the_cell or self._user_code.is_followed(code):
                if not gap.has_lines_of(code):
                    break
                if not gap.repeats_calls_of(code):
                    holder = None if is_the_cell else frame
                    break
                holder = None
            elif not _is_ours(frame):
                holder = frame
        if self._is_open and holder and not holder.f_code.co_flags & _SUSPENDS:
            holder.f_trace = self._switch()

    def silence_again(self) -> None:
        if sys.gettrace() is self._tracer:
            sys.settrace(None)

    def listen(self, after: Gap | None) -> None:
        if not self._is_open or self._rests:
            return
        # Not from our own frame, which would then hold itself, and so the whole stack.
        frames, chain = list(self._stack.frames(sys._getframe(1))), None
        for frame in reversed(frames):
            back = frame.f_back
            chain = self._chains.get(id(back)) if chain is None else chain
            chain = self._chains[id(frame)] = hash((chain, back and back.f_lasti, id(frame.f_code)))
            self._leading.add(chain)
            self._passed_over.discard(chain)
            if self._user_code.is_followed(frame.f_code):
                frame.f_trace = self._line_tracer
            elif isinstance(frame.f_trace, _Switch):
                frame.f_trace = None
        self.silence_again()  # Dropping a switch has turned it on.
        self._is_on = True

    def note_event(self) -> None:
        if self._left_loop is not None and not self._is_on:
            frames = self._stack.frames(sys._getframe(1))
            left = [id(each) for each in frames if isinstance(each.f_trace, _Switch)]
            if self._left_loop in map(self._chains.get, left):
                self.listen(None)
        self._left_loop = None

    def rest(self, rests: bool) -> None:
        self._rests = rests
        self._is_on &= not rests

    def is_passing_over_a_library(self) -> bool:
        return self._is_open and sys.gettrace() is None

    def check(self) -> bool:
        if not self._is_open or self._rests:
            return False
        if perf_counter_ns() - self._earned_ns > _CALLS_HEARD_EVERY_NS:
            self._calls_ahead, self._earned_ns = _CALLS_HEARD, perf_counter_ns()
        if len(self._counts) > _MOST_CHAINS:
            self._counts.clear()
            self._passed_over.clear()
        frames = self._stack.frames(sys._getframe(1))
        inner = list(takewhile(lambda each: not self._user_code.is_followed(each.f_code), frames))
        if not self._is_on:
            return not any(isinstance(each.f_trace, _Switch) for each in inner)
        # A library's loop that makes no calls shows only by being there twice, with none between.
        frame = next((each for each in inner if not _is_ours(each)), None)
        frame = frame if frame and self._is_plain(frame) else None
        seen_in = self._last_seen_in
        self._last_seen_in = hash((frame and self._chains.get(id(frame)), self._last_chain))
        if frame and self._last_seen_in == seen_in:
            frame.f_trace, self._is_on = self._switch(), False
            self._left_loop = self._chains.get(id(frame))
        return False

    def _on_call(self, frame: FrameType, _: str, __: object) -> Any:
        __tracebackhide__ = True
        code = frame.f_code
        if code is _NOTE or code is _HIT:
            return None
        if self._rests:  # The end of a call that was passed over has switched it on.
            sys.settrace(None)
            return None
        back, chains = frame.f_back, self._chains
        chain = chains[id(frame)] = hash((chains.get(id(back)), back and back.f_lasti, id(code)))
        if chain in self._passed_over and chain != self._last_chain and self._calls_ahead < 0:
            self._last_chain = chain
            sys.settrace(None)
            return self._switch()
        if self._is_users_file[code.co_filename] and self._user_code.is_followed(code):
            return self._entered(frame, chain)
        if code.co_filename.startswith(OUR_FOLDER):
            if code.co_filename == _HOOKS or (
                back and (back.f_code.co_name, code.co_name) in _NOTES
            ):
                sys.settrace(None)
                return self._switch()
            return None
        self._calls_ahead, self._last_chain = self._calls_ahead - 1, chain
        # A comprehension is one call however long it runs, so it is heard ever more rarely.
        if (
            self._calls_ahead < 0
            or code.co_filename == _IMPORTING
            or code.co_name in COMPREHENSIONS
        ):
            return self._passing_over(frame, chain)
        return None

    def _entered(self, frame: FrameType, chain: int) -> Any:
        __tracebackhide__ = True
        # A program that puts back the tracer it found may do so late, or on another thread.
        if not self._is_open or next(THREAD) != self._log.thread:
            sys.settrace(None)
            return None
        code, was_passed_over, back = frame.f_code, False, frame.f_back
        while chain not in self._leading:
            self._leading.add(chain)
            self._passed_over.discard(chain)
            was_passed_over |= self._counts.get(chain, 0) > _CALLS_TO_LEARN_FROM
            chain, back = self._chains.get(id(back), chain), back and back.f_back
        goes_on = code.co_flags & CAN_AWAIT and frame.f_lineno != code.co_firstlineno
        if not (goes_on and self._stack.is_awaited(frame)):
            self._log.note(code, ENTERED)
        if was_passed_over:
            self._log.add(self._replay.note_unseen_calls, None)
        if code.co_flags & _SUSPENDS:
            self._log.add(self._replay.return_to, (code, frame.f_lineno))
        return self._line_tracer

    def _passing_over(self, frame: FrameType, chain: int) -> _Switch | None:
        if frame.f_code.co_filename != _IMPORTING:
            count = self._counts[chain] = self._counts.get(chain, 0) + 1
            back = frame.f_back
            if count > _CALLS_OF_A_HOT_LOOP and back and self._has_left_the_loop_in(back):
                return None
            is_heard_again = self._calls_ahead >= 0 and count.bit_count() == 1
            if count <= _CALLS_TO_LEARN_FROM or is_heard_again or not self._is_plain(frame):
                return None
            if back and not self._is_plain(back):
                self._passed_over.add(chain)
        sys.settrace(None)
        return self._switch()

    def _has_left_the_loop_in(self, frame: FrameType) -> bool:
        """Where native code makes the calls, as `sum` does of a generator, each one stands for a
        turn of the user's line, so that this can be found to be hot."""
        __tracebackhide__ = True
        if self._user_code.is_the_cell(frame.f_code):
            self._log.note(CELL_CODE, frame.f_lineno)
        elif self._user_code.is_followed(frame.f_code):
            self._log.note(frame.f_code, frame.f_lineno)
        elif self._is_plain(frame):
            frame.f_trace, self._left_loop = self._switch(), self._chains.get(id(frame))
            sys.settrace(None)
        return sys.gettrace() is None

    def _is_plain(self, frame: FrameType) -> bool:
        """Whether it is a library's, has never led to the user's code, and ends when it returns."""
        code = frame.f_code
        return not (
            self._chains.get(id(frame)) in self._leading
            or code.co_flags & _SUSPENDS
            or _is_ours(frame)
            or self._user_code.is_the_cell(code)
        )

    @uninterrupted
    def _on_line(self, frame: FrameType, event: str, _: object) -> None:
        """It stays the frame's tracer, even though it returns None."""
        __tracebackhide__ = True
        code = frame.f_code
        if self._is_open and event == "line":
            self._log.note(code, frame.f_lineno)
        elif self._is_open and event == "return":
            suspends = code.co_flags & CAN_AWAIT and code.co_code[frame.f_lasti] != _RETURN
            if not (suspends and self._stack.is_awaited(frame)):
                self._log.note(code, LEFT)
