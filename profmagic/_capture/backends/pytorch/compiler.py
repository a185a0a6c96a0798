"""Keeps torch.compile from noticing us: no graph break, recompile or warning."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, cast

import torch

from profmagic._capture.backends.patches import patched
from profmagic._capture.backends.protocol import Function
from profmagic._capture.process.imports import when_imported

_EVAL_FRAME: Any = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
_set_eval_frame = getattr(_EVAL_FRAME, "set_eval_frame", lambda _: None)
is_traced = torch.compiler.is_dynamo_compiling
# Older releases recompile a graph that was made without global hooks and is called with them.
_GUARDS_SEE_HOOKS = torch.__version__ < "2.11"
# These trace a model whole, without the callbacks that say when dynamo is compiling.
_EXPORTERS = (
    ("torch.export._trace", "_export"),
    ("torch._dynamo.aot_compile", "aot_compile_fullgraph"),
)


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
        if is_traced():
            return None
        before = _set_eval_frame(None)
        try:
            return function(*args)
        finally:
            _set_eval_frame(before)

    return cast(Function, never_compile(unseen))


@contextmanager
def hiding_hooks(set_hidden: Callable[[bool], None]) -> Iterator[None]:
    """Says when global hooks must be off, so that no graph traces them or depends on them."""
    reasons: set[object] = set()

    def note(reason: object, applies: bool) -> None:
        (reasons.add if applies else reasons.discard)(reason)
        set_hidden(bool(reasons))

    def around_compiling(starts: bool) -> Callable[[Any], Any]:
        def wrap(original: Any) -> Any:
            def run_callbacks(*args: Any) -> None:
                note("compiling", starts)
                original(*args)

            return never_compile(run_callbacks)

        return wrap

    def around_compiled_code(original: Any) -> Any:
        note_unseen = opaque(note)

        def set_callback(callback: Any) -> Any:
            note_unseen("running", callback is not None)
            return original(callback)

        return never_compile(set_callback)

    def around_exporting(original: Any) -> Any:
        @functools.wraps(original)
        def export(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            reason = object()
            try:
                note(reason, True)
                return original(*args, **kwargs)
            finally:
                note(reason, False)

        return export

    with ExitStack() as undo:

        def patch_exporter(module: str, name: str) -> None:
            undo.enter_context(patched(sys.modules[module], name, around_exporting))

        def patch() -> None:
            # Dynamo's own lists of callbacks would not survive its reset().
            dynamo: Any = sys.modules["torch._dynamo"]
            handler = getattr(dynamo, "callback_handler", None)
            undo.enter_context(patched(handler, "run_start_callbacks", around_compiling(True)))
            undo.enter_context(patched(handler, "run_end_callbacks", around_compiling(False)))
            if _GUARDS_SEE_HOOKS:
                frames = dynamo.eval_frame
                undo.enter_context(patched(frames, "_maybe_set_eval_frame", around_compiled_code))

        undo.callback(when_imported("torch._dynamo", patch))
        for module, name in _EXPORTERS:
            undo.callback(when_imported(module, functools.partial(patch_exporter, module, name)))
        yield
