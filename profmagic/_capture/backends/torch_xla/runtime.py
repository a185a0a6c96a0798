"""torch_xla's runtime: learning that the program has started it, and waiting for it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch_xla import _XLAC, runtime

from profmagic._capture.backends.patches import patched
from profmagic._capture.backends.protocol import Devices
from profmagic._capture.backends.pytorch import compiler
from profmagic._capture.backends.start_up import when_started
from profmagic._faults import handler_traceback
from profmagic._trace.facts import UsedDevice

# Behind torch_xla.device(), torch_xla.devices() and torch_xla.sync(), and their older names.
_DEVICE_QUERIES = ("_xla_get_default_device", "_xla_get_devices")
_CALLS_THAT_REPORT_FAILURES = ("_xla_step_marker", "_xla_wait_device_ops", "_xla_sync_multi")


def when_initialised(callback: Callable[[], None]) -> Callable[[], None]:
    """The runtime starts in native code, so this looks after the calls that can start it."""
    calls = [*((_XLAC, name) for name in _DEVICE_QUERIES), (torch.nn.Module, "to")]
    has_started = _XLAC._xla_runtime_is_initialized
    return when_started(has_started, calls, callback, compiler.opaque, compiler.never_compile)


class LazyDevices(Devices):
    _owes_a_failure = False

    def used_since_noted(self) -> list[UsedDevice]:
        family = str(runtime.device_type()).lower()
        index = _XLAC._xla_get_default_device().partition(":")[2]
        return [] if family == "cpu" else [UsedDevice(f"{family}:{index}")]

    def synchronize(self) -> None:
        """Waits for the graphs that the program has launched. Pending tensors stay lazy."""
        if self._owes_a_failure:
            return
        try:
            _XLAC._xla_wait_device_ops(devices=[])
        except Exception as failure:
            if handler_traceback(failure):
                raise
            self._pass_on(failure)

    def _pass_on(self, failure: Exception) -> None:
        """A graph's failure is raised only once, to whoever next waits or launches.

        That would have been the program, so it gets it there, even if that is in a later cell.
        """
        undo = ExitStack()

        def fail(*_: Any, **__: Any) -> None:
            __tracebackhide__ = True
            undo.close()
            self._owes_a_failure = False
            raise failure.with_traceback(None)

        self._owes_a_failure = True
        for name in _CALLS_THAT_REPORT_FAILURES:
            undo.enter_context(patched(_XLAC, name, lambda _: fail))
