"""CUDA allocator snapshots, as `torch.cuda.memory._dump_snapshot` pickles them.

`segments` is the allocator's final state, and `device_traces` the history that led to it. The
history may start late, so levels are counted back from the end.
"""

from __future__ import annotations

import io
import pickle
import re
from dataclasses import replace
from typing import Annotated, Any, ClassVar, NoReturn

import msgspec
import numpy as np
from msgspec import Meta, Struct

from profmagic._readers.draft import Draft
from profmagic._readers.limits import Unreadable
from profmagic._readers.unpack import Content, Progress, Source, Start
from profmagic._trace.interning import Interner
from profmagic._trace.locations import Location
from profmagic._trace.model import NONE, Device, Holdings, Refusal, Trace
from profmagic._trace.notes import Note

_Size = Annotated[int, Meta(ge=0, le=2**50)]
_Index = Annotated[int, Meta(ge=0, le=1024)]
_ALLOCATED = {"alloc": 1, "free_completed": -1}
_RESERVED = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_TORCH_ITSELF = re.compile(r"[/\\]torch[/\\]")
_AGAIN = "Save it again with torch.cuda.memory._dump_snapshot()."


class _Block(Struct):
    size: _Size
    state: str
    requested_size: _Size | None = None


class _Segment(Struct):
    total_size: _Size
    blocks: list[_Block]
    device: _Index = 0


class _Action(Struct):
    action: str
    size: _Size = 0
    addr: int = NONE
    time_us: Annotated[int, Meta(ge=0, le=2**52)] | None = None
    frames: Any = None


class _Snapshot(Struct):
    segments: list[_Segment]
    device_traces: list[list[_Action]] = []


class _PlainData(pickle._Unpickler):
    """The one in Python: a damaged byte can make the one in C fill gigabytes of memory."""

    dispatch: ClassVar[dict[int, Any]] = {
        code: load
        for code, load in pickle._Unpickler.dispatch.items()
        if code != pickle.BYTEARRAY8[0]
    }

    def find_class(self, module: str, name: str) -> NoReturn:
        raise Unreadable(
            f"is a pickle that asks for {f'{module}.{name}'[:80]!r}. Loading that could run code, "
            "so it was refused. A memory snapshot holds plain data only; check the path."
        )


def claims(start: Start) -> bool:
    return re.match(rb"\x80[\x02-\x05]", start.data) is not None and any(
        key in start.data[:65536] for key in (b"segments", b"device_traces")
    )


def read(source: Source, progress: Progress | None = None) -> Trace:
    snapshot = _load(b"".join(Content(source, progress)))
    histories = dict(enumerate(snapshot.device_traces))
    actions = [each for history in histories.values() for each in history]
    is_timed = all(each.time_us is not None for each in actions)
    first_us = min((each.time_us or 0 for each in actions), default=0) if is_timed else 0
    draft = Draft("kineto")
    sites = _Sites(draft.locations)
    noted: list[tuple[int, int]] = []
    used = {each.device for each in snapshot.segments} | {at for at in histories if histories[at]}
    for index in sorted(used):
        device, history = f"cuda:{index}", histories.get(index) or [_Action("snapshot")]
        draft.device(Device(device, traced=False))
        allocated, reserved = _starting_levels(snapshot, index, history)
        time_ns = first_us * 1000
        for position, each in enumerate(history):
            time_ns = max(time_ns, ((each.time_us or 0) if is_timed else position) * 1000)
            change = _ALLOCATED.get(each.action, 0) * each.size
            allocated += change
            reserved += _RESERVED.get(each.action, 0) * each.size
            if each.action == "oom":
                draft.refusals.append(Refusal(time_ns, device, each.size, allocated))
            if change or each.action in _RESERVED or len(history) == 1:
                noted.append((time_ns, sites.of(each.frames) if change > 0 else NONE))
                draft.memory_event(
                    time_ns,
                    device,
                    change,
                    address=each.addr % 2**63 if change else NONE,
                    allocated_bytes=max(allocated, NONE),
                    reserved_bytes=max(reserved, NONE),
                )
    times_ns, site = np.array(noted, np.int64).reshape(-1, 2).T
    site = site[np.argsort(times_ns, kind="stable")]
    holdings = replace(Holdings.unknown(len(noted)), location=site)
    return replace(draft.finish(), holdings=holdings).with_notes(
        Note("no-operators", "snapshot", has_history=bool(actions), lacks_times=not is_timed)
    )


def _load(data: bytes) -> _Snapshot:
    try:
        content = _PlainData(io.BytesIO(data)).load()
    except Unreadable:
        raise
    except Exception:  # A damaged pickle can raise nearly anything.
        raise Unreadable(f"is a memory snapshot that is damaged or cut off. {_AGAIN}") from None
    try:
        return msgspec.convert(content, _Snapshot)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Unreadable(f"is a pickle, but no whole memory snapshot ({error}). {_AGAIN}") from None


def _starting_levels(snapshot: _Snapshot, index: int, history: list[_Action]) -> tuple[int, int]:
    """The history has sizes as they were asked for, not as the allocator rounded them."""
    segments = [each for each in snapshot.segments if each.device == index]
    blocks = (block for each in segments for block in each.blocks if block.state != "inactive")
    allocated = sum(block.requested_size or block.size for block in blocks)
    reserved = sum(each.total_size for each in segments)
    return (
        allocated - sum(_ALLOCATED.get(each.action, 0) * each.size for each in history),
        reserved - sum(_RESERVED.get(each.action, 0) * each.size for each in history),
    )


class _Sites:
    """The innermost line of the program's own Python behind each allocation."""

    def __init__(self, locations: Interner[Location]) -> None:
        self._locations = locations
        self._of_frames: dict[int, int] = {}

    def of(self, frames: object) -> int:
        if id(frames) not in self._of_frames:
            site = _site(frames) if isinstance(frames, list) else None
            self._of_frames[id(frames)] = NONE if site is None else self._locations[site]
        return self._of_frames[id(frames)]


def _site(frames: list[Any]) -> Location | None:
    frames = [each for each in frames if isinstance(each, dict)]
    python = [each for each in frames if _text(each, "filename").endswith((".py", ">"))]
    # Inside an optimizer, its own line says more than the program's `step()`.
    own = (
        each
        for each in python
        if "optim" in each["filename"] or not _TORCH_ITSELF.search(each["filename"])
    )
    if frame := next(own, python[0] if python else None):
        file = re.split(r"[/\\]", _text(frame, "filename"))[-1]
        line = frame.get("line")
        number = line if type(line) is int and 0 <= line < 10**9 else None
        return Location(file, _text(frame, "name"), number)
    is_backward = any("autograd" in _text(each, "name") for each in frames)
    return Location(None, "backward pass") if is_backward else None


def _text(frame: dict[str, object], key: str) -> str:
    value = frame.get(key)
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""
