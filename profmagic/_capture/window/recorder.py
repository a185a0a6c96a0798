"""Starts and stops one back end's profiler, puts marks into it, and lists the files it wrote."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from time import perf_counter_ns
from typing import NamedTuple

from profmagic._capture.backends.protocol import Backend, Export
from profmagic._capture.source.lines import LineLog
from profmagic._capture.source.modules import ModuleCalls
from profmagic._capture.source.program import Program
from profmagic._capture.window.budget import Budget, cost_of_file, release_freed_memory
from profmagic._trace.facts import MARK_PREFIX, UsedDevice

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
    devices: list[UsedDevice]
    # These are by Python's clock.
    lines: list[tuple[int, int]]
    modules: ModuleCalls
    anchors: list[tuple[str, int]]  # Marks whose time is known by that clock too.


class Recorder:
    """Call `start` and `stop` with signals deferred."""

    def __init__(
        self, folder: Callable[[], Path], budget: Budget, lines: LineLog, program: Program
    ) -> None:
        self._folder, self.budget, self.lines, self._program = folder, budget, lines, program
        self.backend: Backend | None = None
        self.segments: list[Segment] = []
        self.live = False
        self.own_ns = 0  # Time that the program spent waiting for us.
        self.place_in_job: tuple[int, int] | None = None  # Rank and world size.
        self.while_stopping: Callable[[], AbstractContextManager[None]] = nullcontext
        self._stretch = 0
        self._anchors: list[tuple[str, int]] = []
        self._names = map(str, count())
        self._first_mark = ""
        self._continues = False

    def now_ns(self) -> int:
        return perf_counter_ns() - self.own_ns

    def mark(self, timed: bool) -> Mark:
        """`timed` asks for the device's time too, if the profiler is off."""
        if self.backend is None or not self.live:
            stamp = self.backend.devices.stamp() if timed and self.backend else None
            return Mark(self.now_ns(), self._stretch, device_stamp=stamp)
        self._finish_step(self.backend)
        if perf_counter_ns() - self._anchors[-1][1] > _ANCHOR_EVERY_NS:
            self._put_anchor(self.backend)
        return Mark(self.now_ns(), self._stretch, self._put_mark(self.backend), len(self.segments))

    def start(self, spent_bytes: int, continues: bool) -> None:
        """`continues` says that the program has stood still since the last stop."""
        backend = self.backend
        assert backend is not None
        backend.devices.synchronize()
        backend.devices.note_allocations()
        backend.profiler.start(continues)
        self.live, self._continues = True, continues
        backend.calls.log_modules(True)
        self._stretch = self.segments[-1].stretch if continues else self._stretch + 1
        self.place_in_job = backend.place_in_job() or self.place_in_job
        self.budget.watch(spent_bytes)
        self._put_anchor(backend)
        self.lines.begin()
        self._first_mark = self._put_mark(backend)

    def stop(self) -> None:
        backend = self.backend
        assert backend is not None
        stretch, index = self._stretch, len(self.segments)
        self.live, self._stretch = False, stretch + 1
        self.budget.rest()
        self._finish_step(backend)
        last_mark = self._put_mark(backend)
        lines = self.lines.take()
        self._put_anchor(backend)
        anchors, self._anchors = self._anchors, []
        backend.calls.log_modules(False)
        backend.devices.synchronize()
        path = self._folder() / f"segment-{index}.json"
        with self.while_stopping():
            export = backend.profiler.stop(path)
        release_freed_memory()
        self.place_in_job = backend.place_in_job() or self.place_in_job
        log = backend.calls.modules
        segment = Segment(
            index,
            path,
            stretch,
            self._continues,
            self._first_mark,
            last_mark,
            export.cost_bytes or cost_of_file(path),
            export,
            backend.devices.used_since_noted(),
            lines,
            log.take(self._program.variables()) if log else ModuleCalls(),
            anchors,
        )
        self.segments.append(segment)
        self.budget.learn(segment.cost_bytes)

    def _finish_step(self, backend: Backend) -> None:
        """A wait for earlier lines' work is not the fault of the line that ends the step."""
        if backend.profiler.finish_step is not None:
            line = self.lines.pause()
            backend.profiler.finish_step()
            self.lines.resume(line)

    def _put_anchor(self, backend: Backend) -> None:
        """Of a few marks in a row, the quickest ties the two clocks together most closely."""
        tries = []
        for name in islice(self._names, 5):
            before_ns = perf_counter_ns()
            marked_ns = backend.profiler.mark(MARK_PREFIX + name)
            tries.append((perf_counter_ns() - before_ns, name, marked_ns))
        self._anchors.append(min(tries)[1:])

    def _put_mark(self, backend: Backend) -> str:
        name = next(self._names)
        backend.profiler.mark(MARK_PREFIX + name)
        return name
