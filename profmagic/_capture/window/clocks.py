"""Moves what was noted by Python's clock onto a trace's."""

from __future__ import annotations

from typing import Any

import numpy as np

from profmagic._capture.window.recorder import Segment
from profmagic._trace.context import FileContext
from profmagic._trace.interning import Interner


def context_of(segment: Segment, marks: dict[str, int]) -> FileContext:
    """`marks` holds the trace's own time of each mark."""
    anchors = [(ns, marks[name]) for name, ns in segment.anchors if name in marks]
    export = segment.export
    if not anchors or segment.first_mark not in marks or segment.last_mark not in marks:
        return FileContext([], [], [], export.tensors)
    python_ns, trace_ns = np.array(anchors, np.int64).T
    zero_ns = marks[segment.first_mark]
    span_ns = marks[segment.last_mark] - zero_ns
    since_ns = python_ns - python_ns[0]

    def moved(times_ns: list[int]) -> list[int]:
        when_ns = np.array(times_ns, np.int64) - python_ns[0]
        offset_ns = np.interp(when_ns, since_ns, trace_ns - zero_ns - since_ns).astype(np.int64)
        return list(np.maximum.accumulate(np.clip(when_ns + offset_ns, 0, span_ns)).tolist())

    def with_moved(rows: list[Any], column: int) -> list[Any]:
        times_ns = moved([row[column] for row in rows])
        pairs = zip(rows, times_ns, strict=True)
        return [(*row[:column], time_ns, *row[column + 1 :]) for row, time_ns in pairs]

    modules, names = Interner[tuple[str, str]](), segment.modules.names
    calls = [
        (modules[names[number]], start_ns, end_ns)
        for number, start_ns, end_ns in _paired(with_moved(segment.modules.events, 1), span_ns)
        if number in names
    ]
    return FileContext(
        with_moved(segment.notes.lines(), 1),
        list(modules),
        calls,
        export.tensors,
        with_moved(export.tensors_seen, 0),
        with_moved(sorted(export.freed), 0),
        padding=with_moved(export.padding, 0),
        sites=with_moved(segment.notes.sites(), 1),
    )


def _paired(events: list[tuple[int, int]], span_ns: int) -> list[tuple[int, int, int]]:
    """A call that was under way at a start or stop reaches to the recording's edge."""
    calls: list[tuple[int, int, int]] = []
    under_way: list[tuple[int, int]] = []
    for number, time_ns in events:
        if number >= 0:
            under_way.append((number, time_ns))
        elif not under_way:
            calls.append((~number, 0, time_ns))
        elif under_way[-1][0] == ~number:
            calls.append((*under_way.pop(), time_ns))
        elif any(each == ~number for each, _ in under_way):  # An interrupt skips the inner ends.
            while under_way[-1][0] != ~number:
                calls.append((*under_way.pop(), time_ns))
            calls.append((*under_way.pop(), time_ns))
    return calls + [(*each, span_ns) for each in under_way]
