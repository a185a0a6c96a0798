"""Holds back the program's signal handlers while a recording is in a state that they could ruin.

Until they are held back, a handler can raise at any line. So this avoids library code that would
take the handler's exception for its own, as `signal.getsignal` does with a KeyError.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import compress
from typing import Any

from profmagic._capture.process.threads import is_on_the_main_thread

_NUMBERS = sorted(_signal.valid_signals())
_sigaction: Any = ctypes.PyDLL(None).sigaction if os.name == "posix" else lambda *_: None
_NativeAction = ctypes.c_int64 * 32  # Room for any system's `struct sigaction`.


class signals_deferred:
    """A signal that arrives inside the block, such as an interrupt, is handled when it ends."""

    def __init__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._native: dict[int, Any] = {}
        self._arrived: list[int] = []

    def __enter__(self) -> None:
        __tracebackhide__ = True
        try:
            self.begin()
        except BaseException:
            self.end()
            raise

    def __exit__(self, *_: object) -> None:
        __tracebackhide__ = True
        self.end()

    def begin(self) -> None:
        """Call `end` even if this raises."""
        __tracebackhide__ = True
        handlers = _handlers_of_the_program() if is_on_the_main_thread() else {}
        for number in handlers:
            _sigaction(number, None, self._native.setdefault(number, _NativeAction()))
        self._handlers = handlers
        self._install(dict.fromkeys(handlers, self._hold))

    def end(self) -> None:
        __tracebackhide__ = True
        try:
            self._install(self._handlers)
        except BaseException:  # The first to be put back has raised before the others were.
            self._install(self._handlers)
            raise
        finally:
            if self._arrived:
                self._deliver()

    def _hold(self, number: int, _: object) -> None:
        self._arrived.append(number)

    def _install(self, handlers: dict[int, Any]) -> None:
        for number, handler in handlers.items():
            _signal.signal(number, handler)
            # That also replaced any native handler in front of Python's, such as faulthandler's.
            _sigaction(number, self._native[number], None)

    def _deliver(self) -> None:
        with ExitStack() as each_in_turn:  # Even if one raises.
            for number in dict.fromkeys(reversed(self._arrived)):
                each_in_turn.callback(_call, self._handlers[number], number)


@contextmanager
def alarm_stopped() -> Iterator[None]:
    """A time-out that the program has set with SIGALRM must not run out while it waits for us."""
    left_s = interval_s = 0.0
    if hasattr(_signal, "setitimer") and is_on_the_main_thread():  # Others do not wait for us.
        left_s, interval_s = _signal.setitimer(_signal.ITIMER_REAL, 0)
    try:
        yield
    finally:
        if (left_s or interval_s) and not any(_signal.getitimer(_signal.ITIMER_REAL)):
            _signal.setitimer(_signal.ITIMER_REAL, left_s or interval_s, interval_s)


def _handlers_of_the_program() -> dict[int, Any]:
    found = {}
    for number in compress(_NUMBERS, map(callable, map(_signal.getsignal, _NUMBERS))):
        handler = _signal.getsignal(number)
        if not (getattr(handler, "__module__", None) or "").startswith("profmagic."):
            found[number] = handler
    return found


def _call(handler: Callable[[int, Any], object], number: int) -> None:
    __tracebackhide__ = True
    handler(number, sys._getframe())
