"""What every reader says about a file that was mended, cut off or partly unreadable."""

from __future__ import annotations

from dataclasses import replace

from profmagic._trace.model import Trace
from profmagic._trace.notes import Note

REPAIRED = Note("trace-repaired")


def noted(trace: Trace, *, repaired: bool, truncated: bool, lost_events: int) -> Trace:
    if repaired:
        trace = trace.with_notes(REPAIRED)
    if not truncated and not lost_events:
        return trace
    note = Note(
        "trace-truncated",
        "file",
        format=trace.source,
        ends_early=truncated,
        lost=lost_events,
        left=len(trace.slices),
    )
    return replace(trace, damaged=True).with_notes(note)
