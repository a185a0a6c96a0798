"""Functions that may be called at any line of the program, and never run a signal's handler.

An interrupt that was raised just before a `with` block's exit, or on the line of a `try`, would
skip the program's clean-up. Python runs handlers only where a function starts, after a call of
native code, and where a loop jumps back. So these functions make no such call: to read a clock,
they take one item from an iterator, with `for now in CLOCK: break`.
"""

from __future__ import annotations

import dis
from collections.abc import Callable
from threading import get_ident
from time import perf_counter_ns, thread_time_ns
from typing import Any, TypeVar

CLOCK = iter(perf_counter_ns, None)
CPU_CLOCK = iter(thread_time_ns, None)
THREAD = iter(get_ident, None)

_AFTER_YIELD_FROM = 2
_Function = TypeVar("_Function", bound=Callable[..., Any])


def uninterrupted(function: _Function) -> _Function:
    """Marks the function's start as that of a resumed `yield from`, where no handler runs."""
    code = function.__code__
    for instruction in dis.get_instructions(code):
        if instruction.opname == "RESUME":  # From Python 3.11.
            bytecode = bytearray(code.co_code)
            bytecode[instruction.offset + 1] = _AFTER_YIELD_FROM
            function.__code__ = code.replace(co_code=bytes(bytecode))
    return function
