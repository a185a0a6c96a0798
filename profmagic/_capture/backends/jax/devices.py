"""JAX's devices: which are in use, and waiting for them. JAX has no call that does either."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from jax._src.lib import xla_client

from profmagic._capture.backends.jax.runtime import clients, is_tracing
from profmagic._capture.backends.protocol import Devices
from profmagic._faults import tolerating
from profmagic._trace.facts import FENCE, UsedDevice

_EMPTY_PROGRAM = f"module @{FENCE} {{ func.func public @main() {{ return }} }}"


class JaxDevices(Devices):
    def __init__(self) -> None:
        self._fences: dict[tuple[Any, ...], Any] = {}
        self._allocations: dict[UsedDevice, int | None] = {}

    def synchronize(self) -> None:
        """A failure stays with its arrays, so the program hears of it when it uses them."""
        if is_tracing():
            return
        for client in clients().values():
            used = tuple(filter(self._is_used, client.local_devices()))
            fences = [self._fence((each,)) for each in used]
            if client.platform == "cpu" and len(used) > 1:
                fences.append(self._fence(used))  # Sharded programs have a queue of their own.
            awaited = []
            for fence in filter(None, fences):
                with tolerating(Exception):
                    awaited.append(fence.execute_sharded([], with_tokens=True).consume_token())
            # An accelerator's copies do not queue with its programs.
            if client.platform != "cpu" or len(awaited) < len(fences):
                awaited += client.live_arrays()
            for each in awaited:
                with tolerating(Exception):  # It failed, or was deleted or donated.
                    each.block_until_ready()

    def note_allocations(self) -> None:
        self._allocations = dict(self._allocation_counts())

    def used_since_noted(self) -> list[UsedDevice]:
        """A device that only holds an earlier cell's arrays is not in use by this one."""
        return [
            device
            for device, count in self._allocation_counts()
            if count is None or count != self._allocations.get(device, 0)
        ]

    def allocated_bytes(self) -> int | None:
        accelerators = (each for each in clients().values() if each.platform != "cpu")
        stats = [_memory_stats(each) for client in accelerators for each in client.local_devices()]
        held = [each["bytes_in_use"] for each in stats if each.get("peak_bytes_in_use")]
        return sum(held) if held else None

    def _is_used(self, device: Any) -> bool:
        if (device,) in self._fences or device.platform == "cpu":
            return True
        if stats := _memory_stats(device):
            return bool(stats.get("peak_bytes_in_use", 1))
        return any(device in each.sharding.device_set for each in device.client.live_arrays())

    def _fence(self, devices: tuple[Any, ...]) -> Any:
        """A device runs programs in order, so an empty one ends when all before it have.

        Waiting for the live arrays would miss work whose result was dropped, as in a benchmark.
        `jax.jit` would be seen by the program's mesh, its compile log and its caches.
        """
        if devices not in self._fences:
            self._fences[devices] = None
            with tolerating(Exception):  # These calls are private. Live arrays are the fallback.
                options, ids = xla_client.CompileOptions(), [[each.id] for each in devices]
                options.num_replicas = len(devices)
                options.device_assignment = xla_client.DeviceAssignment.create(np.array(ids))
                self._fences[devices] = devices[0].client.compile_and_load(
                    _EMPTY_PROGRAM, xla_client.DeviceList(devices), options
                )
        return self._fences[devices]

    def _allocation_counts(self) -> Iterator[tuple[UsedDevice, int | None]]:
        for client in clients().values():
            for index, device in enumerate(client.local_devices()):
                if device.platform == "cpu" or not self._is_used(device):
                    continue
                name = f"{device.platform}:{index}"
                if device.platform == "gpu":
                    name = f"cuda:{device.local_hardware_id}"
                yield UsedDevice(name, device.device_kind), _memory_stats(device).get("num_allocs")


def _memory_stats(device: Any) -> dict[str, int]:
    try:
        return device.memory_stats() or {}
    except RuntimeError:
        return {}
