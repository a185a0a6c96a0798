"""The one place that catches profmagic's own faults, so that they never reach the program."""

from __future__ import annotations

import os
import signal
import traceback
from contextlib import suppress
from types import FrameType, TracebackType
from typing import Any, NamedTuple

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
        return isinstance(error, Exception) and self.keep(error)

    def keep(self, error: Exception) -> bool:
        """For code that runs in every step, where `try` costs nothing and `with` two calls.

        Returns False if the error must be raised again.
        """
        if handler_traceback(error):
            return False
        self.caught.append(_described(error))
        is_debugging = os.environ.get("PROFMAGIC_DEBUG", "0") not in ("", "0")
        return not is_debugging or isinstance(error, _FAILURES_OF_THE_MACHINE)


class tolerating(suppress):
    """`contextlib.suppress`, for code that the program's signal handlers can interrupt."""

    def __exit__(self, *failure: Any) -> bool:
        return bool(super().__exit__(*failure)) and not handler_traceback(failure[1])


def _described(error: Exception) -> Fault:
    place = traceback.extract_tb(error.__traceback__)[-1]
    summary = f"{type(error).__name__}: {error} (in {place.name}, line {place.lineno})"
    if isinstance(error, ProfileError):  # It was raised on purpose, and explains itself.
        summary = str(error)
    texts = summary, "".join(traceback.format_exception(error))
    return Fault(*(each.encode(errors="replace").decode() for each in texts))


def handler_traceback(error: BaseException) -> TracebackType | None:
    """The part inside the program's signal handler, if that interrupted our code and raised."""
    inner = error.__traceback__ and error.__traceback__.tb_next
    while inner is not None and not _is_a_signal_handler(inner.tb_frame):
        inner = inner.tb_next
    return inner


def _is_a_signal_handler(frame: FrameType) -> bool:
    """It is installed as one, or was given the frame that it interrupted, as only handlers are."""
    code = frame.f_code
    if str(frame.f_globals.get("__name__")).startswith("profmagic."):
        return False
    installed = map(signal.getsignal, signal.valid_signals())
    if any(getattr(each, "__code__", None) is code for each in installed):
        return True
    arguments = [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount + 1]]
    packed = [each for group in arguments if type(group) is tuple for each in group]
    return any(each is frame.f_back for each in (*arguments, *packed) if each is not None)
