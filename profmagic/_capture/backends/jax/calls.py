"""Reports calls of the program's jitted functions, which tell a loop of batches from one of epochs.

JAX has one hook for that, meant for its search for NaNs, which keeps the first claim on it. It
does not run for a call that compiles.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from jax._src import api
from jax._src.lib import jax_jit


class Calls:
    def __init__(self, report: Callable[[Hashable], None]) -> None:
        def hook(function: object, *_: object) -> None:
            __tracebackhide__ = True
            # Much of jax.numpy is jitted too.
            if not str(getattr(function, "__module__", "")).startswith("jax."):
                report(id(function))

        self._hook = hook

    def watch(self, wanted: bool) -> None:
        if _present_hook() in (None, self._hook):
            _set_hook(self._hook if wanted else None)


def _present_hook() -> Any:
    if hasattr(api, "_post_hook_state"):
        return api._post_hook_state.get_global()
    return jax_jit.global_state().post_hook if hasattr(jax_jit, "global_state") else NotImplemented


def _set_hook(hook: Any) -> None:
    if hasattr(api, "_post_hook_state"):
        api._post_hook_state.set_global(hook)
    else:
        jax_jit.global_state().post_hook = hook
