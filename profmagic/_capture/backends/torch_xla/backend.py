"""Records torch_xla: steps and modules as for torch, and the work by XLA's profiler."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch_xla
from torch_xla import _XLAC, runtime

from profmagic._capture.backends.protocol import Export, Function, Listener
from profmagic._capture.backends.pytorch import compiler
from profmagic._capture.backends.pytorch.profiler import in_backward
from profmagic._capture.backends.pytorch.signals import Signals
from profmagic._capture.backends.torch_xla.runtime import Waiter
from profmagic._capture.backends.xla_profiler import XlaBackend
from profmagic._capture.options import Options
from profmagic._errors import ProfileError
from profmagic._trace.facts import UsedDevice
from profmagic._trace.notes import Note


class TorchXlaBackend(XlaBackend):
    def __init__(self, options: Options) -> None:
        # Its bare TraceMe, since `Trace` opens a scope in which a graph cannot be cut.
        super().__init__(options, _XLAC.profiler, "TslProfilerSessionWrapper")
        self._signals: Signals | None = None
        self._waiter = Waiter()

    def versions(self) -> dict[str, str]:
        return {"torch": str(torch.__version__), "torch_xla": str(torch_xla.__version__)}

    def place_in_job(self) -> tuple[int | None, int | None]:
        count = runtime.process_count()
        return (runtime.process_index(), count) if count > 1 else (None, None)

    def other_profiler(self) -> Note | None:
        state = getattr(sys.modules.get("torch_xla.debug.profiler"), "_profile_state", None)
        if state is None or state.profile_session is None:
            return None
        return Note("other-profiler", "torch-xla")

    def attach(self, listener: Listener) -> None:
        self._give_way(listener.make_way)
        self._signals, self._listener = Signals(listener), listener
        self._undo.enter_context(self._signals.attached())

    def watch(self, models: bool, optimizers: bool) -> None:
        if self._signals:
            self._signals.watch(models, optimizers)

    def forget_calls(self) -> None:
        if self._signals:
            self._signals.forget_calls()

    def opaque(self, function: Function) -> Function:
        return compiler.opaque(function)

    def can_switch(self) -> bool:
        return not in_backward()

    def start(self) -> None:
        assert self._signals
        super().start()
        self._signals.log_modules(True)

    def stop(self, path: Path) -> Export:
        assert self._signals
        self._signals.log_modules(False)
        export = super().stop(path)
        return replace(export, modules=self._signals.modules.take(self._listener.variables()))

    def synchronize(self) -> None:
        self._waiter.wait()

    def _new_session(self) -> Any:
        if self._session_class is None:
            raise ProfileError(
                f"torch_xla {torch_xla.__version__} cannot record from within the program. "
                "Upgrade to 2.7 or later, or use --device cpu for the host's side alone."
            )
        session = self._session_class()
        if not self._options.stack:
            sys.setprofile(None)  # The session takes no options, and always traces Python.
        return session

    def _used_devices(self) -> list[UsedDevice]:
        family = str(runtime.device_type()).lower()
        index = _XLAC._xla_get_default_device().partition(":")[2]
        return [] if family == "cpu" else [UsedDevice(f"{family}:{index}")]
