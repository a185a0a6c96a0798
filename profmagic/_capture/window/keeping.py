"""What capture hands over to be stored. It reads and stores no recording itself."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from profmagic._capture.steps.candidates import Candidate
from profmagic._capture.window.recorder import Segment
from profmagic._trace.facts import RecordedStep, Status, UsedDevice
from profmagic._trace.ledger import Ledger
from profmagic._trace.notes import Note


@dataclass(frozen=True)
class Selection:
    candidate: Candidate | None  # None: the cell as a whole.
    steps: list[RecordedStep]
    segments: list[Segment]
    phantom_steps: int = 0  # Counted, but found to be no steps.


@dataclass(frozen=True, kw_only=True)
class Outcome:
    selection: Selection
    status: Status
    error: str | None
    error_line: int | None
    was_stopped: bool  # By --stop.
    meaning: str
    notes: list[Note]
    has_failed: bool  # A fault ended the recording.
    unrecorded_steps_us: list[tuple[int, float]]
    ledger: Ledger | None  # Only once the program has ended.
    core_wait_share: float | None
    versions: dict[str, str]
    place_in_job: tuple[int, int] | None  # Rank and world size.

    @property
    def devices(self) -> list[UsedDevice]:
        used = (each for segment in self.selection.segments for each in segment.devices)
        return list(dict.fromkeys(used))


class Keeper(Protocol):
    def folder(self) -> Path:
        """Where a profiler may write its file."""

    def operator_counts(self, segments: list[Segment], steps: list[RecordedStep]) -> list[int]: ...

    def keep(self, outcome: Outcome) -> None:
        """Stores it in place of any earlier one; an unfinished one while the program runs on."""

    @property
    def is_busy(self) -> bool:
        """Whether it is computing beside the program, whose steps are then slower than usual."""

    def wait_while_busy(self) -> None: ...
