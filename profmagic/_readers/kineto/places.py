"""Lanes and devices, built from the events that exist: metadata lists GPUs that were never used."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from profmagic._readers.kineto import vocabulary
from profmagic._readers.kineto.columns import EventColumns, Table
from profmagic._trace.interning import Interner, follow
from profmagic._trace.model import DEVICE_WORK, HOST, NONE, ON_DEVICE, Device, Ints, Kind, Lane

_ROLES = range(6)
_LINES, _MODULES, _THREAD, _PYTHON, _STREAM, _WAITS = _ROLES


class Places:
    def __init__(self, columns: EventColumns, header: dict[str, Any]) -> None:
        # In 2021 one thread is "25738" on some events and 25738 on others.
        threads = Interner[tuple[str, str]]()
        self.thread_of_track = threads.column((str(pid), str(tid)) for pid, tid in columns.tracks)
        self._threads = list(threads)
        self._titles = {
            (str(pid), str(tid)): title for (pid, tid), title in columns.thread_names.items()
        }
        self._categories = [category for _, category in columns.types]
        self._family = vocabulary.device_family(
            [str(header.get("deviceFamily")), *self._categories]
        )
        self._is_rocm = "hip_runtime_version" in header
        listed = header.get("deviceProperties")
        self._properties = {
            str(each.get("id")): each
            for each in (listed if isinstance(listed, list) else [])
            if isinstance(each, dict)
        }
        untraced = header.get("untracedDevices")  # In our own exports.
        self._untraced = list(map(str, untraced)) if isinstance(untraced, list) else []
        self._devices = {HOST: Device(HOST)}
        self._device_of_pid: dict[str, str] = {}
        self._lane_of_thread = np.full(len(threads), NONE)
        self.lanes: list[Lane] = []

    @property
    def devices(self) -> list[Device]:
        return list(self._devices.values())

    def claim_device_spans(self, spans: Table, kind: Ints) -> None:
        """Spans of unknown categories belong to a device if they lie on one of its streams."""
        thread = self.thread_of_track[spans["track"]]
        is_stream = np.zeros(len(self._threads), bool)
        is_stream[thread[np.isin(kind, DEVICE_WORK)]] = True
        kind[(kind == Kind.OTHER) & is_stream[thread]] = Kind.DEVICE_OTHER

    def find_devices(self, spans: Table, kind: Ints, memory: Table, launched: bool) -> Ints:
        """Names the devices, and returns the device of each memory event."""
        on_device = np.isin(kind, ON_DEVICE)
        threads = np.unique(self.thread_of_track[spans["track"][on_device]])
        pids = sorted({self._threads[thread][0] for thread in threads}, key=_natural)
        keys = np.clip(memory["device_type"], 0, 999) * 10**6 + np.clip(
            memory["device_id"], 0, 9999
        )
        distinct, which = np.unique(keys, return_inverse=True)
        pools = [pool_name(*divmod(int(key), 10**6)) for key in distinct]
        if self._family != "cuda":  # A device without a type of its own is filed under this one.
            pools = [pool.replace("privateuseone", self._family) for pool in pools]
        own_pools = {pool for pool in pools if pool.startswith(self._family)}
        is_rocm = self._is_rocm or vocabulary.HIP_MEMORY in memory["device_type"]
        for pid in pids:
            # ROCm numbers devices in its own way; torch's number is on the memory events.
            renumbered = is_rocm and len(pids) == len(own_pools) == 1
            name = next(iter(own_pools)) if renumbered else f"{self._family}:{_digits(pid)}"
            self._device_of_pid[pid] = name
            self._devices[name] = self._device(name, pid, traced=True)
        unseen = [pool for pool in pools if pool != HOST]
        if launched and not pids and not unseen:
            unseen = [self._family]
        for name in unseen + self._untraced:
            self._devices.setdefault(name, self._device(name, _digits(name), traced=bool(pids)))
        return np.array([list(self._devices).index(pool) for pool in pools], np.int32)[which]

    def _device(self, name: str, pid: str, traced: bool) -> Device:
        known = self._properties.get(pid) or self._properties.get(_digits(name), {})
        model, capacity = known.get("name"), known.get("totalGlobalMem")
        major, minor = (known.get(key, "") for key in ("computeMajor", "computeMinor"))
        is_nvidia = known.get("warpSize") == 32 and type(major) is int and type(minor) is int
        return Device(
            name,
            model if isinstance(model, str) and model else None,
            capacity if type(capacity) is int else None,
            traced,
            (major, minor) if is_nvidia else None,
        )

    def span_lanes(self, spans: Table, kind: Ints) -> Ints:
        role = np.full(len(kind), _THREAD, np.int8)
        role[kind == Kind.LINE], role[kind == Kind.MODULE] = _LINES, _MODULES
        role[kind == Kind.PYTHON] = _PYTHON
        role[np.isin(kind, ON_DEVICE)] = _STREAM
        waits = np.array([each == vocabulary.DEVICE_WAITS for each in self._categories], bool)
        role[waits[spans["type"]]] = _WAITS
        keys = self.thread_of_track[spans["track"]] * len(_ROLES) + role
        used = np.flatnonzero(np.bincount(keys)).tolist()
        used.sort(key=self._lane_order)
        lane_of_key = np.full(len(self._threads) * len(_ROLES), NONE, np.int32)
        lane_of_key[used] = np.arange(len(used))
        self._lane_of_thread = lane_of_key[_THREAD :: len(_ROLES)]
        self.lanes = [self._lane(*divmod(key, len(_ROLES))) for key in used]
        return follow(lane_of_key, keys)

    def host_lanes(self, tracks: Ints) -> Ints:
        return self._lane_of_thread[self.thread_of_track[tracks]]

    def _lane_order(self, key: int) -> tuple[object, ...]:
        thread, role = divmod(key, len(_ROLES))
        pid, tid = self._threads[thread]
        is_device = role >= _STREAM
        is_main = pid == tid and pid not in ("0", "-1") and not is_device
        return is_device, role == _PYTHON, not is_main, _natural(pid), _natural(tid), role

    def _lane(self, thread: int, role: int) -> Lane:
        pid, tid = self._threads[thread]
        title = self._titles.get((pid, tid), "").strip()
        if role >= _STREAM:
            generic = not title or title.lower().startswith(("stream", "thread"))
            name = f"Stream {tid.removeprefix('stream ')}" if generic else f"{title} {tid}"
            name = "Device" if tid == "-1" else name
            return Lane(name + " waits" * (role == _WAITS), "stream", self._device_of_pid[pid])
        if role == _LINES:
            return Lane("Cell lines", "lines", HOST)
        if role == _MODULES and title.lower().endswith("modules"):  # In our own exports.
            return Lane(title, "modules", HOST)
        if pid == "-1":
            name = "Profiler overhead"
        elif pid == tid != "0":
            name = "Main thread"
        else:
            name = f"{'Backward thread' if 'autograd' in title else 'Thread'} {tid}"
        if role == _PYTHON:
            return Lane(f"{name}, Python", "python", HOST, f"{pid}/{tid}")
        if role == _MODULES:
            return Lane(f"{name}, modules", "modules", HOST, f"{pid}/{tid}")
        return Lane(name, "thread", HOST, f"{pid}/{tid}")


def pool_name(device_type: int, index: int) -> str:
    family = vocabulary.MEMORY_DEVICES.get(device_type, f"device{device_type}")
    return HOST if family == HOST else f"{family}:{index}"


def _digits(text: str) -> str:
    match = re.search(r"\d+$", text)
    return match[0] if match else "0"


def _natural(text: str) -> tuple[int, str]:
    return len(text), text
