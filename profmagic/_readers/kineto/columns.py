"""Gathers batches of decoded events into columns, so that no event outlives its batch.

Most of the time to open a large trace is spent here. So each event is looked up once, by its head,
and only the fields that its kind can have are read.
"""

from __future__ import annotations

import re
from array import array
from collections import defaultdict
from contextlib import suppress
from decimal import Decimal
from enum import IntFlag, auto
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


class _Use(IntFlag):
    """What is read of an event."""

    SPAN = auto()
    EDGE = auto()  # The begin or the end of a span that was written as two events.
    MEMORY = auto()
    FLOW = auto()
    RARE = auto()
    EXTERNAL_ID = auto()
    CORRELATION = auto()
    INPUTS = auto()  # And its place in autograd's sequence.
    SCALARS = auto()
    CONFIG = auto()  # And all else that only device work has.


class EventColumns:
    """Tables named `spans`, `edges`, `memory` and `flows`, with their repeated values interned."""

    def __init__(self, names: Interner[str]) -> None:
        self.types = Interner[tuple[str, str]]()  # Phase and category.
        self.tracks = Interner[Track]()
        self.inputs = Interner[bytes]()  # Dims, types and scalars as JSON, with NULs between.
        self.configs = Interner[tuple[bytes, float | None]]()  # Grid and block too; occupancy.
        self.thread_names: dict[Track, str] = {}
        self.refusals: list[Event] = []
        self.unusable_events = 0
        self._names = names
        self._heads = Interner[_Head]()
        self._of_head = np.empty((4, 0), np.int32)  # Type, name, track and use.
        self._flow_ids = Interner[int | str]()
        self._seen = 0
        # Arrays grow in place. Pieces that are joined at the end would take twice the memory.
        self._tables: dict[str, dict[str, array[int]]] = defaultdict(dict)
        self.add(b"[]", [])  # So that every column exists.

    def take_table(self, name: str) -> Table:
        table = {key: np.asarray(values) for key, values in self._tables.pop(name).items()}
        head = table.pop("head")
        for key, of_head in zip(("type", "name", "track"), self._of_head, strict=False):
            table[key] = of_head[head]
        return table

    def add(self, text: bytes, events: list[Event]) -> None:
        head = self._head_column(events)
        use, time_ns = self._of_head[-1][head], _times_ns(text, events)

        def keep(table: str, rows: Mask, **columns: Ints) -> None:
            for name, column in (columns | {"head": head[rows], "time_ns": time_ns[rows]}).items():
                grown = self._tables[table].setdefault(name, array(column.dtype.char))
                grown.frombytes(column.tobytes())

        is_span, is_edge, is_memory, is_flow = (
            _has(use, each) for each in (_Use.SPAN, _Use.EDGE, _Use.MEMORY, _Use.FLOW)
        )
        keep("spans", is_span, **self._spans(_those(events, is_span), use[is_span]))
        keep("memory", is_memory, **_memory(_those(events, is_memory)))
        keep("flows", is_flow, id=self._flow_ids.column(e.id for e in _those(events, is_flow)))
        position = self._seen + np.flatnonzero(is_edge)
        keep("edges", is_edge, position=position, is_span=is_span[is_edge].astype(np.int8))
        self._seen += len(events)
        for event in _those(events, _has(use, _Use.RARE)):
            self._add_rare(event)

    def _head_column(self, events: list[Event]) -> Ints:
        heads = self._heads
        column = [heads[e.ph, e.cat, e.name, e.pid, e.tid] for e in events]
        if new := heads.since(self._of_head.shape[1]):
            described = [
                (self.types[ph, cat], self._names[name], self.tracks[pid, tid], _use(ph, cat, name))
                for ph, cat, name, pid, tid in new
            ]
            self._of_head = np.hstack([self._of_head, np.array(described, np.int32).T])
        return np.fromiter(column, np.int32, len(column))

    def _spans(self, events: list[Event], use: Ints) -> Table:
        args = [e.args for e in events]
        has_id, has_correlation, has_inputs, has_config = (
            _has(use, each)
            for each in (_Use.EXTERNAL_ID, _Use.CORRELATION, _Use.INPUTS, _Use.CONFIG)
        )
        external_ids = [a.external_id | a.old_external_id for a in _those(args, has_id)]
        correlations = [a.correlation for a in _those(args, has_correlation)]
        calls, work = _those(args, has_inputs), _those(args, has_config)
        join, known_inputs, known_configs = b"\0".join, self.inputs, self.configs
        need_scalars = _has(use[has_inputs], _Use.SCALARS).tobytes()
        inputs = [
            known_inputs[join((a.dims or a.old_dims, a.types, a.scalars if with_scalars else b""))]
            for a, with_scalars in zip(calls, need_scalars, strict=True)
        ]
        configs = [known_configs[join((a.grid, a.block)), a.occupancy] for a in work]
        collectives = [bool(a.collective) for a in work]
        return {
            "duration_ns": np.maximum(_to_ns(_numbers([e.dur for e in events], np.float64)), 0),
            "finished": np.frombuffer(bytes([a.finished for a in args]), np.int8),
            "external_id": _spread(external_ids, has_id, 0),
            "correlation": _spread(correlations, has_correlation),
            "inputs": _spread(inputs, has_inputs, dtype=np.int32),
            "sequence": _spread([a.sequence for a in calls], has_inputs),
            "is_backward": _spread([a.forward_thread > 0 for a in calls], has_inputs, 0, np.int8),
            "config": _spread(configs, has_config, dtype=np.int32),
            "size_bytes": _spread([a.copied for a in work], has_config),
            "is_collective": _spread(collectives, has_config, 0, np.int8),
        }

    def _add_rare(self, event: Event) -> None:
        if event.ph == UNUSABLE:
            self.unusable_events += 1
        elif event.name == vocabulary.REFUSAL_EVENT:
            self.refusals.append(event)
        elif event.name == "thread_name" and isinstance(event.args.name, str):
            self.thread_names[event.pid, event.tid] = event.args.name


