"""Stores the outcomes of one session, each in place of the one before.

The program waits only while a window is parsed, which checks it. Compressing it and copying it to
its folder, which may be on Drive, go on beside the program.
"""

from __future__ import annotations

import platform
import sys
import threading
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from profmagic._analysis.findings import catalogue
from profmagic._analysis.whole_cell import WholeCell
from profmagic._api.run_files import NOTHING, RunFiles, are_marked
from profmagic._capture.options import Options
from profmagic._capture.source.cell import Cell
from profmagic._capture.window.keeping import Outcome, Selection
from profmagic._capture.window.recorder import Segment
from profmagic._faults import Faults
from profmagic._readers import run
from profmagic._readers.draft import Draft
from profmagic._store import roots
from profmagic._store.folders import RunFolder, folder_name
from profmagic._store.staging import Staging
from profmagic._trace.context import CONTEXT
from profmagic._trace.facts import Process, RecordedStep, RunFacts, run_of
from profmagic._trace.ledger import LEDGER
from profmagic._trace.model import Trace
from profmagic._trace.notes import Note
from profmagic._version import __version__

# A small window is stored in less than this, and so is safe before the program goes on.
_MOST_WAIT_S = 0.1


class Destination(NamedTuple):
    root: Path
    name: str
    folder: str | None = None  # In the root. None: a new one.
    is_listed: bool = True
    process: Process | None = None


