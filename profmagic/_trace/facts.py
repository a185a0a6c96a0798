"""What is known about a recording besides its events. `run.json` stores these as they are."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from profmagic._trace.locations import Location

Severity = Literal["info", "warning", "error"]
Status = Literal["complete", "error", "interrupted", "unfinished"]
StepSignal = Literal["manual", "optimizer", "loop", "forward", "cell"]

FORMAT = 2
MANIFEST = "run.json"

PROCESS_PREFIX = "process-"
"""Starts the name of a folder, inside a run's, that holds the run of one of its processes."""

RANKS_START_WITHIN_S = 600

_WEIGHTS = {"cell": 1, "loop": 2, "forward": 2, "optimizer": 3, "manual": 3}

MARK_PREFIX = "profmagic::mark#"
"""Starts the name of an instant that profmagic put into a recording."""

WAIT = "profmagic::wait"
"""A range in which profmagic waited for the work that the program had started."""

FENCE = "profmagic_fence"
"""An empty program that profmagic queued behind that work, to learn when it is done."""

_TEXT_PREFIX = "profmagic::text#"


class Finding(Struct, frozen=True, omit_defaults=True):
    id: str
    severity: Severity
    title: str
    evidence: str
    fix: str
    # For a finding about the program: an estimate of what fixing it would save in each step.
    saving_us: float | None = None
    line: int | None = None  # Of the cell.
    span_ns: tuple[int, int] | None = None  # Where the timeline shows it.
    slice_name: str | None = None  # The slices that show it.
    where: Location | None = None  # The innermost line of the user's that explains it.
    cell_saving_us: float | None = None  # The same for the whole cell.


class TraceFile(Struct, frozen=True):
    """One stretch of recording."""

    name: str
    # Recording paused just before this file and the program stood still meanwhile.
    continues: bool
    first_mark: str
    last_mark: str
    # Tensors in host memory that predate this file and outlive it; None if not counted.
    host_baseline_bytes: int | None
    host_totals_are_whole: bool = False  # The profiler's own include those tensors.


class RecordedStep(Struct, frozen=True):
    number: int
    first_mark: str
    last_mark: str


class UsedDevice(Struct, frozen=True):
    name: str
    model: str | None = None


class Process(Struct, frozen=True):
    """A recorded process that is no notebook's kernel."""

    command: str
    script: str | None  # Its path. None: recording began only when a model was first used.
    parents: list[int] = []  # The ids of its parent process, of that one's, and so on.


class RunFacts(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    name: str
    created: str  # ISO 8601, with its offset from UTC.
    status: Status
    error: str | None = None  # How the cell failed.
    error_line: int | None = None
    was_stopped: bool = False  # By --stop.
    cell_source: str | None
    process: Process | None = None
    has_operators: bool = True
    fetch_lines: list[int] = []  # Those of the cell that only take an iterator's next item.
    options: dict[str, Any]
    versions: dict[str, str]
    devices: list[UsedDevice]  # The accelerators that the cell used.
    reserved_bytes: dict[str, int] = {}  # By their allocators, at the end of the recorded steps.
    rank: int | None = None
    world_size: int | None = None
    step_signal: StepSignal
    step_meaning: str
    steps: list[RecordedStep]
    unrecorded_steps_us: list[tuple[int, float]]  # Step number and duration.
    mean_step_us: float | None = None  # As in the ledger, for lists of runs.
    core_wait_share: float | None = None  # Of the cell's time, in which it waited for a core.
    files: list[TraceFile]
    context: str | None = None  # The file with lines, modules and tensors.
    ledger: str | None = None  # The file about the whole cell. It is written when the cell ends.
    findings: list[Finding]
    profiler_log: str = ""  # Its warnings and errors.
    faults: list[str] = []  # The tracebacks of profmagic's own.

    @property
    def weight(self) -> int:
        """Of a run's processes, the heaviest are those that train. The others only start them."""
        return _WEIGHTS[self.step_signal] if self.has_operators else 0 if self.process else -1


def run_of(folder: Path) -> Path:
    """The folder of the whole run, given that of one of its processes."""
    return folder.parent if folder.name.startswith(PROCESS_PREFIX) else folder


def facts_from_json(text: bytes) -> RunFacts:
    """Raises ValueError, worded to follow the manifest's path."""
    try:
        stored_format = msgspec.json.decode(text, type=_Versioned).format
        if stored_format > FORMAT:
            raise ValueError(
                f"has run format {stored_format}, from a newer profmagic. Upgrade to open it."
            )
        return msgspec.json.decode(text, type=RunFacts)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"is damaged ({error}). Copy the whole folder again.") from None


class _Versioned(Struct):
    format: int


def armoured(label: str) -> str:
    """A form of `label` that survives profilers, which mangle all but plain ASCII."""
    plain = label.isascii() and label.isprintable() and not set('"\\#') & set(label)
    if plain and label and not label.startswith(("profmagic::", "$", "end: ")):
        return label
    return in_hex(label)


def in_hex(label: str) -> str:
    return _TEXT_PREFIX + label.encode(errors="replace").hex()


def unarmoured(name: str) -> str:
    if not name.startswith(_TEXT_PREFIX):
        return name
    try:
        return bytes.fromhex(name.removeprefix(_TEXT_PREFIX)).decode()
    except ValueError:
        return name
