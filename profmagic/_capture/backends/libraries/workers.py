"""Times the batches that the forked workers of torch's DataLoader make.

The program's waits cannot tell that: workers that only just keep up look like idle ones.
"""

from __future__ import annotations

import mmap
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter_ns, process_time_ns
from typing import Any

from profmagic._capture.process.contention import core_wait_ns

_MOST_WORKERS = 256
_starting = threading.local()


class WorkerClock:
    """Of one loader. Its workers write into memory that they share with the program."""

    def __init__(self) -> None:
        # For each worker: its time, the part of that in which it was awake, and its batches.
        self._totals = memoryview(mmap.mmap(-1, 3 * 8 * _MOST_WORKERS)).cast("q")

    def read(self) -> list[int]:
        """Those three, of all workers so far."""
        return [sum(self._totals[column::3]) for column in range(3)]

    @contextmanager
    def starting_workers(self) -> Iterator[None]:
        try:
            _starting.clock = self
            yield
        finally:
            _starting.clock = None

    def timed(self, fetch: Callable[..., Any]) -> Callable[..., Any]:
        get_worker_info = sys.modules["torch.utils.data"].get_worker_info
        is_warm = False  # A first batch may open files or fill a buffer.

        def timed_fetch(*args: Any, **kwargs: Any) -> Any:
            nonlocal is_warm
            awake_ns, began_ns = _awake_ns(), perf_counter_ns()
            try:
                batch = fetch(*args, **kwargs)
            except Exception as error:  # The worker sends its traceback, which is not about us.
                theirs = error.__traceback__ and error.__traceback__.tb_next
                BaseException.with_traceback(error, theirs)
                raise
            # A dataset may read from a loader of its own.
            if sys._getframe(1).f_code.co_name == "_worker_loop":
                at = 3 * (get_worker_info().id % _MOST_WORKERS)
                gains = perf_counter_ns() - began_ns, _awake_ns() - awake_ns, 1
                for column, gain in enumerate(gains):
                    self._totals[at + column] += gain * is_warm
                is_warm = True
            return batch

        return timed_fetch


def _awake_ns() -> int:
    """Computing, or waiting for a core to compute on."""
    return process_time_ns() + core_wait_ns()


def _after_a_fork() -> None:
    clock, _starting.clock = getattr(_starting, "clock", None), None
    fetchers = getattr(
        sys.modules.get("torch.utils.data._utils.fetch"), "_BaseDatasetFetcher", None
    )
    if clock and fetchers:
        for each in fetchers.__subclasses__():
            each.fetch = clock.timed(each.fetch)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_a_fork)
