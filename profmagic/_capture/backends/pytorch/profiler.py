"""Starts and stops Kineto. A second stop crashes, as does an export after a rival cancelled it.

This uses `torch.autograd.profiler`, since `torch.profiler` takes seconds to start the first time.
"""

from __future__ import annotations

import gc
import json
import mmap
import os
import re
import sys
import threading
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import torch
from torch.autograd import profiler as autograd_profiler

from profmagic._capture.backends.protocol import Export
from profmagic._capture.backends.pytorch import census, kept, logs, ranges
from profmagic._capture.backends.pytorch.base import TorchProfiler, place_in_job
from profmagic._capture.backends.pytorch.calls import TorchCalls
from profmagic._capture.backends.pytorch.devices import TorchDevices
from profmagic._capture.options import Options
from profmagic._errors import ProfileError
from profmagic._trace.context import Tensors
from profmagic._trace.notes import Note

_NATIVE: Any = torch._C._autograd
_EVENT_HEAD = re.compile(rb'"cat": "(cpu_op|user_annotation)",.*?"tid": (\d+)', re.DOTALL)


class KinetoProfiler(TorchProfiler):
    _was_abandoned = False  # In this process, which was forked while its parent was recording.

    def __init__(self, options: Options, calls: TorchCalls, devices: TorchDevices) -> None:
        super().__init__(options)
        self._calls, self._devices = calls, devices
        self._stopped_in_native_range = self._unknown_range_open = False
        self._old_tensors: census.OldTensors | None = None
        self._tensors_seen: list[tuple[int, Tensors]] = []
        self._has_collected = False
        if options.memory:
            calls.on_first_use = self._note_tensors

    def can_start(self) -> bool:
        self._stopped_in_native_range = self._stopped_in_native_range and ranges.in_native_range()
        return not (self._stopped_in_native_range or self._unknown_range_open)

    def start(self, continues: bool) -> None:
        if self._options.memory and not continues:
            if not self._has_collected:
                self._has_collected = True
                gc.collect()  # So that the totals do not depend on earlier cells' garbage.
            self._old_tensors = None
            with self._listener.faults:  # A strange tensor may cost the totals, but not the run.
                self._old_tensors = census.OldTensors()
        super().start(continues)
        self._place_at_the_start = place_in_job()  # The job may be over by the stop.

    def _started(self) -> Any:
        device = self._devices.traced_family
        with logs.log_diverted(self._complaints), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if device == "cuda":
                _protect_cuda_graphs()
            profile = autograd_profiler.profile(
                use_kineto=True,
                use_device=device,
                record_shapes=self._has_shapes,
                profile_memory=self._options.memory,
                with_stack=self._options.stack,
            )
            if KinetoProfiler._was_abandoned:
                # Kineto first cancels the parent's recording, and fails if the thread has none.
                _NATIVE._enable_profiler(profile.config(), {torch.profiler.ProfilerActivity.CPU})
                KinetoProfiler._was_abandoned = False
            profile.__enter__()
        return profile

    def abandon(self) -> None:
        super().abandon()
        KinetoProfiler._was_abandoned = True

    def _note_tensors(self, in_use: list[Any]) -> None:
        """A model that is local to a function may be gone by the time that recording stops."""
        with self._listener.faults:
            if tensors := census.tensors_of(in_use):
                self._tensors_seen.append((perf_counter_ns(), tensors))

    def stop(self, path: Path) -> Export:
        profile, self._profile = self._profile, None
        buffer_full = bool(getattr(_NATIVE, "_is_kineto_stopped", lambda: False)())
        profile.use_device = None  # Keeps it from synchronising a device that is not in use.
        with self._while_live, logs.log_diverted(self._complaints):
            self._ranges.close_all()
            if not getattr(torch.autograd, "_profiler_enabled", lambda: True)():
                profile.entered = False
                raise ProfileError("Something in the cell switched the profiler off.")
            self._describe_recording()
            profile.__exit__(None, None, None)
            found = census.Census()
            ranges.close_the_programs(found.ranges)
            self._stopped_in_native_range = ranges.in_native_range()
            _export(profile, path)
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            left_open = _open_ranges(text)
            has_backward = text.find(b"autograd::engine::evaluate_function") != -1
        if not self._stopped_in_native_range:
            labels = left_open.count(b"user_annotation")
            self._unknown_range_open |= b"cpu_op" in left_open or labels > len(found.ranges)
        notes = self._notes()
        if buffer_full and self._devices.used_since_noted():
            notes.append(Note("budget-reached", "device-buffer"))
        export = replace(
            self._memory(found),
            awaits_optimizer=has_backward and bool(found.optimizers),
            padding=self._calls.padding.take(),
            notes=notes,
            log="\n".join(dict.fromkeys(self._complaints)),
        )
        del found  # It holds every tensor that has a Python object.
        return replace(export, kept_bytes=self._release(profile))

    def _memory(self, found: census.Census) -> Export:
        in_use, seen, self._tensors_seen = self._calls.in_use(), self._tensors_seen, []
        if self._old_tensors is not None:
            with self._listener.faults:
                return Export(
                    host_tensors=census.sizes_by_address(found.host_storages()),
                    freed=self._old_tensors.take_freed(),
                    tensors=found.model_tensors(in_use) if in_use or not seen else None,
                    tensors_seen=seen,
                )
        return Export()

    def _release(self, profile: Any) -> int | None:
        """Returns the size of the tensors that only the recording still held, if that is known."""

        def release() -> None:
            profile.entered, profile.kineto_results = False, None

        if self._has_shapes and self._options.memory:
            with logs.allocator_hushed(), logs.log_diverted([]):
                return kept.bytes_freed_by(release)
        release()
        return None

    def _describe_recording(self) -> None:
        """Adds the keys that torch.profiler would, which other tools look for."""
        place = place_in_job() or self._place_at_the_start
        keys = {
            "record_shapes": int(self._has_shapes),
            "profile_memory": int(self._options.memory),
            "with_stack": int(self._options.stack),
            "distributedInfo": place and {"rank": place[0], "world_size": place[1]},
        }
        for key, value in keys.items():
            if value and hasattr(torch.autograd, "_add_metadata_json"):
                torch.autograd._add_metadata_json(key, json.dumps(value))


