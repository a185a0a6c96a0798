"""A report as a notebook: the answer in words, and a few cells with which to look further."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from pathlib import Path

from profmagic._analysis.report import Report
from profmagic._trace.facts import Finding
from profmagic._views import headline, ranks, top_tables
from profmagic._views.first_screen import Facts, FirstScreen

_MARK = "profmagic"  # In the notebook's metadata.
# The notebooks of release 1 have no mark, and begin with this.
_FIRST_OPENING = "# Profile\n\nIf the recording has moved, change its path here."
_MEANS_SOMETHING = re.compile(r"[\\`*_\[\]<>|$&#~]")


def is_ours(path: Path) -> bool:
    with suppress(OSError, ValueError, LookupError, TypeError):
        notebook = json.loads(path.read_bytes())
        opening = "".join(notebook["cells"][0]["source"])
        return _MARK in notebook["metadata"] or opening == _FIRST_OPENING
    return False


def as_json(report: Report) -> str:
    import nbformat
    from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

    place = (
        f"{str(report.opened)!r}, rank={report.job.shown}" if report.job else repr(str(report.path))
    )
    shapes = "kernels" if len(report.digest.kernels["name"]) else "operators"
    further = {
        "## Look further\n\nThis opens the interactive viewer. If the recording has moved, change "
        "its path here.": f"import profmagic\n\nprofile = profmagic.load({place})\nprofile",
        "Does the step time change as it runs?": (
            f'profile.figure("{"history" if report.digest.cell else "steps"}")'
        ),
        "Which input shapes cost most? Times are microseconds.": (
            f"profile.{shapes}(by_shape=True).head(20)"
        ),
    }
    cells = [new_markdown_cell(headline.printable(each)) for each in _sections(report)]
    for question, code in further.items():
        cells += [new_markdown_cell(question), new_code_cell(code)]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return str(
        nbformat.writes(new_notebook(cells=cells, metadata={"kernelspec": kernel, _MARK: {}}))
    )


def _sections(report: Report) -> list[str]:
    screen = FirstScreen(report)
    title = f"# Profile of {_text(headline.title(report))}"
    found = [[title, f"**{_text(screen.verdict)}**", _facts(screen.facts())]]
    if report.job and report.job.figures:
        found.append([f"## {ranks.title(report.job)}", _table(*ranks.table(report.job))])
    for heading, findings in screen.finding_groups():
        if findings:
            found.append([f"## {heading or 'Findings'}", *(_finding(screen, f) for f in findings)])
    for table in top_tables.of_the_cell(screen.cell) if screen.cell else ():
        found.append([f"## {screen.top_lines_title}", _table(*table)])
    window = screen.window
    opening = (
        [f"## {window.title}", _text(window.verdict)] if window else ["## Where the time goes"]
    )
    if tables := [_table(*each) for each in top_tables.of_the_window(report)]:
        found.append([*opening, " ".join(screen.notes_on_the_sums()), *tables])
    heading, predictions = screen.what_if()
    if predictions:
        found.append([f"## {heading}", _facts(predictions)])
    return ["\n\n".join(filter(None, each)) for each in found]


def _finding(screen: FirstScreen, finding: Finding) -> str:
    parts = (*screen.line_and_saving(finding), finding.evidence, f"→ {finding.fix}")
    texts = (_text(each.replace("`", "")) for each in parts)
    return "\n\n".join([f"### {_text(finding.title)} ({finding.severity})", *texts])


def _facts(facts: Facts) -> str:
    return _table([["", ""], *map(list, facts)], [False, False])


def _table(rows: list[list[str]], is_number: list[bool]) -> str:
    lines = [list(map(_text, row)) for row in rows]
    lines.insert(1, ["--:" if each else ":--" for each in is_number])
    return "\n".join(f"| {' | '.join(each)} |" for each in lines)


def _text(text: str) -> str:
    """Names and lines of code must not become markup, or mathematics."""
    return _MEANS_SOMETHING.sub(lambda each: f"&#{ord(each[0])};", " ".join(text.split()))
