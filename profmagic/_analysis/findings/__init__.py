"""One small rule per finding. A rule takes the Digest and returns a Note or None.

The rules in `cell` need a ledger, and may each have several things to say.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from math import inf
from typing import Any, TypeVar

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings import (
    catalogue,
    cell,
    communication,
    host,
    kernels,
    memory,
    mistakes,
    overlap,
    recording,
    shapes,
    waiting,
)
from profmagic._analysis.findings.cell.costs import Costs
from profmagic._analysis.findings.evidence import on_timed_steps
from profmagic._trace.facts import Finding
from profmagic._trace.notes import Note

_RULES = (
    recording.no_operators,
    recording.no_device_activity,
    recording.kernels_missing,
    recording.device_times_damaged,
    recording.no_shapes,
    recording.no_memory,
    recording.compile_in_window,
    recording.lines_incomplete,
    *map(
        on_timed_steps,
        (
            waiting.host_sync,
            host.cold_start,
            host.host_operator,
            host.launch_bound,
            host.per_tensor_optimizer,
            waiting.pageable_copy,
            communication.exposed_communication,
            kernels.fusable_chains,
            kernels.layout_conversions,
            kernels.graph_copies,
            shapes.fp32_matmul,
            shapes.bf16_matmul,
            shapes.unaligned_shapes,
            shapes.varying_shapes,
        ),
    ),
    memory.out_of_memory,
    memory.graph_memory,
    *mistakes.RULES,
)
_WITHOUT_A_LEDGER = (on_timed_steps(waiting.input_bound), memory.memory_growth)
_Rule = TypeVar("_Rule", bound=Callable[..., Any])
_URGENCY = ("error", "warning", "info")


def findings(seen: Digest) -> list[Finding]:
    trace, costs = seen.trace, seen.cell and Costs(seen, seen.cell)
    notes = list(trace.notes)
    for rule in _RULES if costs else (*_RULES, *_WITHOUT_A_LEDGER):
        for note in _attempted(rule, lambda rule: filter(None, [rule(seen)])):
            # A reader knows its format best, so its note takes the place of a rule's of that id.
            if note.id == "check-failed" or not trace.is_noted(note.id):
                notes.append(note)
    if costs:
        notes = [_with_cell_saving(note, costs) for note in notes]
        for cell_rule in cell.RULES:
            notes += _attempted(cell_rule, lambda rule: rule(costs))
    notes = overlap.worth_telling(notes)
    stored = trace.run.findings if trace.run else []
    return sorted([*stored, *catalogue.worded(overlap.without_repeats(notes))], key=_rank)


def _attempted(rule: _Rule, apply: Callable[[_Rule], Iterable[Note]]) -> list[Note]:
    found = catalogue.attempted(rule.__name__.replace("_", "-"), lambda: list(apply(rule)))
    return [found] if isinstance(found, Note) else found


def _with_cell_saving(note: Note, costs: Costs) -> Note:
    """A share of the recorded steps is taken to hold for the steps like them, and no others.
    A saving in the unrecorded step has been worked out that way already."""
    history, saving = costs.cell.history, note.values.get("saving")
    if saving is None or "cell_saving_us" in note.values:
        return note
    if not saving.is_stepped:
        return note.with_values(cell_saving_us=saving.part_us)
    step_us = saving.step_us
    if not saving.is_unrecorded:
        step_us = min(history.usual_ns / 1000, step_us)
    saving_us = saving.fraction * step_us * history.steps
    share = saving_us * 1000 / max(costs.repeating_ns, 1)
    return note.with_values(cell_saving_us=saving_us, cell_share=share)


def _rank(finding: Finding) -> tuple[int, float, bool, float]:
    """By severity; then by what the cell could save; then doubts about the recording."""
    return (
        _URGENCY.index(finding.severity),
        inf if finding.cell_saving_us is None else -finding.cell_saving_us,
        finding.saving_us is not None,
        -(finding.saving_us or 0),
    )
