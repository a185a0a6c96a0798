"""Decodes a list of JSON events so that one odd entry does not cost the others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

_Event = TypeVar("_Event")

raw_entries = msgspec.json.Decoder(list[msgspec.Raw]).decode


def decoder(event_type: type[_Event]) -> Callable[[bytes], list[_Event | None]]:
    """None stands for an entry that does not fit the type."""
    list_of: Any = list
    whole = msgspec.json.Decoder(list_of[event_type], strict=False)
    single = msgspec.json.Decoder(event_type, strict=False)

    def decode_one(entry: msgspec.Raw) -> _Event | None:
        try:
            return single.decode(entry)
        except msgspec.ValidationError:
            return None

    def decode(text: bytes) -> list[_Event | None]:
        try:
            events: list[_Event | None] = whole.decode(text)
        except msgspec.ValidationError:
            events = [decode_one(entry) for entry in raw_entries(text)]
        return events

    return decode
