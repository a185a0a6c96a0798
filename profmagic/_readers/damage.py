"""What every reader says about a file that was mended, cut off or partly unreadable."""

from __future__ import annotations

from dataclasses import replace

from profmagic._trace.facts import Finding
from profmagic._trace.model import Trace

REPAIRED = Finding(
    "trace-repaired",
    "info",
    "The trace was not valid JSON and was repaired",
    "The profiler wrote a quote, a control character, a stray byte or a word such as inf without "
    "escaping it. Times are unaffected.",
    "Nothing to do here. Other tools may refuse the original; Profile.export('trace.json') "
    "writes a valid copy.",
)


def noted(
    trace: Trace, *, repaired: bool, truncated: bool, lost_events: int, lost_first: str
) -> Trace:
    """`lost_first` is a sentence on what this format loses when it is cut off."""
    if repaired:
        trace = trace.with_notes(REPAIRED)
    if not truncated and not lost_events:
        return trace
    causes = ["The file ends early."] * truncated
    causes += [f"{lost_events:,} of its events could not be read."] * bool(lost_events)
    note = Finding(
        "trace-truncated",
        "warning",
        "The trace is cut off" if truncated else "Part of the trace is damaged",
        f"{' '.join(causes)} The figures cover the {len(trace.slices):,} slices that are left."
        + f" {lost_first}" * truncated,
        "Copy or download the file again. If the profiler was killed while writing, record again.",
    )
    return replace(trace, damaged=True).with_notes(note)
