"""Gathers batches of decoded events into columns, so that no event outlives its batch.

Most of the time to open a large trace is spent here. So each event is visited once, is looked up
by its head, and has only those fields read that its kind can have.
"""

from __future__ import annotations

import re
import struct
from contextlib import suppress
from decimal import Decimal
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from profmagic._readers import torch_names
from profmagic._readers.draft import Table
from profmagic._readers.kineto import vocabulary
from profmagic._readers.kineto.events import UNUSABLE, Event, time_texts
from profmagic._trace.interning import Interner
from profmagic._trace.model import DEVICE_WORK, NONE, Floats, Ints, Kind, Mask

Track = tuple[int | str, int | str]
"""An event's pid and tid."""

_Head = tuple[str, str, str, int | str, int | str]
"""What many events share: phase, category, name, pid and tid."""

# From here on a float64 of microseconds cannot tell nanoseconds apart.
_EXACT_FLOATS_BELOW_US = 2.0**43
_FRACTIONAL_TIME = re.compile(rb'"ts"\s*:\s*"?\d+\.0*[1-9]')

# What an event is used as. The first four are spans.
_FRAME, _CALL, _RUNTIME, _WORK, _MEMORY, _FLOW, _RARE, _EDGE, _NOTHING = range(9)
_FIELDS = {
    _FRAME: ("finished",),
    _CALL: ("finished", "correlation", "external_id", "inputs", "sequence", "is_backward"),
    _RUNTIME: ("finished", "correlation"),
    _WORK: ("finished", "correlation", "external_id", "config", "size_bytes", "is_collective"),
    _MEMORY: ("change", "allocated", "reserved", "device_type", "device_id", "address"),
    _FLOW: ("id",),
}
# For the events that lack a field. The others are an int64 of NONE.
_BLANKS = dict.fromkeys(("finished", "is_backward", "is_collective"), np.int8(0)) | {
    "external_id": np.int64(0),
    "inputs": np.int32(NONE),
    "config": np.int32(NONE),
}


