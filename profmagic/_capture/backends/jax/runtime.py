"""What state JAX is in, asked without changing it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from jax._src import core, xla_bridge

from profmagic._capture.backends.start_up import when_started
from profmagic._capture.process.frames import callers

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
    # The second is cached, and so is all that this thread calls if another one initialised JAX.
    calls = [(xla_bridge, "backends"), (xla_bridge, "get_backend")]
    return when_started(clients, calls, callback)
