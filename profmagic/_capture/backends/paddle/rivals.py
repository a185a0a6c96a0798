"""The program's own Profilers.

A process has room for one native profiler, and a Profiler object keeps it for as long as it lives,
even stopped. One that is made meanwhile gets None, and fails when it starts.
"""

from __future__ import annotations

import functools
import gc
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import paddle
from paddle.base import core
from paddle.profiler import Profiler, ProfilerTarget, utils

from profmagic._capture.backends.patches import patched
from profmagic._capture.process.heap import instances_of
from profmagic._errors import ProfileError
from profmagic._trace.notes import Note

_NATIVE: Any = core


def already_running() -> Note | None:
    if not utils.in_profiler_mode():
        return None
    gc.collect()  # It may be garbage.
    if any(map(_is_running, instances_of(Profiler))):
        return Note("other-profiler", "left-running", profiler="Paddle Profiler")
    # Left by a start that failed. Paddle would open each range a second time.
    utils._is_profiler_used = False
    return None


def _is_running(profiler: Any) -> bool:
    return getattr(profiler, "record_event", None) is not None


class Slot:
    """The room for that one native profiler, which we hold only while recording."""

    def __init__(self) -> None:
        self._owed_to: list[weakref.ref[Any]] = []  # The first that is still alive has the claim.
        self._borrowed = False

    def borrow(self, targets: Iterable[ProfilerTarget]) -> Any:
        native = _create(targets)
        if native is None:
            self._owed_to = list(map(weakref.ref, _evict_idle()))
            native = _create(targets)
        if native is None:
            raise ProfileError(
                "Paddle has room for one profiler, and something else holds it. "
                "Delete that, or restart the kernel."
            )
        self._borrowed = True
        return native

    def give_back(self) -> None:
        """Call once nothing refers to the borrowed profiler."""
        owner = next(filter(None, (each() for each in self._owed_to)), None)
        self._owed_to, self._borrowed = [], False
        if owner is not None:
            owner.profiler = _create(owner.targets)

    @contextmanager
    def shared(
        self, make_way: Callable[[], bool], unpatched: Callable[[], AbstractContextManager[None]]
    ) -> Iterator[None]:
        """Has ours stopped before any other starts."""

        def wrap_init(original: Any) -> Any:
            @functools.wraps(original)
            def __init__(profiler: Any, *args: Any, **kwargs: Any) -> None:
                __tracebackhide__ = True
                with unpatched():  # It wraps the optimizers' steps for good, and would keep ours.
                    original(profiler, *args, **kwargs)
                if self._borrowed:
                    self._owed_to.append(weakref.ref(profiler))

            return __init__

        def wrap_start(original: Any) -> Any:
            @functools.wraps(original)
            def start(profiler: Any) -> None:
                __tracebackhide__ = True
                if not profiler.timer_only or profiler.emit_nvtx:
                    if not make_way():
                        raise ProfileError(
                            "A second profiler cannot start here while profmagic is recording. "
                            "Run this code without %%profile."
                        )
                    if profiler.profiler is None:
                        _evict_idle()
                        profiler.profiler = _create(profiler.targets)
                original(profiler)

            return start

        with patched(Profiler, "__init__", wrap_init), patched(Profiler, "start", wrap_start):
            yield


def _evict_idle() -> list[Any]:
    """Returns those that lost their native profiler. Their results stay usable."""
    holders = [
        each
        for each in instances_of(Profiler)
        if getattr(each, "profiler", None) is not None and not _is_running(each)
    ]
    for each in holders:
        each.profiler = None
    return holders


def _create(targets: Iterable[ProfilerTarget]) -> Any:
    options, targets = _NATIVE.ProfilerOptions(), set(targets)
    options.trace_switch = sum(1 << each.value for each in targets)
    custom = ProfilerTarget.CUSTOM_DEVICE in targets and paddle.device.get_all_custom_device_type()
    return _NATIVE._Profiler.create(options, custom or [])
