"""Modules in a compiled program, where nothing is called and each operation names its scope."""

from __future__ import annotations

from collections import defaultdict
from itertools import accumulate

import numpy as np

from profmagic._analysis.lines import device_share_unknown
from profmagic._analysis.tables import Table
from profmagic._trace.intervals import Intervals
from profmagic._trace.model import DEVICE_WORK, Flag, Trace


def scope_table(trace: Trace) -> Table:
    """With the columns of the modules' table. Each figure includes the scopes inside."""
    slices = trace.slices
    inputs_of: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for index, each in enumerate(trace.inputs):
        if each.scope:
            for path in accumulate(each.scope.path.split("."), "{}.{}".format):
                inputs_of[path][each.scope.is_backward].append(index)
    order = np.argsort(slices.inputs)
    order = order[~slices.flagged(Flag.COMPILING)[order]]
    edges = np.searchsorted(slices.inputs[order], np.arange(len(trace.inputs) + 1))
    is_on_device = slices.of_kind(*DEVICE_WORK)

    def times_us(inputs: list[int]) -> tuple[float, float]:
        rows = np.concatenate([order[:0], *(order[edges[at] : edges[at + 1]] for at in inputs)])
        host_ns = Intervals.of(slices, rows[~is_on_device[rows]]).total_ns
        return host_ns / 1000, slices.duration_ns[rows[is_on_device[rows]]].sum() / 1000

    paths = sorted(inputs_of, key=lambda path: path.split("."))
    times = np.array([list(map(times_us, inputs_of[path])) for path in paths]).reshape(-1, 2, 2)
    # The host launches a program as a whole, so none of its time belongs to a scope.
    host_us = times[..., 0] + (np.nan if trace.accelerators else 0)
    device_us = times[..., 1] + device_share_unknown(trace)
    unknown = np.full(len(times), np.nan)
    table: Table = {
        "module": np.array(paths, object),
        "type": np.full(len(times), "named scope", object),
        "calls": unknown,
        "forward_us": host_us[:, 0],
        "backward_us": host_us[:, 1],
        "forward_device_us": device_us[:, 0],
        "backward_device_us": device_us[:, 1],
        "allocated_bytes": unknown,
        "at_peak_bytes": unknown,
    }
    return {key: values[times.any(axis=(1, 2))] for key, values in table.items()}
