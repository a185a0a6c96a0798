"""The record of a whole cell: every step, the user's own lines, memory and load.

It is stored beside the trace files. Times are nanoseconds of the host's clock, and instants count
from the cell's start. What is unknown is None.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import Literal

from msgspec import Struct

LEDGER = "ledger.json.gz"

MOST_STEP_ROWS = 10_000
"""Past this, neighbouring steps share a row."""

NO_SITE = -1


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
    first_line: int
    text: list[str]  # From that line on. Empty if the source was not at hand.


class Site(Struct, frozen=True, array_like=True):
    """A statement, as reached by one chain of calls. A caller comes before the sites it calls."""

    caller: int  # The statement that called this one's function, or NO_SITE.
    function: int
    line: int
    last_line: int  # With the blocks inside it.
    is_loop: bool
    calls: int | None  # A loop's header counts each turn. None if some were not counted.
    entries: int  # How often it was seen to begin. For a loop, those are its passes.
    self_ns: int  # Without the user's other statements, and without profmagic's own time.
    estimated_ns: int  # Of that, its share of a time in which lines were not being followed.
    idle_ns: int  # Of that, what the thread spent off the CPU: asleep, or waiting.
    first_ns: int  # When it was first and last seen to run.
    last_ns: int


class Ticks(Struct, frozen=True):
    """What was under way at evenly spaced instants, so that any span can be explained."""

    every_ns: int  # The first is at 0.
    sites: list[int]
    activities: list[Activity]


class StepRow(Struct, frozen=True, array_like=True):
    """One step, or several neighbours. Durations and samples are sums."""

    number: int  # Of the first.
    count: int
    start_ns: int
    end_ns: int
    duration_ns: int  # Without compiling, recording, and what is done between steps.
    data_ns: int  # Of that, the wait for data.
    longest_ns: int  # Of a single step.
    device_ns: int | None  # The duration by the accelerator's clock, which runs behind the host.
    samples: int | None
    is_disturbed: bool  # The profiler ran in it, or profmagic paused it or computed beside it.
    allocated_bytes: int | None  # On the accelerator, at the latest reading before its end.
    process_bytes: int | None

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
        )


def _sum_if_known(values: list[int | None]) -> int | None:
    return None if None in values else sum(filter(None, values))


class StepLog(Struct, frozen=True):
    meaning: str
    rows: list[StepRow]
    sites: list[int]  # The statements that make a step, such as an optimizer's. A loop has none.
    # The cell's time ahead of the first row and past the last, without compiling and recording.
    before_ns: int
    after_ns: int
    # How the host's clock relates to an accelerator that has no clock we can read. "ahead": the
    # program does not wait for it. "awaited": likewise, but the last row holds one wait for it.
    host_clock: Literal["true", "ahead", "awaited"] = "true"


class Loader(Struct, frozen=True):
    """A data loader that was iterated."""

    site: int  # The statement that fetched from it first.
    workers: int
    are_persistent: bool
    prefetched: int  # The most batches that its workers make ahead.
    passes: int
    batches: int
    wait_ns: int
    first_wait_ns: int  # Of that, the wait for each pass's first batch.


class Compilation(Struct, frozen=True, array_like=True):
    framework: str
    name: str | None  # Of the function.
    site: int
    start_ns: int
    duration_ns: int
    reason: str | None = None  # For compiling it again, in the compiler's words.


class Load(Struct, frozen=True, array_like=True):
    """A reading. Loads are means since the reading before."""

    time_ns: int
    cpu_cores: float | None  # Kept busy by the process and its children.
    gpu_share: float | None  # Of the time in which the GPU ran a kernel, of any process.
    process_bytes: int | None
    allocated_bytes: int | None


class Ledger(Struct, frozen=True, kw_only=True):
    wall_ns: int
    activity_ns: dict[Activity, int]  # Totals, without OTHER. RECORDING has the cost of lines too.
    steps: StepLog | None
    functions: list[Function]
    sites: list[Site]
    ticks: Ticks
    follows_functions: bool = True  # False: another tool had the only slot for that.
    loaders: list[Loader] = []
    compilations: list[Compilation] = []  # Only the first thousand.
    load: list[Load] = []
    cores: int | None = None  # That the process may use.
