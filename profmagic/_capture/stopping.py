"""Ends the program after the last recorded step, for `--stop`."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from profmagic._capture.frames import callers, is_the_programs


class Stopped(BaseException):
    """Not an Exception, so that `except Exception` lets it pass."""


class StopAfterIteration:
    """Raises Stopped when a loop around the present call next goes round.

    Stopping inside the optimizer's hook would skip the rest of the iteration, and leave stale
    gradients, or a gradient scaler that refuses to go on.
    """

    def __init__(self, frame: FrameType) -> None:
        if sys.gettrace() is not None:  # A debugger or coverage tool has the only slot.
            raise Stopped
        self._position = {each: each.f_lasti for each in callers(frame) if is_the_programs(each)}
        for each in self._position:
            each.f_trace = self._on_line
        sys.settrace(_ignore_new_frames)

    def _on_line(self, frame: FrameType, event: str, _: object) -> Any:
        __tracebackhide__ = True
        if event == "line" and frame.f_lasti < self._position.get(frame, -1):
            self.cancel()
            raise Stopped
        return self._on_line

    def cancel(self) -> None:
        if sys.gettrace() is _ignore_new_frames:
            sys.settrace(None)
        for frame in self._position:
            frame.f_trace = None
        self._position.clear()


def _ignore_new_frames(*_: object) -> None:
    return None
