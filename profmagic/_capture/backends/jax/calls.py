"""Reports calls of the program's jitted functions, which tell a loop of batches from one of epochs.

JAX has one hook for that, which `jax_debug_nans` also uses; we take it only while it is free. It
does not run for a call that compiles.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from jax._src import api
from jax._src.lib import jax_jit

from profmagic._capture.backends.libraries import followed
from profmagic._capture.backends.protocol import Calls, Listener


class JaxCalls(Calls):
    _listener: Listener

    @contextmanager
    def attached(self, listener: Listener) -> Iterator[None]:
        self._listener = listener
        try:
            with followed(listener):
                yield
        finally:
            self.watch(models=False, optimizers=False)

    def watch(self, models: bool, optimizers: bool, model: Hashable | None = None) -> None:
        if _present_hook() in (None, self._hook):
            _set_hook(self._hook if models else None)

    def _hook(self, function: object, *_: object) -> None:
        __tracebackhide__ = True
        # Much of jax.numpy is jitted too.
        if not str(getattr(function, "__module__", "")).startswith("jax."):
            self._listener.function_called(id(function))


def _present_hook() -> Any:
    if hasattr(api, "_post_hook_state"):
        return api._post_hook_state.get_global()
    return jax_jit.global_state().post_hook if hasattr(jax_jit, "global_state") else NotImplemented


def _set_hook(hook: Any) -> None:
    if hasattr(api, "_post_hook_state"):
        api._post_hook_state.set_global(hook)
    else:
        jax_jit.global_state().post_hook = hook
