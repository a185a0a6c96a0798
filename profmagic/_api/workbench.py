"""Gives the workbench the runs that it can switch between."""

from __future__ import annotations

import sys
from contextlib import suppress

from profmagic._analysis.report import Report
from profmagic._api import opening
from profmagic._store import hosts, roots
from profmagic._store.folders import stored_runs
from profmagic._views.widgets import Workbench

_MOST_RUNS = 100


def open_workbench(report: Report) -> Workbench:
    first = report.opened if report.job and report.opened else report.path
    runs = {str(first): first.name}
    for folder, facts in stored_runs(roots.known_roots())[:_MOST_RUNS]:
        runs[str(folder)] = (
            f"{facts.name} · {facts.created[:19].replace('T', ' ')} · {folder.name[-6:]}"
        )
    runs |= {path: path for path in report.other_traces[:_MOST_RUNS] if path not in runs}
    if hosts.on_colab():  # Its frame would otherwise scroll past 1000 pixels.
        with suppress(KeyError, AttributeError):
            sys.modules["google.colab.output"].no_vertical_scroll()
    return Workbench(report, runs, opening.report_at)
