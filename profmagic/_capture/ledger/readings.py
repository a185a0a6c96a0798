"""The cell's running totals, as of the instants at which steps begin and end."""

from __future__ import annotations

from collections import defaultdict

from profmagic._capture.backends.device_clock import Stamp
from profmagic._capture.ledger.book import Book
from profmagic._capture.ledger.samples import Inputs, Samples
from profmagic._capture.ledger.tree import Site
from profmagic._trace.facts import StepSignal
from profmagic._trace.ledger import Activity

_OTHER, _DATA, _COMPILING = Activity.OTHER, Activity.DATA, Activity.COMPILING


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
    fetched = trained_on = last_batch = 0  # Samples.
    inputs = (Inputs(), Inputs())  # Without gradients, and with them.
    memory: tuple[int | None, int | None] = (None, None)  # Allocated, and the process's.


class Readings:
    """`fill_in` is an action for the log."""

    def __init__(self, book: Book) -> None:
        self._book = book
        # When each site first and last made a step.
        self._stepping: dict[StepSignal, dict[Site, tuple[int, int]]] = defaultdict(dict)
        self.samples = Samples(book, self._stepping["forward"])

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
        reading.inputs, reading.waits = self.samples.inputs, book.waits
        reading.fetched, reading.trained_on = self.samples.fetched, self.samples.trained_on
        reading.last_batch = self.samples.last_batch

    def stepping_sites(self, signal: StepSignal, start_ns: int, end_ns: int) -> list[int]:
        return [
            site.index
            for site, (first_ns, last_ns) in self._stepping[signal].items()
            if site.call is not None and first_ns <= end_ns and last_ns >= start_ns
        ]

    def _note_step(self, signal: StepSignal) -> None:
        book, sites = self._book, self._stepping[signal]
        book.note_computing()
        if book.shares is None:
            time_ns = book.now_ns - book.zero_ns
            sites[book.site] = sites.get(book.site, (time_ns,))[0], time_ns
        if signal != "forward":
            self.samples.note_step()
