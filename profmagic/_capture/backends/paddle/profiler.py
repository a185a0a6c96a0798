"""Starts and stops Paddle's profiler.

This drives the native half of `paddle.profiler.Profiler`. The Python half wraps every optimizer
class for good, restarts a timer that the program may be using, and prints tables.
"""

from __future__ import annotations

import ctypes
import re
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import paddle
from paddle.base import core
from paddle.profiler import ProfilerTarget

from profmagic._capture.backends import native_log
from profmagic._capture.backends.paddle.rivals import Slot
from profmagic._capture.options import Options
from profmagic._errors import ProfileError

_NATIVE: Any = core
_LOG_LINE = re.compile(
    rb"WARNING: Logging before InitGoogle|[IWE]\d{4} [\d:. ]+\S*(trac|profil|cupti|event_node)"
)
_ROUTINE = (b"I", b"WARNING: Logging")
_TARGETS = {"cuda": ProfilerTarget.GPU, "xpu": ProfilerTarget.XPU}
_DISABLE_HOST_EVENTS = "_ZN6paddle8platform24DisableHostEventRecorderEv"


class Profiler:
    def __init__(self, options: Options, slot: Slot) -> None:
        self._options, self._slot = options, slot
        self._native: Any = None
        self.complaints: list[str] = []

    def start(self, family: str | None) -> None:
        targets = [ProfilerTarget.CPU]
        if family:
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

    def stop(self, path: Path) -> None:
        with self._log_diverted():
            try:
                _disable_extras()
                self._native.stop().save(str(path), "json")
            finally:
                self._release()
        if not path.exists() or not path.stat().st_size:  # The exporter fails silently.
            raise ProfileError(f"The profiler could not write {path}. Is that disk full?")

    def abandon(self) -> None:
        """In a forked child, where a real stop would call into the parent's device libraries."""
        _silence()

    def _release(self) -> None:
        self._native = None
        self._slot.give_back()

    def _log_diverted(self) -> AbstractContextManager[None]:
        return native_log.diverted(_LOG_LINE, _ROUTINE, self.complaints)


def _disable_extras() -> None:
    _NATIVE.disable_op_info_recorder()
    _NATIVE.disable_memory_recorder()


def _silence() -> None:
    """Has no more events gathered, without a stop. Python has no name for that switch."""
    _disable_extras()
    with suppress(AttributeError, OSError):
        ctypes.CDLL(paddle.base.libpaddle.__file__)[_DISABLE_HOST_EVENTS]()
