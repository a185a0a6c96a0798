"""What Kineto and torch_npu's profiler share, since both record through torch's own callbacks.

- Autograd restores the thread's state after a backward pass, so nothing is switched inside one.
- A range that opens under one recording and closes under the next writes to freed memory. So
  Python's ranges are closed at each stop, and no recording starts while a native one is open.
"""

from __future__ import annotations

import sys
import threading
import warnings
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch.autograd import profiler as autograd_profiler

from profmagic._capture.backends.patches import patched
from profmagic._capture.backends.protocol import Listener, Profiler
from profmagic._capture.backends.pytorch import logs, rivals
from profmagic._capture.backends.pytorch.ranges import Ranges, in_backward, in_native_range
from profmagic._capture.options import Options
from profmagic._trace.notes import Note

_NATIVE: Any = torch._C._autograd


def place_in_job() -> tuple[int, int] | None:
    job = torch.distributed
    is_in_one = job.is_available() and job.is_initialized()
    return (job.get_rank(), job.get_world_size()) if is_in_one else None


class TorchProfiler(Profiler):
    _listener: Listener

    def __init__(self, options: Options) -> None:
        self._options = options
        self._profile: Any = None
        self._starting_on: int | None = None
        self._ranges = Ranges()
        self._while_live = ExitStack()
        self._complaints: list[str] = []
        self._has_shapes = False  # The recording under way, or the last one.

    @abstractmethod
    def _started(self) -> Any:
        """The vendor's profiler, running."""

    def start(self, continues: bool) -> None:
        self.has_dropped_shapes = self.has_dropped_shapes and continues
        self._has_shapes = self._options.shapes and not self.has_dropped_shapes
        self._starting_on = threading.get_ident()
        try:
            self._profile = self._started()
        finally:
            self._starting_on = None
        if self._options.memory:
            self._while_live.enter_context(logs.allocator_hushed())

    def mark(self, name: str) -> int:
        return self._ranges.mark(name)

    def label(self, name: str) -> AbstractContextManager[object]:
        return self._ranges.label(name)

    def rival(self) -> Note | None:
        return rivals.already_running()

    def can_switch(self) -> bool:
        return not in_backward()

    def can_resume(self) -> bool:
        return not in_native_range()

    @contextmanager
    def attached(self, listener: Listener) -> Iterator[None]:
        self._listener = listener
        with (
            rivals.giving_way(
                listener.make_way,
                is_starting=lambda: self._starting_on == threading.get_ident(),
                is_live=lambda: self._profile is not None,
            ),
            patched(torch._C, "_swap_tensor_impl", self._letting_go),
        ):
            yield

    def _letting_go(self, swap: Any) -> Any:
        """To record shapes, torch keeps a weak reference to each input, and then cannot swap it."""

        def swap_anyway(first: Any, second: Any) -> Any:
            __tracebackhide__ = True
            try:
                return swap(first, second)
            except RuntimeError as error:
                if self._profile is None or not self._has_shapes or "weak" not in str(error):
                    raise
                # With shapes, every tensor of a model would need a restart of its own.
                self.has_dropped_shapes = True
                if not self._listener.restart():
                    self.has_dropped_shapes = False
                    raise RuntimeError(
                        f"{error}. Torch's profiler holds such a reference while it records "
                        "shapes, and cannot be stopped here. Profile this cell with --no-shapes."
                    ) from None
            return swap(first, second)

        return swap_anyway

    def _notes(self) -> list[Note]:
        lacks_shapes = self._options.shapes and not self._has_shapes
        return [Note("no-shapes", "swapped")] if lacks_shapes else []

    def abandon(self) -> None:
        if self._options.stack:
            sys.setprofile(None)
        with self._while_live, suppress(AttributeError, RuntimeError, TypeError):
            torch.autograd._enable_record_function(False)
            # That leaves allocations recorded. This drops the thread's profiler, unread.
            with logs.log_diverted([]), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                _NATIVE._disable_profiler_legacy(_NATIVE._ProfilerDisableOptions(True, False))
            autograd_profiler._run_on_profiler_stop()
            torch.autograd._enable_record_function(True)
        if self._profile is not None:  # Keeps its destructor from stopping it.
            self._profile.entered, self._profile.stopped = False, True