class RunKeeper:
    def __init__(
        self, options: Options, destination: Destination, cell: Cell | None, faults: Faults
    ) -> None:
        self._options, self._destination, self._cell = options, destination, cell
        self._faults, self._created = faults, datetime.now().astimezone()
        self._staging = Staging(destination.root)
        self._files = RunFiles(self._staging)
        name = destination.folder or folder_name(destination.name, self._created)
        self._folder = RunFolder(destination.root, name, self._staging)
        self.more_notes: list[Note] = []  # For the last outcome.
        self._compressing = threading.Lock()
        self._storing: threading.Thread | None = None  # The latest.
        self._stored: Outcome | None = None
        self._shown: tuple[RunFacts, Outcome] | None = None

    @property
    def path(self) -> Path:
        return self._folder.path

    @property
    def is_busy(self) -> bool:
        return self._compressing.locked()

    def wait_while_busy(self) -> None:
        with self._compressing:
            pass

    def folder(self) -> Path:
        return self._staging.folder()

    def operator_counts(self, segments: list[Segment], steps: list[RecordedStep]) -> list[int]:
        return self._files.operator_counts(segments, steps)

    def keep(self, outcome: Outcome) -> None:
        if outcome.status != "unfinished":
            self._keep_the_last(outcome)
            return
        self.wait_while_busy()
        outcome = self._as_far_as_traced(outcome)
        arguments = outcome, self._facts(outcome), self._storing
        self._storing = threading.Thread(None, self._store_beside, "profmagic", arguments)
        self._compressing.acquire()
        try:
            self._storing.start()
        except RuntimeError:
            self._storing = arguments[-1]
            self._compressing.release()
            raise
        self._storing.join(_MOST_WAIT_S)

    def _store_beside(
        self, outcome: Outcome, facts: RunFacts, earlier: threading.Thread | None
    ) -> None:
        with self._faults:
            try:
                self._files.stage(outcome.selection.segments, outcome.selection.steps)
            finally:
                self._compressing.release()
                if earlier is not None:
                    earlier.join()
            if self._storing is threading.current_thread():  # A newer outcome makes this moot.
                self._publish(outcome, facts)

    def _keep_the_last(self, outcome: Outcome) -> None:
        if self._storing is not None:
            self._storing.join()
        if self._stores(outcome):
            return
        # Fall back on the window that is stored already, with the program's final status.
        known = self._stored or replace(outcome, selection=Selection(None, [], []), ledger=None)
        ending = {key: getattr(outcome, key) for key in ("status", "error", "error_line")}
        if (self._stored or not self._shown) and self._stores(
            replace(known, has_failed=True, **ending)
        ):
            return
        if self._shown is None:
            raise OSError(self._faults.caught[0].summary)

    def _stores(self, outcome: Outcome) -> bool:
        facts = None
        with self._faults:
            outcome = self._as_far_as_traced(outcome)
            facts = self._facts(outcome)
            self._files.stage(outcome.selection.segments, outcome.selection.steps)
            if outcome.ledger:
                self._files.stage_ledger(outcome.ledger)
            self._publish(outcome, facts)
            return True
        if facts is not None:  # It can still be shown.
            unsaved = Note("recording-failed", "not-saved", fault=self._faults.caught[-1].summary)
            self._shown = self._facts(outcome, unsaved), outcome
        return False

    def _publish(self, outcome: Outcome, facts: RunFacts) -> None:
        self._shown = self._folder.publish(facts, catalogue.worded), outcome
        self._stored = outcome
        if self._destination.is_listed:
            roots.remember(run_of(self.path).parent)

    def close(self) -> Trace:
        """The stored run, as loading it would give it."""
        assert self._shown is not None
        facts, outcome = self._shown
        segments = outcome.selection.segments
        traces = list(map(self._files.trace, segments)) or [Draft("kineto").finish()]
        context, self._files = self._files.context(segments), RunFiles(self._staging)
        self._staging.discard(but=self.path)
        return run.assemble(facts, traces, context, outcome.ledger)

    def _as_far_as_traced(self, outcome: Outcome) -> Outcome:
        """A profiler may fail to export, or export a trace without our marks."""
        segments = outcome.selection.segments
        traces = list(map(self._files.trace, segments))
        marks = {name for trace in traces for name in trace.marks}
        if are_marked([*self._files.listed(segments), *outcome.selection.steps], marks):
            return outcome
        notes = [
            each for each in outcome.notes if each.id not in ("short-run", "steps-not-located")
        ]
        is_explained = any(each.export.failure for each in segments)
        if not is_explained or any(len(trace.slices) for trace in traces):
            notes.append(Note("steps-not-located"))
        return replace(
            outcome,
            selection=Selection(None, [], segments),
            meaning="the whole recording",
            notes=notes,
            unrecorded_steps_us=[],
        )

    def _facts(self, outcome: Outcome, failure: Note | None = None) -> RunFacts:
        selection, ipython = outcome.selection, sys.modules.get("IPython")
        files, faults = self._files.listed(selection.segments), self._faults.caught
        notes = [
            segment.export.failure.with_values(raw_data=self.path / file.name)
            for file, segment in zip(files, selection.segments, strict=True)
            if segment.export.failure
        ]
        if faults and not failure:
            is_whole = outcome.has_failed or not files
            failure = Note(
                "recording-failed", "whole" if is_whole else "part", fault=faults[0].summary
            )
        notes += self.more_notes
        pace = WholeCell(outcome.ledger).history.pace if outcome.ledger else None
        rank, world_size = outcome.place_in_job or (None, None)
        return RunFacts(
            name=self._destination.name,
            created=self._created.isoformat(timespec="microseconds"),
            status=outcome.status,
            error=outcome.error,
            error_line=outcome.error_line,
            was_stopped=outcome.was_stopped,
            cell_source=self._cell.source if self._cell else None,
            process=self._destination.process,
            has_operators=any(
                self._files.trace(each).slices.are_operations.any() for each in selection.segments
            ),
            fetch_lines=self._cell.fetch_lines if self._cell else [],
            options={**self._options.as_json(), "dir": None},
            versions={
                "profmagic": __version__,
                "python": platform.python_version(),
                **({"ipython": ipython.__version__} if ipython else {}),
                **outcome.versions,
            },
            devices=outcome.devices,
            reserved_bytes=selection.segments[-1].reserved_bytes if selection.segments else {},
            rank=rank,
            world_size=world_size,
            step_signal=selection.candidate.signal if selection.candidate else "cell",
            step_meaning=outcome.meaning,
            steps=selection.steps,
            unrecorded_steps_us=outcome.unrecorded_steps_us,
            mean_step_us=pace.step_us if pace else None,
            core_wait_share=outcome.core_wait_share,
            files=files or [NOTHING],
            context=CONTEXT if files else None,
            ledger=LEDGER if outcome.ledger else None,
            findings=catalogue.worded([*notes, *outcome.notes, *filter(None, [failure])]),
            profiler_log=selection.segments[-1].export.log if selection.segments else "",
            faults=list(dict.fromkeys(each.traceback for each in faults)),
        )
