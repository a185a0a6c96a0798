"""The viewer's listing of the cell, and its tree of modules."""

from __future__ import annotations

from typing import Any

import numpy as np

from profmagic._analysis.modules import parent_rows
from profmagic._analysis.report import Report
from profmagic._analysis.tables import Table
from profmagic._trace.context import source_lines
from profmagic._trace.locations import Location
from profmagic._trace.model import NONE, Floats, Ints, Kind, Mask
from profmagic._views.pieces import Pieces
from profmagic._views.table_content import TreeTable

_MOST_LINES, _MOST_LINE_CHARACTERS = 2000, 300
_NEARLY_ALL = 0.9


def lines(report: Report) -> TreeTable:
    table = report.digest.lines
    on_device = bool(report.trace.accelerators)
    columns = {"source": "statement", "total_us": "line_us"}
    columns |= {"device_us": "line_device_us"} if on_device else {}
    columns |= {key: key for key in ("allocated_bytes", "at_peak_bytes")}
    by_device = report.digest.ranks_by_device_time and np.nansum(table["device_us"])
    by = "device_us" if by_device else "total_us"
    locations = map(Location.in_cell, table["line"].tolist(), table["source"])
    rows = {(each.title,): row for row, each in enumerate(locations)}
    return TreeTable("lines", columns, table, np.full(len(rows), NONE), by, rows, kind=Kind.LINE)


def listing(report: Report) -> dict[str, Any]:
    numbers, run = report.digest.lines["line"], report.trace.run
    if run and run.cell_source:
        source = source_lines(run.cell_source)
    else:  # An exported trace has only the statements that ran.
        known = dict(zip(numbers.tolist(), report.digest.lines["source"], strict=True))
        source = [known.get(at + 1, "") for at in range(min(max(known, default=0), _MOST_LINES))]
    source = [each[:_MOST_LINE_CHARACTERS] for each in source[:_MOST_LINES]]
    row_of_line = np.full(len(source), NONE)
    is_shown = (numbers > 0) & (numbers <= len(source))
    row_of_line[numbers[is_shown] - 1] = np.flatnonzero(is_shown)
    return {"source": source, "rowOfLine": row_of_line}


def ranks_modules_by_device(report: Report) -> bool:
    table = report.digest.modules
    is_the_limit = report.digest.ranks_by_device_time or np.isnan(table["forward_us"]).all()
    return bool(is_the_limit and np.nansum(table["forward_device_us"]))


def with_totals(table: Table) -> Table:
    """A total is unknown if either of its passes is."""
    return table | {
        f"both{end}": table[f"forward{end}"] + table[f"backward{end}"]
        for end in ("_us", "_device_us")
    }


def modules(report: Report, most_rows: int) -> TreeTable:
    table = with_totals(report.digest.modules)
    # Parents must come before their children.
    order = np.argsort([path.count(".") for path in table["module"]], kind="stable")[:most_rows]
    data = {key: values[order] for key, values in table.items()}
    on = "_device_us" if ranks_modules_by_device(report) else "_us"
    by = f"both{on}" if not np.isnan(data[f"both{on}"]).any() else f"forward{on}"
    paths = data["module"].tolist()
    kept = np.flatnonzero(~_is_only_wrapped(parent_rows(paths), data[by]))
    data = {key: values[kept] for key, values in data.items()}
    data["path"] = data["module"]
    rows = {(path,): row for row, path in enumerate(data["path"])}
    parent = parent_rows(data["path"].tolist())
    data["module"] = np.array(
        [
            path if up == NONE else path[len(data["path"][up]) + 1 :]
            for path, up in zip(data["path"], parent, strict=True)
        ],
        object,
    )
    keys = ["module", "type", "calls", "both_us", "forward_us", "backward_us"]
    if report.trace.accelerators:
        keys += ["both_device_us", "forward_device_us", "backward_device_us"]
    columns = {key: key for key in (*keys, "allocated_bytes", "at_peak_bytes", "path")}
    columns |= {"calls": "module_calls"}
    left_out = len(table["module"]) - len(paths)
    return TreeTable("modules", columns, data, parent, by, rows, left_out, Kind.MODULE)


def _is_only_wrapped(parent: Ints, time_us: Floats) -> Mask:
    """A module whose parent does little but call it needs no row. Its children's names show it."""
    children = np.bincount(parent + 1, minlength=len(parent) + 1)
    is_an_only_child = (parent != NONE) & (children[parent + 1] == 1)
    has_children = children[1:] > 0
    return np.asarray(is_an_only_child & has_children & (time_us >= _NEARLY_ALL * time_us[parent]))


def module_pieces(report: Report, table: TreeTable) -> list[Pieces] | None:
    """None for modules that are known only from their kernels' names."""
    calls, trace = with_totals(report.digest.module_calls), report.trace
    if not len(rows := calls["slice"]):
        return None
    row_of_name = np.array([table.row_of_key.get((name,), NONE) for name in trace.names])
    values = {key: calls[key] for key in table.columns if key in calls}
    values["calls"] = np.ones(len(rows))
    # A call that overlaps a range has callers that do too, so no module outweighs its parent.
    start_ns, end_ns = trace.slices.start_ns[rows], trace.slices.end_ns[rows]
    return [Pieces(row_of_name[trace.slices.name[rows]], start_ns, values, end_ns, True)]
