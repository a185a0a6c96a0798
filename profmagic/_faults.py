"""The one place that catches profmagic's own faults, so that they never reach the program."""

from __future__ import annotations

import os
import traceback
from types import FrameType, TracebackType
from typing import NamedTuple

from profmagic._errors import ProfileError

# A full disk or a profiler that refuses is no bug of ours, so debugging does not raise these.
_FAILURES_OF_THE_MACHINE = (OSError, ProfileError)


class Fault(NamedTuple):
    summary: str  # Such as "KeyError: 3 (in stop, line 12)".
    traceback: str


class Faults:
    """`with faults:` ends the block at an exception and keeps it. PROFMAGIC_DEBUG=1 raises it."""

    def __init__(self) -> None:
        self.caught: list[Fault] = []

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> bool:
        if not isinstance(error, Exception) or _is_from_a_signal_handler(error):
            return False
        self.caught.append(_described(error))
        is_debugging = os.environ.get("PROFMAGIC_DEBUG", "0") not in ("", "0")
        return not is_debugging or isinstance(error, _FAILURES_OF_THE_MACHINE)


def _described(error: Exception) -> Fault:
    place = traceback.extract_tb(error.__traceback__)[-1]
    summary = f"{type(error).__name__}: {error} (in {place.name}, line {place.lineno})"
    texts = summary, "".join(traceback.format_exception(error))
    return Fault(*(each.encode(errors="replace").decode() for each in texts))


def _is_from_a_signal_handler(error: Exception) -> bool:
    """The program's handler can interrupt our code, and what it raises is the program's."""
    _, *called = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(map(_is_a_signal_handler, called))


def _is_a_signal_handler(frame: FrameType) -> bool:
    """Python calls a handler with the frame that it interrupts, which no other call does."""
    code = frame.f_code
    if str(frame.f_globals.get("__name__")).startswith("profmagic."):
        return False
    arguments = [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount + 1]]
    packed = [each for group in arguments if type(group) is tuple for each in group]
    return any(each is frame.f_back for each in (*arguments, *packed) if each is not None)
