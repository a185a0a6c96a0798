"""Gives the workbench its runs, and the means to open, compare and export them."""

from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path

from profmagic._analysis.comparison.difference import Difference
from profmagic._analysis.report import Report
from profmagic._api import opening
from profmagic._store import hosts, roots
from profmagic._store.folders import stored_runs
from profmagic._views import exports, run_list
from profmagic._views.comparison.as_html import comparison_html
from profmagic._views.comparison.names import names_of
from profmagic._views.comparison.words import Words
from profmagic._views.widgets import Services, Workbench

_MOST_RUNS = 100


def open_workbench(report: Report) -> Workbench:
    first = report.opened if report.job and report.opened else report.path
    runs = {str(first): first.name}
    for folder, facts in stored_runs(roots.known_roots())[:_MOST_RUNS]:
        runs[str(folder)] = run_list.title(run_list.row(folder, facts))
    runs |= {path: path for path in report.other_traces[:_MOST_RUNS] if path not in runs}
    if hosts.on_colab():  # Its frame would otherwise scroll past 1000 pixels.
        with suppress(KeyError, AttributeError):
            sys.modules["google.colab.output"].no_vertical_scroll()
    return Workbench(report, runs, Services(opening.report_at, _compared, _exported))


def _compared(path: str, report: Report) -> str:
    sides = [opening.report_at(path)], [report]
    return comparison_html(Words(Difference(*sides), names_of(*sides, ())))


def _exported(report: Report, path: str) -> Path:
    return exports.export(report, roots.absolute(path))
