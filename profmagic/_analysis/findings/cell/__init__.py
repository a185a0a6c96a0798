"""Rules about the whole cell. Each takes the cell's Costs, and yields its notes."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from profmagic._analysis.findings.cell import compiling, data, detours, leaks, pace, python
from profmagic._analysis.findings.cell.costs import Costs
from profmagic._trace.notes import Note

# Where two blame the same time, the earlier one's finding stays.
RULES: tuple[Callable[[Costs], Iterator[Note]], ...] = (
    compiling.recompiling,
    data.input_bound,
    leaks.memory_growth,
    pace.slowing_down,
    detours.chores,
    python.python_bound,
    detours.stalls,
    detours.time_outside_steps,
    pace.slow_first_step,
    pace.steps_not_typical,
    pace.no_steps,
    python.lines_incomplete,
)
