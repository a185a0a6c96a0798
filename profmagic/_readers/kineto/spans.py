"""Gives every span its true start and end."""

from __future__ import annotations

import numpy as np

from profmagic._readers.draft import Table
from profmagic._trace.model import Ints, Mask

# Farther than this from the next event, a time of 0 is a fault and not a start.
_LOST_TIME_GAP_NS = 3600 * 10**9


def close_pairs(spans: Table, edges: Table, begins: Mask, thread_of_track: Ints) -> None:
    """Sets the durations of spans that were written as a begin and an end event.

    `begins` says which event types are begin events.
    """
    is_begin = begins[edges["type"]]
    if not is_begin.any():
        return
    span_row = np.full(len(is_begin), -1)
    span_row[is_begin & edges["is_span"]] = np.flatnonzero(begins[spans["type"]])
    thread = thread_of_track[edges["track"]]
    order = np.lexsort((edges["time_ns"], thread))  # Ties stay in the file's order.
    # A begin and its end are neighbours among the edges of their thread and level.
    level = np.cumsum(np.where(is_begin[order], 1, -1)) + ~is_begin[order]
    by_level = np.lexsort((level, thread[order]))
    order, level = order[by_level], level[by_level]
    closed = np.append(
        ~is_begin[order[1:]] & (np.diff(level) == 0) & (np.diff(thread[order]) == 0), False
    )
    last_ns = max(edges["time_ns"].max(), (spans["time_ns"] + spans["duration_ns"]).max(initial=0))
    end_ns = np.where(closed, np.roll(edges["time_ns"][order], -1), last_ns)
    kept = span_row[order] != -1
    rows = span_row[order][kept]
    spans["duration_ns"][rows] = end_ns[kept] - spans["time_ns"][rows]
    spans["finished"][rows] = closed[kept]


def place_lost_times(spans: Table) -> None:
    """Moves spans whose time was lost to the start, where they do not stretch the timeline."""
    lost = spans["time_ns"] == 0
    if lost.any() and not lost.all():
        first_ns = spans["time_ns"][~lost].min()
        if first_ns > _LOST_TIME_GAP_NS:
            spans["time_ns"][lost] = first_ns
            spans["finished"][lost] = False
