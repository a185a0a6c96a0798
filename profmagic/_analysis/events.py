"""Every slice as a row."""

from __future__ import annotations

import numpy as np

from profmagic._analysis.kernels import OWNERLESS, launch_columns, owners
from profmagic._analysis.operators import shape_columns, signatures
from profmagic._analysis.tables import Table, known, texts
from profmagic._trace.interning import follow
from profmagic._trace.model import DEVICE_WORK, NONE, Flag, Ints, Kind, Trace


def lane_titles(trace: Trace) -> list[str]:
    return [
        f"{lane.device} {lane.name}" if lane.role == "stream" else lane.name for lane in trace.lanes
    ]


def event_table(trace: Trace, rows: Ints | None = None) -> Table:
    """The given slices; by default all, in order of their start."""
    slices = trace.slices
    rows = np.argsort(slices.start_ns, kind="stable") if rows is None else rows
    signature, distinct = signatures(trace)
    is_work = slices.of_kind(*DEVICE_WORK)[rows]
    owner = np.where(is_work, owners(trace, rows), NONE)
    unknown = np.where(is_work & slices.flagged(Flag.UNTIMED)[rows], np.nan, 0)
    return {
        "name": texts(trace.names, slices.name[rows]),
        "kind": texts([kind.name.lower() for kind in Kind], slices.kind[rows]),
        "lane": texts(lane_titles(trace), slices.lane[rows]),
        "start_us": slices.start_ns[rows] / 1000 + unknown,
        "duration_us": slices.duration_ns[rows] / 1000 + unknown,
        "step": known(follow(trace.steps.number, trace.step_rows(rows))),
        **shape_columns(distinct, signature[rows]),
        "operator": texts([*trace.names, *OWNERLESS], owner),
        "forward": texts(trace.names, follow(slices.name, slices.forward[rows])),
        **launch_columns(trace, rows),
    }
