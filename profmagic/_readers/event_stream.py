"""Cuts a Chrome-format trace into batches of whole events, so that memory stays bounded.

A batch starts where an event starts, so if it decodes, it also ends where one ends. That lets
the usual case guess the cut. Only when a guess fails is the text scanned, repaired or salvaged.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from profmagic._readers import json_repair, limits, lookalikes
from profmagic._readers.limits import Unreadable
from profmagic._readers.unpack import Text

_Batch = TypeVar("_Batch")

_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_BARE_ARRAY = re.compile(rb"\s*\[(?=\s*[{\]])")
_BETWEEN_EVENTS = re.compile(
    rb'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|ts|dur|pid|tid|args|id|bp|s)"\s*:)'
)
_STRING = re.compile(rb'"[^"\n]*"')
_SEPARATORS = b", \t\r\n"
_MALFORMED = (msgspec.DecodeError, UnicodeDecodeError)

_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"{[")], _DEPTH_CHANGE[list(b"}]")] = 1, -1


class _Cut(NamedTuple):
    events: bytes  # A JSON list.
    rest: bytes
    closed: bool = False  # The list ended; `rest` is what follows it.


class EventStream(Generic[_Batch]):
    """Iterates over batches, each as a valid JSON list and decoded.

    The attributes are final afterwards.
    """

    def __init__(
        self, text: Text, decode: Callable[[bytes], _Batch], vital_keys: tuple[str, ...]
    ) -> None:
        self._text = text
        self._blocks = iter(text)
        self._decode = decode
        self._vital_keys = vital_keys
        self._at_end = False
        self._read_bytes = 0
        self.places: list[range] = []  # Of the batches in the text, unless one was repaired.
        self.header: dict[str, Any] = {}
        self.repaired = False
        self.truncated = False
        self.skipped_events = 0

    def __iter__(self) -> Iterator[tuple[bytes, _Batch]]:
        head, pending = self._open()
        closed = False
        while not closed:
            pending = pending.lstrip(_SEPARATORS)
            if found := self._next_batch(pending):
                start = self._read_bytes - len(pending)
                (events, pending, closed), batch = found
                self.places.append(range(start, start + len(events) - len(b"[]")))
                yield events, batch
            elif self._at_end:
                break
            else:
                pending = self._more(pending, "an event")
        while closed and not self._at_end:
            pending = self._more(pending, "text after its events")
        foot = pending.rstrip(_SEPARATORS + b"\0") if closed else b""
        if _EVENTS_KEY.search(foot):
            raise Unreadable("holds several traces, one after another. Open each original file.")
        outline = _STRING.sub(b"", foot)
        still_open = outline.count(b"{") >= outline.count(b"}")
        ends_well = closed and (head is None or (foot.endswith(b"}") and not still_open))
        self.truncated = self._text.broke or not ends_well
        if head is not None:
            self._read_header(head + b'"traceEvents": []' + foot)

    def _open(self) -> tuple[bytes | None, bytes]:
        """The text before the events (None for a bare array), and the first text after it."""
        start = self._more(b"", "")
        while True:
            if match := _BARE_ARRAY.match(start):
                return None, start[match.end() :]
            is_object = start.lstrip().startswith(b"{")
            if is_object and (match := _EVENTS_KEY.search(start)):
                return start[: match.start()], start[match.end() :]
            undecided = is_object or start.strip() in (b"", b"[")
            if self._text.broke:
                raise Unreadable(
                    "is compressed, but damaged or cut off before its first event. "
                    "Copy or download it again."
                )
            if self._at_end or not undecided or len(start) > limits.MOST_EVENT_BYTES:
                raise Unreadable(lookalikes.describe(self._text.source))
            start = self._more(start, "")

    def _more(self, pending: bytes, what: str) -> bytes:
        if len(pending) > limits.MOST_EVENT_BYTES:
            raise Unreadable(
                f"has {what} larger than the limit of {limits.MOST_EVENT_BYTES >> 20} MiB, "
                "so it is damaged or no profiler wrote it. Record again."
            )
        # At least doubling keeps the repeated scans of a huge event linear.
        pieces, added = [pending], 0
        while added <= len(pending) and not self._at_end:
            block = next(self._blocks, None)
            self._at_end = block is None
            pieces.append(block or b"")
            added += len(pieces[-1])
        self._read_bytes += added
        return b"".join(pieces)

    def _next_batch(self, text: bytes) -> tuple[_Cut, _Batch] | None:
        guess = _guessed_cut(text)
        if guess is None and not self._at_end and len(text) < limits.MIB:
            return None
        if found := self._decoded(guess) or self._decoded(_scanned_cut(text)):
            return found
        if guess is None and not self._at_end:
            return None
        doubtful, rest = (guess.events[1:-1], b"," + guess.rest) if guess else (text, b"")
        if (cut := _scanned_cut(json_repair.repaired(doubtful))) and (
            found := self._decoded(cut._replace(rest=cut.rest + rest))
        ):
            self.repaired = True
            return found
        if guess is None:
            return None
        # What looks like events may be the inside of one very long event.
        inside_an_event = _scanned_cut(text) is None and len(text) <= limits.MOST_EVENT_BYTES
        return None if inside_an_event and not self._at_end else self._salvaged(guess)

    def _decoded(self, cut: _Cut | None) -> tuple[_Cut, _Batch] | None:
        if cut is None:
            return None
        try:
            return cut, self._decode(cut.events)
        except _MALFORMED:
            return None

    def _salvaged(self, cut: _Cut) -> tuple[_Cut, _Batch] | None:
        kept = []
        for piece in _BETWEEN_EVENTS.split(cut.events[1:-1].removesuffix(b"}")):
            event = piece + b"}"
            if _is_json(event) or _is_json(event := json_repair.repaired(event)):
                kept.append(event)
            else:
                self.skipped_events += 1
        return self._decoded(_Cut(_listed(b",".join(kept)), cut.rest))

    def _read_header(self, text: bytes) -> None:
        try:
            self.header = msgspec.json.decode(text, type=dict)
        except _MALFORMED:
            self.header = json_repair.salvaged_keys(text, self._vital_keys)
            self.repaired |= not self.truncated
        self.header.pop("traceEvents", None)


def _listed(events: bytes | memoryview) -> bytes:
    return b"".join((b"[", events, b"]"))


def _is_json(text: bytes) -> bool:
    try:
        msgspec.json.decode(text)
    except _MALFORMED:
        return False
    return True


def _guessed_cut(text: bytes) -> _Cut | None:
    """Cuts at the last place that looks like the gap between two events."""
    reach = 4096
    while True:
        start = max(len(text) - reach, 0)
        if gaps := list(_BETWEEN_EVENTS.finditer(text, start)):
            return _Cut(_listed(memoryview(text)[: gaps[-1].start() + 1]), text[gaps[-1].end() :])
        if start == 0:
            return None
        reach *= 16


def _scanned_cut(text: bytes) -> _Cut | None:
    """Cuts at the list's end, or after the last whole event, by following quotes and brackets."""
    plain = np.frombuffer(text.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    change = _DEPTH_CHANGE[plain]
    change[np.logical_xor.accumulate(plain == ord('"'))] = 0
    brackets = np.flatnonzero(change)
    depth = np.cumsum(change[brackets], dtype=np.int32)
    if len(depth) and depth.max() > limits.MOST_JSON_DEPTH:
        raise RecursionError
    if len(outside := brackets[depth < 0]) and text[outside[0]] == ord("]"):
        events = text[: outside[0]].rstrip(_SEPARATORS)
        return _Cut(_listed(events), text[outside[0] + 1 :], closed=True)
    if len(outside):
        depth = depth[brackets < outside[0]]
    if len(ends := brackets[: len(depth)][depth == 0]):
        return _Cut(_listed(text[: ends[-1] + 1]), text[ends[-1] + 1 :])
    return None
