"""One small rule per finding. A rule takes the Digest and returns a Note or None."""

from __future__ import annotations

from functools import partial
from math import inf

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings import catalogue, memory, mistakes, recording, shapes, waiting
from profmagic._trace.facts import Finding
from profmagic._trace.notes import Note

_RULES = (
    recording.no_operators,
    recording.no_device_activity,
    recording.no_shapes,
    recording.compile_in_window,
    recording.lines_incomplete,
    waiting.input_bound,
    waiting.host_sync,
    waiting.launch_bound,
    waiting.pageable_copy,
    waiting.exposed_communication,
    shapes.fp32_matmul,
    shapes.unaligned_shapes,
    shapes.varying_shapes,
    memory.memory_growth,
    memory.out_of_memory,
    *mistakes.RULES,
)
_URGENCY = ("error", "warning", "info")


def findings(seen: Digest) -> list[Finding]:
    trace = seen.trace
    notes = list(trace.notes)
    for rule in _RULES:
        note = catalogue.attempted(rule.__name__.replace("_", "-"), partial(rule, seen))
        # A reader knows its format best, so its note takes the place of a rule's with the same id.
        if note and (note.id == "check-failed" or not trace.is_noted(note.id)):
            notes.append(_with_cell_saving(note, seen))
    stored = trace.run.findings if trace.run else []
    return sorted([*stored, *catalogue.worded(notes)], key=_rank)


def _with_cell_saving(note: Note, seen: Digest) -> Note:
    """A share of the recorded steps is taken to hold for the steps like them, and no others."""
    cell, saving = seen.cell, note.values.get("saving")
    if cell is None or saving is None or "cell_saving_us" in note.values:
        return note
    if not saving.is_stepped:
        return note.with_values(cell_saving_us=saving.part_us)
    usual_us = min(cell.history.usual_ns / 1000, saving.step_us)
    return note.with_values(cell_saving_us=saving.fraction * usual_us * cell.history.steps)


def _rank(finding: Finding) -> tuple[int, float, bool, float]:
    """By severity; then by what the cell could save; then doubts about the recording."""
    return (
        _URGENCY.index(finding.severity),
        inf if finding.cell_saving_us is None else -finding.cell_saving_us,
        finding.saving_us is not None,
        -(finding.saving_us or 0),
    )
