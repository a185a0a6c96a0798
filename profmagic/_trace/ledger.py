"""The record of a whole cell: every step, the user's own lines, memory and load.

It is stored beside the trace files. Times are nanoseconds of the host's clock, and instants count
from the cell's start. What is unknown is None.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

LEDGER = "ledger.json.gz"

MOST_STEP_ROWS = 10_000
"""Past this, neighbouring steps share a row."""

NO_SITE = -1

_Int = Annotated[int, Meta(ge=-(2**53), le=2**53)]  # Exact as a float, too.


class Activity(IntEnum):
    """What a library, or profmagic, is known to be doing. Only one counts at a time: compiling and
    recording wherever they happen, saving inside an evaluation, and else the outermost."""

    OTHER = 0
    DATA = 1  # Fetching a batch.
    COMPILING = 2
    EVALUATION = 3  # This and the next two are a trainer's, between its steps.
    SAVING = 4
    LOGGING = 5
    RECORDING = 6  # The program waits for profmagic.


BETWEEN_STEPS = (Activity.EVALUATION, Activity.SAVING, Activity.LOGGING)


class Function(Struct, frozen=True):
    """One of the user's that ran, or the top level of a cell or file."""

    file: str  # CELL, another cell such as "<cell 3>", or a path.
    name: str  # Such as "Net.forward", or TOP_LEVEL.
    first_line: _Int
    text: list[str]  # From that line on. Empty if the source was not at hand.


class Site(Struct, frozen=True, array_like=True):
    """A statement, as reached by one chain of calls. A caller comes before the sites it calls."""

    caller: _Int  # The statement that called this one's function, or NO_SITE.
    function: _Int
    line: _Int
    last_line: _Int  # With the blocks inside it.
    is_loop: bool
    calls: _Int | None  # A loop's header counts each turn. None if some were not counted.
    entries: _Int  # How often it was seen to begin. For a loop, those are its passes.
    self_ns: _Int  # Without the user's other statements, and without profmagic's own time.
    estimated_ns: _Int  # Of that, its share of a time in which lines were not being followed.
    idle_ns: _Int  # Of that, what the thread spent off the CPU: asleep, or waiting.
    first_ns: _Int  # When it was first and last seen to run.
    last_ns: _Int


class Ticks(Struct, frozen=True):
    """What was under way at evenly spaced instants, so that any span can be explained."""

    every_ns: _Int  # The first is at 0.
    sites: list[int]
    activities: list[Activity]


class StepRow(Struct, frozen=True, array_like=True):
    """One step, or several neighbours. Durations and samples are sums."""

    number: _Int  # Of the first.
    count: _Int
    start_ns: _Int
    end_ns: _Int
    duration_ns: _Int  # Without compiling, recording, and what is done between steps.
    data_ns: _Int  # Of that, the wait for data.
    longest_ns: _Int  # Of a single step.
    device_ns: _Int | None  # The duration by the accelerator's clock, which runs behind the host.
    samples: _Int | None
    is_disturbed: bool  # The profiler ran in it, or profmagic paused it or computed beside it.
    allocated_bytes: _Int | None  # On the accelerator, at the latest reading before its end.
    process_bytes: _Int | None
    is_memory_new: bool = True  # Or else those two repeat the reading of an earlier row.

    @classmethod
    def of(cls, rows: Sequence[StepRow]) -> StepRow:
        """One row for neighbouring ones."""
        first, last = rows[0], rows[-1]
        return cls(
            first.number,
            sum(row.count for row in rows),
            first.start_ns,
            last.end_ns,
            sum(row.duration_ns for row in rows),
            sum(row.data_ns for row in rows),
            max(row.longest_ns for row in rows),
            _sum_if_known([row.device_ns for row in rows]),
            _sum_if_known([row.samples for row in rows]),
            any(row.is_disturbed for row in rows),
            last.allocated_bytes,
            last.process_bytes,
            any(row.is_memory_new for row in rows),
        )


def _sum_if_known(values: list[int | None]) -> int | None:
    return None if None in values else sum(filter(None, values))


class StepLog(Struct, frozen=True):
    meaning: str
    rows: list[StepRow]
    sites: list[int]  # The statements that make a step, such as an optimizer's. A loop has none.
    # The cell's time ahead of the first row and past the last, without compiling and recording.
    before_ns: _Int
    after_ns: _Int
    # How the host's clock relates to an accelerator that has no clock we can read. "ahead": the
    # program does not wait for it. "awaited": likewise, but the last row holds one wait for it.
    host_clock: Literal["true", "ahead", "awaited"] = "true"


class Loader(Struct, frozen=True):
    """A data loader that was iterated."""

    site: _Int  # The statement that fetched from it first.
    workers: _Int
    are_persistent: bool
    prefetched: _Int  # The most batches that its workers make ahead.
    passes: _Int
    batches: _Int
    wait_ns: _Int
    first_wait_ns: _Int  # Of that, the wait for each pass's first batch.
    making_ns: _Int | None = None  # What a forked worker takes for a mean batch, after its first.
    idle_ns: _Int | None = None  # Of that, sleep and I/O.

    @property
    def least_ns(self) -> float:
        """What its workers need for all its batches, or 0 if that is unknown."""
        return (self.making_ns or 0) * self.batches / max(self.workers, 1)

    @property
    def idle_wait_ns(self) -> float:
        """The part of the wait that is known to go to its workers' sleep and I/O."""
        return (self.wait_ns - self.first_wait_ns) * (self.idle_ns or 0) / (self.making_ns or 1)

    @classmethod
    def of(cls, loaders: Sequence[Loader]) -> Loader:
        """One for several that follow each other."""
        timed = [each for each in loaders if each.making_ns]
        names = ("passes", "batches", "wait_ns", "first_wait_ns")
        return structs.replace(
            loaders[0],
            are_persistent=len(loaders) == 1 and loaders[0].are_persistent,
            making_ns=sum(each.making_ns or 0 for each in timed) // len(timed) if timed else None,
            idle_ns=sum(each.idle_ns or 0 for each in timed) // len(timed) if timed else None,
            **{name: sum(getattr(each, name) for each in loaders) for name in names},
        )


class Compilation(Struct, frozen=True, array_like=True):
    framework: str
    name: str | None  # Of the function.
    site: _Int
    start_ns: _Int
    duration_ns: _Int
    reason: str | None = None  # For compiling it again, in the compiler's words.


class Load(Struct, frozen=True, array_like=True):
    """A reading. Loads are means since the reading before."""

    time_ns: _Int
    cpu_cores: float | None  # Kept busy by the process and its children.
    gpu_share: float | None  # Of the time in which the GPU ran a kernel, of any process.
    process_bytes: _Int | None
    allocated_bytes: _Int | None


class Ledger(Struct, frozen=True, kw_only=True):
    wall_ns: _Int
    activity_ns: dict[Activity, _Int]  # Totals, without OTHER. RECORDING has the cost of lines too.
    steps: StepLog | None
    functions: list[Function]
    sites: list[Site]
    ticks: Ticks
    follows_functions: bool = True  # False: another tool had the only slot for that.
    loaders: list[Loader] = []
    compilations: list[Compilation] = []  # Only the first thousand.
    load: list[Load] = []
    cores: _Int | None = None  # That the process may use.

    def source_of(self, site: Site) -> str:
        """Its first line."""
        function = self.functions[site.function]
        row = site.line - function.first_line
        return function.text[row].strip() if 0 <= row < len(function.text) else ""
