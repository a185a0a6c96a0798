"""Chooses what a run consists of, from all that was recorded."""

from __future__ import annotations

from dataclasses import dataclass, field
from statistics import median
from typing import Protocol

from profmagic._capture.counters import Counter, Step, best
from profmagic._capture.recorder import Recorder, Segment
from profmagic._capture.schedule import Phase, Schedule
from profmagic._trace.facts import RecordedStep, Status, UsedDevice
from profmagic._trace.notes import Note


@dataclass(frozen=True)
class Selection:
    counter: Counter | None  # None: the cell as a whole.
    steps: list[RecordedStep]
    segments: list[Segment]
    phantom_steps: int = 0


@dataclass(frozen=True)
class Outcome:
    selection: Selection
    status: Status
    error: str | None = None
    error_line: int | None = None
    meaning: str = ""
    notes: list[Note] = field(default_factory=list)
    unrecorded_steps_us: list[tuple[int, float]] = field(default_factory=list)
    core_wait_share: float | None = None
    versions: dict[str, str] = field(default_factory=dict)
    place_in_job: tuple[int | None, int | None] = (None, None)

    @property
    def devices(self) -> list[UsedDevice]:
        used = (each for segment in self.selection.segments for each in segment.export.devices)
        return list(dict.fromkeys(used))


class Keeper(Protocol):
    """Reads and stores recordings, which capture itself does not."""

    def operator_counts(self, segments: list[Segment], steps: list[RecordedStep]) -> list[int]: ...

    def keep(self, outcome: Outcome) -> None:
        """Stores the outcome, in place of any earlier one."""


def choose(
    candidates: list[Counter], recorder: Recorder, schedule: Schedule, keeper: Keeper
) -> Selection:
    """The best counter that has something to show, else the whole cell."""
    segments = recorder.segments
    waiting = [each for each in candidates if _stopped_steps(each, segments)]
    idle = None
    while counter := best(waiting, schedule):
        waiting.remove(counter)
        selection = _steps_of(counter, segments, schedule, keeper)
        if counter.signal != "loop" or counter.has_operators:
            return selection
        counter.has_operators = any(keeper.operator_counts(selection.segments, selection.steps))
        if counter.has_operators:
            return selection
        idle = idle or selection
    whole = whole_cell(segments[recorder.first_kept :])
    if idle and not any(keeper.operator_counts(whole.segments, whole.steps)):
        return idle
    return whole


def whole_cell(segments: list[Segment]) -> Selection:
    first = [each for each in segments if each.stretch == segments[0].stretch]
    steps = [RecordedStep(0, first[0].first_mark, first[-1].last_mark)] if first else []
    return Selection(None, steps, first)


def _stopped_steps(counter: Counter, segments: list[Segment]) -> list[Step]:
    return [step for step in counter.recorded if step.end.segment < len(segments)]


def _steps_of(
    counter: Counter, segments: list[Segment], schedule: Schedule, keeper: Keeper
) -> Selection:
    def selected(steps: list[Step], phantoms: int = 0) -> Selection:
        held = {
            index for step in steps for index in range(step.begin.segment, step.end.segment + 1)
        }
        spans = [
            RecordedStep(step.number, step.begin.name or "", step.end.name or "") for step in steps
        ]
        return Selection(counter, spans, [segments[index] for index in sorted(held)], phantoms)

    steps = real = _stopped_steps(counter, segments)
    if any(step.left_early for step in steps) and not all(step.left_early for step in steps):
        # An iteration that only finds it is time to leave is no step.
        everything = selected(steps)
        counts = keeper.operator_counts(everything.segments, everything.steps)
        pairs = list(zip(steps, counts, strict=True))
        usual = median(count for step, count in pairs if not step.left_early)
        real = [step for step, count in pairs if not step.left_early or count > usual / 2]
    active = [step for step in real if schedule.phase(step.number) is Phase.ACTIVE]
    return selected(active or real, len(steps) - len(real))
