"""The accelerator: which kind is present, and which of its devices are in use."""

from __future__ import annotations

from functools import cache, partial
from time import monotonic
from typing import Any

import torch

from profmagic._capture.backends.device_clock import DeviceClock, Stamp
from profmagic._capture.backends.protocol import Devices
from profmagic._faults import tolerating
from profmagic._trace.facts import UsedDevice

_FAMILIES = ("cuda", "xpu", "mps", "npu")  # ROCm calls itself cuda.
_ASKED_OF_A_DEVICE = ("is_initialized", "memory_reserved", "memory_stats", "get_device_name")
_SECONDS_BETWEEN_SEARCHES = 0.5  # For another device that the program has turned to.


def _is_present(family: str) -> bool:
    if family == "cuda" and _is_present("npu"):
        return False  # torch_npu runs beside no GPU, but its transfer_to_npu poses as one.
    module = torch.backends.mps if family == "mps" else getattr(torch, family, None)
    return family in _FAMILIES and module is not None and bool(module.is_available())


def present_family(asked: str) -> str | None:
    """With "cpu" the accelerator is still found, to say so if the program uses it unrecorded."""
    return next(filter(_is_present, [asked] if asked in _FAMILIES else _FAMILIES), None)


def why_absent(family: str) -> str | None:
    return None if _is_present(family) else f"torch {torch.__version__} finds no such device"


class TorchDevices(Devices):
    """Touching a device that the program has not used would give it a costly context.

    After a device fault every call fails. The program must hear of it from one of its own.
    """

    def __init__(self, asked: str) -> None:
        self._family = present_family(asked)
        self._module: Any = getattr(torch, self._family) if self._family else None
        self._can_be_asked = all(hasattr(self._module, name) for name in _ASKED_OF_A_DEVICE)
        self._allocations: dict[int, int] = {}
        self._holding: list[int] = []  # The devices that have held tensors.
        self._next_search_at = 0.0
        # Tracing starts whether or not the device is in use yet, since the cell may turn to it.
        activity = getattr(torch.profiler.ProfilerActivity, str(self._family).upper(), None)
        traceable = asked != "cpu" and activity in torch.autograd._supported_activities()
        self.traced_family = self._family if traceable else None

    def _is_initialized(self) -> bool:
        return self._can_be_asked and bool(self._module.is_initialized())

    def _in_use(self) -> list[int]:
        if self._family == "mps":
            return [0] if self._module.current_allocated_memory() else []
        if not self._is_initialized():
            return []
        indexes = range(self._module.device_count())
        return list(filter(self._has_a_context, indexes))

    def _has_a_context(self, index: int) -> bool:
        if self._family == "cuda" and hasattr(torch._C, "_cuda_hasPrimaryContext"):
            return bool(torch._C._cuda_hasPrimaryContext(index))
        return index in self._holding or bool(self._module.memory_reserved(index))

    def is_capturing(self) -> bool:
        if self._is_initialized():
            with tolerating(RuntimeError):
                if self._has_a_context(self._module.current_device()):
                    return bool(
                        getattr(self._module, "is_current_stream_capturing", lambda: False)()
                    )
        return False

    def synchronize(self) -> None:
        with tolerating(RuntimeError):
            if self.is_capturing():
                return
            for index in self._in_use():
                self._module.synchronize(*([] if self._family == "mps" else [index]))

    def _allocation_counts(self) -> dict[int, int]:
        stats = {}
        with tolerating(RuntimeError):
            if self._family != "mps":
                stats = {index: self._module.memory_stats(index) for index in self._in_use()}
        return {index: each.get("allocation.all.allocated", 0) for index, each in stats.items()}

    def note_allocations(self) -> None:
        self._allocations = self._allocation_counts()

    def used_since_noted(self) -> list[UsedDevice]:
        """A device that only holds an earlier cell's model is not in use by this one."""
        if self._family == "mps":
            return [UsedDevice("mps:0", "Apple GPU") for _ in self._in_use()]
        used = [
            index
            for index, count in self._allocation_counts().items()
            if count != self._allocations.get(index)
            or (not count and self._module.memory_reserved(index))  # It keeps no count.
        ]
        return [
            UsedDevice(f"{self._family}:{index}", self._module.get_device_name(index))
            for index in used
        ]

    def allocated_bytes(self) -> int | None:
        with tolerating(RuntimeError):
            if self._family == "mps":
                return self._module.current_allocated_memory() or None
            if self._is_initialized() and hasattr(self._module, "memory_stats_as_nested_dict"):
                return self._allocator_total()
        return None

    def _allocator_total(self) -> int | None:
        """`memory_allocated` would flatten and sort a hundred statistics to give one of them."""
        indexes, held = self._holding, {}
        if not indexes or monotonic() > self._next_search_at:
            indexes = list(range(self._module.device_count()))
            self._next_search_at = monotonic() + _SECONDS_BETWEEN_SEARCHES
        for index in indexes:
            stats = self._module.memory_stats_as_nested_dict(index)
            if stats and (allocated := stats["allocated_bytes"]["all"])["peak"]:
                held[index] = allocated["current"]
        self._holding = list(held)
        return sum(held.values()) if held else None

    def reserved_bytes(self) -> dict[str, int]:
        with tolerating(RuntimeError):
            indexes = self._in_use() if self._can_be_asked else []
            return {
                f"{self._family}:{each}": self._module.memory_reserved(each) for each in indexes
            }
        return {}

    def stamp(self) -> Stamp | None:
        if self._is_initialized():
            with tolerating(RuntimeError):
                if self._has_a_context(index := self._module.current_device()):
                    return _clock(self._module, index).stamp()
                for index in self._holding:
                    return _clock(self._module, index).stamp(self._module.current_stream(index))
        return None


@cache
def _clock(module: Any, index: int) -> DeviceClock:
    return DeviceClock(partial(module.Event, enable_timing=True), RuntimeError)
