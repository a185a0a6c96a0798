"""Two recordings side by side, as text and as plain HTML."""

from __future__ import annotations

import difflib
from collections.abc import Callable
from html import escape
from typing import Any

from profmagic._analysis.comparison import Difference
from profmagic._analysis.report import Report
from profmagic._analysis.tables import Table, records
from profmagic._trace import wording
from profmagic._trace.context import source_lines
from profmagic._trace.names import short_name
from profmagic._views import headline, text

_TOP = 8
_MOST_SOURCE_LINES = 60
_BETTER, _WORSE = "#009e73", "#d55e00"  # Legible on white and on black, and never the only cue.

_Section = list[list[str]]
"""Rows of a label, A, B and the change; titles first."""


def sentence(difference: Difference, a: str = "A", b: str = "B") -> str:
    if difference.step_us is None or difference.step_ratio is None:
        return f"Unclear: {difference.doubt}."
    before, after = map(wording.duration, difference.step_us)
    per_step = " an unrecorded step" if difference.uses_unrecorded_steps else " a mean step"
    per_step = per_step if difference.b.digest.is_stepped else ""
    times = f"{before} → {after}{per_step} ({difference.step_ratio - 1:+.0%})"
    if difference.doubt:
        return f"No clear change from {a} to {b}: {times}, but {difference.doubt}."
    opening = f"{b[0].upper()}{b[1:]} is {difference.verdict} than {a}"
    work = difference.arithmetic_ratio or 1
    also = f" It does {work:.2g} times the arithmetic." if abs(work - 1) > 0.1 else ""
    return f"{opening}: {times}.{_reason(difference)}{also}"


def _reason(difference: Difference) -> str:
    part = difference.main_change(difference.breakdown)
    if part and part["part"] == "data_us":
        return f" The reason is the data loader: {_moved(part)}."
    if line := difference.main_change(difference.lines()):
        return f" The largest change is in `{wording.clipped(line['source'], 60)}`: {_moved(line)}."
    if (
        part
        and part["part"] == "compute_us"
        and (row := difference.main_change(difference.operators()))
    ):
        return f" The largest change is in {wording.clipped(row['name'], 60)}: {_moved(row)}."
    label = _part_labels(difference).get(part["part"]) if part else None
    return f' The largest change is under "{label}": {_moved(part)}.' if part and label else ""


def _moved(row: dict[str, Any]) -> str:
    return f"{wording.duration(row['a_us'])} → {wording.duration(row['b_us'])}"


def _part_labels(difference: Difference) -> dict[str, str]:
    # A device's words also fit a CPU, but not the other way round.
    sides = sorted((difference.a, difference.b), key=lambda side: bool(side.trace.accelerators))
    return {part.column: part.label for side in sides for part in headline.parts(side)}


def _basis(difference: Difference) -> str:
    counts = " and ".join(f"{len(each):,}" for each in difference.samples_us)
    if difference.uses_unrecorded_steps:
        return (
            f"The verdict rests on {counts} steps that ran without the profiler. The tables are "
            "means per recorded step."
        )
    return f"The verdict rests on {counts} recorded steps. The tables are means per step."


def _sides(difference: Difference) -> list[tuple[str, str]]:
    return [("A", str(difference.a.path)), ("B", str(difference.b.path))]


def _row(label: str, a: float | None, b: float | None, unit: Callable[[float], str]) -> list[str]:
    change = "–"
    if a is not None and b is not None:
        change = f"+{unit(b - a)}" if b > a else unit(b - a).replace("-", "−")
    return [label, *("–" if each is None else unit(each) for each in (a, b)), change]


