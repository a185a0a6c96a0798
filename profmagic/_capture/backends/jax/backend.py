"""Records JAX. It has no modules or optimizers, so steps are loops or marked ones."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import jax
import jaxlib
from jax._src import distributed, profiler
from jax._src.lib import _profiler

from profmagic._capture.backends.jax import runtime
from profmagic._capture.backends.jax.calls import JaxCalls
from profmagic._capture.backends.jax.devices import JaxDevices
from profmagic._capture.backends.protocol import Backend, Listener, Offer
from profmagic._capture.backends.xla_profiler import XlaProfiler
from profmagic._capture.options import Options
from profmagic._trace.notes import Note


def offer_backend(options: Options, offer: Offer) -> None:
    devices, versions = JaxDevices(), {"jax": jax.__version__, "jaxlib": jaxlib.__version__}
    ours = JaxProfiler(options, devices, _profiler, "ProfilerSession")
    with ours.urgently():
        offer(lambda: Backend(ours, JaxCalls(), devices, versions, _place_in_job))


def _place_in_job() -> tuple[int, int] | None:
    job = distributed.global_state
    return (job.process_id, job.num_processes) if job.client else None


class JaxProfiler(XlaProfiler):
    _is_urgent = False

    @contextmanager
    def urgently(self) -> Iterator[None]:
        """The program may initialise JAX, or start its own profiler, while a function is traced."""
        self._is_urgent = True
        try:
            yield
        finally:
            self._is_urgent = False

    def rival(self) -> Note | None:
        if profiler._profile_state.profile_session is not None:
            return Note("other-profiler", "jax")
        if getattr(_profiler.TraceMe, "is_enabled", lambda: False)():
            return Note("other-profiler", "xla")
        return None

    def attached(self, listener: Listener) -> AbstractContextManager[object]:
        return self._giving_way(self.urgently()(listener.make_way))

    def can_switch(self) -> bool:
        return (self._is_urgent or not runtime.is_tracing()) and not runtime.in_callback()

    def _new_session(self) -> Any:
        options = _profiler.ProfileOptions()
        options.python_tracer_level = int(self._options.stack)
        options.enable_hlo_proto = self._options.shapes
        return self._session_class(options)
