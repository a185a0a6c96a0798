"""Records JAX. It has no modules or optimizers, so steps are loops or marked ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jaxlib
from jax._src import distributed, profiler
from jax._src.lib import _profiler

from profmagic._capture.backends.jax import runtime
from profmagic._capture.backends.jax.calls import Calls
from profmagic._capture.backends.jax.devices import Devices
from profmagic._capture.backends.protocol import Backend, Function, Listener
from profmagic._capture.backends.xla_profiler import XlaBackend
from profmagic._capture.options import Options
from profmagic._trace.facts import UsedDevice
from profmagic._trace.notes import Note


class JaxBackend(XlaBackend):
    def __init__(self, options: Options) -> None:
        super().__init__(options, _profiler, "ProfilerSession")
        self._devices = Devices()
        self._calls: Calls | None = None
        self._is_urgent = False

    def offer_to(self, take: Callable[[Backend], None]) -> None:
        with self._urgently():
            take(self)

    @contextmanager
    def _urgently(self) -> Iterator[None]:
        """The program may initialise JAX, or start its own profiler, while a function is traced."""
        self._is_urgent = True
        try:
            yield
        finally:
            self._is_urgent = False

    def versions(self) -> dict[str, str]:
        return {"jax": jax.__version__, "jaxlib": jaxlib.__version__}

    def place_in_job(self) -> tuple[int | None, int | None]:
        job = distributed.global_state
        return (job.process_id, job.num_processes) if job.client else (None, None)

    def other_profiler(self) -> Note | None:
        if profiler._profile_state.profile_session is not None:
            return Note("other-profiler", "jax")
        if getattr(_profiler.TraceMe, "is_enabled", lambda: False)():
            return Note("other-profiler", "xla")
        return None

    def attach(self, listener: Listener) -> None:
        def make_way() -> bool:
            with self._urgently():
                return listener.make_way()

        self._give_way(make_way)
        self._calls = Calls(listener.function_called)
        self._undo.callback(self._calls.watch, False)

    def watch(self, models: bool, optimizers: bool) -> None:
        if self._calls:
            self._calls.watch(models)

    def forget_calls(self) -> None:
        pass

    def opaque(self, function: Function) -> Function:
        return function

    def can_switch(self) -> bool:
        return (self._is_urgent or not runtime.is_tracing()) and not runtime.in_callback()

    def start(self) -> None:
        self._devices.note_allocations()
        super().start()

    def synchronize(self) -> None:
        if not runtime.is_tracing():
            self._devices.wait()

    def _new_session(self) -> Any:
        options = _profiler.ProfileOptions()
        options.python_tracer_level = int(self._options.stack)
        options.enable_hlo_proto = self._options.shapes
        return self._session_class(options)

    def _used_devices(self) -> list[UsedDevice]:
        return self._devices.used_since_noted()
