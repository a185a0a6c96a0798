"""The parts of a Kineto event that are used, as typed records. All else is skipped unread."""

from __future__ import annotations

from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct, field

from profmagic._readers.kineto.vocabulary import kind_of
from profmagic._trace.model import DEVICE_WORK, NONE

# Bounded so that nanoseconds and their sums fit in 64 bits.
_Count = Annotated[int, Meta(ge=-(2**62), le=2**62)]
_Time = Annotated[float, Meta(ge=-4e15, le=4e15)]
_Duration = Annotated[float, Meta(ge=-1e13, le=1e13)]

_ABSENT = Raw(b"")


class Args(Struct, gc=False, frozen=True):
    external_id: _Count = field(name="External id", default=0)
    old_external_id: _Count = field(name="external id", default=0)
    correlation: _Count = NONE
    sequence: _Count = field(name="Sequence number", default=NONE)
    forward_thread: _Count = field(name="Fwd thread id", default=0)
    finished: bool = True
    dims: Raw = field(name="Input Dims", default=_ABSENT)
    old_dims: Raw = field(name="Input dims", default=_ABSENT)
    types: Raw = field(name="Input type", default=_ABSENT)
    scalars: Raw = field(name="Concrete Inputs", default=_ABSENT)
    grid: Raw = _ABSENT
    block: Raw = _ABSENT
    occupancy: float | None = field(name="est. achieved occupancy %", default=None)
    collective: Raw = field(name="Collective name", default=_ABSENT)
    copied: _Count = field(name="bytes", default=NONE)
    change: _Count = field(name="Bytes", default=0)
    address: int = field(name="Addr", default=NONE)
    allocated: _Count = field(name="Total Allocated", default=NONE)
    reserved: _Count = field(name="Total Reserved", default=NONE)
    device_type: _Count = field(name="Device Type", default=0)
    device_id: _Count = field(name="Device Id", default=NONE)
    name: Any = None


class Event(Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = ""
    tid: int | str = ""
    ts: _Time = 0.0
    dur: _Duration = 0.0
    id: int | str = NONE
    args: Args = Args()


class _TimeText(Struct, gc=False):
    ts: Raw = Raw(b"0")


_TYPED = msgspec.json.Decoder(list[Event], strict=False)
_ONE = msgspec.json.Decoder(Event, strict=False)
_RAW = msgspec.json.Decoder(list[Raw])
_RAW_FIELDS = msgspec.json.Decoder(dict[str, Raw])
_TIME_TEXT = msgspec.json.Decoder(list[_TimeText])

UNUSABLE = "unusable"
"""The phase given to an entry that is no event, or whose times make no sense."""


def decode(text: bytes) -> list[Event]:
    try:
        return _TYPED.decode(text)
    except msgspec.ValidationError:
        return [_lenient(raw) for raw in _RAW.decode(text)]


def time_texts(text: bytes) -> list[bytes]:
    """Each event's `ts` as it was written."""
    return [bytes(each.ts).strip(b'"') for each in _TIME_TEXT.decode(text)]


def _lenient(raw: Raw) -> Event:
    """One key has several types across categories: keep the event, and drop what does not fit."""
    with suppress(msgspec.ValidationError):
        return _ONE.decode(raw)
    try:
        values = {key: value for key, value in _RAW_FIELDS.decode(raw).items() if _given(value)}
        args = values.pop("args", None)
        times = {key: values.pop(key) for key in ("ts", "dur") if key in values}
        event, is_timed = _ONE.decode(msgspec.json.encode(values)), False
        # A device's clock can fail, and the work is real all the same.
        with suppress(*([msgspec.ValidationError] if kind_of(event.cat) in DEVICE_WORK else [])):
            event, is_timed = _ONE.decode(msgspec.json.encode(values | times)), True
    except msgspec.ValidationError:
        return Event(ph=UNUSABLE)
    if args is not None and bytes(args).startswith(b"{"):
        fitting = {
            key: value for key, value in _RAW_FIELDS.decode(args).items() if _fits(key, value)
        }
        event.args = _args(fitting)
    if not is_timed:
        event.args = msgspec.structs.replace(event.args, finished=False)
    return event


def _given(value: Raw) -> bool:
    return bytes(value) != b"null"


def _args(values: dict[str, Raw]) -> Args:
    return msgspec.json.decode(msgspec.json.encode(values), type=Args, strict=False)


def _fits(key: str, value: Raw) -> bool:
    try:
        _args({key: value})
    except msgspec.ValidationError:
        return False
    return True
