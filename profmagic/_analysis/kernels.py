"""Device kernels, with the operators and shapes that they ran for."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from profmagic._analysis import flops, kinds
from profmagic._analysis.operators import counted_operators, shape_columns, signatures
from profmagic._analysis.tables import Groups, Table, largest_first, texts
from profmagic._trace.interning import follow
from profmagic._trace.model import NONE, Flag, Floats, Ints, Kind, Trace
from profmagic._trace.names import short_name

# In place of an operator's name.
OWNERLESS = ("(graph replay)", "(launched before the recording)", "(no operator)")


def owners(trace: Trace, rows: Ints) -> Ints:
    """For device work: its operator's name, as an index into the names followed by OWNERLESS."""
    slices = trace.slices
    graph, before, none = range(len(trace.names), len(trace.names) + len(OWNERLESS))
    owner = follow(slices.name, slices.operator[rows])
    owner = np.where(slices.operation[rows] == NONE, owner, slices.operation[rows])
    calls_ns = slices.start_ns[slices.kind == Kind.RUNTIME]
    launched_ns = slices.start_ns[slices.launch != NONE]
    # Streams run in order: work ahead of all that has a launch was queued before recording.
    early = slices.launch[rows] == NONE
    early &= _ahead_on_its_lane(trace, rows) if len(calls_ns) and len(launched_ns) else False
    owner = np.where(owner == NONE, np.where(early, before, none), owner)
    return np.where(slices.flagged(Flag.GRAPH)[rows], graph, owner)


def _ahead_on_its_lane(trace: Trace, rows: Ints) -> NDArray[np.bool_]:
    slices = trace.slices
    launched = slices.launch != NONE
    first_ns = np.full(len(trace.lanes), np.iinfo(np.int64).max)
    np.minimum.at(first_ns, slices.lane[launched], slices.start_ns[launched])
    return np.asarray(slices.start_ns[rows] <= first_ns[slices.lane[rows]])


def launch_delays_us(trace: Trace, rows: Ints) -> Floats:
    """From the end of the launching call to the start of the work."""
    slices = trace.slices
    launch = slices.launch[rows]
    delay_ns = np.maximum(slices.start_ns[rows] - slices.end_ns[launch], 0)
    return np.where((launch == NONE) | slices.flagged(Flag.UNTIMED)[rows], np.nan, delay_ns / 1000)


def launch_columns(trace: Trace, rows: Ints) -> Table:
    config, flags = trace.slices.config[rows], trace.slices.flags[rows]
    occupancy = np.array([each.occupancy_percent for each in trace.configs] + [None], float)
    told = np.select(
        [flags & Flag.TENSOR_CORES != 0, flags & Flag.NO_TENSOR_CORES != 0], [1, 0], -1
    )
    return {
        "grid": texts([each.grid for each in trace.configs], config),
        "block": texts([each.block for each in trace.configs], config),
        "occupancy_percent": occupancy[config],
        "launch_delay_us": launch_delays_us(trace, rows),
        "tensor_cores": texts([False, True], told),
    }


def kernel_table(trace: Trace, category: Ints, by_shape: bool = False) -> Table:
    slices = trace.slices
    rows = np.flatnonzero(slices.kind == Kind.KERNEL)
    name = slices.name[rows]
    owner = owners(trace, rows)
    signature, distinct = signatures(trace)
    # Calls of unknown length get rows of their own, so that the others' figures stay true.
    is_untimed = slices.flagged(Flag.UNTIMED)[rows]
    duration_ns = np.where(is_untimed, np.nan, slices.duration_ns[rows])
    groups = Groups.by(name, is_untimed, *([owner, signature[rows]] if by_shape else []))
    names = texts(trace.names, name[groups.first])
    short = {each: short_name(each) for each in set(names)}
    table: Table = {"name": names, "short_name": np.array([short[each] for each in names], object)}
    if by_shape:
        table["operator"] = texts([*trace.names, *OWNERLESS], owner[groups.first])
        table |= shape_columns(distinct, signature[rows][groups.first])
        origins = ["kernel" if each.of_kernel else "operator" for each in trace.inputs]
        table["shapes_from"] = texts(origins, slices.inputs[rows][groups.first])
    table |= {"calls": groups.count(), "total_us": groups.sum(duration_ns) / 1000}
    if by_shape:
        work = flops.of_kernels(trace, counted_operators(trace))
        table |= flops.columns(groups, work.flops[rows], work.moved_bytes[rows], table["total_us"])
    each = launch_columns(trace, rows)
    timed = np.where(np.isnan(each["occupancy_percent"]), np.nan, np.maximum(duration_ns, 1))
    table |= {
        "grid": _common(groups, each["grid"]),
        "block": _common(groups, each["block"]),
        "occupancy_percent": groups.sum_of_known(each["occupancy_percent"] * timed)
        / groups.sum_of_known(timed),
        "launch_delay_us": groups.mean_of_known(each["launch_delay_us"]),
        "tensor_cores": each["tensor_cores"][groups.first],
        "kind": texts(kinds.NAMES, _main(groups, category[rows], slices.duration_ns[rows])),
    }
    return largest_first(table, "total_us")


def _main(groups: Groups, values: Ints, time_ns: Ints) -> Ints:
    """Each group's value with the most time."""
    parts = Groups.by(groups.of_row, values)
    found = np.zeros(len(groups.first), np.int64)
    longest_last = parts.first[np.argsort(parts.sum(time_ns), kind="stable")]
    found[groups.of_row[longest_last]] = values[longest_last]
    return found


def _common(groups: Groups, values: NDArray[Any]) -> NDArray[Any]:
    """Each group's value, or "varies"."""
    first = values[groups.first]
    return np.where(groups.sum(values != first[groups.of_row]) > 0, "varies", first)
