"""Every range that Python opens in a recording.

If two ranges cross, or a name holds a quote, Paddle loses the whole trace. So they all go through
here, where they are kept nested.

Paddle would open its own for layers, backward passes and loaders if `_is_profiler_used` were set.
It stays unset: a loader on any thread raises UnboundLocalError if it gets set during a fetch.
"""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from contextlib import AbstractContextManager
from time import perf_counter_ns
from typing import Any

from paddle.base import core
from paddle.profiler import RecordEvent, TracerEventType

from profmagic._capture.backends.patches import patched
from profmagic._capture.process.frames import callers
from profmagic._trace.facts import armoured

_NATIVE: Any = core
_LABEL = TracerEventType.PythonUserDefined


def is_mid_change() -> bool:
    """Whether a signal handler has interrupted the opening or closing of a range."""
    return any(each.f_globals is globals() for each in callers(sys._getframe(1)))


class _Thread(threading.local):
    def __init__(self) -> None:
        self.open: list[weakref.ref[Range]] = []  # Outermost first.


class Ranges:
    def __init__(self) -> None:
        self.live = False
        self.thread = _Thread()
        # Ended on another thread than their own, where they could cross that thread's ranges.
        self.strays: list[object] = []

    def open(self, name: str, kind: Any = _LABEL) -> Range:
        """`name` must be armoured."""
        return Range(self, name, kind)

    def mark(self, name: str) -> int:
        native = _NATIVE._RecordEvent(name, _LABEL)
        now_ns = perf_counter_ns()
        native.end()
        return now_ns

    def end_recording(self) -> None:
        """Paddle keeps only ranges that have ended."""
        self.live = False
        for each in reversed(self.thread.open[:]):
            if (range_ := each()) is not None:
                range_.end()

    def taking_the_programs(self) -> AbstractContextManager[None]:
        def wrap(original: Any) -> Any:
            @functools.wraps(original)
            def begin(event: Any) -> None:
                if self.live:
                    event.event = self.open(armoured(str(event.name)), event.event_type)
                else:
                    original(event)

            return begin

        return patched(RecordEvent, "begin", wrap)


class Range:
    """Open from the moment it is made until it is ended or dropped, like Paddle's own."""

    _native: Any = None

    def __init__(self, ranges: Ranges, name: str, kind: Any) -> None:
        self._ranges, self._name, self._kind = ranges, name, kind
        self._siblings = ranges.thread.open
        self._entry = weakref.ref(self)
        self._begin()

    def _begin(self) -> None:
        if self._ranges.live:
            self._siblings.append(self._entry)
            self._native = _NATIVE._RecordEvent(self._name, self._kind)

    def end(self) -> None:
        native, self._native = self._native, None
        if native is None:
            return
        if self._siblings is not self._ranges.thread.open:
            self._ranges.strays.append(native)
            return
        # Those that began inside this one and outlast it go on as a second piece.
        inner = []
        while self._siblings and (entry := self._siblings.pop()) is not self._entry:
            if (each := entry()) is not None and each._native is not None:
                each._native.end()
                each._native = None
                inner.append(each)
        native.end()
        for each in reversed(inner):
            each._begin()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.end()

    def __del__(self) -> None:
        self.end()
