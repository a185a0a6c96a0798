"""The accelerator: which kind is present, and which of its devices are in use."""

from __future__ import annotations

from contextlib import suppress
from time import monotonic
from typing import Any

import torch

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
    """Touching a device that the program has not used would give it a costly context."""

    def __init__(self, asked: str) -> None:
        self._family = present_family(asked)
        self._module: Any = getattr(torch, self._family) if self._family else None
        self._can_be_asked = all(hasattr(self._module, name) for name in _ASKED_OF_A_DEVICE)
        self._allocations: dict[int, int] = {}
        self._holding: list[int] = []  # The devices that have held tensors.
        self._next_search_at = 0.0
        self._times_steps = False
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
        return [index for index in indexes if self._module.memory_reserved(index)]

    def is_capturing(self) -> bool:
        if not self._is_initialized():
            return False
        # Asking would itself make a context on a device that has none.
        has_context = getattr(torch._C, "_cuda_hasPrimaryContext", None)
        if (
            self._family == "cuda"
            and has_context
            and not has_context(self._module.current_device())
        ):
            return False
        return bool(getattr(self._module, "is_current_stream_capturing", lambda: False)())

    def synchronize(self) -> None:
        # After a device fault every call fails. The program will hear of it from its own.
        with suppress(RuntimeError):
            if self.is_capturing():
                return
            for index in self._in_use():
                self._module.synchronize(*([] if self._family == "mps" else [index]))

    def _allocation_counts(self) -> dict[int, int]:
        if self._family == "mps":
            return {}
        stats = {index: self._module.memory_stats(index) for index in self._in_use()}
        return {index: each.get("allocation.all.allocated", 0) for index, each in stats.items()}

    def note_allocations(self) -> None:
        self._allocations = self._allocation_counts()

    def used_since_noted(self) -> list[UsedDevice]:
        """A device that only holds an earlier cell's model is not in use by this one."""
        if self._family == "mps":
            return [UsedDevice("mps:0", "Apple GPU") for _ in self._in_use()]
        counts = {}
        with suppress(RuntimeError):  # After a device fault.
            counts = self._allocation_counts()
        used = [
            index
            for index, count in counts.items()
            if not count or count != self._allocations.get(index)
        ]
        self._times_steps = bool(counts) and self._module.current_device() in counts
        return [
            UsedDevice(f"{self._family}:{index}", self._module.get_device_name(index))
            for index in used
        ]

    def allocated_bytes(self) -> int | None:
        with tolerating(RuntimeError):  # After a device fault.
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

    def stamp(self) -> object | None:
        if not self._times_steps or self.is_capturing():
            return None
        event = self._module.Event(enable_timing=True)
        event.record()
        return event  # type: ignore[no-any-return]

    def between_us(self, first: Any, second: Any) -> float | None:
        with suppress(RuntimeError):
            if first is not None and first.query() and second.query():
                return float(first.elapsed_time(second)) * 1000
        return None
