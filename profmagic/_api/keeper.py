"""Joins capture, readers and store: each recording is parsed, compressed, and then published."""

from __future__ import annotations

import gzip
import platform
import shutil
import sys
import tempfile
from collections.abc import Container, Iterable
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from io import BufferedIOBase
from pathlib import Path

import msgspec
import numpy as np

from profmagic._analysis.findings import catalogue
from profmagic._capture import clocks, notes
from profmagic._capture.cell import Cell
from profmagic._capture.options import Options
from profmagic._capture.outcome import Outcome, Selection
from profmagic._capture.recorder import Segment
from profmagic._readers import formats, run
from profmagic._readers.unpack import Source
from profmagic._store import roots
from profmagic._store.folders import RunFolder, folder_name
from profmagic._trace.context import CONTEXT, Context
from profmagic._trace.facts import RecordedStep, RunFacts, TraceFile
from profmagic._trace.model import Steps, Trace
from profmagic._trace.notes import Note
from profmagic._version import __version__

_NOTHING = "empty.pt.trace.json.gz"
_FAST_COMPRESSION = 1  # A tenth larger than the default, in a quarter of the time.


class RunKeeper:
    def __init__(self, options: Options, root: Path, cell: Cell | None, listed: bool) -> None:
        self._options, self._cell, self._listed = options, cell, listed
        self._created = datetime.now().astimezone()
        self._name = options.name or ("run" if cell is None else "cell")
        name = folder_name(self._name, self._created)
        self.scratch = _scratch_folder(root)
        self._staging = self.scratch / name
        self._staging.mkdir()
        self._folder = RunFolder(root, name, self._staging)
        self._traces: dict[int, Trace] = {}
        self._written: dict[str, list[tuple[int, int, int]]] = {}  # The steps in each file.
        self._baselines: dict[tuple[int, int], int | None] = {}
        self._context: Context = {}
        self._kept: tuple[RunFacts, list[Segment]] | None = None

    @property
    def path(self) -> Path:
        return self._folder.path

    def operator_counts(self, segments: list[Segment], steps: list[RecordedStep]) -> list[int]:
        if not segments:
            return []
        trace = run.on_one_clock(self._files(segments), [self._trace(each) for each in segments])
        if not _are_marked(steps, trace.marks):
            return [1] * len(steps)  # Unknown, so none may be passed over as idle.
        starts_ns = np.sort(trace.slices.start_ns[trace.slices.are_operations])
        edges_ns = [(trace.marks[step.first_mark], trace.marks[step.last_mark]) for step in steps]
        return [int(last - first) for first, last in np.searchsorted(starts_ns, edges_ns)]

    def keep(self, outcome: Outcome) -> None:
        try:
            self._keep(outcome)
        except Exception as fault:
            if outcome.status == "unfinished":
                raise
            noted = [*outcome.notes, notes.recording_failed(fault)]
            self._keep(replace(outcome, selection=Selection(None, [], []), notes=noted))

    def close(self) -> Trace:
        """The stored run, as loading it would give it."""
        try:
            assert self._kept is not None
            facts, segments = self._kept
            traces = [self._trace(each) for each in segments]
            traces = traces or [formats.read(Source(self._staging / _NOTHING))]
            return run.assemble(facts, traces, self._context)
        finally:
            self.discard_scratch()

    def discard_scratch(self) -> None:
        self._traces.clear()
        if self.path != self._staging:
            shutil.rmtree(self.scratch, ignore_errors=True)

    def _keep(self, outcome: Outcome) -> None:
        files = self._files(outcome.selection.segments)
        outcome = self._as_far_as_traced(outcome, files)
        selection = outcome.selection
        changed = {
            file.name
            for file, segment in zip(files, selection.segments, strict=True)
            if self._write(file, segment, selection.steps)
        }
        if self._write_context(files, selection.segments):
            changed.add(CONTEXT)
        if not files:
            files = [TraceFile(_NOTHING, False, "", "", None)]
            (self._staging / _NOTHING).write_bytes(gzip.compress(b'{"traceEvents": []}'))
        ipython = sys.modules.get("IPython")
        facts = RunFacts(
            name=self._name,
            created=self._created.isoformat(timespec="microseconds"),
            status=outcome.status,
            error=outcome.error,
            error_line=outcome.error_line,
            cell_source=self._cell.source if self._cell else None,
            fetch_lines=self._cell.fetch_lines if self._cell else [],
            options={**self._options.as_json(), "dir": None},
            versions={
                "profmagic": __version__,
                "python": platform.python_version(),
                **({"ipython": ipython.__version__} if ipython else {}),
                **outcome.versions,
            },
            devices=outcome.devices,
            rank=outcome.place_in_job[0],
            world_size=outcome.place_in_job[1],
            step_signal=selection.counter.signal if selection.counter else "cell",
            step_meaning=outcome.meaning,
            steps=selection.steps,
            unrecorded_steps_us=outcome.unrecorded_steps_us,
            core_wait_share=outcome.core_wait_share,
            files=files,
            context=CONTEXT if self._context else None,
            findings=catalogue.worded(outcome.notes),
            profiler_log=selection.segments[-1].export.log if selection.segments else "",
        )
        self._kept = self._folder.publish(facts, changed, catalogue.worded), selection.segments
        if self._listed:
            roots.remember(self.path.parent)

    def _as_far_as_traced(self, outcome: Outcome, files: list[TraceFile]) -> Outcome:
        """A profiler may fail to export, or export a trace without our marks."""
        segments = outcome.selection.segments
        failures = [
            segment.export.failure.with_values(raw_data=self.path / file.name)
            for file, segment in zip(files, segments, strict=True)
            if segment.export.failure
        ]
        traces = [self._trace(each) for each in segments]
        marks = {name for trace in traces for name in trace.marks}
        if _are_marked([*files, *outcome.selection.steps], marks):
            return replace(outcome, notes=[*failures, *outcome.notes])
        noted = [each for each in outcome.notes if each.id != "short-run"]
        if not failures or any(len(trace.slices) for trace in traces):
            noted.append(Note("steps-not-located"))
        return replace(
            outcome,
            selection=Selection(None, [], segments),
            meaning="the whole recording",
            notes=[*failures, *noted],
            unrecorded_steps_us=[],
        )

    def _trace(self, segment: Segment) -> Trace:
        if segment.index not in self._traces:
            self._traces[segment.index] = formats.read(Source(segment.path))
        return self._traces[segment.index]

    def _stored(self, segment: Segment) -> formats.Stored:
        return formats.stored(Source(segment.path), self._trace(segment))

    def _files(self, segments: list[Segment]) -> list[TraceFile]:
        stretches: list[list[Segment]] = []
        for segment in segments:
            if segment.continues and stretches and stretches[-1][-1].index == segment.index - 1:
                stretches[-1].append(segment)
            else:
                stretches.append([segment])
        return [
            TraceFile(
                f"window-{each.index}{self._stored(each).suffix}",
                each is not stretch[0],
                each.first_mark,
                each.last_mark,
                self._host_baseline(stretch),
                each.export.host_totals_are_whole,
            )
            for stretch in stretches
            for each in stretch
        ]

    def _host_baseline(self, stretch: list[Segment]) -> int | None:
        key, tensors = (stretch[0].index, stretch[-1].index), stretch[-1].export.host_tensors
        if key not in self._baselines and tensors is not None:
            recorded = run.live_host_addresses([self._trace(each) for each in stretch])
            self._baselines[key] = sum(size for at, size in tensors.items() if at not in recorded)
        return self._baselines.get(key)

    def _write_context(self, files: list[TraceFile], segments: list[Segment]) -> bool:
        """Returns whether the file had to be written."""
        if list(self._context) == [file.name for file in files]:
            return False
        self._context = {
            file.name: self._context.get(file.name)
            or clocks.context_of(segment, self._trace(segment).marks)
            for file, segment in zip(files, segments, strict=True)
        }
        text = msgspec.json.encode(self._context)
        (self._staging / CONTEXT).write_bytes(gzip.compress(text, _FAST_COMPRESSION))
        return True

    def _write(self, file: TraceFile, segment: Segment, steps: list[RecordedStep]) -> bool:
        """Returns whether the file had to be written."""
        trace = self._trace(segment)
        first, last = int(file.first_mark), int(file.last_mark)
        spans = [
            (
                step.number,
                trace.marks[str(max(int(step.first_mark), first))],
                trace.marks[str(min(int(step.last_mark), last))],
            )
            for step in steps
            if int(step.first_mark) < last and int(step.last_mark) > first
        ]
        if self._written.get(file.name) == spans:
            return False
        with ExitStack() as opened:
            target: BufferedIOBase = opened.enter_context((self._staging / file.name).open("wb"))
            if file.name.endswith(".gz"):
                # No name in the gzip header, where it would be one more thing to go stale.
                target = opened.enter_context(gzip.GzipFile("", "wb", _FAST_COMPRESSION, target))
            self._stored(segment).write_clean_copy(
                Source(segment.path), target, replace(trace, steps=Steps.of(spans))
            )
        self._written[file.name] = spans
        return True


def _are_marked(spans: Iterable[RecordedStep | TraceFile], marks: Container[str]) -> bool:
    return all(each.first_mark in marks and each.last_mark in marks for each in spans)


def _scratch_folder(root: Path) -> Path:
    try:
        return Path(tempfile.mkdtemp(prefix="profmagic-"))
    except OSError:
        root.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=".profmagic-", dir=root))
