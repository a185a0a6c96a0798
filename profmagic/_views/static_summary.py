"""The summary that stands where scripts do not run: untrusted notebooks, and GitHub.

Sanitisers drop style sheets and inline SVG, but keep plain tables and images with data URIs.
"""

from __future__ import annotations

import base64
from html import escape

from profmagic._trace.facts import Finding
from profmagic._views import headline, pictures, ranks, top_tables
from profmagic._views.cell import picture
from profmagic._views.first_screen import Facts, FirstScreen
from profmagic._views.rows import Rows

_LEFT, _RIGHT = ' style="text-align:left"', ' style="text-align:right"'


def summary_html(screen: FirstScreen, rows: Rows) -> str:
    report, trace = screen.report, screen.report.trace
    parts = [_heading(headline.title(report), screen.verdict), _facts(screen.facts(has_chart=True))]
    if report.job and report.job.figures:
        parts += [_heading(ranks.title(report.job)), _table(*ranks.table(report.job))]
    for heading, findings in screen.finding_groups():
        items = "".join(_finding(screen, each) for each in findings)
        parts += [heading and _heading(heading), items and f"<ul>{items}</ul>"]
    if screen.cell:
        parts.append(_image(picture.course(screen.cell.course), "The cell over time"))
        parts += (
            _heading(screen.top_lines_title) + _table(*each)
            for each in top_tables.of_the_cell(screen.cell)
        )
    if screen.window:
        parts += [_heading(*screen.window), _facts(screen.window_facts())]
    heading, predictions = screen.what_if()
    parts += [
        heading and _heading(heading) + _facts(predictions),
        _image(pictures.timeline(report.digest, rows), "Timeline") if len(trace.slices) else "",
        *(_image(pictures.memory(trace, curve), "Memory") for curve in report.digest.curves[:1]),
        f"<p>{' '.join(screen.notes_on_the_sums())}</p>",
        *(_table(*table) for table in top_tables.of_the_window(report)),
        "<p>This is the static summary. Trust the notebook for the interactive viewer, or run "
        f"<code>{escape(headline.open_line(report))}</code></p>",
    ]
    return headline.printable("".join(parts))


def _heading(title: str, sentence: str = "") -> str:
    return f"<p><b>{escape(title)}</b>{sentence and ': '}{escape(sentence)}</p>"


def _facts(facts: Facts) -> str:
    rows = (
        f"<tr><th{_LEFT}>{escape(label)}</th><td{_LEFT}>{escape(value)}</td></tr>"
        for label, value in facts
    )
    return f"<table>{''.join(rows)}</table>"


def _finding(screen: FirstScreen, finding: Finding) -> str:
    lead = "".join(f"<br>{escape(each)}" for each in screen.line_and_saving(finding))
    return (
        f"<li><b>{escape(finding.title)}</b> ({finding.severity}, {escape(finding.id)})."
        f"{lead and lead + '<br>'} {escape(finding.evidence)} <i>{escape(finding.fix)}</i></li>"
    )


def _image(svg: str, what: str) -> str:
    if not svg:
        return ""
    data = base64.b64encode(svg.encode()).decode()
    return (
        f'<p><img alt="{what}" style="max-width:100%" src="data:image/svg+xml;base64,{data}"></p>'
    )


def _table(rows: list[list[str]], is_number: list[bool]) -> str:
    def row_html(cells: list[str], tag: str) -> str:
        aligned = zip(cells, (_RIGHT if each else _LEFT for each in is_number), strict=True)
        return "".join(f"<{tag}{align}>{escape(cell)}</{tag}>" for cell, align in aligned)

    body = "".join(f"<tr>{row_html(cells, 'td')}</tr>" for cells in rows[1:])
    return f"<table><thead><tr>{row_html(rows[0], 'th')}</tr></thead><tbody>{body}</tbody></table>"
