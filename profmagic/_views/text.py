"""Plain text, for a terminal and as every output's fallback."""

from __future__ import annotations

import re
import textwrap
from typing import Any

from profmagic._analysis.report import Report
from profmagic._analysis.tables import Table, records
from profmagic._trace import wording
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
        *(aligned(*table) for table in tables(report)),
        _others(report),
    ]
    # Names come from files, and must not reach a terminal as escape sequences.
    lines = ([_CONTROL.sub("�", line) for line in block] for block in blocks if block)
    return headline.printable("\n\n".join("\n".join(each) for each in lines))


def facts(report: Report) -> list[tuple[str, str]]:
    found = [
        (figure.label, f"{figure.value} ({figure.detail})" if figure.detail else figure.value)
        for figure in headline.key_figures(report)
    ]
    shares = (f"{part.label} {share:.0%}" for part, share in headline.shares(report))
    found += [("Time goes to", ", ".join(shares)), ("Status", headline.status_note(report) or "")]
    return [*(each for each in found if each[1]), ("Path", str(report.path))]


def tables(report: Report) -> list[_Cells]:
    digest = report.digest
    counts, host = {"calls": "Calls"}, {"self_us": "Self host", "total_us": "Total host"}
    operator, shapes = {"name": "Operator"}, {"shapes": "Input shapes"}
    if len(digest.kernels["name"]):
        device, kernel = {"self_device_us": "Self device"}, {"short_name": "Kernel"}
        found = [
            top_rows(digest.operators, "self_device_us", operator | counts | host | device),
            top_rows(
                digest.kernels_by_shape,
                "total_us",
                kernel | shapes | counts | {"total_us": "Device time"},
            ),
        ]
    else:
        found = [
            top_rows(digest.operators, "self_us", operator | counts | host),
            top_rows(
                digest.operators_by_shape,
                "self_us",
                operator | shapes | counts | {"self_us": "Self host"},
            ),
        ]
    return [table for table in found if len(table[0]) > 1]


def top_rows(table: Table, by: str, titles: dict[str, str]) -> _Cells:
    order = (-table[by]).argsort(kind="stable")[:_TOP]
    rows = records({name: table[name][order] for name in titles})
    cells = [[cell_text(name, value, most=40) for name, value in row.items()] for row in rows]
    return [list(titles.values()), *cells], [table[name].dtype != object for name in titles]


def cell_text(column: str, value: Any, most: int) -> str:
    if value is None:
        return "–"
    if column.endswith("_us"):
        return wording.duration(value)
    if column.endswith("bytes"):
        return wording.size(value)
    text = f"{value:,}" if isinstance(value, int) else str(value)
    if column == "shapes":
        text = wording.shapes(text)
    return text if len(text) <= most else text[: most - 1] + "…"


def aligned(rows: list[list[str]], to_the_right: list[bool]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(row, widths, to_the_right, strict=True)
        ).rstrip()
        for row in rows
    ]


def rows_text(rows: list[dict[str, Any]]) -> str:
    cells = [[_CONTROL.sub("�", str(value)) for value in row.values()] for row in rows]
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