class EventColumns:
    """Takes events, and gives tables whose repeated values are interned."""

    def __init__(self, names: Interner[str]) -> None:
        self.types = Interner[tuple[str, str]]()  # Phase and category.
        self.tracks = Interner[Track]()
        self.inputs = Interner[bytes]()  # Dims, types and scalars as JSON, with NULs between.
        self.configs = Interner[tuple[bytes, float | None]]()  # Grid and block too; occupancy.
        self.thread_names: dict[Track, str] = {}
        self.refusals: list[Event] = []
        self.unusable_events = 0
        self._names = names
        self._heads: dict[_Head, tuple[int, int, bool]] = {}  # Number, use, and if scalars matter.
        self._of_head: list[tuple[int, int, int, int]] = []  # Type, name, track and use.
        self._flow_ids = Interner[int | str]()
        # These grow in place. Pieces that are joined at the end would take twice the memory.
        self._head, self._time_ns, self._duration_us = bytearray(), bytearray(), bytearray()
        self._rows = {use: bytearray() for use in _FIELDS}

    def add(self, text: bytes, events: list[Event]) -> None:
        known, join, inputs, configs = self._heads, b"\0".join, self.inputs, self.configs
        rows: list[list[int]] = [[] for _ in _FIELDS]
        frames, calls, runtime, work, memory, flows = rows
        heads, times_us, durations_us = [], [], []
        for e in events:
            key = e.ph, e.cat, e.name, e.pid, e.tid
            head, use, has_scalars = known.get(key) or self._new_head(key)
            if use == _NOTHING:
                continue
            heads.append(head)
            times_us.append(e.ts)
            a = e.args
            if use <= _WORK:
                durations_us.append(e.dur)
            if use == _FRAME:
                frames.append(a.finished)
            elif use == _CALL:
                given = join((a.dims or a.old_dims, a.types, a.scalars if has_scalars else b""))
                calls += a.finished, a.correlation, a.external_id or a.old_external_id
                calls += inputs[given], a.sequence, a.forward_thread > 0
            elif use == _RUNTIME:
                runtime += a.finished, a.correlation
            elif use == _MEMORY:
                address = NONE if a.address == NONE else a.address % 2**63
                memory += a.change, a.allocated, a.reserved, a.device_type, a.device_id, address
            elif use == _WORK:
                work += a.finished, a.correlation, a.external_id or a.old_external_id
                work += configs[join((a.grid, a.block)), a.occupancy], a.copied, bool(a.collective)
            elif use == _FLOW:
                flows.append(self._flow_ids[e.id])
            elif use == _RARE:
                self._add_rare(e)
        self._head += _packed(heads, "i")
        self._time_ns += self._times_ns(text, events, times_us).data
        self._duration_us += _packed(durations_us, "d")
        for grown, added in zip(self._rows.values(), rows, strict=True):
            grown += _packed(added, "q")

    def take_tables(self) -> tuple[Table, Table, Table, Table]:
        """Spans; the begins and ends of those that were written as two events; memory; flows."""
        head, time_ns = np.frombuffer(self._head, np.int32), np.frombuffer(self._time_ns, np.int64)
        of_head = np.array(self._of_head, np.int32).reshape(-1, 4).T
        use = of_head[-1].astype(np.int8)[head]

        def table(is_in: Mask, *uses: int) -> Table:
            rows = np.flatnonzero(is_in)
            found = dict(zip(("type", "name", "track"), of_head[:-1, head[rows]], strict=True))
            return found | {"time_ns": time_ns[rows]} | self._take_fields(use[rows], uses)

        spans = table(use <= _WORK, _FRAME, _CALL, _RUNTIME, _WORK)
        spans["duration_ns"] = np.maximum(_to_ns(np.frombuffer(self._duration_us)), 0)
        is_edge = np.array([phase in ("B", "E") for phase, _ in self.types], bool)[of_head[0]][head]
        edges = table(is_edge) | {"is_span": use[is_edge] <= _WORK}
        del self._head, self._time_ns, self._duration_us
        return spans, edges, table(use == _MEMORY, _MEMORY), table(use == _FLOW, _FLOW)

    def _times_ns(self, text: bytes, events: list[Event], times_us: list[float]) -> Ints:
        """`times_us` are those of the events that are used."""
        microseconds = np.frombuffer(_packed(times_us, "d"))
        if np.any(microseconds > _EXACT_FLOATS_BELOW_US) and _FRACTIONAL_TIME.search(text):
            are_used = (
                self._heads[e.ph, e.cat, e.name, e.pid, e.tid][1] != _NOTHING for e in events
            )
            with suppress(msgspec.ValidationError, ArithmeticError, ValueError):
                digits = compress(time_texts(text), are_used)
                return np.array([int(Decimal(each.decode()) * 1000) for each in digits], np.int64)
        return _to_ns(microseconds)

    def _take_fields(self, use: Ints, uses: tuple[int, ...]) -> Table:
        found: Table = {}
        for each in uses:
            values, rows = (
                np.frombuffer(self._rows.pop(each), np.int64),
                np.flatnonzero(use == each),
            )
            for at, name in enumerate(names := _FIELDS[each]):
                if name not in found:
                    found[name] = np.full(len(use), _BLANKS.get(name, np.int64(NONE)))
                found[name][rows] = values[at :: len(names)]
        return found

    def _new_head(self, head: _Head) -> tuple[int, int, bool]:
        phase, category, name, pid, tid = head
        use = _use(phase, category, name)
        self._heads[head] = len(self._heads), use, torch_names.needs_scalars(name)
        self._of_head.append(
            (self.types[phase, category], self._names[name], self.tracks[pid, tid], use)
        )
        return self._heads[head]

    def _add_rare(self, event: Event) -> None:
        if event.ph == UNUSABLE:
            self.unusable_events += 1
        elif event.name == vocabulary.REFUSAL_EVENT:
            self.refusals.append(event)
        elif event.name == "thread_name" and isinstance(event.args.name, str):
            self.thread_names[event.pid, event.tid] = event.args.name


def _use(phase: str, category: str, name: str) -> int:
    if name == vocabulary.MEMORY_EVENT:
        return _EDGE if phase == "E" else _MEMORY
    if name == vocabulary.REFUSAL_EVENT or phase in ("M", UNUSABLE):
        return _RARE
    if phase in ("s", "f") and category in vocabulary.FORWARD_BACKWARD_FLOWS:
        return _FLOW
    if phase not in ("X", "B") or category in vocabulary.LEFT_OUT:
        return _EDGE if phase in ("B", "E") else _NOTHING
    kind = vocabulary.kind_of(category)
    if kind in DEVICE_WORK:
        return _WORK
    return {Kind.PYTHON: _FRAME, Kind.RUNTIME: _RUNTIME}.get(kind, _CALL)


def _packed(values: list[Any], code: str) -> bytes:
    """Twice as quick as NumPy's ways to read a list."""
    return struct.pack(f"{len(values)}{code}", *values)


def _to_ns(microseconds: Floats) -> Ints:
    whole = np.floor(microseconds)
    return whole.astype(np.int64) * 1000 + np.rint((microseconds - whole) * 1000).astype(np.int64)
