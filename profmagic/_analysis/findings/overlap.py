"""One cause gives one finding, though several rules may see it."""

from __future__ import annotations

from itertools import combinations
from typing import Any

from profmagic._analysis.findings.evidence import WARNING_SHARE, Cost, Place
from profmagic._trace.notes import Note

_MOST = 0.6
_LEAST_SHARE = 0.02

# An id, and those that only describe its effects. An id may be followed by a cause.
_EXPLAINS = {
    "recompiling": ("compile-in-window", "varying-shapes"),
    "no-operators plain": ("no-operators xla", "no-operators paddle"),
    "straggler": ("exposed-communication",),
    "no-kv-cache": ("slowing-down", "varying-shapes"),
}
_ONLY_IF_THEY_SAVE = ("fusable-chains", "per-tensor-optimizer", "layout-conversions")
# Likewise, if they name the same line.
_FILLS_MEMORY = ("python-bound", "slowing-down")
_EXPLAINS_ON_ITS_LINE = {
    "host-sync": ("python-bound",),
    "memory-growth cell": _FILLS_MEMORY,
    "memory-growth piles-up": _FILLS_MEMORY,
    "not-jitted": ("python-bound",),
}


def worth_telling(notes: list[Note]) -> list[Note]:
    """A fix that pays only after another waits its turn, unless nothing else is to be changed.

    A host that has time to spare behind a busy device is as it should be.
    """
    savings: list[Any] = [note.values.get("saving") for note in notes]
    is_urgent = any(each and each.fraction > WARNING_SHARE for each in savings)
    is_urgent |= any(note.id == "cold-start" or "cost" in note.values for note in notes)
    return [
        note.with_values(is_next=not is_urgent and saving.held_up_by != "device")
        if saving and saving.later_us
        else note
        for note, saving in zip(notes, savings, strict=True)
        if note.id not in _ONLY_IF_THEY_SAVE
        or max(saving.part_us, saving.later_us or 0) >= _LEAST_SHARE * saving.step_us
    ]


def without_repeats(notes: list[Note]) -> list[Note]:
    """Of the notes with a cost in the whole cell, the earlier ones must be the more specific."""
    repeats = [other for note in notes for other in notes if _explains(note, other)]
    costed = [each for each in notes if "cost" in each.values and not _is_in(each, repeats)]
    for specific, general in combinations(costed, 2):
        if not _is_in(specific, repeats) and not _is_in(general, repeats):
            repeats += _repeated(specific, general)
    return [each for each in notes if not _is_in(each, repeats)]


def _is_in(note: Note, notes: list[Note]) -> bool:
    return any(note is each for each in notes)


def _explains(note: Note, other: Note) -> bool:
    where, other_where = (each.values.get("place", Place()).where for each in (note, other))
    table = _EXPLAINS | (_EXPLAINS_ON_ITS_LINE if where and where == other_where else {})
    return any(each in _names(other) for name in _names(note) for each in table.get(name, ()))


def _names(note: Note) -> tuple[str, str]:
    return note.id, f"{note.id} {note.cause}"


def _repeated(specific: Note, general: Note) -> list[Note]:
    """The general one if the specific one accounts for most of it, or else a mere part of it."""
    first: Cost = specific.values["cost"]
    second: Cost = general.values["cost"]
    both = (first.blamed & second.blamed).sum()
    is_as_severe = first.is_large or not second.is_large
    if both >= _MOST * second.blamed.sum() and is_as_severe and first.part_us >= second.part_us / 2:
        return [general]
    if both >= _MOST * first.blamed.sum() and (second.is_large or not first.is_large):
        return [specific]
    return []
