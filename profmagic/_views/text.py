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


def profile_text(report: Report) -> str:
    facts = [
        (figure.label, f"{figure.value} ({figure.detail})" if figure.detail else figure.value)
        for figure in headline.key_figures(report)
    ]
    if shares := headline.shares(report):
        facts.append(
            (
                "Time goes to",
                ", ".join(f"{part.label.lower()} {share:.0%}" for part, share in shares),
            )
        )
    if note := headline.status_note(report):
        facts.append(("Status", note))
    facts.append(("Path", str(report.path)))
    blocks = [
        [f"{headline.title(report)}: {headline.verdict(report)}"]
        + [f"  {label:<13} {value}" for label, value in facts],
        _findings(report),
        *tables(report),
        _others(report),
    ]
    # Names come from files, and must not reach a terminal as escape sequences.
    return "\n\n".join(
        "\n".join(_CONTROL.sub("�", line) for line in each) for each in blocks if each
    )


def tables(report: Report) -> list[list[str]]:
    digest = report.digest
    on_device = len(digest.kernels["name"]) > 0
    operator_columns = {"self_us": "Self", "total_us": "Total"}
    if on_device:
        operator_columns["device_us"] = "Device"
    by_shape = digest.kernels_by_shape if on_device else digest.operators_by_shape
    time = "total_us" if on_device else "self_us"
    return [
        top_rows(
            digest.operators,
            "self_device_us" if on_device else "self_us",
            {"name": "Operator", "calls": "Calls", **operator_columns},
        ),
        top_rows(
            by_shape,
            time,
            {
                **({"short_name": "Kernel"} if on_device else {"name": "Operator"}),
                "shapes": "Input shapes",
                "calls": "Calls",
                time: "Total" if on_device else "Self",
            },
        ),
    ]


def top_rows(table: Table, by: str, titles: dict[str, str]) -> list[str]:
    order = (-table[by]).argsort(kind="stable")[:_TOP]
    rows = records({name: table[name][order] for name in titles})
    cells = [[cell_text(name, value, most=40) for name, value in row.items()] for row in rows]
    is_number = [table[name].dtype != object for name in titles]
    return aligned([list(titles.values()), *cells], is_number) if rows else []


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
