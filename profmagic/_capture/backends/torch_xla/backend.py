"""Records torch_xla: steps and modules as for torch, and the work by XLA's profiler."""

from __future__ import annotations

import sys
from typing import Any

import torch
import torch_xla
from torch_xla import _XLAC, runtime

from profmagic._capture.backends.protocol import Backend
from profmagic._capture.backends.pytorch.calls import TorchCalls
from profmagic._capture.backends.pytorch.ranges import in_backward
from profmagic._capture.backends.torch_xla.runtime import LazyDevices
from profmagic._capture.backends.xla_profiler import XlaProfiler
from profmagic._capture.options import Options
from profmagic._errors import ProfileError
from profmagic._trace.notes import Note


def backend(options: Options) -> Backend:
    devices = LazyDevices()
    # Its bare TraceMe, since `Trace` opens a scope in which a graph cannot be cut.
    profiler = _Profiler(options, devices, _XLAC.profiler, "TslProfilerSessionWrapper")
    versions = {"torch": str(torch.__version__), "torch_xla": str(torch_xla.__version__)}
    return Backend(profiler, TorchCalls(), devices, versions, _place_in_job)


def _place_in_job() -> tuple[int, int] | None:
    count = runtime.process_count()
    return (runtime.process_index(), count) if count > 1 else None


class _Profiler(XlaProfiler):
    def rival(self) -> Note | None:
        state = getattr(sys.modules.get("torch_xla.debug.profiler"), "_profile_state", None)
        if state is None or state.profile_session is None:
            return None
        return Note("other-profiler", "torch-xla")

    def can_switch(self) -> bool:
        return not in_backward()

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
