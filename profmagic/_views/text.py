"""Plain text, for a terminal and as every output's fallback."""

from __future__ import annotations

import re
import textwrap

from profmagic._analysis.report import Report
from profmagic._trace.facts import Finding
from profmagic._views import headline, ranks, top_tables
from profmagic._views.first_screen import Facts, FirstScreen

_WIDTH = 100
_MOST_OTHERS = 10
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def profile_text(report: Report) -> str:
    screen = FirstScreen(report)
    blocks = [[f"{headline.title(report)}: {screen.verdict}", *_facts(screen.facts())]]
    if report.job and report.job.figures:
        blocks.append([ranks.title(report.job), *aligned(*ranks.table(report.job))])
    for heading, findings in screen.finding_groups():
        lines = [line for each in findings for line in _finding(screen, each)]
        blocks.append([heading, *lines] if heading else lines)
    for table in top_tables.of_the_cell(screen.cell) if screen.cell else ():
        blocks.append([screen.top_lines_title, *aligned(*table)])
    if window := screen.window:
        blocks.append([f"{window.title}: {window.verdict}", *_facts(screen.window_facts())])
    heading, predictions = screen.what_if()
    blocks.append([heading, *_facts(predictions)] if heading else [])
    blocks.append(screen.notes_on_the_sums())
    blocks += (aligned(*table) for table in top_tables.of_the_window(report))
    return paragraphs([*blocks, _others(report)])


def paragraphs(blocks: list[list[str]]) -> str:
    lines = (map(_inert, block) for block in blocks if block)
    return headline.printable("\n\n".join("\n".join(each) for each in lines))


def _inert(text: str) -> str:
    """Names come from files, and must not reach a terminal as escape sequences."""
    return _CONTROL.sub("�", text)


def aligned(rows: list[list[str]], to_the_right: list[bool]) -> list[str]:
    from prettytable import PrettyTable  # Not needed for JSON, and slow to import.

    table = PrettyTable(header=False, border=False)
    table.add_rows([list(map(_inert, row)) for row in rows])
    for name, right in zip(table.field_names, to_the_right, strict=True):
        table.align[name] = "r" if right else "l"
    text = table.get_string(left_padding_width=0, right_padding_width=2)
    return [line.rstrip() for line in text.split("\n")]


def _facts(facts: Facts) -> list[str]:
    width = max([13, *(len(label) + 1 for label, _ in facts if len(label) > 13)])
    return [f"  {label:<{width}} {value}" for label, value in facts]


def _finding(screen: FirstScreen, finding: Finding) -> list[str]:
    lines = [f"{finding.severity}: {finding.title} [{finding.id}]"]
    for paragraph in (*screen.line_and_saving(finding), finding.evidence, f"→ {finding.fix}"):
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
