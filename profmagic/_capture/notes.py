"""Facts about how the recording went."""

from __future__ import annotations

from profmagic._capture.options import Options
from profmagic._capture.process.bystanders import Elsewhere
from profmagic._capture.steps.candidates import Candidate
from profmagic._capture.steps.schedule import Phase, Schedule
from profmagic._capture.window.keeping import Selection
from profmagic._trace.notes import Note

_LEAST_KEPT_BYTES = 16 * 1024


def short_run(selection: Selection, options: Options, ended_early: bool) -> Note | None:
    schedule, shown = options.schedule, selection.candidate
    if shown is None:
        return None if ended_early else _no_steps(options)
    numbers = [step.number for step in selection.steps]
    reached = schedule.phase(numbers[0]) is Phase.ACTIVE
    if reached and (ended_early or len(numbers) >= schedule.steps_wanted):
        return None
    return Note(
        "short-run",
        "too-few",
        reached=reached,
        recorded=len(numbers),
        wanted=schedule.steps_wanted,
        ran=shown.count - selection.phantom_steps,
        meaning=shown.meaning,
        first=schedule.first_active,
        shown=numbers,
        shows_step_0=numbers[0] == 0,
    )


def passed_over(better: Candidate, shown: Candidate) -> Note:
    return Note(
        "short-run",
        "passed-over",
        ran=better.count,
        meaning=better.meaning,
        shown_meaning=shown.meaning,
        signal=better.signal,
    )


def step_too_large(better: Candidate, shown: Candidate, budget_bytes: int) -> Note:
    return Note(
        "budget-reached",
        "step-too-large",
        budget_mb=budget_bytes / 1e6,
        meaning=better.meaning,
        shown_meaning=shown.meaning,
    )


def _no_steps(options: Options) -> Note | None:
    forced = options.step_on not in ("auto", "cell")
    if not forced and (options.step_on == "cell" or options.schedule == Schedule()):
        return None
    return Note("short-run", "signal-unseen" if forced else "no-repeats", step_on=options.step_on)


def work_elsewhere(work: Elsewhere) -> Note | None:
    if work.has_replicas:
        return Note("unrecorded-work", "replicas")
    if not (work.threads or work.process_seconds or work.forks):
        return None
    return Note(
        "unrecorded-work",
        "elsewhere",
        threads=work.threads[:3],
        more_threads=len(work.threads) > 3,
        thread_us=work.thread_seconds * 1e6,
        process_us=work.process_seconds * 1e6,
        forks=work.forks,
    )


def memory_inflated(selection: Selection) -> Note | None:
    kept_bytes = max((each.export.kept_bytes or 0 for each in selection.segments), default=0)
    if kept_bytes < _LEAST_KEPT_BYTES:
        return None
    return Note("memory-inflated", kept=kept_bytes)


def budget_reached(total_bytes: int, selection: Selection) -> Note:
    has_steps = selection.candidate is not None
    return Note("budget-reached", "memory", budget_mb=total_bytes / 1e6, has_steps=has_steps)