def _sections(difference: Difference) -> list[_Section]:
    def section(title: str, table: Table, label: Callable[[dict[str, Any]], str]) -> _Section:
        rows = (row for row in records(table, most=_TOP) if row["a_us"] or row["b_us"])
        return [
            [title, "A", "B", "Change"],
            *(
                _row(wording.clipped(label(row), 64), row["a_us"], row["b_us"], wording.duration)
                for row in rows
            ),
        ]

    labels, on_device = _part_labels(difference), difference.has_kernels
    time = "self device time" if on_device else "self time"
    by_shape, what = difference.operators(by_shape=True), "Operator and shapes"
    if on_device and not len(by_shape["name"]):
        by_shape, what = difference.kernels(by_shape=True), "Kernel and shapes"
    overall = section(
        "Overall", difference.breakdown, lambda row: "  " + labels.get(row["part"], row["part"])
    )
    means = [each.digest.breakdown["duration_us"] for each in (difference.a, difference.b)]
    a_us, b_us = (float(each.mean()) if len(each) else None for each in means)
    overall.insert(1, _row("Recorded step", a_us, b_us, wording.duration))
    if difference.uses_unrecorded_steps and difference.step_us:
        overall.insert(1, _row("Step, median", *difference.step_us, wording.duration))
    overall += [
        _row(f"Peak memory on {name}", *both, wording.size)
        for name, both in difference.peak_bytes.items()
    ]
    found = [
        overall,
        section("Line, host time", difference.lines(), lambda row: row["source"]),
        section(f"Operator, {time}", difference.operators(), lambda row: row["name"]),
        section(
            what,
            by_shape,
            lambda row: wording.with_shapes(short_name(row["name"]), row["shapes"]),
        ),
    ]
    return [each for each in found if len(each) > 1]


def _source_rows(difference: Difference) -> list[tuple[str, str, bool]]:
    """A's line, B's line, and whether they differ. Empty unless both are cells."""

    def source(report: Report) -> list[str]:
        run = report.trace.run
        return source_lines(run.cell_source) if run and run.cell_source else []

    first, second, rows = source(difference.a), source(difference.b), []
    matcher = difflib.SequenceMatcher(None, first, second)
    for tag, a_from, a_to, b_from, b_to in matcher.get_opcodes() if first and second else ():
        left, right = first[a_from:a_to], second[b_from:b_to]
        for at in range(max(len(left), len(right))):
            rows.append(("".join(left[at : at + 1]), "".join(right[at : at + 1]), tag != "equal"))
    is_long = len(rows) > _MOST_SOURCE_LINES
    return [row for row in rows if row[2] or not is_long][:_MOST_SOURCE_LINES]


def comparison_text(difference: Difference) -> str:
    head = [sentence(difference), *(f"  {side}  {path}" for side, path in _sides(difference))]
    head += [f"  {_basis(difference)}", *(f"warning: {each}" for each in difference.warnings)]
    edits = [
        f"{sign} {line}"
        for *pair, differs in _source_rows(difference)
        for sign, line in zip("-+", pair, strict=True)
        if differs and line
    ]
    tables = (text.aligned(each, [False, True, True, True]) for each in _sections(difference))
    return text.paragraphs([head, *tables, ["The cell, from A to B", *edits] if edits else []])


def comparison_html(difference: Difference) -> str:
    """No script and no style sheet, so that it survives wherever a notebook is shown."""

    def cell(content: str, style: str = "text-align:right", tag: str = "td") -> str:
        return f'<{tag} style="white-space:pre;{style}">{escape(content)}</{tag}>'

    def row(cells: list[str], tag: str) -> str:
        colour = {"+": f"color:{_WORSE}", "−": f"color:{_BETTER}"}.get(cells[3][0], "")
        middle = "".join(cell(each, tag=tag) for each in cells[1:3])
        last = cell(cells[3], f"text-align:right;{colour}", tag)
        return f"<tr>{cell(cells[0], 'text-align:left', tag)}{middle}{last}</tr>"

    def code(line: str, colour: str | bool) -> str:
        tint = f"background:{colour}30" if colour else ""
        return cell(line, f"white-space:pre-wrap;text-align:left;font-family:monospace;{tint}")

    body = "".join(
        row(cells, "td" if at else "th")
        for each in _sections(difference)
        for at, cells in enumerate(each)
    )
    source = "".join(
        f"<tr>{code(a, differs and _WORSE)}{code(b, differs and _BETTER)}</tr>"
        for a, b, differs in _source_rows(difference)
    )
    titles = "".join(cell(f"Cell {side}", "text-align:left", "th") for side in "AB")
    paths = "".join(f"{side}: <code>{escape(path)}</code><br>" for side, path in _sides(difference))
    parts = [
        f"<p><b>{escape(sentence(difference))}</b></p>",
        *(f"<p><b>Warning:</b> {escape(each)}</p>" for each in difference.warnings),
        f"<p>{paths}{escape(_basis(difference))}</p>",
        f'<table style="margin-left:0">{body}</table>',
        f'<table style="margin-left:0"><tr>{titles}</tr>{source}</table>' if source else "",
    ]
    return headline.printable(f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>')
