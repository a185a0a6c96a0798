"""All that is said about one recording. Every view draws from this."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import structs

from profmagic._analysis import findings
from profmagic._analysis.digest import Digest
from profmagic._analysis.ranks import RankFigures
from profmagic._trace.facts import Finding
from profmagic._trace.ledger import Activity
from profmagic._trace.locations import CELL, Location
from profmagic._trace.model import Ints, Trace

_THE_CELL = re.compile(r"\b([Tt]he|[Tt]his|[Ww]hole) cell\b")


class Stalls(NamedTuple):
    steps: Ints  # Their numbers.
    time_ns: float  # What they add to those steps, without any wait for data.


class Job(NamedTuple):
    """The ranks of a distributed job, or else a run's processes in the order of their start."""

    ranks: list[int]
    shown: int
    figures: list[RankFigures]  # Empty if they were not compared.
    late: int | None
    is_distributed: bool
    report_of: Callable[[int], Report]  # Reads that rank.

    @property
    def noun(self) -> str:
        return "rank" if self.is_distributed else "process"


@dataclass(frozen=True)
class Report:
    digest: Digest
    path: Path
    other_traces: list[str] = field(default_factory=list)  # In the folder that was opened.
    job: Job | None = None  # That it is part of.
    opened: Path | None = None  # The folder or file that was asked for.
    change: str | None = None  # Since the last run of the same name.
    redact: Callable[[str], str] = str  # Takes what must not be shared out of the evidence.

    @property
    def trace(self) -> Trace:
        return self.digest.trace

    @property
    def status(self) -> str:
        trace = self.trace
        return "partial" if trace.damaged else trace.run.status if trace.run else "complete"

    @cached_property
    def findings(self) -> list[Finding]:
        found = findings.findings(self.digest)
        return [
            structs.replace(
                each,
                title=self.worded(each.title),
                evidence=self.redact(self.worded(each.evidence)),
                fix=self.worded(each.fix),
                where=each.where and self._in_its_file(each.where),
            )
            for each in found
        ]

    @property
    def subject(self) -> str:
        """What was recorded."""
        process = self.trace.run and self.trace.run.process
        return "cell" if not process else "script" if process.script else "training"

    def worded(self, text: str) -> str:
        """Our words speak of "the cell". This makes them fit a script."""
        return _THE_CELL.sub(rf"\1 {self.subject}", text)

    def _in_its_file(self, where: Location) -> Location:
        process = self.trace.run and self.trace.run.process
        return where._replace(file=process.script) if process and where.file == CELL else where

    @property
    def first_to_change(self) -> Finding | None:
        """The most urgent fault of the program. Doubts about the recording name no line."""
        faults = (each for each in self.findings if each.severity != "info")
        return next((each for each in faults if each.where or each.cell_saving_us), None)

    @cached_property
    def stalls(self) -> Stalls:
        """Those that the finding `stalls` tells of, and any that are too small for it."""
        cell, found = self.digest.cell, self.digest.detours
        found = [each for each in found if each.is_in_steps and each.rows.any()]
        if cell is None or not found:
            return Stalls(np.empty(0, np.int64), 0)
        history, ticks = cell.history, cell.ticks
        rows = np.concatenate([each.rows for each in found])
        is_stalled = history.rows_of(cell.host_history.number[rows[rows < len(cell.host_history)]])
        # A host that only waits for the steps that it has queued on a device stalls nothing.
        extra_ns = np.maximum(history.duration_ns - history.usual_ns * history.count, 0)
        is_stalled &= extra_ns > history.usual_ns / 2
        data_ticks = sum((each.ticks & ticks.doing(Activity.DATA)).sum() for each in found)
        time_ns = sum(each.time_ns for each in found) - data_ticks * ticks.every_ns
        time_ns = np.clip(time_ns, 0, (extra_ns + history.usual_ns)[is_stalled].sum())
        return Stalls(history.number[is_stalled], float(time_ns))
