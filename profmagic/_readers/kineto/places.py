"""Lanes and devices, built from the events that exist: metadata lists GPUs that were never used."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from profmagic._readers.draft import Draft, Table
from profmagic._readers.kineto import vocabulary
from profmagic._readers.kineto.columns import EventColumns
from profmagic._trace.interning import Interner
from profmagic._trace.model import (
    DEVICE_WORK,
    HOST,
    NONE,
    ON_DEVICE,
    Device,
    Ints,
    Kind,
    Lane,
    Thread,
    is_any_of,
)

_ROLES = range(6)
_LINES, _MODULES, _THREAD, _PYTHON, _STREAM, _WAITS = _ROLES


class Places:
    """Declares lanes and devices to a draft. Kineto gives a stream a pid and a tid too."""

    def __init__(self, draft: Draft, columns: EventColumns, header: dict[str, Any]) -> None:
        self._draft = draft
        # In 2021 one thread is "25738" on some events and 25738 on others.
        threads = Interner[Thread]()
        self.thread_of_track = threads.column(Thread(*map(str, each)) for each in columns.tracks)
        self._threads = list(threads)
        self._titles = {
            Thread(*map(str, track)): title for track, title in columns.thread_names.items()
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
        self._device_of_pid: dict[str, str] = {}
        self._lane_of_thread = np.full(len(threads), NONE)

    def claim_device_spans(self, spans: Table) -> None:
        """Spans of unknown categories belong to a device if they lie on one of its streams."""
        thread, kind = self.thread_of_track[spans["track"]], spans["kind"]
        is_stream = np.zeros(len(self._threads), bool)
        is_stream[thread[is_any_of(kind, DEVICE_WORK)]] = True
        kind[(kind == Kind.OTHER) & is_stream[thread]] = Kind.DEVICE_OTHER

    def find_devices(self, spans: Table, memory: Table, launched: bool) -> Ints:
        """Names the devices, and returns the device of each memory event."""
        tracks = np.flatnonzero(np.bincount(spans["track"][is_any_of(spans["kind"], ON_DEVICE)]))
        threads = self.thread_of_track[tracks]
        pids = sorted({self._threads[thread].process for thread in threads}, key=_natural)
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
            self._draft.device(self._device(name, pid, traced=True))
        unseen = [pool for pool in pools if pool != HOST]
        if launched and not pids and not unseen:
            unseen = [self._family]
        for name in unseen + self._untraced:
            if name != HOST and name not in self._device_of_pid.values():
                self._draft.device(self._device(name, _digits(name), traced=bool(pids)))
        return np.array([self._draft.device_number(pool) for pool in pools], np.int32)[which]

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

    def span_lanes(self, spans: Table) -> Ints:
        kind = spans["kind"]
        role = np.full(len(kind), _THREAD, np.int8)
        role[kind == Kind.LINE], role[kind == Kind.MODULE] = _LINES, _MODULES
        role[kind == Kind.PYTHON] = _PYTHON
        role[is_any_of(kind, ON_DEVICE)] = _STREAM
        waits = np.array([each == vocabulary.DEVICE_WAITS for each in self._categories], bool)
        role[waits[spans["type"]]] = _WAITS
        keys = self.thread_of_track[spans["track"]] * len(_ROLES) + role
        used = [divmod(key, len(_ROLES)) for key in np.flatnonzero(np.bincount(keys)).tolist()]
        lanes = np.full((len(self._threads), len(_ROLES)), NONE, np.int32)
        for at, its_role in sorted(used, key=lambda each: self._main_first(*each)):
            lanes[at, its_role] = self._draft.lane(self._lane(self._threads[at], its_role))
        self._lane_of_thread = lanes[:, _THREAD]
        return lanes.take(keys)

    def thread_lanes(self, tracks: Ints) -> Ints:
        return self._lane_of_thread[self.thread_of_track[tracks]]

    def _main_first(self, thread: int, role: int) -> tuple[object, ...]:
        pid, tid = self._threads[thread]
        is_main = pid == tid and pid not in ("0", "-1") and role < _STREAM
        return not is_main, _natural(pid), _natural(tid), role

    def _lane(self, thread: Thread, role: int) -> Lane:
        pid, tid = thread
        title = self._titles.get(thread, "").strip()
        if role >= _STREAM:
            generic = not title or title.lower().startswith(("stream", "thread"))
            name = f"Stream {tid.removeprefix('stream ')}" if generic else f"{title} {tid}"
            name = "Device" if tid == "-1" else name
            name = f"{name} waits" if role == _WAITS else name
            return Lane(name, "stream", self._device_of_pid[pid])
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
            return Lane(f"{name}, Python", "python", HOST, thread)
        if role == _MODULES:
            return Lane(f"{name}, modules", "modules", HOST, thread)
        return Lane(name, "thread", HOST, thread)


def pool_name(device_type: int, index: int) -> str:
    family = vocabulary.MEMORY_DEVICES.get(device_type, f"device{device_type}")
    return HOST if family == HOST else f"{family}:{index}"


def _digits(text: str) -> str:
    match = re.search(r"\d+$", text)
    return match[0] if match else "0"


def _natural(text: str) -> tuple[int, str]:
    return len(text), text