def _use(phase: str, category: str, name: str) -> int:
    use = _Use.EDGE if phase in ("B", "E") else _Use(0)
    if name == vocabulary.MEMORY_EVENT:
        return use if phase == "E" else use | _Use.MEMORY
    if name == vocabulary.REFUSAL_EVENT or phase in ("M", UNUSABLE):
        return use | _Use.RARE
    if phase in ("s", "f") and category in vocabulary.FORWARD_BACKWARD_FLOWS:
        return _Use.FLOW
    if phase not in ("X", "B") or category in vocabulary.LEFT_OUT:
        return use
    use |= _Use.SPAN
    kind = vocabulary.kind_of(category)
    if kind == Kind.PYTHON:
        return use
    if kind == Kind.RUNTIME:
        return use | _Use.CORRELATION
    if kind in DEVICE_WORK:
        return use | _Use.CORRELATION | _Use.EXTERNAL_ID | _Use.CONFIG
    use |= _Use.CORRELATION | _Use.EXTERNAL_ID | _Use.INPUTS
    return use | _Use.SCALARS if torch_names.needs_scalars(name) else use


def _memory(events: list[Event]) -> Table:
    args = [e.args for e in events]
    return {
        "change": _numbers([a.change for a in args]),
        "allocated": _numbers([a.allocated for a in args]),
        "reserved": _numbers([a.reserved for a in args]),
        "device_type": _numbers([a.device_type for a in args]),
        "device_id": _numbers([a.device_id for a in args]),
        "address": _numbers([NONE if a.address == NONE else a.address % 2**63 for a in args]),
    }


def _has(use: Ints, wanted: _Use) -> Mask:
    return (use & wanted.value).astype(bool)


def _those(items: list[Any], rows: Mask) -> list[Any]:
    return list(compress(items, rows.tobytes())) if rows.any() else []


def _numbers(values: list[Any], dtype: type = np.int64) -> Any:
    return np.fromiter(values, dtype, len(values))


def _spread(values: list[Any], rows: Mask, blank: int = NONE, dtype: type = np.int64) -> Ints:
    """A column that has `values` in `rows`, and `blank` elsewhere."""
    column: Ints = np.full(len(rows), blank, dtype)
    column[rows] = _numbers(values, dtype)
    return column


def _to_ns(microseconds: Floats) -> Ints:
    whole = np.floor(microseconds)
    return whole.astype(np.int64) * 1000 + np.rint((microseconds - whole) * 1000).astype(np.int64)


def _times_ns(text: bytes, events: list[Event]) -> Ints:
    microseconds = _numbers([e.ts for e in events], np.float64)
    if np.any(microseconds > _EXACT_FLOATS_BELOW_US) and _FRACTIONAL_TIME.search(text):
        with suppress(msgspec.ValidationError, ArithmeticError, ValueError):
            digits = time_texts(text)
            return np.array([int(Decimal(each.decode()) * 1000) for each in digits], np.int64)
    return _to_ns(microseconds)
