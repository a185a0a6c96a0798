"""The recording's state machine: on or off, and the files that it has produced."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from time import perf_counter_ns
from typing import NamedTuple

from profmagic._capture.backends.protocol import Backend, Export
from profmagic._capture.budget import Budget, cost_of_file, release_freed_memory
from profmagic._capture.interrupts import interrupts_deferred
from profmagic._capture.lines import LineLog
from profmagic._trace.facts import MARK_PREFIX

_ANCHOR_EVERY_NS = 100_000_000  # The clocks drift apart by a few parts in a million.


class Mark(NamedTuple):
    """An instant. While recording it has a name, under which the trace holds it too."""

    clock_ns: int  # The program's own time: ours is taken out.
    stretch: int  # Changes whenever recording starts or ends.
    name: str | None = None
    segment: int = -1
    device_stamp: object | None = None


@dataclass(frozen=True)
class Segment:
    """One start and stop of the profiler. A stretch of recording is one or more of these."""

    index: int
    path: Path
    stretch: int
    continues: bool
    first_mark: str
    last_mark: str
    cost_bytes: int
    export: Export
    lines: list[tuple[int, int]]  # By Python's clock.
    anchors: list[tuple[str, int]]  # Marks whose time is known by that clock too.


class Recorder:
    def __init__(self, folder: Path, budget: Budget, lines: LineLog) -> None:
        self.backend: Backend | None = None
        self.segments: list[Segment] = []
        self.first_kept = 0  # The segments before it are another back end's.
        self.live = False
        self.stretch = 0
        self.own_ns = 0  # Time that the program spent waiting for us.
        self.while_stopping: Callable[[], AbstractContextManager[None]] = nullcontext
        self._folder = folder
        self._budget = budget
        self._lines = lines
        self._anchors: list[tuple[str, int]] = []
        self._names = map(str, count())
        self._first_mark = ""
        self._continues = False

    def now_ns(self) -> int:
        return perf_counter_ns() - self.own_ns

    def mark(self, timed: bool = False) -> Mark:
        if self.backend is None:
            return Mark(self.now_ns(), self.stretch)
        if not self.live:
            stamp = self.backend.device_stamp() if timed else None
            return Mark(self.now_ns(), self.stretch, device_stamp=stamp)
        self._finish_step(self.backend)
        if perf_counter_ns() - self._anchors[-1][1] > _ANCHOR_EVERY_NS:
            self._put_anchor(self.backend)
        return Mark(self.now_ns(), self.stretch, self._put_mark(self.backend), len(self.segments))

    def start(self, spent_bytes: int, continues: bool = False) -> bool:
        """`continues` says that the program has stood still since the last stop."""
        if self.backend is None or not self.backend.can_start():
            return False
        with interrupts_deferred():
            self.backend.synchronize()
            self.backend.start()
            self.live, self._continues = True, continues
            self.stretch = self.segments[-1].stretch if continues else self.stretch + 1
            self._budget.watch(spent_bytes)
            self._put_anchor(self.backend)
            self._lines.begin()
            self._first_mark = self._put_mark(self.backend)
        return True

    def stop(self) -> None:
        assert self.backend is not None
        with interrupts_deferred():
            stretch, index = self.stretch, len(self.segments)
            self._finish_step(self.backend)
            last_mark = self._put_mark(self.backend)
            lines = self._lines.take()
            self._put_anchor(self.backend)
            anchors, self._anchors = self._anchors, []
            self.live = False
            self.stretch += 1
            self._budget.rest()
            path = self._folder / f"segment-{index}.json"
            with self.while_stopping():
                export = self.backend.stop(path)
            release_freed_memory()
            self.segments.append(
                Segment(
                    index,
                    path,
                    stretch,
                    self._continues,
                    self._first_mark,
                    last_mark,
                    export.cost_bytes or cost_of_file(path),
                    export,
                    lines,
                    anchors,
                )
            )
            self._budget.learn(self.segments[-1].cost_bytes)

    def set_aside(self) -> None:
        self.first_kept = len(self.segments)

    def _finish_step(self, backend: Backend) -> None:
        """A wait for earlier lines' work is not the fault of the line that ends the step."""
        if backend.finish_step is None:
            return
        line = self._lines.pause()
        backend.finish_step()
        self._lines.resume(line)

    def _put_anchor(self, backend: Backend) -> None:
        """Of a few marks in a row, the quickest ties the two clocks together most closely."""
        tries = []
        for name in islice(self._names, 5):
            before_ns = perf_counter_ns()
            marked_ns = backend.mark(MARK_PREFIX + name)
            tries.append((perf_counter_ns() - before_ns, name, marked_ns))
        self._anchors.append(min(tries)[1:])

    def _put_mark(self, backend: Backend) -> str:
        name = next(self._names)
        backend.mark(MARK_PREFIX + name)
        return name
