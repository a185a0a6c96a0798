"""The viewer's tables. Each is a tree: a row may have a parent, into which it folds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from profmagic._analysis import flops, memory
from profmagic._analysis.kernels import OWNERLESS
from profmagic._analysis.report import Report
from profmagic._analysis.tables import Groups, Table
from profmagic._trace.interning import Interner
from profmagic._trace.model import NONE, Ints, Kind, Mask
from profmagic._views.glossary import COLUMNS


@dataclass(frozen=True)
class TreeTable:
    id: str
    columns: dict[str, str]  # The data's key, to its entry in the glossary.
    data: Table
    parent: Ints
    sorted_by: str
    # Where a slice's figures go: the row of (name,), or of the slice's whole key.
    row_of_key: dict[tuple[Any, ...], int] = field(default_factory=dict)
    rows_left_out: int = 0
    kind: Kind = Kind.OPERATOR  # Of the slices that its rows stand for.


def operators(report: Report, most_rows: int) -> TreeTable:
    digest, trace = report.digest, report.trace
    keys = ["name", "shapes", "dtypes", "calls", "self_us", "total_us"]
    keys += ["self_device_us", "device_us"] if trace.accelerators else []
    keys += ["flops_per_s"]
    by = "self_device_us" if digest.ranks_by_device_time else "self_us"
    columns = dict(zip(keys, keys, strict=True))
    return _tree("operators", columns, digest.operators, digest.operators_by_shape, by, most_rows)


def kernels(report: Report, most_rows: int) -> TreeTable:
    """A row for each operator and shape, which opens into its kernels.

    A kernel without a known operator stands alone.
    """
    table = report.digest.kernels_by_shape
    names, owners = table["name"].tolist(), table["operator"].tolist()
    inputs = list(zip(table["shapes"], table["dtypes"], strict=True))
    # Kernels of unknown length have rows of their own.
    is_timed, numbers = ~np.isnan(table["total_us"]), Interner[object]()
    has_owner = np.array([each not in OWNERLESS for each in owners], bool)
    keys = zip(owners, inputs, is_timed.tolist(), has_owner.tolist(), strict=True)
    groups = Groups.by(numbers.column(key if key[-1] else row for row, key in enumerate(keys)))
    by_shape = _summed(report, groups, has_owner[groups.first])
    tops = np.argsort(-by_shape["total_us"], kind="stable")[:most_rows]
    row_of_group = np.full(len(groups.first), NONE)
    row_of_group[tops] = np.arange(len(tops))
    parent = row_of_group[groups.of_row]
    leaves = np.flatnonzero(has_owner & (parent != NONE))[:most_rows]
    row = parent.copy()
    row[leaves] = len(tops) + np.arange(len(leaves))

    keys_shown = ["name", "shapes", "dtypes", "calls", "total_us", "flops_per_s", "launch_delay_us"]
    keys_shown += ["kind", "operator", "tensor_cores", "occupancy_percent", "grid", "block"]
    if len({*table["shapes_from"], "operator"} - {None}) > 1:
        keys_shown.append("shapes_from")
    titles = {"name": "kernel", "total_us": "kernel_us", "calls": "kernel_calls"}
    titles["shapes"] = "kernel_shapes"
    return TreeTable(
        "kernels",
        {key: titles.get(key, key) for key in keys_shown},
        {key: np.concatenate([by_shape[key][tops], table[key][leaves]]) for key in keys_shown},
        np.concatenate([np.full(len(tops), NONE), parent[leaves]]),
        "total_us",
        {(names[at], *inputs[at], owners[at]): int(row[at]) for at in np.flatnonzero(is_timed)},
        len(names) - len(leaves) - int((~has_owner[groups.first[tops]]).sum()),
        Kind.KERNEL,
    )


def _summed(report: Report, groups: Groups, has_owner: Mask) -> Table:
    """Of the kernels by shape. Each group's first is its longest."""
    table, operators = report.digest.kernels_by_shape, report.digest.operators_by_shape
    found = {key: values[groups.first] for key, values in table.items()}
    found |= {key: groups.sum(table[key]) for key in ("calls", "total_us")}
    delays = table["calls"] * np.where(np.isnan(table["launch_delay_us"]), np.nan, 1)
    delays_us = groups.sum_of_known(table["launch_delay_us"] * delays)
    found["launch_delay_us"] = delays_us / groups.sum_of_known(delays)
    found["name"] = np.where(has_owner, found["operator"], found["name"])
    # An operator's work is known even where its split among its kernels is not.
    its = zip(operators["name"], operators["shapes"], operators["dtypes"], strict=True)
    rates = dict(zip(its, operators["flops_per_s"].tolist(), strict=True))
    keys = zip(found["name"], found["shapes"], found["dtypes"], strict=True)
    of_operator = np.array([rates.get(key, np.nan) for key in keys], np.float64)
    of_kernels = flops.rate(groups.sum(table["flops"]), found["total_us"])
    found["flops_per_s"] = np.where(np.isnan(of_kernels), of_operator, of_kernels)
    for key in ("tensor_cores", "occupancy_percent", "grid", "block"):
        found[key][has_owner] = None
    return found


