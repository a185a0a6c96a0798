"""Lets the program's calls in, one at a time, and keeps our faults from the program."""

from __future__ import annotations

import threading
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from profmagic._capture.ledger.follower import Follower
from profmagic._capture.process.signals import signals_deferred
from profmagic._faults import Faults, handler_traceback


class GateState(Enum):
    CLOSED = auto()  # Not begun, or ended.
    LISTENING = auto()
    BUSY = auto()  # Handling a call of the program's. Calls that arrive meanwhile are ignored.
    SAVING = auto()


class Gate:
    follower: Follower  # It is made with `guarded`, and so is set afterwards.

    def __init__(
        self, faults: Faults, has_failed: Callable[[], bool], give_up: Callable[[], None]
    ) -> None:
        self.faults, self.has_failed, self.give_up = faults, has_failed, give_up
        self.state, self.thread = GateState.CLOSED, threading.get_ident()

    def guarded(self, work: Callable[..., Any], *args: Any) -> Any:
        """Runs the work in a pause that counts as our time, and that no signal's handler cuts
        short. Gives None if it could not."""
        __tracebackhide__ = True
        if self.state is not GateState.LISTENING or threading.get_ident() != self.thread:
            return None
        signals = signals_deferred()
        try:
            try:
                self.state = GateState.BUSY
                self.follower.pause()
                signals.begin()
                if not self.has_failed():
                    return self.failing_safely(work, *args)
                self.give_up()  # The last try may have come where the profiler cannot be stopped.
            finally:
                try:
                    self.follower.resume()
                finally:
                    self.state = GateState.LISTENING
                    signals.end()  # Last, since a handler's time is the program's.
        except BaseException as error:
            # What a signal raised is the program's, and should not look like a fault of ours.
            if (theirs := handler_traceback(error)) or isinstance(error, KeyboardInterrupt):
                error.__traceback__ = theirs
                raise error  # On Python 3.10, a bare `raise` would put the frames back.
            raise
        return None

    def failing_safely(self, work: Callable[..., Any], *args: Any) -> Any:
        __tracebackhide__ = True
        with self.faults:
            return work(*args)
        self.give_up()
        return None
