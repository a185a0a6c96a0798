"""Plain text, for a terminal and as every output's fallback."""

from __future__ import annotations

import re
import textwrap
from typing import Any

import numpy as np

from profmagic._analysis.report import Report
from profmagic._analysis.tables import Table, records
from profmagic._trace import wording
from profmagic._trace.model import Ints
from profmagic._views import headline

_WIDTH = 100
_TOP = 8
_MOST_OTHERS = 10
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


_Cells = tuple[list[list[str]], list[bool]]
"""Rows, titles first, and which columns hold numbers."""


def profile_text(report: Report) -> str:
    head = f"{headline.title(report)}: {headline.verdict(report)}"
    blocks = [
        [head, *(f"  {label:<13} {value}" for label, value in facts(report))],
        _findings(report),
        [note] if (note := sums_note(report)) else [],
        *(aligned(*table) for table in tables(report)),
        _others(report),
    ]
    return paragraphs(blocks)


def paragraphs(blocks: list[list[str]]) -> str:
    lines = (map(_inert, block) for block in blocks if block)
    return headline.printable("\n\n".join("\n".join(each) for each in lines))


def _inert(text: str) -> str:
    """Names come from files, and must not reach a terminal as escape sequences."""
    return _CONTROL.sub("�", text)


def sums_note(report: Report) -> str:
    count = len(report.trace.steps)
    covers = f"the {count:,} recorded steps" if report.trace.run else "the whole file"
    return f"Times, calls and allocations below are sums over {covers}." if count > 1 else ""


def facts(report: Report) -> list[tuple[str, str]]:
    found = [
        (figure.label, f"{figure.value} ({figure.detail})" if figure.detail else figure.value)
        for figure in headline.key_figures(report)
    ]
    shares = (f"{part.label} {share:.0%}" for part, share in headline.shares(report))
    held = (
        f"{part.label} {wording.size(level[0])}"
        for curve in report.digest.curves[:1]
        for part, level in headline.memory_parts(report, curve, curve.rows[[curve.peak]])
    )
    found += [("At the peak", ", ".join(held)), ("Time goes to", ", ".join(shares))]
    found += [("Status", headline.status_note(report) or ""), ("Change", report.change or "")]
    return [*(each for each in found if each[1]), ("Path", str(report.path))]


def tables(report: Report) -> list[_Cells]:
    digest = report.digest
    counts, host = {"calls": "Calls"}, {"self_us": "Self host", "total_us": "Total host"}
    operator, shapes = {"name": "Operator"}, {"shapes": "Input shapes"}
    rate = {"flops_per_s": "Achieved"}
    if len(digest.kernels["name"]):
        device, kernel = {"self_device_us": "Self device"}, {"short_name": "Kernel"}
        found = [
            top_rows(digest.operators, "self_device_us", operator | counts | host | device),
            top_rows(
                digest.kernels_by_shape,
                "total_us",
                kernel | shapes | counts | {"total_us": "Device time"} | rate,
            ),
        ]
    else:
        found = [
            top_rows(digest.operators, "self_us", operator | counts | host),
            top_rows(
                digest.operators_by_shape,
                "self_us",
                operator | shapes | counts | {"self_us": "Self host"} | rate,
            ),
        ]
    found = found if report.trace.inputs or len(digest.kernels["name"]) else found[:1]
    every = [_lines(report), _modules(report), *found, _at_peak(report)]
    return [table for table in every if len(table[0]) > 1]


def _lines(report: Report) -> _Cells:
    table = report.digest.lines
    titles = {"line": "Line", "source": "Statement", "total_us": "Host time"}
    titles |= {"device_us": "Device time"} if report.trace.accelerators else {}
    costliest = np.sort(np.argsort(-np.fmax(table["total_us"], table["device_us"]))[:_TOP])
    return _cells(table, costliest, titles | {"allocated_bytes": "Allocated"})


def _modules(report: Report) -> _Cells:
    table = report.digest.modules
    times = {"forward_us": "Forward", "backward_us": "Backward"}
    if len(report.digest.kernels["name"]):
        times = {"forward_device_us": "Forward device", "backward_device_us": "Backward device"}
    costliest = np.sort(np.argsort(-np.nansum([table[each] for each in times], axis=0))[:_TOP])
    titles = {"module": "Module", "calls": "Calls", **times, "at_peak_bytes": "Held at peak"}
    return _cells(table, costliest, titles)


def _at_peak(report: Report) -> _Cells:
    titles = {"name": "Live at the peak", "purpose": "For", "line": "Line", "module": "Module"}
    for curve in report.digest.curves[:1]:
        table = report.digest.at_peak[curve.device]
        if np.isnan(table["line"]).all():
            table = table | {"line": table["source"]}
        return _cells(table, np.arange(len(table["bytes"]))[:_TOP], titles | {"bytes": "Size"})
    return [[]], []


def top_rows(table: Table, by: str, titles: dict[str, str]) -> _Cells:
    return _cells(table, (-table[by]).argsort(kind="stable")[:_TOP], titles)


def _cells(table: Table, order: Ints, titles: dict[str, str]) -> _Cells:
    """Without the columns in which nothing is known."""
    rows = records({name: table[name][order] for name in titles})
    titles = {
        key: title for key, title in titles.items() if any(row[key] is not None for row in rows)
    }
    rows = [{key: row[key] for key in titles} for row in rows]
    cells = [[cell_text(name, value, most=40) for name, value in row.items()] for row in rows]
    return [list(titles.values()), *cells], [table[name].dtype != object for name in titles]


def cell_text(column: str, value: Any, most: int) -> str:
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


def aligned(rows: list[list[str]], to_the_right: list[bool]) -> list[str]:
    from prettytable import PrettyTable  # Not needed for JSON, and slow to import.

    table = PrettyTable(header=False, border=False)
    table.add_rows([list(map(_inert, row)) for row in rows])
    for name, right in zip(table.field_names, to_the_right, strict=True):
        table.align[name] = "r" if right else "l"
    text = table.get_string(left_padding_width=0, right_padding_width=2)
    return [line.rstrip() for line in text.split("\n")]


def rows_text(rows: list[dict[str, Any]]) -> str:
    cells = [[str(value) for value in row.values()] for row in rows]
    is_number = [isinstance(value, int) for value in rows[0].values()]
    return "\n".join(aligned([[key.capitalize() for key in rows[0]], *cells], is_number))


def _findings(report: Report) -> list[str]:
    lines = []
    for finding in report.findings:
        lines.append(f"{finding.severity}: {finding.title} [{finding.id}]")
        for paragraph in (finding.evidence, f"→ {finding.fix}"):
            lines += textwrap.wrap(
                paragraph,
                _WIDTH,
                initial_indent="  ",
                subsequent_indent="  ",
                break_long_words=False,
                break_on_hyphens=False,
            )
    return lines


def _others(report: Report) -> list[str]:
    others = report.other_traces
    if not others:
        return []
    more = [f"  and {len(others) - _MOST_OTHERS:,} more"] if len(others) > _MOST_OTHERS else []
    return [
        "This is the newest there. The others:",
        *(f"  {each}" for each in others[:_MOST_OTHERS]),
        *more,
    ]
