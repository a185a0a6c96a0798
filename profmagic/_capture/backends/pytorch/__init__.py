"""The PyTorch back end. Its guards need private names of torch; each is looked up when used."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from profmagic._capture.backends.protocol import Backend, Export, Function, Listener
from profmagic._capture.backends.pytorch import compiler, rivals
from profmagic._capture.backends.pytorch.devices import Devices, present_family, why_absent
from profmagic._capture.backends.pytorch.profiler import Profiler, in_backward, in_native_range
from profmagic._capture.backends.pytorch.signals import Signals
from profmagic._capture.options import Options
from profmagic._trace.notes import Note

__all__ = ["TorchBackend", "tiny_workload", "when_in_use", "why_absent"]


def when_in_use(options: Options, callback: Callable[[Backend], None]) -> Callable[[], None]:
    callback(TorchBackend(options))
    return lambda: None


def tiny_workload() -> str:
    """Leaves the random number generators alone."""
    ones = torch.ones(64, 64, device=present_family("auto") or "cpu")
    (ones @ ones).sum().item()
    return f"torch {torch.__version__}"


class TorchBackend:
    finish_step = None  # Each kernel names its launch, so it finds its step without a wait.

    def __init__(self, options: Options) -> None:
        self._options = options
        self._devices: Devices | None = None
        self._profiler = Profiler(options)
        self._signals: Signals | None = None
        self._undo = ExitStack()

    def versions(self) -> dict[str, str]:
        return {"torch": str(torch.__version__)}

    def place_in_job(self) -> tuple[int | None, int | None]:
        return self._profiler.place_in_job

    def other_profiler(self) -> Note | None:
        return rivals.already_running()

    def attach(self, listener: Listener) -> None:
        self._devices = Devices(self._options.device)
        self._undo.enter_context(rivals.giving_way(listener.make_way, self._profiler))
        self._signals, self._listener = Signals(listener), listener
        self._undo.enter_context(self._signals.attached())

    def detach(self) -> None:
        self._undo.close()

    def abandon_after_fork(self) -> None:
        self._profiler.abandon()

    def watch(self, models: bool, optimizers: bool) -> None:
        if self._signals:
            self._signals.watch(models, optimizers)

    def forget_calls(self) -> None:
        if self._signals:
            self._signals.forget_calls()

    def opaque(self, function: Function) -> Function:
        return compiler.opaque(function)

    def can_switch(self) -> bool:
        return not in_backward() and not (self._devices and self._devices.is_capturing())

    def can_start(self) -> bool:
        return self._profiler.can_start()

    def can_resume_after_stop(self) -> bool:
        return not in_native_range()

    def start(self) -> None:
        assert self._devices and self._signals
        self._devices.note_allocations()
        self._profiler.start(self._devices.traced_family)
        self._signals.log_modules(True)

    def mark(self, name: str) -> int:
        return self._profiler.mark(name)

    def label(self, name: str) -> AbstractContextManager[object]:
        return torch.autograd.profiler.record_function(name)

    def stop(self, path: Path) -> Export:
        assert self._devices and self._signals
        signals = self._signals
        signals.log_modules(False)
        self.synchronize()
        in_use = [*signals.modules.in_use(), *signals.optimizers]
        export = self._profiler.stop(path, self._devices.used_since_noted, in_use)
        return replace(export, modules=signals.modules.take(self._listener.variables()))

    def synchronize(self) -> None:
        if self._devices:
            self._devices.synchronize()

    def device_stamp(self) -> object | None:
        return self._devices.stamp() if self._devices else None

    def between_stamps_us(self, first: Any, second: Any) -> float | None:
        return Devices.between_us(first, second)
