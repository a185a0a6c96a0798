"""Reads the files that a profiler wrote, and turns them into the files of a run."""

from __future__ import annotations

import gzip
from collections.abc import Callable, Container, Iterable
from dataclasses import replace
from functools import partial
from io import BufferedIOBase
from itertools import groupby

import msgspec
import numpy as np

from profmagic._capture.window import clocks
from profmagic._capture.window.recorder import Segment
from profmagic._readers import formats, host_memory, run
from profmagic._readers.unpack import Source
from profmagic._store.staging import Staging
from profmagic._trace.context import CONTEXT, Context, FileContext
from profmagic._trace.facts import RecordedStep, TraceFile
from profmagic._trace.ledger import LEDGER, Ledger
from profmagic._trace.model import Ints, Steps, Trace

NOTHING = TraceFile("empty.pt.trace.json.gz", False, "", "", None)
"""Stands in a run that recorded nothing."""

_FAST_COMPRESSION = 1  # A tenth larger than the default, in a quarter of the time.


class RunFiles:
    def __init__(self, staging: Staging) -> None:
        self._staging = staging
        self._read: dict[int, tuple[Trace, formats.Stored]] = {}  # By segment.
        # By the first and last segment of a stretch.
        self._unrecorded: dict[tuple[int, int], dict[int, int]] = {}
        self._operators: dict[tuple[int, ...], tuple[dict[str, int], Ints]] = {}
        self._written: dict[str, object] = {}  # What each staged file was made of.
        self._contexts: dict[int, FileContext] = {}  # By segment.

    def trace(self, segment: Segment) -> Trace:
        if segment.index not in self._read:
            trace = formats.read(Source(segment.path))
            self._read[segment.index] = trace, formats.stored(Source(segment.path), trace)
        return self._read[segment.index][0]

    def operator_counts(self, segments: list[Segment], steps: list[RecordedStep]) -> list[int]:
        if not segments:
            return []
        if (key := tuple(each.index for each in segments)) not in self._operators:
            trace = run.on_one_clock(self.listed(segments), list(map(self.trace, segments)))
            starts_ns = np.sort(trace.slices.start_ns[trace.slices.are_operations])
            self._operators[key] = trace.marks, starts_ns
        marks, starts_ns = self._operators[key]
        if not are_marked(steps, marks):
            return [1] * len(steps)  # Unknown, so none may be passed over as idle.
        edges_ns = [(marks[step.first_mark], marks[step.last_mark]) for step in steps]
        return [int(last - first) for first, last in np.searchsorted(starts_ns, edges_ns)]

    def listed(self, segments: list[Segment]) -> list[TraceFile]:
        return [
            TraceFile(
                f"window-{each.index}{self._stored(each).suffix}",
                each is not stretch[0],
                each.first_mark,
                each.last_mark,
                None if tensors is None else sum(tensors.values()),
                each.export.host_totals_are_whole,
            )
            for stretch in _stretches(segments)
            for tensors in [self._unrecorded_tensors(stretch)]
            for each in stretch
        ]

    def _stored(self, segment: Segment) -> formats.Stored:
        self.trace(segment)
        return self._read[segment.index][1]

    def _unrecorded_tensors(self, stretch: list[Segment]) -> dict[int, int] | None:
        """Address to size, of the host's lasting tensors whose allocation is not in the trace."""
        key, tensors = (stretch[0].index, stretch[-1].index), stretch[-1].export.host_tensors
        if key not in self._unrecorded and tensors is not None:
            recorded = host_memory.live_addresses(list(map(self.trace, stretch)))
            self._unrecorded[key] = {at: size for at, size in tensors.items() if at not in recorded}
        return self._unrecorded.get(key)

    def context(self, segments: list[Segment]) -> Context:
        found = {}
        files = iter(self.listed(segments))
        for stretch in _stretches(segments):
            for segment, file in zip(stretch, files, strict=False):
                if segment.index not in self._contexts:
                    context = clocks.context_of(segment, self.trace(segment).marks)
                    freed = host_memory.not_reused(context.freed, self._unrecorded_tensors(stretch))
                    self._contexts[segment.index] = msgspec.structs.replace(context, freed=freed)
                found[file.name] = self._contexts[segment.index]
        return found

    def stage(self, segments: list[Segment], steps: list[RecordedStep]) -> None:
        """Writes those of the run's files that are not staged yet, or have changed."""
        if not segments:
            self._stage(NOTHING.name, None, lambda file: file.write(b'{"traceEvents": []}'))
            return
        for file, segment in zip(self.listed(segments), segments, strict=True):
            trace, stored = self._read[segment.index]
            spans = _spans_within(file, steps, trace.marks)
            # The manifest decides the steps, so an earlier copy will do if the source has vanished.
            if file.name not in self._written or segment.path.exists():
                marked = replace(trace, steps=Steps.of(spans))
                write = partial(_write_clean_copy, stored, Source(segment.path), marked)
                self._stage(file.name, spans, write)
        context = self.context(segments)
        self._stage(CONTEXT, list(context), lambda file: file.write(msgspec.json.encode(context)))

    def stage_ledger(self, ledger: Ledger) -> None:
        self._stage(LEDGER, id(ledger), lambda file: file.write(msgspec.json.encode(ledger)))

    def _stage(
        self, name: str, contents: object, write: Callable[[BufferedIOBase], object]
    ) -> None:
        def compress(file: BufferedIOBase) -> None:
            # No name in the gzip header, where it would be one more thing to go stale.
            with gzip.GzipFile("", "wb", _FAST_COMPRESSION, file) as packed:
                write(packed)
            # In Python 3.13.0 the file and its buffer hold each other. The garbage collector would
            # close them in the middle of the program, and drop what a signal handler raised there.
            vars(packed).pop("_buffer", None)

        if name not in self._written or self._written[name] != contents:
            self._staging.put(name, compress if name.endswith(".gz") else write)
            self._written[name] = contents


def _stretches(segments: list[Segment]) -> list[list[Segment]]:
    """Those of one stretch that follow each other, with none left out."""
    runs = groupby(enumerate(segments), lambda each: (each[1].stretch, each[1].index - each[0]))
    return [[segment for _, segment in run] for _, run in runs]


def are_marked(spans: Iterable[RecordedStep | TraceFile], marks: Container[str]) -> bool:
    return all(each.first_mark in marks and each.last_mark in marks for each in spans)


def _write_clean_copy(
    stored: formats.Stored, source: Source, trace: Trace, target: BufferedIOBase
) -> None:
    stored.write_clean_copy(source, target, trace)


def _spans_within(
    file: TraceFile, steps: list[RecordedStep], marks: dict[str, int]
) -> list[tuple[int, int, int]]:
    first, last = int(file.first_mark), int(file.last_mark)
    return [
        (
            step.number,
            marks[str(max(int(step.first_mark), first))],
            marks[str(min(int(step.last_mark), last))],
        )
        for step in steps
        if int(step.first_mark) < last and int(step.last_mark) > first
    ]
