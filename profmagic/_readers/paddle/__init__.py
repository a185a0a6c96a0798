"""PaddlePaddle's Chrome traces (`*.paddle_trace.json`), of versions 2 and 3."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from io import BufferedIOBase
from itertools import chain

import numpy as np

from profmagic._readers import damage
from profmagic._readers.event_stream import EventStream
from profmagic._readers.limits import Unreadable
from profmagic._readers.paddle import events
from profmagic._readers.paddle.build import Builder
from profmagic._readers.typed_events import raw_entries
from profmagic._readers.unpack import Progress, Source, Start, Text
from profmagic._trace.facts import MARK_PREFIX
from profmagic._trace.model import DEVICE_WORK, NONE, Kind, Trace
from profmagic._trace.notes import Note

_VITAL_KEYS = ("displayTimeUnit", "schemaVersion", "span_index", "span_indx", "deviceProperties")
_START = re.compile(rb'"span_inde?x"\s*:|"tid"\s*:\s*"\d+\((Python|C\+\+)\)"')
_SNIFFED_BYTES = 1 << 16


def claims(start: Start) -> bool:
    return _START.search(start.text, 0, _SNIFFED_BYTES) is not None


def read(source: Source, progress: Progress | None = None) -> Trace:
    stream, builder = EventStream(Text(source, progress), events.decode, _VITAL_KEYS), Builder()
    for _, batch in stream:
        for event in batch:
            builder.add(event)
    lost_events = stream.skipped_events + builder.unusable_events
    is_whole = not stream.truncated and not lost_events
    if builder.is_empty and not is_whole:
        raise Unreadable(
            "is a PaddlePaddle trace that is damaged, or cut off before its first event. "
            "Copy it again, or record again."
        )
    trace = builder.finish(stream.header, is_whole)
    return damage.noted(
        trace.with_notes(*_gaps(trace)),
        repaired=stream.repaired,
        truncated=stream.truncated,
        lost_events=lost_events,
    )


def write_clean_copy(source: Source, target: BufferedIOBase, trace: Trace) -> None:
    """Writes `source` as valid JSON, with `trace.steps` in place of its own steps."""
    stream, clock = EventStream(Text(source), events.decode, _VITAL_KEYS), events.Clock()
    main = events.Event(pid=0, tid="0(Python)")
    for event in (each for _, batch in stream for each in batch if each and each.ph == "X"):
        clock.learn(event, event.exact_ns)
        if event.cat == events.STEP or event.name.startswith(MARK_PREFIX):
            main = event
    # Paddle names the host in a file's name only. The header goes first, to tell the format.
    target.write(json.dumps(stream.header | {"traceEvents": []}).removesuffix("]}").encode())
    for index, text in enumerate(chain(_steps(trace, main, clock.zero_ns()), _others(source))):
        target.writelines((b",\n" if index else b"\n", text))
    target.write(b"]}")


def _others(source: Source) -> Iterator[bytes]:
    for text, batch in EventStream(Text(source), events.decode, _VITAL_KEYS):
        for entry, event in zip(raw_entries(text), batch, strict=True):
            if not (event and event.cat == events.STEP):
                yield bytes(entry).decode(errors="replace").encode()


def _steps(trace: Trace, main: events.Event, zero_ns: int) -> Iterator[bytes]:
    steps = trace.steps
    for number, start_ns, end_ns in zip(
        steps.number.tolist(), steps.start_ns.tolist(), steps.end_ns.tolist(), strict=True
    ):
        duration_us = (end_ns - start_ns) / 1000
        event = {
            "name": f"ProfileStep#{number}[{duration_us:.3f} us]",
            "pid": main.pid,
            "tid": main.tid,
            "ts": (trace.origin_ns + start_ns) // 1000,
            "dur": duration_us,
            "ph": "X",
            "cat": events.STEP,
            "args": {
                key: f"{(trace.origin_ns + time_ns - zero_ns) / 1000:.3f} us"
                for key, time_ns in (("start_time", start_ns), ("end_time", end_ns))
            },
        }
        yield json.dumps(event).encode()


def _gaps(trace: Trace) -> Iterator[Note]:
    slices = trace.slices
    operators = slices.of_kind(Kind.OPERATOR)
    if not operators.any():
        device_only = bool(slices.of_kind(*DEVICE_WORK).any())
        yield Note("no-operators", "paddle-device-only" if device_only else "paddle")
    elif np.all(slices.inputs[operators] == NONE):
        yield Note("no-shapes", "paddle", on_device=bool(trace.accelerators))
