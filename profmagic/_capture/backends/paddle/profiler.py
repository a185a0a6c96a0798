"""Starts and stops Paddle's profiler.

This drives the native half of `paddle.profiler.Profiler`. The Python half wraps every optimizer
class for good, restarts a timer that the program may be using, and prints tables.
"""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import paddle
from paddle.base import core
from paddle.profiler import ProfilerTarget

from profmagic._capture.backends import native_log
from profmagic._capture.backends.paddle import census, rivals
from profmagic._capture.backends.paddle.calls import PaddleCalls
from profmagic._capture.backends.paddle.devices import PaddleDevices
from profmagic._capture.backends.paddle.ranges import is_mid_change
from profmagic._capture.backends.protocol import Export, Listener, Profiler
from profmagic._capture.options import Options
from profmagic._capture.process.heap import instances_of
from profmagic._errors import ProfileError
from profmagic._trace.notes import Note

_NATIVE: Any = core
_LOG_LINE = re.compile(
    rb"WARNING: Logging before InitGoogle|[IWE]\d{4} [\d:. ]+\S*(trac|profil|cupti|event_node)"
)
_ROUTINE = (b"I", b"WARNING: Logging")
_TARGETS = {"cuda": ProfilerTarget.GPU, "xpu": ProfilerTarget.XPU}
_DISABLE_HOST_EVENTS = "_ZN6paddle8platform24DisableHostEventRecorderEv"


class PaddleProfiler(Profiler):
    _listener: Listener

    def __init__(self, options: Options, calls: PaddleCalls, devices: PaddleDevices) -> None:
        self._options, self._calls, self._devices = options, calls, devices
        self._ranges, self._slot = calls.ranges, rivals.Slot()
        self._native: Any = None
        self._complaints: list[str] = []

    def rival(self) -> Note | None:
        return rivals.already_running()

    @contextmanager
    def attached(self, listener: Listener) -> Iterator[None]:
        self._listener = listener
        sharing = self._slot.shared(listener.make_way, self._calls.optimizers_unpatched)
        with sharing, self._ranges.taking_the_programs():
            yield

    def can_switch(self) -> bool:
        return not (self._calls.in_backward or is_mid_change())

    def mark(self, name: str) -> int:
        return self._ranges.mark(name)

    def label(self, name: str) -> AbstractContextManager[object]:
        return self._ranges.open(name)

    def start(self, continues: bool) -> None:
        targets = [ProfilerTarget.CPU]
        if family := self._devices.traced_family:
            targets.append(_TARGETS.get(family, ProfilerTarget.CUSTOM_DEVICE))
        with self._log_diverted():
            self._native = self._slot.borrow(targets)
            try:
                if self._options.shapes:
                    _NATIVE.enable_op_info_recorder()
                if self._options.memory:
                    _NATIVE.enable_memory_recorder()
                self._native.prepare()
                self._native.start()
            except BaseException:
                _silence()
                self._release()
                raise
        self._ranges.live = True

    def stop(self, path: Path) -> Export:
        self._ranges.end_recording()
        with self._log_diverted():
            try:
                _disable_extras()
                self._native.stop().save(str(path), "json")
            finally:
                self._release()
        self._ranges.strays.clear()  # They end when dropped, which no recording must see.
        if not path.exists() or not path.stat().st_size:  # The exporter fails silently.
            raise ProfileError(f"The profiler could not write {path}. Is that disk full?")
        calls, optimizers, tensors = self._calls, instances_of(paddle.optimizer.Optimizer), None
        if self._options.memory:
            with self._listener.faults:  # A strange tensor may cost the split, but not the run.
                tensors = census.model_tensors(calls.modules.in_use(), calls.stepped, optimizers)
        return Export(
            tensors=tensors,
            host_totals_are_whole=True,
            has_all_threads=True,
            awaits_optimizer=calls.saw_backward and bool(optimizers),
            notes=[Note("no-stacks", "paddle")] if self._options.stack else [],
            log="\n".join(dict.fromkeys(self._complaints)),
        )

    def abandon(self) -> None:
        self._ranges.live = False
        _silence()

    def _release(self) -> None:
        self._native = None
        self._slot.give_back()

    def _log_diverted(self) -> AbstractContextManager[None]:
        return native_log.diverted(_LOG_LINE, _ROUTINE, self._complaints)


def _disable_extras() -> None:
    _NATIVE.disable_op_info_recorder()
    _NATIVE.disable_memory_recorder()


def _silence() -> None:
    """Has no more events gathered, without a stop. Python has no name for that switch."""
    _disable_extras()
    with suppress(AttributeError, OSError):
        ctypes.CDLL(paddle.base.libpaddle.__file__)[_DISABLE_HOST_EVENTS]()
