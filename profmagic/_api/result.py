"""Profile: a thin face over one trace."""

from __future__ import annotations

import os
from math import inf
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from profmagic._analysis import events, memory, source, summary, whole_cell
from profmagic._analysis.replay import FACTORS
from profmagic._analysis.report import Report
from profmagic._analysis.tables import Table
from profmagic._errors import ProfileError
from profmagic._store import roots
from profmagic._trace.facts import Finding

if TYPE_CHECKING:
    import pandas as pd


class _FindingRecord(dict[str, Any]):
    """A finding, whose keys can also be read as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Profile:
    """A recorded run or an opened trace. It displays itself.

    Times are microseconds. What is unknown is missing, never 0. Get one from `%%profile -o`,
    `profile()` or `load()`; the constructor is private.
    """

    __module__ = "profmagic"

    def __init__(self, _report: Report) -> None:
        self._report = _report

    @property
    def path(self) -> Path:
        """The run folder or trace file; absolute."""
        return self._report.path

    @property
    def findings(self) -> list[_FindingRecord]:
        """Most urgent first. Each has id, severity, title, evidence, fix, line, where, saving_us
        (in a step) and cell_saving_us."""
        return finding_records(self._report.findings)

    def summary(self) -> dict[str, Any]:
        """The main figures, as plain JSON data."""
        return summary.summary(self._report)

    def operators(self, by_shape: bool = False) -> pd.DataFrame:
        """Host operators. `total_us` and `device_us` include the operators that each one calls."""
        digest = self._report.digest
        return as_frame(digest.operators_by_shape if by_shape else digest.operators)

    def kernels(self, by_shape: bool = False) -> pd.DataFrame:
        """Device kernels; by shape, with the operator that launched them and its inputs."""
        digest = self._report.digest
        return as_frame(digest.kernels_by_shape if by_shape else digest.kernels)

    def steps(self) -> pd.DataFrame:
        """The recorded steps, each split into parts that add up to its duration."""
        return as_frame(self._report.digest.steps)

    def kinds(self) -> pd.DataFrame:
        """Kernels by kind of work; on a CPU, operators by their self time."""
        return as_frame(self._report.digest.kinds)

    def phases(self) -> pd.DataFrame:
        """The steps' host time, and the device work that it launched, by phase."""
        return as_frame(self._report.digest.phases.table)

    def what_if(self, **factors: float) -> float:
        """The mean recorded step in microseconds, if some times were multiplied by these factors.

        The keywords are the kinds of `kinds()`, `copy`, `data` (the loader) and `host` (all other
        host work): `what_if(data=0)`, `what_if(matmul=0.5)`. Raises ProfileError with the reason
        if the recording cannot be replayed.
        """
        for name, factor in factors.items():
            if name not in FACTORS:
                raise ProfileError(f"what_if() has no {name!r}. Choose from {', '.join(FACTORS)}.")
            if not isinstance(factor, Real) or not 0 <= factor < inf:
                raise ProfileError(f"{name}={factor!r} is no factor. Give a number from 0 up.")
        if isinstance(replay := self._report.digest.replay, ProfileError):
            raise ProfileError(*replay.args)
        return replay.step_us(replay.change(**factors))

    def memory(self) -> pd.DataFrame:
        """A row per allocation or free, with the device's totals afterwards."""
        return as_frame(memory.memory_table(self._report.trace, self._report.digest.holdings))

    def memory_at_peak(self) -> pd.DataFrame:
        """What was live at each device's peak, by purpose, line, module and operator."""
        return as_frame(memory.at_peak_table(self._report.digest.at_peak))

    def lines(self) -> pd.DataFrame:
        """The cell's statements. A loop's line leaves out its body: it is the time to fetch."""
        return as_frame(self._report.digest.lines)

    def source(self) -> pd.DataFrame:
        """The lines of your own code that ran, in any cell or file.

        Host times cover the whole cell, and `device_us` the recorded steps. `self_us` leaves out
        your other lines, so it can be summed.
        """
        table = self._report.digest.source
        return as_frame({column: table[column] for column in source.PUBLIC_COLUMNS})

    def account(self) -> pd.DataFrame:
        """Where the whole cell's time went. The parts add up to it."""
        return as_frame(whole_cell.account_table(self._report.digest.cell))

    def history(self) -> pd.DataFrame:
        """Every step that ran. Where `count` steps share a row, its times are their means."""
        return as_frame(whole_cell.history_table(self._report.digest.cell, self._report.trace))

    def modules(self) -> pd.DataFrame:
        """Modules by attribute path. Each figure includes the modules inside."""
        return as_frame(self._report.digest.modules)

    def events(self) -> pd.DataFrame:
        """A row per slice of the timeline."""
        return as_frame(events.event_table(self._report.trace))

    def figure(self, name: str) -> Any:
        """A plotly figure: "history" of the whole cell, or "steps", "operators", "shapes",
        "memory" or "roofline" of the recorded steps."""
        from profmagic._views import figures

        return figures.figure(self._report, name)

    def widget(self) -> Any:
        """The live workbench, with the traits `selected_event` and `selected_range`."""
        from profmagic._api import workbench

        return workbench.open_workbench(self._report)

    def export(self, path: str | os.PathLike[str], overwrite: bool = False) -> Path:
        """Write a file, by its suffix: .html, .ipynb, .json, .json.gz or .csv. Returns its path.

        A notebook that profmagic did not write is replaced only with `overwrite`.
        """
        from profmagic._views import exports

        return exports.export(self._report, roots.absolute(path), overwrite)

    def __repr__(self) -> str:
        from profmagic._views import text

        return text.profile_text(self._report)

    def _repr_html_(self) -> str:
        from profmagic._views import inline

        return inline.inline_html(self._report)


def finding_records(findings: list[Finding]) -> list[_FindingRecord]:
    return [_FindingRecord(summary.finding_record(each)) for each in findings]


def as_frame(table: Table) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(table, copy=True)
