"""The viewer's tables. Each is a tree: a row may have a parent, into which it folds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from profmagic._analysis import memory
from profmagic._analysis.report import Report
from profmagic._analysis.tables import Table
from profmagic._trace.interning import Interner
from profmagic._trace.model import NONE, Ints, Kind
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
    digest = report.digest
    keys = ["name", "operator", "shapes", "dtypes", "calls", "total_us", "flops_per_s", "kind"]
    keys += ["tensor_cores", "occupancy_percent", "launch_delay_us", "grid", "block"]
    columns = dict(zip(keys, keys, strict=True)) | {"name": "kernel", "total_us": "kernel_us"}
    if len({*digest.kernels_by_shape["shapes_from"], "operator"} - {None}) > 1:
        columns["shapes_from"] = "shapes_from"
    tree = _tree("kernels", columns, digest.kernels, digest.kernels_by_shape, "total_us", most_rows)
    return replace(tree, kind=Kind.KERNEL)


def live_at_peak(report: Report, curve: memory.Curve, most_rows: int) -> TreeTable:
    table = report.digest.at_peak_by_innermost_line[curve.device]
    data = {key: values[:most_rows] for key, values in table.items()}
    left_out = len(table["name"]) - len(data["name"])
    parent = np.full(len(data["name"]), NONE)
    data["source"] = data["place"]
    keys = ("name", "bytes", "purpose", "source", "module", "shapes", "blocks")
    return TreeTable("peak", {key: key for key in keys}, data, parent, "bytes", {}, left_out)


def _tree(
    id: str, columns: dict[str, str], by_name: Table, by_shape: Table, by: str, most_rows: int
) -> TreeTable:
    tops = np.argsort(-by_name[by], kind="stable")[:most_rows]
    # Kernels of unknown length have rows of their own, under the same name.
    row_of_top = {key: row for row, key in enumerate(_names(by_name, tops))}
    parent = np.array([row_of_top.get(key, NONE) for key in _names(by_shape)], np.int32)
    leaves = np.argsort(-by_shape[by], kind="stable")
    leaves = leaves[parent[leaves] != NONE][:most_rows]

    def both(key: str) -> Any:
        blank = np.full(len(tops), None if by_shape[key].dtype == object else np.nan)
        return np.concatenate(
            [by_name[key][tops] if key in by_name else blank, by_shape[key][leaves]]
        )

    identity = [
        by_shape[key][leaves] for key in ("name", "shapes", "dtypes", "operator") if key in by_shape
    ]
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
