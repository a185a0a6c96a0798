"""The PaddlePaddle back end."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any

import paddle

from profmagic._capture.backends.paddle import census, compiler, rivals
from profmagic._capture.backends.paddle.devices import Devices, why_absent
from profmagic._capture.backends.paddle.profiler import Profiler
from profmagic._capture.backends.paddle.ranges import Ranges, is_mid_change
from profmagic._capture.backends.paddle.signals import Signals
from profmagic._capture.backends.protocol import Backend, Export, Function, Listener
from profmagic._capture.options import Options
from profmagic._trace.notes import Note

__all__ = ["PaddleBackend", "tiny_workload", "when_in_use", "why_absent"]


def when_in_use(options: Options, callback: Callable[[Backend], None]) -> Callable[[], None]:
    callback(PaddleBackend(options))
    return lambda: None


def tiny_workload() -> str:
    """Leaves the random number generators alone."""
    ones = paddle.ones([64, 64])
    (ones @ ones).sum().item()
    return f"paddle {paddle.__version__}"


class PaddleBackend:
    finish_step = None  # Each kernel names its launch, so it finds its step without a wait.

    def __init__(self, options: Options) -> None:
        self._options = options
        self._devices = Devices(options.device)
        self._ranges, self._slot = Ranges(), rivals.Slot()
        self._profiler = Profiler(options, self._slot)
        self._signals: Signals | None = None
        self._undo = ExitStack()

    def versions(self) -> dict[str, str]:
        return {"paddle": str(paddle.__version__)}

    def place_in_job(self) -> tuple[int | None, int | None]:
        distributed = paddle.distributed
        if not distributed.is_initialized():
            return None, None
        return distributed.get_rank(), distributed.get_world_size()

    def other_profiler(self) -> Note | None:
        return rivals.already_running()

    def attach(self, listener: Listener) -> None:
        signals = self._signals = Signals(listener, self._ranges)
        self._listener = listener
        self._undo.enter_context(self._slot.shared(listener.make_way, signals.optimizers_unpatched))
        self._undo.enter_context(self._ranges.taking_the_programs())
        self._undo.enter_context(signals.attached())

    def detach(self) -> None:
        self._undo.close()

    def abandon_after_fork(self) -> None:
        self._ranges.live = False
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
        in_backward = self._signals is not None and self._signals.in_backward
        return not (in_backward or is_mid_change() or self._devices.is_capturing())

    def can_start(self) -> bool:
        return True

    def can_resume_after_stop(self) -> bool:
        return True

    def start(self) -> None:
        self._profiler.start(self._devices.traced_family)
        self._ranges.live = True
        if self._signals:
            self._signals.update_patches()

    def mark(self, name: str) -> int:
        return self._ranges.mark(name)

    def label(self, name: str) -> AbstractContextManager[object]:
        return self._ranges.open(name)

    def stop(self, path: Path) -> Export:
        assert self._signals
        signals = self._signals
        self._ranges.end_recording()
        signals.update_patches()
        self.synchronize()
        self._profiler.stop(path)
        self._ranges.strays.clear()  # They end when dropped, which no recording must see.
        optimizers, tensors = census.optimizers(), None
        with suppress(Exception):  # A strange tensor may cost the memory split, but not the run.
            if self._options.memory:
                tensors = census.model_tensors(signals.layers.in_use(), signals.stepped, optimizers)
        return Export(
            self._devices.in_use(),
            tensors=tensors,
            modules=signals.layers.take(self._listener.variables()),
            host_totals_are_whole=True,
            has_all_threads=True,
            limits=(Note("no-stacks", "paddle"),) if self._options.stack else (),
            awaits_optimizer=signals.saw_backward and bool(optimizers),
            log="\n".join(dict.fromkeys(self._profiler.complaints)),
        )

    def synchronize(self) -> None:
        self._devices.synchronize()

    def device_stamp(self) -> object | None:
        return self._devices.stamp()

    def between_stamps_us(self, first: Any, second: Any) -> float | None:
        return Devices.between_us(first, second)
