"""The summary that stands where scripts do not run: untrusted notebooks, and GitHub.

Sanitisers drop style sheets and inline SVG, but keep plain tables and images with data URIs.
"""

from __future__ import annotations

import base64
from html import escape

from profmagic._analysis.report import Report
from profmagic._views import headline, pictures, text
from profmagic._views.rows import Rows

_LEFT, _RIGHT = ' style="text-align:left"', ' style="text-align:right"'


def summary_html(report: Report, rows: Rows) -> str:
    trace = report.trace
    facts = "".join(
        f"<tr><th{_LEFT}>{escape(label)}</th><td{_LEFT}>{escape(value)}</td></tr>"
        for label, value in text.facts(report)
    )
    findings = "".join(
        f"<li><b>{escape(each.title)}</b> ({each.severity}, {escape(each.id)}). "
        f"{escape(each.evidence)} <i>{escape(each.fix)}</i></li>"
        for each in report.findings
    )
    parts = [
        f"<p><b>{escape(headline.title(report))}</b>: {escape(headline.verdict(report))}</p>",
        f"<table>{facts}</table>",
        f"<ul>{findings}</ul>" if findings else "",
        _image(pictures.timeline(trace, rows), "Timeline") if len(trace.slices) else "",
        *(_image(pictures.memory(trace, curve), "Memory") for curve in report.digest.curves[:1]),
        f"<p>{text.sums_note(report)}</p>",
        *(_table(*table) for table in text.tables(report)),
        "<p>This is the static summary. Trust the notebook for the interactive viewer, or run "
        f"<code>{escape(headline.open_line(report))}</code></p>",
    ]
    return headline.printable("".join(parts))


def _image(svg: str, what: str) -> str:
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
