"""Notices work on other threads and in child processes, which the profiler cannot see."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil

# Threads of these packages draw progress bars, move messages and the like.
_HOUSEKEEPERS = frozenset(
    {
        *("IPython", "asyncio", "debugpy", "google", "ipykernel", "multiprocessing", "profmagic"),
        *("pydevd", "rich", "tensorboard", "threading", "torch", "tornado", "tqdm", "wandb", "zmq"),
    }
)
_REPLICAS = "torch.nn.parallel."
_LEAST_THREAD_S = 0.001
_LEAST_SAMPLED_S = 0.03  # The system counts a living thread's or process's time in 10 ms ticks.


class Elsewhere(NamedTuple):
    threads: list[str]
    thread_seconds: float
    process_seconds: float
    forks: int
    has_replicas: bool  # Of a model, which nn.DataParallel runs on threads.


class Bystanders:
    def __init__(self) -> None:
        self.forks = 0
        self._process = psutil.Process()
        self._ended: list[tuple[str, float]] = []
        self._local = threading.local()
        self._threads_before = self._thread_seconds()
        self._children_before = self._children_seconds()
        self._excusing = self._has_replicas = False
        self._watching = threading.getprofile() is None
        if self._watching:
            threading.setprofile(self._on_new_thread)

    def close(self) -> None:
        if threading.getprofile() == self._on_new_thread:
            threading.setprofile(None)

    @contextmanager
    def excused(self) -> Iterator[None]:
        """The threads and processes that a profiler starts and waits for are not the program's."""
        forks, seconds, self._excusing = self.forks, self._ended_children_seconds(), True
        try:
            yield
        finally:
            self.forks, self._excusing = forks, False
            self._children_before += self._ended_children_seconds() - seconds

    def report(self) -> Elsewhere:
        busy = [(name, seconds) for name, seconds in self._ended if seconds >= _LEAST_THREAD_S]
        now = self._thread_seconds()
        for thread in threading.enumerate():
            seconds = now.get(thread.native_id, 0) - self._threads_before.get(thread.native_id, 0)
            if seconds >= _LEAST_SAMPLED_S and _is_the_programs(thread):
                busy.append((thread.name, seconds))
        children = self._children_seconds() - self._children_before
        return Elsewhere(
            sorted({name for name, _ in busy}),
            sum(seconds for _, seconds in busy),
            children if children >= _LEAST_SAMPLED_S else 0,
            self.forks,
            self._has_replicas,
        )

    def _on_new_thread(self, *_: object) -> None:
        sys.setprofile(None)
        thread = threading.current_thread()
        self._has_replicas |= _module_of(thread).startswith(_REPLICAS)
        if not self._excusing and _is_the_programs(thread, on_it=True):
            self._local.end = _ThreadEnd(thread.name, self._ended)

    def _thread_seconds(self) -> dict[int | None, float]:
        with suppress(psutil.Error):
            return {each.id: each.user_time + each.system_time for each in self._process.threads()}
        return {}

    def _ended_children_seconds(self) -> float:
        own = self._process.cpu_times()
        return float(own.children_user + own.children_system)

    def _children_seconds(self) -> float:
        seconds = self._ended_children_seconds()
        with suppress(psutil.Error):
            for child in self._process.children(recursive=True):
                with suppress(psutil.Error):
                    seconds += sum(child.cpu_times()[:4])
        return float(seconds)


class _ThreadEnd:
    """Notes a thread's CPU time when the thread ends and its local data is dropped."""

    def __init__(self, name: str, ended: list[tuple[str, float]]) -> None:
        self._name, self._ended, self._thread = name, ended, threading.get_ident()

    def __del__(self) -> None:
        if threading.get_ident() == self._thread:
            self._ended.append((self._name, time.thread_time()))


def threads_at_work() -> list[str]:
    """The program's, that Python would wait for before it exits. A pool's only wait for work."""
    awaited = (each for each in threading.enumerate() if not each.daemon and _is_the_programs(each))
    return [each.name for each in awaited if not _module_of(each).startswith("concurrent.")]


def _is_the_programs(thread: threading.Thread, on_it: bool = False) -> bool:
    if thread is threading.current_thread() and not on_it:
        return False
    return _module_of(thread).partition(".")[0] not in _HOUSEKEEPERS


def _module_of(thread: threading.Thread) -> str:
    work = getattr(thread, "_target", None) or getattr(thread, "function", None) or type(thread)
    return str(getattr(work, "__module__", ""))
