"""What state JAX is in, asked without changing it."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from jax._src import core, xla_bridge

from profmagic._capture.backends.patches import patched
from profmagic._capture.frames import callers

_CALLBACK_RUNNERS = frozenset({"jax._src.callback", "jax._src.debugging"})


def clients() -> dict[str, Any]:
    """By platform. Empty until the program initialises JAX."""
    return dict(xla_bridge._backends)


def is_tracing() -> bool:
    return not core.trace_state_clean()


def in_callback() -> bool:
    """A computation is then waiting for this thread, which must not wait for it in turn."""
    frames = callers(sys._getframe())
    return any(each.f_globals.get("__name__") in _CALLBACK_RUNNERS for each in frames)


def when_initialised(callback: Callable[[], None]) -> Callable[[], None]:
    """Initialising claims the devices and freezes JAX's settings, so it is left to the program.

    JAX's own hook runs under a lock and before the last platform is up, too early for a profiler.
    """
    undo, thread = ExitStack(), threading.get_ident()
    is_due = True

    def cancel() -> None:
        nonlocal is_due
        is_due = False
        undo.close()

    def check() -> None:
        if is_due and threading.get_ident() == thread and clients():
            cancel()
            callback()

    def wrap(original: Any) -> Any:
        @functools.wraps(original)
        def then_check(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            result = original(*args, **kwargs)
            check()
            return result

        return then_check

    # The second is cached, and so is all that this thread calls if another one initialised JAX.
    for name in ("backends", "get_backend"):
        undo.enter_context(patched(xla_bridge, name, wrap))
    check()
    return cancel
