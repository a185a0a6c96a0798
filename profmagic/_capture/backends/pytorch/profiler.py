"""Starts and stops Kineto without crashing the process.

- Autograd restores the thread's state after a backward pass, so nothing is switched inside one.
- A range that opens under one recording and closes under the next writes to freed memory. So
  Python's ranges are closed at each stop, and no recording starts while a native one is open.
- A second stop, or an export after another profiler cancelled ours, crashes.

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
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from time import perf_counter_ns
from types import FrameType
from typing import Any

import torch
from torch.autograd import profiler as autograd_profiler

from profmagic._capture.backends.protocol import Export
from profmagic._capture.backends.pytorch import kept, noise
from profmagic._capture.backends.pytorch.census import Census
from profmagic._capture.options import Options
from profmagic._errors import ProfileError
from profmagic._trace.facts import UsedDevice

_NATIVE: Any = torch._C._autograd

# While one of these modules has a frame on the stack, native code has a range open.
_NATIVE_RANGE_HOLDERS = (
    "torch.autograd.function",
    "torch.autograd.profiler",
    "torch._dynamo",
    "torch._inductor",
    "torch._library",
    "torch._ops",
)
_EVENT_HEAD = re.compile(rb'"cat": "(cpu_op|user_annotation)",.*?"tid": (\d+)', re.DOTALL)


def in_backward() -> bool:
    if hasattr(torch._C, "_current_graph_task_id"):
        return bool(torch._C._current_graph_task_id() != -1)
    return _is_on_the_stack(("torch.autograd.graph",))


def in_native_range() -> bool:
    return _is_on_the_stack(_NATIVE_RANGE_HOLDERS)


def _is_on_the_stack(modules: tuple[str, ...]) -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith(modules):
            return True
        frame = frame.f_back
    return False


class Profiler:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._profile: Any = None
        self._starting_on: int | None = None
        self._while_live = ExitStack()
        self._complaints: list[str] = []
        self._stopped_in_native_range = self._unknown_range_open = False
        self._has_collected = False
        self.place_in_job: tuple[int | None, int | None] = (None, None)

    @property
    def is_live(self) -> bool:
        return self._profile is not None

    def is_starting(self) -> bool:
        return self._starting_on == threading.get_ident()

    def can_start(self) -> bool:
        self._stopped_in_native_range = self._stopped_in_native_range and in_native_range()
        return not (self._stopped_in_native_range or self._unknown_range_open)

    def start(self, device: str | None) -> None:
        options = self._options
        self._starting_on = threading.get_ident()
        try:
            with noise.log_diverted(self._complaints), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if device == "cuda":
                    _protect_cuda_graphs()
                profile = autograd_profiler.profile(
                    use_kineto=True,
                    use_device=device,
                    record_shapes=options.shapes,
                    profile_memory=options.memory,
                    with_stack=options.stack,
                )
                profile.__enter__()
        finally:
            self._starting_on = None
        self._profile = profile
        if options.memory:
            self._while_live.enter_context(noise.allocator_hushed())
        self._note_job()

    def mark(self, name: str) -> int:
        if hasattr(_NATIVE, "_record_function_with_args_enter"):
            # These bypass the dispatcher, where a tracer or a tensor mode would see them.
            enter = _NATIVE._record_function_with_args_enter
            now_ns = perf_counter_ns()  # Torch reads its clock first, then works for microseconds.
            _NATIVE._record_function_with_args_exit(enter(name))
            return now_ns
        with autograd_profiler.record_function(name):
            return perf_counter_ns()

    def stop(
        self, path: Path, used_devices: Callable[[], list[UsedDevice]], in_use: list[Any]
    ) -> Export:
        """`in_use` holds the modules and optimizers that the program was seen to call."""
        profile, self._profile = self._profile, None
        buffer_full = bool(getattr(_NATIVE, "_is_kineto_stopped", lambda: False)())
        profile.use_device = None  # Or it would synchronise the current device, used or not.
        with self._while_live, noise.log_diverted(self._complaints):
            if not getattr(torch.autograd, "_profiler_enabled", lambda: True)():
                profile.entered = False
                raise ProfileError("Something in the cell switched the profiler off.")
            self._describe_recording()
            profile.__exit__(None, None, None)
            census = self._take_census()
            for each in census.ranges:
                close_range(each)
            self._stopped_in_native_range = in_native_range()
            _export(profile, path)
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            left_open = _open_ranges(text)
            has_backward = text.find(b"autograd::engine::evaluate_function") != -1
        if not self._stopped_in_native_range:
            labels = left_open.count(b"user_annotation")
            self._unknown_range_open |= b"cpu_op" in left_open or labels > len(census.ranges)
        devices, host_tensors, tensors = [], None, None
        with suppress(RuntimeError):
            devices = used_devices()
        with suppress(Exception):  # A strange tensor may cost the host's totals, but not the run.
            if self._options.memory:
                host_tensors = census.host_tensors()
                tensors = census.model_tensors(in_use)
        awaits_optimizer = has_backward and bool(census.optimizers)
        del census  # It holds every tensor that has a Python object.
        return Export(
            devices,
            host_tensors,
            tensors,
            awaits_optimizer=awaits_optimizer,
            device_buffer_full=buffer_full and bool(devices),
            kept_bytes=self._release(profile),
            log="\n".join(dict.fromkeys(self._complaints)),
        )

    def _release(self, profile: Any) -> int | None:
        """Returns the size of the tensors that only the recording still held, if that is known."""

        def release() -> None:
            profile.entered, profile.kineto_results = False, None

        if self._options.shapes and self._options.memory:
            with noise.allocator_hushed(), noise.log_diverted([]):
                return kept.bytes_freed_by(release)
        release()
        return None

    def _take_census(self) -> Census:
        if self._options.memory and not self._has_collected:
            self._has_collected = True
            gc.collect()  # Or the baseline would depend on what garbage earlier cells left.
        return Census()

    def _note_job(self) -> None:
        distributed = torch.distributed
        if distributed.is_available() and distributed.is_initialized():
            self.place_in_job = distributed.get_rank(), distributed.get_world_size()

    def _describe_recording(self) -> None:
        """Adds the keys that torch.profiler would, which other tools look for."""
        self._note_job()
        options, (rank, world_size) = self._options, self.place_in_job
        keys = {
            "record_shapes": int(options.shapes),
            "profile_memory": int(options.memory),
            "with_stack": int(options.stack),
            "distributedInfo": rank is not None and {"rank": rank, "world_size": world_size},
        }
        for key, value in keys.items():
            if value and hasattr(torch.autograd, "_add_metadata_json"):
                torch.autograd._add_metadata_json(key, json.dumps(value))

    def abandon(self) -> None:
        """In a forked child, where a real stop would call into the parent's device libraries."""
        if self._options.stack:
            sys.setprofile(None)
        with self._while_live, suppress(AttributeError, RuntimeError, TypeError):
            torch.autograd._enable_record_function(False)
            # That leaves allocations recorded. This drops the thread's profiler, unread.
            with noise.log_diverted([]), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                _NATIVE._disable_profiler_legacy(_NATIVE._ProfilerDisableOptions(True, False))
            autograd_profiler._run_on_profiler_stop()
            torch.autograd._enable_record_function(True)
        if self._profile is not None:
            self._profile.entered = False


def close_range(range_: Any) -> None:
    """Safe with no recording live, and closing twice does nothing."""
    if getattr(range_, "record", None) is not None:
        with suppress(AttributeError, RuntimeError), torch._C.DisableTorchFunction():
            torch.ops.profiler._record_function_exit._RecordFunction(range_.record)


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