def _export(profile: Any, path: Path) -> None:
    result = profile.kineto_results
    if result is None or getattr(result, "trace_start_ns", lambda: 1)() == 0:
        raise ProfileError("Another profiler cancelled the recording.")
    profile.export_chrome_trace(str(path))
    # The native exporter fails silently, and turns names that are not ASCII into "unknown".
    if not path.exists() or holds(path, b'"name": "unknown"'):
        spare = path.with_suffix(".python.json")
        with suppress(Exception):
            profile.export_chrome_trace(str(spare), use_python_export=True)
            spare.replace(path)
    if not path.exists() or not path.stat().st_size:
        raise ProfileError(f"The profiler could not write {path}. Is that disk full?")


def holds(path: Path, needle: bytes) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        return text.find(needle) != -1


def _open_ranges(text: mmap.mmap) -> list[bytes]:
    """The categories of this thread's ranges that were open at the stop, where torch says."""
    categories, place = [], 0
    while (place := text.find(b'"finished": false', place + 1)) != -1:
        head = _EVENT_HEAD.match(text[max(text.rfind(b'"cat"', 0, place), 0) : place])
        if head and int(head[2]) == threading.get_native_id():
            categories.append(head[1])
    return categories


def _protect_cuda_graphs() -> None:
    """As torch.profiler does: before CUDA 12.6, tearing CUPTI down crashes graph replays."""
    inductor: Any = sys.modules.get("torch._inductor.config")
    version = tuple(map(int, re.findall(r"\d+", torch.version.cuda or "")))
    if inductor and inductor.triton.cudagraphs and version and version < (12, 6):
        os.environ["DISABLE_CUPTI_LAZY_REINIT"] = "1"
        os.environ["TEARDOWN_CUPTI"] = "0"
