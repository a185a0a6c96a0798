"""The words and the severity of every finding. This is the only place that makes a Finding.

Besides its template's values, a note may have `saving_us` (in each step), `cell_saving_us`,
`place`, `span_ns` and `slice_name`, which the finding then carries. `cell_share` is the saving's
share of the part of the cell that repeats, and `is_next` says that no other fix pays sooner.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

from profmagic._analysis.findings.catalogue import (
    ascend,
    capture,
    cell,
    files,
    mistakes,
    processes,
    program,
    recording,
)
from profmagic._analysis.findings.catalogue.template import SAVING, filled
from profmagic._analysis.findings.evidence import WARNING_SHARE, Place
from profmagic._faults import Faults
from profmagic._trace.facts import Finding
from profmagic._trace.notes import Note

ENTRIES = (
    program.ENTRIES
    | mistakes.ENTRIES
    | capture.ENTRIES
    | processes.ENTRIES
    | cell.ENTRIES
    | recording.ENTRIES
    | files.ENTRIES
    | ascend.ENTRIES
)

ABOUT_THE_PROGRAM = {id for id, _ in program.ENTRIES | mistakes.ENTRIES | cell.ENTRIES}
"""The others are about the recording."""

_Result = TypeVar("_Result")


def worded(notes: Iterable[Note]) -> list[Finding]:
    found = (attempted(note.id, partial(_finding, note)) for note in notes)
    return [_finding(each) if isinstance(each, Note) else each for each in found]


def attempted(name: str, check: Callable[[], _Result]) -> _Result | Note:
    """The check's result, or a note that it failed: a fault costs one finding, not the output."""
    faults = Faults()
    with faults:
        return check()
    return Note("check-failed", check=name, fault=faults.caught[0].summary)


def _finding(note: Note) -> Finding:
    severity, title, evidence, fix = ENTRIES[note.id, note.cause]
    values = dict(note.values)
    if severity == "by saving":
        saving = values["saving"]
        share = min(saving.fraction, values.get("cell_share", 1))
        share = saving.later_us / saving.step_us if values.get("is_next") else share
        severity = "warning" if share > WARNING_SHARE else "info"
        values["saving_us"] = saving.part_us
        evidence += SAVING
    elif severity == "by cost":
        cost = values["cost"]
        severity = "warning" if cost.is_large else "info"
        values |= {"saving": cost.saving, "cell_saving_us": cost.saving.part_us}
        evidence += SAVING
    return Finding(
        note.id,
        severity,
        filled(title, values),
        filled(evidence, values),
        filled(fix, values),
        values.get("saving_us"),
        values.get("place", Place()).line,
        values.get("span_ns"),
        values.get("slice_name"),
        values.get("place", Place()).where,
        values.get("cell_saving_us"),
    )
