"""Keeps torch.compile from noticing us: no graph break, recompile or warning."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, cast

import torch

from profmagic._capture.backends.protocol import Function
from profmagic._capture.backends.pytorch.patches import patched
from profmagic._capture.imports import when_imported

_EVAL_FRAME: Any = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
_set_eval_frame = getattr(_EVAL_FRAME, "set_eval_frame", lambda _: None)


def never_compile(function: Function) -> Function:
    """Dynamo otherwise tries to compile any frame that runs under a compiled function."""
    with suppress(AttributeError, TypeError):
        if hasattr(_EVAL_FRAME, "set_code_exec_strategy"):
            action = _EVAL_FRAME._FrameAction
            strategy = _EVAL_FRAME._FrameExecStrategy(action.SKIP, action.DEFAULT)
            _EVAL_FRAME.set_code_exec_strategy(function.__code__, strategy)
        else:
            _EVAL_FRAME.skip_code(function.__code__)
    return function


def opaque(function: Function) -> Function:
    """Runs `function` with dynamo off, and not at all while dynamo is tracing."""

    def unseen(*args: Any) -> Any:
        __tracebackhide__ = True
        if torch.compiler.is_dynamo_compiling():
            return None
        before = _set_eval_frame(None)
        try:
            return function(*args)
        finally:
            _set_eval_frame(before)

    return cast(Function, never_compile(unseen))


@contextmanager
def around_compiling(before: Callable[[], None], after: Callable[[], None]) -> Iterator[None]:
    """Calls back around each compilation. Dynamo's own callback lists would not survive reset()."""

    def then(callback: Callable[[], None]) -> Callable[[Any], Any]:
        def wrap(original: Any) -> Any:
            def run_callbacks(*args: Any) -> None:
                callback()
                original(*args)

            return never_compile(run_callbacks)

        return wrap

    with ExitStack() as undo:

        def patch() -> None:
            handler = getattr(sys.modules["torch._dynamo.callback"], "callback_handler", None)
            undo.enter_context(patched(handler, "run_start_callbacks", then(before)))
            undo.enter_context(patched(handler, "run_end_callbacks", then(after)))

        undo.callback(when_imported("torch._dynamo.callback", patch))
        yield