def live_at_peak(report: Report, curve: memory.Curve, most_rows: int) -> TreeTable:
    table = report.digest.at_peak_by_innermost_line[curve.device]
    data = {key: values[:most_rows] for key, values in table.items()}
    left_out = len(table["name"]) - len(data["name"])
    parent = np.full(len(data["name"]), NONE)
    data["source"] = data["place"]
    keys = ("name", "bytes", "purpose", "source", "module", "shapes", "blocks")
    columns = {key: f"peak_{key}" if key in ("module", "shapes") else key for key in keys}
    return TreeTable("peak", columns, data, parent, "bytes", {}, left_out)


def _tree(
    id: str, columns: dict[str, str], by_name: Table, by_shape: Table, by: str, most_rows: int
) -> TreeTable:
    tops = np.argsort(-by_name[by], kind="stable")[:most_rows]
    row_of_top = {key: row for row, key in enumerate(_names(by_name, tops))}
    parent = np.array([row_of_top.get(key, NONE) for key in _names(by_shape)], np.int32)
    leaves = np.argsort(-by_shape[by], kind="stable")
    leaves = leaves[parent[leaves] != NONE][:most_rows]

    def both(key: str) -> Any:
        blank = np.full(len(tops), None if by_shape[key].dtype == object else np.nan)
        return np.concatenate(
            [by_name[key][tops] if key in by_name else blank, by_shape[key][leaves]]
        )

    identity = [by_shape[key][leaves] for key in ("name", "shapes", "dtypes")]
    keys = [*zip(by_name["name"][tops]), *zip(*identity, strict=True)]
    is_timed = ~np.isnan(both("total_us"))
    return TreeTable(
        id,
        columns,
        {key: both(key) for key in columns},
        np.concatenate([np.full(len(tops), NONE), parent[leaves]]),
        by,
        {key: row for row, key in enumerate(keys) if is_timed[row]},
        len(by_shape["name"]) - len(leaves),
    )


def _names(table: Table, rows: Ints | slice = slice(None)) -> Iterator[tuple[str, bool]]:
    return zip(table["name"][rows], np.isnan(table["total_us"][rows]).tolist(), strict=True)


def content(table: TreeTable, strings: Interner[str], row_of_sort: Ints) -> dict[str, Any]:
    columns: list[dict[str, Any]] = []
    for key, entry in table.columns.items():
        values = table.data[key]
        if values.dtype == object:
            words = ({True: "yes", False: "no"}.get(each, each) for each in values)
            values = np.array([NONE if each is None else strings[each] for each in words], np.int32)
            is_known = values != NONE
        else:
            is_known = ~np.isnan(values)
        # Device times stay, to read "not recorded".
        if is_known.any() or not columns or COLUMNS[entry].sums:
            columns.append({"key": key, **COLUMNS[entry]._asdict(), "values": values})
    return {
        "id": table.id,
        "columns": columns,
        "parent": table.parent,
        "sortedBy": table.sorted_by,
        "rowOfSort": row_of_sort,
        "followsRange": table.kind in (Kind.OPERATOR, Kind.KERNEL) and len(row_of_sort) > 0,
        "rowsLeftOut": table.rows_left_out,
    }
