"""The largest rows of each table as text, for the text summary and the static one."""

from __future__ import annotations

from typing import Any

import numpy as np

from profmagic._analysis.report import Report
from profmagic._analysis.tables import Table, records
from profmagic._trace import wording
from profmagic._trace.model import Ints
from profmagic._views.cell import lines
from profmagic._views.cell.words import CellWords
from profmagic._views.scope_content import ranks_modules_by_device

_TOP = 8

Cells = tuple[list[list[str]], list[bool]]
"""Rows, titles first, and which columns hold numbers."""


def of_the_cell(words: CellWords) -> list[Cells]:
    table = words.top_lines(_TOP)
    titles = {"place": "Line", "source": "Statement", "calls": "Calls", "self_us": "Own time"}
    titles |= {"share": "Share"} | ({"note": "Note"} if any(table["note"]) else {})
    rows, _ = _cells(table, np.arange(len(table["line"])), titles)
    return (
        [(rows, [each in ("Calls", "Own time", "Share") for each in rows[0]])] if rows[1:] else []
    )


def of_the_window(report: Report) -> list[Cells]:
    digest = report.digest
    counts, host = {"calls": "Calls"}, {"self_us": "Self host", "total_us": "Total host"}
    operator, shapes = {"name": "Operator"}, {"shapes": "Input shapes"}
    rate = {"flops_per_s": "Achieved"}
    if len(digest.kernels["name"]):
        device, kernel = {"self_device_us": "Self device"}, {"short_name": "Kernel"}
        by = "self_device_us" if digest.ranks_by_device_time else "self_us"
        found = [
            _top_rows(digest.operators, by, operator | counts | host | device),
            _top_rows(
                digest.kernels_by_shape,
                "total_us",
                kernel | shapes | counts | {"total_us": "Device time"} | rate,
            ),
        ]
    else:
        found = [
            _top_rows(digest.operators, "self_us", operator | counts | host),
            _top_rows(
                digest.operators_by_shape,
                "self_us",
                operator | shapes | counts | {"self_us": "Self host"} | rate,
            ),
        ]
    found = found if report.trace.inputs or len(digest.kernels["name"]) else found[:1]
    every = [_phases(report), _lines(report), _modules(report), *found, _at_peak(report)]
    return [table for table in every if len(table[0]) > 1]


def _phases(report: Report) -> Cells:
    table = report.digest.phases.table
    titles = {"phase": "Phase", "host_us": "Host time"}
    titles |= {"device_us": "Device time"} if report.trace.accelerators else {}
    return _cells(table, np.flatnonzero(table["host_us"]), titles)


def _lines(report: Report) -> Cells:
    """With a ledger these are the innermost lines, and else the cell's."""
    digest = report.digest
    table, place, host = (
        (lines.ranking(digest), "place", "with_hot_loops_us")
        if len(digest.trace.stays)
        else (digest.lines, "line", "total_us")
    )
    titles = {place: "Line", "source": "Statement", host: "Host time"}
    titles |= {"device_us": "Device time"} if report.trace.accelerators else {}
    cost_us = np.fmax(table[host], table["device_us"])
    costliest = np.argsort(-cost_us)[:_TOP]
    costliest = costliest[cost_us[costliest] > 0]
    order = np.sort(costliest) if place == "line" else costliest
    return _cells(table, order, titles | {"allocated_bytes": "Allocated"})


def _modules(report: Report) -> Cells:
    table = report.digest.modules
    times = {"forward_us": "Forward", "backward_us": "Backward"}
    if ranks_modules_by_device(report):
        times = {"forward_device_us": "Forward device", "backward_device_us": "Backward device"}
    costliest = np.sort(np.argsort(-np.nansum([table[each] for each in times], axis=0))[:_TOP])
    titles = {"module": "Module", "calls": "Calls", **times, "at_peak_bytes": "Held at peak"}
    return _cells(table, costliest, titles)


def _at_peak(report: Report) -> Cells:
    titles = {"name": "In use at the peak", "purpose": "For", "place": "Line", "module": "Module"}
    for curve in report.digest.curves[:1]:
        table = report.digest.at_peak_by_innermost_line[curve.device]
        return _cells(table, np.arange(len(table["bytes"]))[:_TOP], titles | {"bytes": "Size"})
    return [[]], []


def _top_rows(table: Table, by: str, titles: dict[str, str]) -> Cells:
    return _cells(table, (-table[by]).argsort(kind="stable")[:_TOP], titles)


def _cells(table: Table, order: Ints, titles: dict[str, str]) -> Cells:
    """Without the columns in which nothing is known."""
    rows = records({name: table[name][order] for name in titles})
    titles = {
        key: title for key, title in titles.items() if any(row[key] is not None for row in rows)
    }
    rows = [{key: row[key] for key in titles} for row in rows]
    cells = [[_cell_text(name, value, most=40) for name, value in row.items()] for row in rows]
    return [list(titles.values()), *cells], [table[name].dtype != object for name in titles]


def _cell_text(column: str, value: Any, most: int) -> str:
    if value is None:
        return "–"
    if column.endswith("_us"):
        return wording.duration(value)
    if column.endswith("bytes"):
        return wording.size(value)
    if column == "flops_per_s":
        return wording.rate(value)
    text = f"{value:,.0f}" if isinstance(value, int | float) else str(value)
    if column == "module" and len(text) > most:
        return "…" + text[1 - most :]
    if column == "shapes":
        text = wording.shapes(text)
    return wording.clipped(text, most + 12 if column == "source" else most)
