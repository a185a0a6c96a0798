"""Holds back the program's signal handlers while a recording is in a state that they could ruin."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_NUMBERS = sorted(signal.valid_signals())


@contextmanager
def signals_deferred() -> Iterator[None]:
    """A signal that arrives inside the block, such as an interrupt, is handled when it ends."""
    handlers: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():
        found = zip(_NUMBERS, map(signal.getsignal, _NUMBERS), strict=True)
        handlers = {number: each for number, each in found if _is_the_programs(each)}
    arrived: list[int] = []

    def hold(number: int, _: object) -> None:
        arrived.append(number)

    def deliver() -> None:
        with ExitStack() as each_in_turn:  # Even if one raises.
            for number in dict.fromkeys(reversed(arrived)):
                each_in_turn.callback(_call, handlers[number], number)

    with ExitStack() as undo:
        undo.callback(deliver)
        for number, handler in handlers.items():
            undo.callback(signal.signal, number, handler)
            signal.signal(number, hold)
        yield


def _is_the_programs(handler: object) -> bool:
    module = getattr(handler, "__module__", None) or ""
    return callable(handler) and not module.startswith("profmagic.")


def _call(handler: Callable[[int, Any], object], number: int) -> None:
    __tracebackhide__ = True
    handler(number, sys._getframe())
