"""Findings about how the recording went."""

from __future__ import annotations

import traceback
from itertools import pairwise
from pathlib import Path

from msgspec import structs

from profmagic._capture.bystanders import Elsewhere
from profmagic._capture.cell import Cell
from profmagic._capture.counters import Counter, Rank
from profmagic._capture.options import Options
from profmagic._capture.outcome import Selection
from profmagic._capture.schedule import Phase, Schedule
from profmagic._trace import wording
from profmagic._trace.facts import Finding

_LEAST_KEPT_BYTES = 16 * 1024
_LEAST_OUTSIDE_NS = 10_000_000
_LEAST_SLOW_FIRST_STEP_NS = 1_000_000_000


def short_run(selection: Selection, options: Options, ended_early: bool) -> Finding | None:
    schedule, counter = options.schedule, selection.counter
    if counter is None:
        return None if ended_early else _no_steps(options)
    numbers = [step.number for step in selection.steps]
    reached = schedule.phase(numbers[0]) is Phase.ACTIVE
    if reached and (ended_early or len(numbers) >= schedule.steps_wanted):
        return None
    ran, first = counter.count - selection.phantom_steps, schedule.first_active
    cold = " Step 0 includes one-off start-up costs." if numbers[0] == 0 else ""
    title = f"Only {len(numbers)} of {schedule.steps_wanted} steps were recorded"
    return Finding(
        "short-run",
        "warning",
        title if reached else "The steps to be recorded were not reached",
        f"The cell ran {wording.counted(ran, 'step')} ({counter.meaning}), and the schedule "
        f"records from step {first}. Shown: {wording.step_numbers(numbers)}.{cold}",
        "Run more steps, choose others with --steps A:B, or say what a step is with --step-on.",
    )


def passed_over(shown: Counter, candidates: list[Counter]) -> Finding | None:
    better = next((each for each in candidates if each.rank > shown.rank and each.count), None)
    if better is None:
        return None
    return Finding(
        "short-run",
        "warning",
        "The cell's own steps were too few to record",
        f"It ran {wording.counted(better.count, 'step')} ({better.meaning}), and recording had "
        f"stopped by then. A step shown here is {shown.meaning}.",
        f"Run more steps, or use --step-on {better.signal}.",
    )


def _no_steps(options: Options) -> Finding | None:
    forced = options.step_on not in ("auto", "cell")
    if not forced and (options.step_on == "cell" or options.schedule == Schedule()):
        return None
    return Finding(
        "short-run",
        "warning" if forced else "info",
        "No step was found, so the cell was recorded whole",
        f"--step-on {options.step_on} saw no step." if forced else "The cell repeats nothing.",
        "Call profmagic.step() where a step ends, or choose another --step-on.",
    )


def time_outside_steps(
    counter: Counter, statements: list[tuple[int, int]], end_ns: int, cell: Cell
) -> Finding | None:
    """`statements` holds each one's line and start."""
    outside, total_ns = {}, 0
    for (line, start_ns), (_, stop_ns) in pairwise([*statements, (0, end_ns)]):
        if not cell.is_import(line):
            total_ns += stop_ns - start_ns
            # Counting ends some time after the window, so a statement with steps counts whole.
            if stop_ns <= counter.first_ns or start_ns >= counter.last_ns:
                outside[line] = stop_ns - start_ns
    outside_ns = sum(outside.values())
    if outside_ns <= max(total_ns / 2, _LEAST_OUTSIDE_NS):
        return None
    line = max(outside, key=outside.__getitem__)
    is_setup = counter.rank > Rank.LOOP and line < (counter.line or line + 1)
    return Finding(
        "unrecorded-work",
        "info" if is_setup else "warning",
        "Most of the cell's time lay outside any step",
        f"{outside_ns / total_ns:.0%} of the cell's {wording.duration(total_ns / 1000)} is in no "
        f"step. Line {line}, `{cell.text_of(line)}`, "
        f"took {wording.duration(outside[line] / 1000)}.",
        "To see that part, use --step-on cell, or give it a cell of its own.",
    )


def slow_first_step(selection: Selection, end_ns: int) -> Finding | None:
    counter = selection.counter
    if counter is None or selection.steps[0].number == 0:
        return None
    first_ns, whole_ns = counter.warm_ns - counter.first_ns, end_ns - counter.first_ns
    if first_ns < max(whole_ns / 2, _LEAST_SLOW_FIRST_STEP_NS):
        return None
    return Finding(
        "slow-first-step",
        "info",
        "Step 0 took longer than all the others together, and is not shown",
        f"It took {wording.duration(first_ns / 1000)} of {wording.duration(whole_ns / 1000)}. A "
        "first step pays for compiling and starting up, and in generation for the whole prompt.",
        "To see it, use --steps 0:1.",
    )


