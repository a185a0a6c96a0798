"""Keeps `paddle.jit.to_static` from translating our code along with the program's."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Any, cast

from paddle.base import core

from profmagic._capture.backends.protocol import Function

_NATIVE: Any = core
_set_frame_hook = getattr(_NATIVE, "set_eval_frame", lambda _: None)


@functools.cache
def skip_our_frames() -> None:
    """Paddle cannot undo this, but it concerns no code other than ours."""
    if hasattr(_NATIVE, "eval_frame_skip_file_prefix"):
        _NATIVE.eval_frame_skip_file_prefix((f"{Path(__file__).parents[2]}{os.sep}",))


def opaque(function: Function) -> Function:
    """Hides what the function calls, too."""

    @functools.wraps(function)
    def hidden(*args: Any) -> Any:
        __tracebackhide__ = True
        former = _set_frame_hook(None)
        try:
            return function(*args)
        finally:
            _set_frame_hook(former)

    return cast(Function, hidden)
