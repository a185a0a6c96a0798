"""Keeps the ledger of one recording."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from msgspec.structs import replace

from profmagic._capture.backends.protocol import Devices
from profmagic._capture.ledger.follower import Follower
from profmagic._capture.ledger.readings import Reading
from profmagic._capture.ledger.steps import StepTimes
from profmagic._capture.process.load import LoadLog
from profmagic._capture.source.activities import Activities
from profmagic._capture.source.cell import Cell
from profmagic._capture.steps.candidates import Candidate
from profmagic._trace.ledger import NO_SITE, Activity, Ledger

_MOST_UNRECORDED_STEPS = 200


class Clerk:
    def __init__(self, cell: Cell | None, frame: FrameType, guarded: Callable[..., Any]) -> None:
        """The arguments are the follower's."""
        self.activities = Activities()
        self.load = LoadLog(lambda: self.steps.devices.allocated_bytes())
        self.follower = Follower(cell, frame, self.activities, guarded)
        self.steps: StepTimes = StepTimes(self.follower, self.load)
        self.activities.site = lambda: (
            site if (site := guarded(self._site)) is not None else NO_SITE
        )
        self.activities.on_samples = self.steps.note_batch
        self.activities.on_pass = self.steps.note_pass
        self.activities.on_input = self.steps.note_input
        self._end: Reading | None = None

    def close(self) -> None:
        self.follower.close()
        self.load.close()

    @contextmanager
    def awaiting_the_device(self) -> Iterator[None]:
        """That time is the program's, but no fault of the line that happens to be running."""
        log, book = self.follower.log, self.follower.book
        log.add(book.set_awaiting, True)
        try:
            yield
        finally:
            log.add(book.set_awaiting, False)

    def end(self) -> None:
        """Call while paused, as soon as the program and its work on the device have ended."""
        self._end = self.steps.read()
        self.steps.catch_up(is_last=True)
        self.steps.devices = Devices()
        self.follower.book.close()

    def unrecorded_steps_us(self, candidate: Candidate) -> list[tuple[int, float]]:
        log = self.steps.log(candidate, self._end or Reading(), False)
        rows = log.rows if log and log.host_clock == "true" else []
        return [
            (row.number, (row.duration_ns if row.device_ns is None else row.device_ns) / 1000)
            for row in rows
            if row.count == 1 and not row.is_disturbed
        ][:_MOST_UNRECORDED_STEPS]

    def ledger(self, candidate: Candidate | None) -> Ledger | None:
        """With that candidate's steps. None until the program has ended."""
        if self._end is None:
            return None
        book, activities = self.follower.book, self.activities
        functions, sites = self.follower.tree.stored(book.zero_ns)
        has_samples = activities.samples is not None
        steps = self.steps.log(candidate, self._end, has_samples) if candidate else None
        return Ledger(
            wall_ns=book.wall_ns,
            activity_ns={each: book.totals_ns[each] for each in Activity if each},
            steps=steps,
            functions=functions,
            sites=sites,
            ticks=book.ticks(),
            follows_functions=self.follower.follows_functions,
            loaders=activities.loaders(),
            compilations=[
                replace(each, start_ns=each.start_ns - book.zero_ns)
                for each in activities.compilations
            ],
            load=[
                replace(each, time_ns=min(each.time_ns - book.zero_ns, book.wall_ns))
                for each in self.load.readings
                if each.time_ns >= book.zero_ns
            ],
            cores=self.load.cores,
        )

    def _site(self) -> int:
        self.follower.note_event()
        self.follower.catch_up()
        return self.follower.book.site.index
