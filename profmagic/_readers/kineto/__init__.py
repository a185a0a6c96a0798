"""PyTorch profiler traces. `schemaVersion` never changes, so features are detected instead."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from io import BufferedIOBase
from itertools import chain
from typing import Any

import msgspec

from profmagic._readers import damage, json_repair, torch_names
from profmagic._readers.draft import Draft
from profmagic._readers.event_stream import EventStream
from profmagic._readers.kineto import events, vocabulary
from profmagic._readers.kineto.build import build, rank_in
from profmagic._readers.kineto.columns import EventColumns
from profmagic._readers.limits import Unreadable
from profmagic._readers.unpack import Progress, Source, Start, Text
from profmagic._trace.model import Kind, Outline, Trace

_VITAL_KEYS = ("schemaVersion", "baseTimeNanoseconds", "deviceProperties", "distributedInfo")
_PRIVATE_KEYS = ("host_name", "traceName")
_JOB_KEY = "distributedInfo"
_MOST_JOB_BYTES = 1 << 20  # It lists every rank of every process group.
_START = re.compile(rb'"traceEvents"\s*:|\A\s*\[\s*\{[^\[]*"ph"\s*:')


def claims(start: Start) -> bool:
    return _START.search(start.text) is not None


def read(source: Source, progress: Progress | None = None) -> Trace:
    stream = EventStream(Text(source, progress), events.decode, _VITAL_KEYS)
    draft = Draft("kineto", torch_names.meaning_of)
    columns = EventColumns(draft.names)
    for text, batch in stream:
        columns.add(text, batch)
        batch.clear()  # So that the next one reuses its memory, which is still in the cache.
    _check_origin(columns, stream)
    is_mended = stream.repaired or stream.skipped_events or columns.unusable_events
    outline = Outline(stream.header, None if is_mended else stream.places)
    return damage.noted(
        replace(build(draft, columns, stream.header), outline=outline),
        repaired=stream.repaired,
        truncated=stream.truncated,
        lost_events=stream.skipped_events + columns.unusable_events,
    )


def place_in_job(source: Source) -> tuple[int | None, int | None]:
    """Rank and world size, without decoding any event. They usually stand at the very start."""
    text, key = b"", f'"{_JOB_KEY}"'.encode()
    for block in Text(source):
        text += block
        start = text.find(key)
        text = text[start:] if start >= 0 else text[-len(key) :]
        if len(text) > _MOST_JOB_BYTES:
            break
    header = json_repair.salvaged_keys(text[:_MOST_JOB_BYTES], (_JOB_KEY,))
    rank = rank_in(header)
    size = header[_JOB_KEY].get("world_size") if rank is not None else None
    return rank, size if type(size) is int else None


def write_clean_copy(source: Source, target: BufferedIOBase, trace: Trace) -> None:
    """Writes the profiler's own file, which `trace` was read from, as valid JSON without host name
    or path, and with `trace.steps` marked."""
    assert trace.outline is not None
    # The header goes first, so that a file that is cut off keeps its clock.
    header = {key: value for key, value in trace.outline.header.items() if key not in _PRIVATE_KEYS}
    target.write(json.dumps(header | {"traceEvents": []}).removesuffix("]}").encode())
    steps = map(str.encode, _step_events(trace, header.get("baseTimeNanoseconds", 0)))
    for index, text in enumerate(chain(steps, filter(None, _batches(source, trace.outline)))):
        target.writelines((b",\n" if index else b"\n", text))
    target.write(b"]}")


def _batches(source: Source, outline: Outline) -> Iterator[bytes]:
    if outline.batches is None:
        yield from (text[1:-1] for text, _ in EventStream(Text(source), msgspec.json.decode, ()))
        return
    with source.file.open("rb") as file:
        for place in outline.batches:
            file.seek(place.start)
            yield file.read(len(place))


def _step_events(trace: Trace, base_ns: int) -> list[str]:
    """Steps as torch itself would have marked them, for Perfetto and other tools."""
    threads = [lane.thread for lane in trace.lanes if lane.role == "thread" and lane.thread]
    pid, tid = next((each for each in threads if all(map(str.isdigit, each))), ("0", "0"))

    def microseconds(time_ns: int) -> str:
        return f"{time_ns // 1000}.{time_ns % 1000:03d}"

    steps = trace.steps
    return [
        f'{{"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#{number}", "pid": {pid}, '
        f'"tid": {tid}, "ts": {microseconds(trace.origin_ns - base_ns + start_ns)}, '
        f'"dur": {microseconds(end_ns - start_ns)}, "args": {{}}}}'
        for number, start_ns, end_ns in zip(
            steps.number.tolist(), steps.start_ns.tolist(), steps.end_ns.tolist(), strict=True
        )
    ]


def _check_origin(columns: EventColumns, stream: EventStream[Any]) -> None:
    """Other tools write Chrome traces too, and would be misread."""
    if any(pid == "CPU functions" for pid, _ in columns.tracks):
        raise Unreadable(
            "comes from the old autograd profiler, which linked no kernels and kept no shapes. "
            "Record with %%profile or torch.profiler."
        )
    spans = [category for phase, category in columns.types if phase in ("X", "B")]
    if any(each == "Trace" or vocabulary.kind_of(each) != Kind.OTHER for each in spans):
        return
    if spans:
        raise Unreadable(
            "is a Chrome trace, but not one of the PyTorch profiler: none of its events is an "
            "operator or a kernel. Open it in Perfetto."
        )
    if stream.truncated:
        raise Unreadable("is cut off before its first operator. Copy it again, or record again.")
    if columns.types and not any(phase and phase != events.UNUSABLE for phase, _ in columns.types):
        raise Unreadable("is a list of something other than trace events. Check the path.")
