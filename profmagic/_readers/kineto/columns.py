"""Gathers batches of decoded events into columns, so that no event outlives its batch."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import compress, islice
from operator import attrgetter, mul
from typing import Any

import msgspec
import numpy as np

from profmagic._readers.kineto import vocabulary
from profmagic._readers.kineto.events import UNUSABLE, Args, Event, time_texts
from profmagic._trace.interning import Interner
from profmagic._trace.model import DEVICE_WORK, NONE, Floats, Ints, Mask

Table = dict[str, Ints]
Track = tuple[int | str, int | str]
"""An event's pid and tid."""

# From here on a float64 of microseconds cannot tell nanoseconds apart.
_EXACT_FLOATS_BELOW_US = 2.0**43
_FRACTIONAL_TIME = re.compile(rb'"ts"\s*:\s*"?\d+\.0*[1-9]')


class EventColumns:
    """Tables named `spans`, `edges`, `memory` and `flows`, with their repeated values interned."""

    def __init__(self) -> None:
        self.types = Interner[tuple[str, str]]()  # Phase and category.
        self.names = Interner[str]()
        self.tracks = Interner[Track]()
        self.inputs = Interner[tuple[bytes, ...]]()  # Dims, old-style dims, types, scalars.
        self.configs = Interner[tuple[bytes, bytes, float | None]]()
        self.thread_names: dict[Track, str] = {}
        self.refusals: list[Event] = []
        self.unusable_events = 0
        self._flow_ids = Interner[int | str]()
        self._needs_scalars = bytearray()  # For each name.
        self._seen = 0
        self._parts: dict[str, dict[str, list[Ints]]] = defaultdict(lambda: defaultdict(list))
        self.add(b"", [])  # So that every column exists.

    def take_table(self, name: str) -> Table:
        parts = self._parts.pop(name)
        return {column: np.concatenate(parts.pop(column)) for column in list(parts)}

    def add(self, text: bytes, events: list[Event]) -> None:
        count = len(events)
        common = {
            "type": self.types.column(map(attrgetter("ph", "cat"), events), count),
            "name": self.names.column(map(attrgetter("name"), events), count),
            "track": self.tracks.column(map(attrgetter("pid", "tid"), events), count),
            "time_ns": _times_ns(text, events),
            "position": np.arange(self._seen, self._seen + count),
        }
        self._seen += count

        def typed(test: Callable[[str, str], bool]) -> Mask:
            return np.array([test(*each) for each in self.types], bool).take(common["type"])

        def keep(table: str, rows: Mask, read: Callable[[list[Event]], Table], *also: str) -> None:
            columns = {name: common[name][rows] for name in ("track", "time_ns", *also)}
            for name, column in (columns | read(_those(events, rows))).items():
                self._parts[table][name].append(column)

        is_memory = common["name"] == self.names[vocabulary.MEMORY_EVENT]
        is_refusal = common["name"] == self.names[vocabulary.REFUSAL_EVENT]
        if is_refusal.any():
            self.refusals += _those(events, is_refusal)
        is_span = ~(is_memory | is_refusal) & typed(
            lambda phase, category: phase in ("X", "B") and category not in vocabulary.LEFT_OUT
        )
        on_device = typed(lambda _, category: vocabulary.kind_of(category) in DEVICE_WORK)[is_span]
        is_flow = typed(
            lambda phase, category: (
                phase in ("s", "f") and category in vocabulary.FORWARD_BACKWARD_FLOWS
            )
        )
        is_edge = typed(lambda phase, _: phase in ("B", "E"))
        self._needs_scalars.extend(
            vocabulary.needs_scalars(name)
            for name in islice(self.names, len(self._needs_scalars), None)
        )
        scalars = np.frombuffer(bytes(self._needs_scalars), bool)[common["name"][is_span]]
        keep("spans", is_span, lambda spans: self._spans(spans, on_device, scalars), "type", "name")
        keep("memory", is_memory & ~typed(lambda phase, _: phase == "E"), _memory)
        keep("flows", is_flow, self._flows, "type")
        common["is_span"] = is_span.astype(np.int8)
        keep("edges", is_edge, lambda _: {}, "type", "position", "is_span")
        self.unusable_events += int(typed(lambda phase, _: phase == UNUSABLE).sum())
        for event in _those(events, typed(lambda phase, _: phase == "M")):
            if event.name == "thread_name" and isinstance(event.args.name, str):
                self.thread_names[event.pid, event.tid] = event.args.name

    def _spans(self, events: list[Event], on_device: Mask, needs_scalars: Mask) -> Table:
        args = list(map(attrgetter("args"), events))
        inputs = zip(
            *(_texts(args, key) for key in ("dims", "old_dims", "types")),
            map(mul, _texts(args, "scalars"), needs_scalars.tobytes()),
            strict=True,
        )
        work = _those(args, on_device)
        configs = zip(
            _texts(work, "grid"),
            _texts(work, "block"),
            map(attrgetter("occupancy"), work),
            strict=True,
        )

        def for_work(values: Ints, otherwise: int) -> Ints:
            column = np.full(len(events), otherwise, values.dtype)
            column[on_device] = values
            return column

        is_collective = np.fromiter(map(len, _texts(work, "collective")), np.int32, len(work)) > 0
        return {
            "duration_ns": np.maximum(_to_ns(_numbers(events, "dur", np.float64)), 0),
            "inputs": self.inputs.column(inputs, len(args)),
            "external_id": _numbers(args, "external_id") | _numbers(args, "old_external_id"),
            "correlation": _numbers(args, "correlation"),
            "sequence": _numbers(args, "sequence"),
            "is_backward": (_numbers(args, "forward_thread") > 0).astype(np.int8),
            "finished": _numbers(args, "finished", np.int8),
            "config": for_work(self.configs.column(configs, len(work)), NONE),
            "size_bytes": for_work(_numbers(work, "copied"), NONE),
            "is_collective": for_work(is_collective.astype(np.int8), 0),
        }

    def _flows(self, events: list[Event]) -> Table:
        return {"id": self._flow_ids.column(map(attrgetter("id"), events), len(events))}


def _memory(events: list[Event]) -> Table:
    args = list(map(attrgetter("args"), events))
    keys = ("change", "allocated", "reserved", "device_type", "device_id")
    table = {key: _numbers(args, key) for key in keys}
    try:
        table["address"] = _numbers(args, "address")
    except OverflowError:
        table["address"] = np.array([each.address % 2**63 for each in args], np.int64)
    return table


def _those(items: list[Any], rows: Mask) -> list[Any]:
    return list(compress(items, rows.tobytes()))


def _numbers(records: list[Any], key: str, dtype: type = np.int64) -> Any:
    return np.fromiter(map(attrgetter(key), records), dtype, len(records))


def _texts(args: list[Args], key: str) -> Iterator[bytes]:
    return map(bytes, map(attrgetter(key), args))


def _to_ns(microseconds: Floats) -> Ints:
    whole = np.floor(microseconds)
    return whole.astype(np.int64) * 1000 + np.rint((microseconds - whole) * 1000).astype(np.int64)


def _times_ns(text: bytes, events: list[Event]) -> Ints:
    microseconds = _numbers(events, "ts", np.float64)
    if np.any(microseconds > _EXACT_FLOATS_BELOW_US) and _FRACTIONAL_TIME.search(text):
        with suppress(msgspec.ValidationError, ArithmeticError, ValueError):
            digits = time_texts(b"[%b]" % text)
            return np.array([int(Decimal(each.decode()) * 1000) for each in digits], np.int64)
    return _to_ns(microseconds)
