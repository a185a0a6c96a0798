"""Holds back the program's signal handlers while a recording is in a state that they could ruin.

Until they are held back, a handler can raise at any line. So this avoids library code that would
take the handler's exception for its own, as `signal.getsignal` does with a KeyError.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import sys
from collections.abc import Callable
from contextlib import ExitStack
from itertools import compress
from typing import Any

from profmagic._capture.process.threads import is_on_the_main_thread

_NUMBERS = sorted(_signal.valid_signals())


class signals_deferred:
    """A signal that arrives inside the block, such as an interrupt, is handled when it ends."""

    __slots__ = ("_arrived", "_handlers")

    def __enter__(self) -> None:
        __tracebackhide__ = True
        self._handlers = _handlers_of_the_program() if is_on_the_main_thread() else {}
        self._arrived: list[int] = []
        try:
            for number in self._handlers:
                _signal.signal(number, self._hold)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        __tracebackhide__ = True
        try:
            self._put_back()
        except BaseException:  # The first to be put back has raised before the others were.
            self._put_back()
            raise
        finally:
            if self._arrived:
                self._deliver()

    def _hold(self, number: int, _: object) -> None:
        self._arrived.append(number)

    def _put_back(self) -> None:
        for number, handler in self._handlers.items():
            _signal.signal(number, handler)

    def _deliver(self) -> None:
        with ExitStack() as each_in_turn:  # Even if one raises.
            for number in dict.fromkeys(reversed(self._arrived)):
                each_in_turn.callback(_call, self._handlers[number], number)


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
