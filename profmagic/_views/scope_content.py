"""The viewer's listing of the cell, and its tree of modules."""

from __future__ import annotations

from typing import Any

import numpy as np

from profmagic._analysis.modules import parent_rows
from profmagic._analysis.report import Report
from profmagic._trace.context import source_lines
from profmagic._trace.locations import Location
from profmagic._trace.model import NONE, Kind
from profmagic._views.table_content import TreeTable

_MOST_LINES, _MOST_LINE_CHARACTERS = 2000, 300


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


def modules(report: Report, most_rows: int) -> TreeTable:
    table = report.digest.modules
    # Parents must come before their children.
    order = np.argsort([path.count(".") for path in table["module"]], kind="stable")[:most_rows]
    data = {key: values[order] for key, values in table.items()}
    paths = data["module"].tolist()
    parent = parent_rows(paths)
    data["module"] = np.array(
        [
            path if up == NONE else path[len(paths[up]) + 1 :]
            for path, up in zip(paths, parent, strict=True)
        ],
        object,
    )
    keys = ["module", "type", "calls", "forward_us", "backward_us"]
    if report.trace.accelerators:
        keys += ["forward_device_us", "backward_device_us"]
    columns = {key: key for key in (*keys, "allocated_bytes", "at_peak_bytes")}
    return TreeTable(
        "modules",
        columns | {"calls": "module_calls"},
        data,
        parent,
        "forward_device_us" if ranks_modules_by_device(report) else "forward_us",
        {(path,): row for row, path in enumerate(paths)},
        len(table["module"]) - len(paths),
        Kind.MODULE,
    )
