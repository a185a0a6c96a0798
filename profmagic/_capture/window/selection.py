"""Chooses what a run consists of, from all that was recorded."""

from __future__ import annotations

from statistics import median

from profmagic._capture.steps.candidates import Candidate
from profmagic._capture.steps.schedule import Phase, Schedule
from profmagic._capture.window.controller import Controller
from profmagic._capture.window.keeping import Keeper, Selection
from profmagic._capture.window.recorder import Segment
from profmagic._capture.window.tally import MarkedStep
from profmagic._trace.facts import RecordedStep


def choose(controller: Controller) -> Selection:
    """The best candidate that has something to show, else the whole cell."""
    finder, tallies, keeper = controller.finder, controller.tallies, controller.keeper
    segments, schedule = controller.recorder.segments, controller.schedule
    stopped = {
        each: steps
        for each in finder.candidates.established()
        if (steps := [step for step in tallies[each].recorded if step.end.segment < len(segments)])
    }
    idle = None
    while candidate := finder.best(list(stopped)):
        selection = _steps_of(candidate, stopped.pop(candidate), segments, schedule, keeper)
        if candidate.signal == "loop" and not tallies[candidate].has_operators:
            counts = keeper.operator_counts(selection.segments, selection.steps)
            tallies[candidate].has_operators, candidate.is_idle = any(counts), not any(counts)
            finder.candidates.rate()
        if not candidate.is_idle:
            return selection
        idle = idle or selection
    whole = _whole_cell(segments[controller.first_segment :])
    if idle and not any(keeper.operator_counts(whole.segments, whole.steps)):
        return idle
    return whole


def _whole_cell(segments: list[Segment]) -> Selection:
    first = [each for each in segments if each.stretch == segments[0].stretch]
    steps = [RecordedStep(0, first[0].first_mark, first[-1].last_mark)] if first else []
    return Selection(None, steps, first)


def _steps_of(
    candidate: Candidate,
    steps: list[MarkedStep],
    segments: list[Segment],
    schedule: Schedule,
    keeper: Keeper,
) -> Selection:
    def selected(steps: list[MarkedStep], phantoms: int = 0) -> Selection:
        held = {at for step in steps for at in range(step.begin.segment, step.end.segment + 1)}
        spans = [
            RecordedStep(step.number, step.begin.name or "", step.end.name or "") for step in steps
        ]
        return Selection(candidate, spans, [segments[at] for at in sorted(held)], phantoms)

    real = steps
    if any(step.by_break for step in steps) and not all(step.by_break for step in steps):
        # An iteration that does little more than reach its `break` is no step.
        everything = selected(steps)
        counts = keeper.operator_counts(everything.segments, everything.steps)
        pairs = list(zip(steps, counts, strict=True))
        usual = median(count for step, count in pairs if not step.by_break)
        real = [step for step, count in pairs if not step.by_break or count > usual / 2]
    active = [step for step in real if schedule.phase(step.number) is Phase.ACTIVE]
    return selected(active or real, len(steps) - len(real))