def work_elsewhere(work: Elsewhere) -> Finding | None:
    places = []
    if work.threads:
        names = ", ".join(work.threads[:3]) + ", …" * (len(work.threads) > 3)
        time = wording.duration(work.thread_seconds * 1e6)
        places.append(f"Other threads ({names}) used {time} of CPU time.")
    if work.process_seconds:
        places.append(
            f"Child processes used {wording.duration(work.process_seconds * 1e6)} of CPU time."
        )
    elif work.forks:
        places.append(f"The cell forked {work.forks} child process{'es' * (work.forks > 1)}.")
    if not places:
        return None
    return Finding(
        "unrecorded-work",
        "info",
        "Work on other threads or in child processes was not recorded",
        f"{' '.join(places)} Only the cell's own {'thread' if work.threads else 'process'} "
        "is recorded.",
        "Nothing, if that is a DataLoader or a compiler that keeps up. To see the work, run it on "
        "the cell's thread once (num_workers=0), or use profmagic.profile() inside each process.",
    )


def memory_inflated(selection: Selection) -> Finding | None:
    kept_bytes = max((each.export.kept_bytes or 0 for each in selection.segments), default=0)
    if kept_bytes < _LEAST_KEPT_BYTES:
        return None
    return Finding(
        "memory-inflated",
        "warning",
        "Recording shapes kept tensors alive",
        f"Torch's profiler held {wording.size(kept_bytes)} of tensors that the program had let go, "
        "as it does with torch.func and sparse CSR tensors. The memory shown is too high by up to "
        "that much, and a leak cannot be told from it. It was freed when recording stopped.",
        "For true memory figures, or if memory ran out, record again with --no-shapes.",
    )


def budget_reached(total_bytes: int, selection: Selection) -> Finding:
    kept = "what ran until then" if selection.counter is None else "the whole steps until then"
    return Finding(
        "budget-reached",
        "warning",
        "Recording stopped early to stay within its memory budget",
        f"The budget is {total_bytes / 1e6:,.4g} MB. The cell ran on; the figures cover {kept}.",
        "Record fewer steps, mark smaller ones with profmagic.step(), use --no-memory and "
        "--no-shapes, or raise --budget.",
    )


DEVICE_BUFFER_FULL = Finding(
    "budget-reached",
    "warning",
    "The profiler's device buffer filled up",
    "It then drops device events, so late kernels are missing and device times are too low.",
    "Record fewer steps with --active.",
)


STEPS_NOT_LOCATED = Finding(
    "steps-not-located",
    "warning",
    "The recording is shown whole, because its steps could not be located",
    "The profiler's trace lacks the marks that profmagic put at the steps' edges. The figures "
    "cover all that it holds, warm-up included, and not the cell's lines or modules.",
    "Record again. If it recurs, run %profile_doctor to check the profiler.",
)


def with_raw_data(failure: Finding, file: Path) -> Finding:
    return structs.replace(failure, evidence=f"{failure.evidence} The raw data is kept in {file}.")


def other_profiler(evidence: str) -> Finding:
    return Finding(
        "other-profiler",
        "warning",
        "Another profiler was running, so this one stood aside",
        f"{evidence} Two profilers cannot record at once.",
        "Use one at a time. Stop one that was left running with its stop(), or restart the kernel.",
    )


def backend_chosen(framework: str, loaded: list[str]) -> Finding:
    others = [each for each in loaded if each != framework]
    return Finding(
        "backend-chosen",
        "info",
        f"Recorded with the profiler of {framework}",
        f"{' and '.join(others)} {'are' if len(others) > 1 else 'is'} loaded too, and that work "
        "would not show here. The choice follows what the cell's names refer to.",
        f"If it is wrong, use {' or '.join(f'--backend {each}' for each in others)}.",
    )


def not_stopped(reason: str, counter: Counter) -> Finding:
    sure = f"loop:{counter.line}" if counter.signal == "loop" else counter.signal
    return Finding(
        "not-stopped",
        "info",
        "--stop did not end the cell",
        f"The recorded steps might only have been preparation: {reason}.",
        f"Add --step-on {sure} to stop there regardless.",
    )


def recording_failed(fault: BaseException) -> Finding:
    place = traceback.extract_tb(fault.__traceback__)[-1:]
    where = "".join(f" (in {each.name}, line {each.lineno})" for each in place)
    return Finding(
        "recording-failed",
        "error",
        "Recording failed; the cell itself was not affected",
        f"{type(fault).__name__}: {fault}{where}",
        "Run %profile_doctor to check the profiler and the disk.",
    )
