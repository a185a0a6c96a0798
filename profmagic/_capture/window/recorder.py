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
from profmagic._capture.ledger.clerk import Clerk
from profmagic._capture.ledger.notes import WindowNotes
from profmagic._capture.source.modules import ModuleCalls
from profmagic._capture.source.program import Program
from profmagic._capture.window.budget import Budget, cost_of_file, release_freed_memory
from profmagic._trace.facts import MARK_PREFIX, UsedDevice

_ANCHOR_EVERY_NS = 100_000_000  # The clocks drift apart by a few parts in a million.


class Mark(NamedTuple):
    """An instant. While recording it has a name, under which the trace holds it too."""

    stretch: int  # Changes whenever recording starts or ends.
    name: str | None = None
    segment: int = -1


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
    reserved_bytes: dict[str, int]  # By device, when it stopped.
    # These are by Python's clock.
    notes: WindowNotes
    modules: ModuleCalls
    anchors: list[tuple[str, int]]  # Marks whose time is known by that clock too.


class Recorder:
    """Call `start` and `stop` with signals deferred."""

    def __init__(
        self, folder: Callable[[], Path], budget: Budget, clerk: Clerk, program: Program
    ) -> None:
        self._folder, self.budget, self.clerk, self._program = folder, budget, clerk, program
        self.backend: Backend | None = None
        self.segments: list[Segment] = []
        self.live = False
        self.own_ns = 0  # Time that the program spent waiting for us.
        self.place_in_job: tuple[int, int] | None = None  # Rank and world size.
        self.while_stopping: Callable[[], AbstractContextManager[None]] = nullcontext
        self._unnamed = Mark(0)  # It has the present stretch.
        self._anchors: list[tuple[str, int]] = []
        self._names = map(str, count())
        self._first_mark = self._last_mark = ""
        self._continues = False

    def now_ns(self) -> int:
        return perf_counter_ns() - self.own_ns

    def mark(self) -> Mark:
        """While recording, call `finish_step` first."""
        if self.backend is None or not self.live:
            return self._unnamed
        if perf_counter_ns() - self._anchors[-1][1] > _ANCHOR_EVERY_NS:
            self._put_anchor(self.backend)
        return Mark(self._unnamed.stretch, self._put_mark(self.backend), len(self.segments))

    @property
    def awaits_steps(self) -> bool:
        return self.backend is not None and self.backend.profiler.finish_step is not None

    def finish_step(self) -> int | None:
        """Waits for the work so far, if the profiler needs that. Returns how long that took."""
        if self.backend is None or self.backend.profiler.finish_step is None:
            return None
        began_ns = perf_counter_ns()
        with self.clerk.awaiting_the_device():
            self.backend.profiler.finish_step()
        return perf_counter_ns() - began_ns

    def drain(self) -> None:
        """Waits for all of the program's work. A recording must stop before the program goes on."""
        if (backend := self.backend) is None:
            return
        if self.live and not self._last_mark:
            self.finish_step()
            self._last_mark = self._put_mark(backend)
        with self.clerk.awaiting_the_device():
            backend.devices.synchronize()

    def start(self, spent_bytes: int, continues: bool) -> None:
        """`continues` says that the program has stood still since the last stop."""
        backend = self.backend
        assert backend is not None
        if self.segments:
            self.drain()
        else:  # What is queued is not this program's.
            backend.devices.synchronize()
        backend.devices.note_allocations()
        backend.profiler.start(continues)
        self.live, self._continues = True, continues
        backend.calls.log_modules(True)
        self._unnamed = Mark(self.segments[-1].stretch if continues else self._unnamed.stretch + 1)
        self.place_in_job = backend.place_in_job() or self.place_in_job
        self.budget.watch(spent_bytes)
        self._put_anchor(backend)
        self.clerk.follower.begin_notes()
        self._first_mark, self._last_mark = self._put_mark(backend), ""

    def stop(self) -> None:
        backend = self.backend
        assert backend is not None
        stretch, index = self._unnamed.stretch, len(self.segments)
        self.budget.rest()
        try:
            self.drain()
        finally:
            self.live, self._unnamed = False, Mark(stretch + 1)
        notes = self.clerk.follower.take_notes()
        self._put_anchor(backend)
        anchors, self._anchors = self._anchors, []
        backend.calls.log_modules(False)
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
            self._last_mark,
            export.cost_bytes or cost_of_file(path),
            export,
            backend.devices.used_since_noted(),
            backend.devices.reserved_bytes(),
            notes,
            log.take(self._program.variables()) if log else ModuleCalls(),
            anchors,
        )
        self.segments.append(segment)
        self.budget.learn(segment.cost_bytes)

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
