"""The accelerator: which kind this build of Paddle can reach, and whether it is in use."""

from __future__ import annotations

import re
from functools import cache, partial
from typing import Any

import paddle
from paddle.base import core

from profmagic._capture.backends.device_clock import DeviceClock, Stamp
from profmagic._capture.backends.protocol import Devices
from profmagic._faults import tolerating
from profmagic._trace.facts import UsedDevice

_NATIVE: Any = core
_DEVICE: Any = paddle.device
_NUMBERED = re.compile(r"(\w+):(\d+)")
# Paddle turns its native errors into any of these.
_DEVICE_FAULTS = (AttributeError, OSError, RuntimeError, SystemError, ValueError)


def name_of(place: object) -> str:
    """In torch's style, from "gpu:0" or "Place(gpu:0)". Pinned memory is the host's."""
    match = _NUMBERED.search(str(place))
    return f"{'cuda' if match[1] == 'gpu' else match[1]}:{match[2]}" if match else "cpu"


def _families() -> list[str]:
    built_in = {
        "cuda": _DEVICE.is_compiled_with_cuda() and _DEVICE.cuda.device_count(),
        "xpu": _DEVICE.is_compiled_with_xpu() and _NATIVE.get_xpu_device_count(),
    }
    present = [family for family, count in built_in.items() if count]
    return present + list(_DEVICE.get_all_custom_device_type() or ())


def why_absent(family: str) -> str | None:
    return None if family in _families() else f"paddle {paddle.__version__} finds no such device"


class PaddleDevices(Devices):
    """Paddle works on one device at a time. One that holds no memory is never touched."""

    def __init__(self, asked: str) -> None:
        self._families = _families()
        # Tracing starts whether or not the device is in use yet, since the cell may turn to it.
        self.traced_family = next(
            (each for each in self._families if asked in ("auto", each)), None
        )

    def _current(self) -> str | None:
        """As Paddle names it."""
        if not self._families or name_of(device := _DEVICE.get_device()) == "cpu":
            return None
        with tolerating(*_DEVICE_FAULTS):
            module = _DEVICE.cuda if device.startswith("gpu") else _DEVICE
            if not module.memory_reserved(device):
                return None
        return str(device)

    def used_since_noted(self) -> list[UsedDevice]:
        device = self._current()
        return [UsedDevice(name_of(device))] if device else []

    def allocated_bytes(self) -> int | None:
        with tolerating(*_DEVICE_FAULTS):
            if device := self._current():
                module = _DEVICE.cuda if device.startswith("gpu") else _DEVICE
                return int(module.memory_allocated(device))
        return None

    def is_capturing(self) -> bool:
        capturing = getattr(_NATIVE, "is_cuda_graph_capturing", lambda: False)
        return "cuda" in self._families and bool(capturing())

    def synchronize(self) -> None:
        # After a device fault every call fails. The program will hear of it from its own.
        with tolerating(*_DEVICE_FAULTS):
            if (device := self._current()) and not self.is_capturing():
                _DEVICE.synchronize(device)

    def stamp(self) -> Stamp | None:
        return _clock(device).stamp() if (device := self._current()) else None


@cache
def _clock(device: str) -> DeviceClock:
    return DeviceClock(partial(_DEVICE.Event, device, enable_timing=True), *_DEVICE_FAULTS)
