"""The cell's running totals, as of the instants at which steps begin and end."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from profmagic._capture.backends.device_clock import Stamp
from profmagic._capture.ledger.book import Book
from profmagic._capture.ledger.tree import Site
from profmagic._trace.facts import StepSignal
from profmagic._trace.ledger import Activity

_OTHER, _DATA, _COMPILING = Activity.OTHER, Activity.DATA, Activity.COMPILING


class Inputs(NamedTuple):
    """Of the outermost models."""

    calls: int = 0
    rows: int = 0


class Reading:
    """It is filled in when the log is read."""

    signal: StepSignal | None = None  # That the program gave at this instant.
    taken_ns = 0  # By Python's clock. This is known at once.
    time_ns = 0  # Since the cell began.
    program_ns = 0  # Without recording.
    work_ns = 0  # Without compiling and recording.
    step_ns = 0  # Also without what trainers do between steps.
    data_ns = 0
    aside_ns = 0  # Compiling, and what trainers do between steps.
    waits = 0  # Times that profmagic has waited for the device, and so emptied its queue.
    device_stamp: Stamp | None = None
    fetched = trained_on = 0  # Samples.
    inputs = (Inputs(), Inputs())  # Without gradients, and with them.
    memory: tuple[int | None, int | None] = (None, None)  # Allocated, and the process's.


class _Turn(NamedTuple):
    number: int
    began_ns: int
    samples: int


class Readings:
    """`fill_in` and the notes are actions for the log."""

    def __init__(self, book: Book) -> None:
        self._book = book
        self._fetched = self._trained_on = 0
        self._inputs = Reading.inputs
        # An evaluation has batches too, so they count only from a line that has fed a step.
        self._feeding: set[Site] = set()
        self._unused: dict[Site, int] = {}  # The latest comes last.
        self._turns: dict[Site, _Turn] = {}  # The latest of each `for` since the last step.
        # When each site first and last made a step.
        self._stepping: dict[StepSignal, dict[Site, tuple[int, int]]] = defaultdict(dict)

    def fill_in(self, reading: Reading) -> None:
        if reading.signal is not None:
            self._note_step(reading.signal)
        book, totals_ns = self._book, self._book.totals_ns
        reading.time_ns = book.now_ns - book.zero_ns
        reading.program_ns = book.program_ns - book.zero_ns
        reading.work_ns = reading.program_ns - totals_ns[_COMPILING]
        reading.data_ns = totals_ns[_DATA]
        reading.step_ns = totals_ns[_OTHER] + totals_ns[_DATA]
        reading.aside_ns = reading.program_ns - reading.step_ns
        reading.inputs, reading.waits = self._inputs, book.waits
        reading.fetched, reading.trained_on = self._fetched, self._trained_on

    def note_batch(self, samples: int) -> None:
        site = self._book.site
        self._fetched += samples
        unused, turn = self._unused.pop(site, 0), self._turns.get(site)
        if turn is None or turn.number != site.calls:
            if turn and self._skipped_the_model(site, turn):
                unused -= turn.samples
            turn = _Turn(site.calls, self._book.now_ns, 0)
        self._turns[site] = _Turn(turn.number, turn.began_ns, turn.samples + samples)
        self._unused[site] = unused + samples

    def note_input(self, call: tuple[int | None, bool]) -> None:
        (rows, has_gradients), inputs = call, list(self._inputs)
        before = inputs[has_gradients]
        inputs[has_gradients] = Inputs(before.calls + 1, before.rows + (rows or 0))
        self._inputs = inputs[0], inputs[1]

    def stepping_sites(self, signal: StepSignal, start_ns: int, end_ns: int) -> list[int]:
        return [
            site.index
            for site, (first_ns, last_ns) in self._stepping[signal].items()
            if site.call is not None and first_ns <= end_ns and last_ns >= start_ns
        ]

    def _skipped_the_model(self, loop: Site, turn: _Turn) -> bool:
        """As by `continue` or `break`. False unless the loop has a known line with a model."""
        lines = [each for each in self._stepping["forward"] if each.is_in_the_body_of(loop)]
        return bool(lines) and all(each.last_ns <= turn.began_ns for each in lines)

    def _note_step(self, signal: StepSignal) -> None:
        book, sites = self._book, self._stepping[signal]
        book.note_computing()
        if book.shares is None:
            time_ns = book.now_ns - book.zero_ns
            sites[book.site] = sites.get(book.site, (time_ns,))[0], time_ns
        if signal != "forward" and self._unused:
            self._feeding.add(next(reversed(self._unused)))
            self._trained_on += sum(self._unused.get(each, 0) for each in self._feeding)
            self._unused.clear()
            self._turns.clear()
