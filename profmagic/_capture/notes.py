"""Facts about how the recording went."""

from __future__ import annotations

from itertools import pairwise

from profmagic._capture.options import Options
from profmagic._capture.process.bystanders import Elsewhere
from profmagic._capture.source.cell import Cell
from profmagic._capture.steps.candidates import Candidate, Certainty
from profmagic._capture.steps.schedule import Phase, Schedule
from profmagic._capture.window.keeping import Selection
from profmagic._trace.notes import Note

_LEAST_KEPT_BYTES = 16 * 1024
_LEAST_OUTSIDE_NS = 10_000_000
_LEAST_SLOW_FIRST_STEP_NS = 1_000_000_000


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


def time_outside_steps(
    shown: Candidate, statements: list[tuple[int, int]], end_ns: int, cell: Cell
) -> Note | None:
    """`statements` holds each one's line and start."""
    outside, total_ns = {}, 0
    for (line, start_ns), (_, stop_ns) in pairwise([*statements, (0, end_ns)]):
        if not cell.is_import(line):
            total_ns += stop_ns - start_ns
            # Counting ends some time after the window, so a statement with steps counts whole.
            if stop_ns <= shown.first_ns or start_ns >= shown.last_ns:
                outside[line] = stop_ns - start_ns
    outside_ns = sum(outside.values())
    if outside_ns <= max(total_ns / 2, _LEAST_OUTSIDE_NS):
        return None
    line = max(outside, key=outside.__getitem__)
    is_setup = shown.certainty > Certainty.LOOP and line < (shown.line or line + 1)
    return Note(
        "unrecorded-work",
        "set-up" if is_setup else "outside-steps",
        share=outside_ns / total_ns,
        cell_us=total_ns / 1000,
        line=line,
        source=cell.text_of(line),
        line_us=outside[line] / 1000,
    )


def slow_first_step(selection: Selection, end_ns: int) -> Note | None:
    shown = selection.candidate
    if shown is None or selection.steps[0].number == 0:
        return None
    first_ns, whole_ns = shown.warm_ns - shown.first_ns, end_ns - shown.first_ns
    if first_ns < max(whole_ns / 2, _LEAST_SLOW_FIRST_STEP_NS):
        return None
    return Note("slow-first-step", first_us=first_ns / 1000, whole_us=whole_ns / 1000)


def work_elsewhere(work: Elsewhere) -> Note | None:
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
