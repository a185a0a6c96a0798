"""Where the cell's time went: the parts of `account()`, with what is known inside them."""

from __future__ import annotations

import numpy as np

from profmagic._analysis.whole_cell import WholeCell
from profmagic._trace.ledger import BETWEEN_STEPS, Activity
from profmagic._trace.model import Ints
from profmagic._views.headline import Part

STEPS = Part(
    "steps", "Steps", "All the steps, without their stalls and their wait for data.", "#0072b2"
)
DATA = Part(
    "data", "Loading data", "The wait for batches. An accelerator may work meanwhile.", "#d55e00"
)
STALLS = Part(
    "stalls", "Stalls", "What some steps took beyond the others, such as to evaluate.", "#d6476b"
)
RECORDING = Part(
    "recording",
    "Profiling",
    "Starting and stopping the profiler, storing its trace, and following your lines. The shares "
    "leave it out.",
    "#c4c9cf",
)
_BEFORE = Part("before", "Before the first step", "Such as building the model.", "#56b4e9")
_BETWEEN = Part("between", "Between steps", "Your code outside the steps' own loop.", "#e69f00")
_AFTER = Part("after", "After the last step", "The rest of the cell.", "#44aa99")
RUNNING = Part("before", "Running", "Your lines, and the libraries that they call.", "#0072b2")
_OF_ACTIVITY = {
    Activity.DATA: DATA,
    Activity.EVALUATION: Part("evaluation", "Evaluation", "The trainer's evaluation.", "#cc79a7"),
    Activity.SAVING: Part("saving", "Saving", "The trainer's checkpoints.", "#117733"),
    Activity.LOGGING: Part("logging", "Logging", "The trainer's logging.", "#999933"),
    Activity.COMPILING: Part("compiling", "Compiling", "Wherever it happened.", "#8866cc"),
    Activity.RECORDING: RECORDING,
}
PARTS = (
    *(RUNNING, _BEFORE, STEPS, STALLS, DATA, _BETWEEN),
    *(_OF_ACTIVITY[each] for each in BETWEEN_STEPS),
    *(_AFTER, _OF_ACTIVITY[Activity.COMPILING], RECORDING),
)


def spent_us(cell: WholeCell, stalls_ns: float) -> dict[Part, float]:
    """The parts that took any time, in the order of PARTS. They add up to the wall time."""
    whole = [_BEFORE, STEPS, _BETWEEN, _AFTER] if len(cell.history) else [RUNNING]
    whole += [_OF_ACTIVITY[Activity.COMPILING], RECORDING]
    spent_ns = dict.fromkeys(PARTS, 0.0) | {part: cell.parts_ns[part.column] for part in whole}

    def move(time_ns: float, source: Part, target: Part) -> None:
        time_ns = min(time_ns, spent_ns[source])
        spent_ns[source] -= time_ns
        spent_ns[target] += time_ns

    move(float(cell.history.data_ns.sum()), STEPS, DATA)
    move(stalls_ns, STEPS, STALLS)
    if cell.ledger.loaders:  # Else a loop may be fetching anything.
        move(cell.time_ns(Activity.DATA), RUNNING, DATA)
    outside = _outside_steps(cell)
    for activity in BETWEEN_STEPS:
        # The total is exact. The ticks only say which part holds it.
        ticks = np.bincount(outside[cell.ticks.doing(activity)], minlength=len(PARTS))
        for at in np.flatnonzero(ticks):
            time_ns = cell.time_ns(activity) * ticks[at] / ticks.sum()
            move(time_ns, PARTS[at], _OF_ACTIVITY[activity])
    return {part: float(time_ns) / 1000 for part, time_ns in spent_ns.items() if time_ns > 0}


def part_of_ticks(cell: WholeCell) -> Ints:
    """Into PARTS. A step's wait for data counts with the step."""
    part = np.where(cell.history.in_steps, PARTS.index(STEPS), _outside_steps(cell))
    for activity, named in _OF_ACTIVITY.items():
        if named != DATA or (cell.ledger.loaders and not len(cell.history)):
            part[cell.ticks.doing(activity)] = PARTS.index(named)
    return part


def _outside_steps(cell: WholeCell) -> Ints:
    """For each tick, the part that has it unless a step does."""
    history, time_ns = cell.history, cell.ticks.time_ns
    if not len(history):
        return np.full(len(time_ns), PARTS.index(RUNNING))
    is_before = time_ns < history.start_ns[0] + history.outside_ns[0]
    return np.select(
        [is_before, time_ns >= history.end_ns[-1]],
        [PARTS.index(_BEFORE), PARTS.index(_AFTER)],
        PARTS.index(_BETWEEN),
    )
