"""The JSON form of a profile (`*.trace.json.gz`): no memory, no programs, and a cap on events."""

from __future__ import annotations

import sys
from collections import defaultdict
from typing import Annotated, Any

from msgspec import Meta, Struct

from profmagic._readers.event_stream import EventStream
from profmagic._readers.typed_events import decoder
from profmagic._readers.unpack import Progress, Source, Text
from profmagic._readers.xla.planes import HOST_PLANE, USED_STATS, Event, Line, Plane, Space

_NO_STATS: dict[str, Any] = {}


class _Entry(Struct, gc=False):
    ph: str = ""
    name: str = ""
    pid: int | str = ""
    tid: int | str = ""
    ts: Annotated[float, Meta(ge=-4e15, le=4e15)] | None = None
    dur: Annotated[float, Meta(ge=0, le=1e13)] | None = None
    args: dict[str, Any] | None = None


_decode = decoder(_Entry)


def read(source: Source, progress: Progress | None) -> Space:
    stream, space = EventStream(Text(source, progress), _decode, ()), Space(is_json=True)
    titles: dict[tuple[str, str | None], str] = {}
    tracks: dict[tuple[str, str], list[Event]] = defaultdict(list)
    for entry in (each for _, batch in stream for each in batch):
        if entry is None or (entry.name and not entry.ph):
            space.lost_events += 1
        elif entry.ph == "M" and entry.name in ("process_name", "thread_name"):
            thread = str(entry.tid) if entry.name == "thread_name" else None
            titles[str(entry.pid), thread] = str((entry.args or _NO_STATS).get("name", ""))
        elif entry.ph == "X":
            if entry.ts is None or entry.dur is None:
                space.lost_events += 1
            else:
                event = _event(entry.ts * 1000, entry.dur * 1000, entry)
                tracks[str(entry.pid), str(entry.tid)].append(event)
    planes: dict[str, Plane] = {}
    for (pid, tid), events in tracks.items():
        plane = planes.setdefault(pid, Plane(titles.get((pid, None), HOST_PLANE), {}, []))
        # Without its names, a device's work would pass for something else.
        if (pid, None) not in titles or ((pid, tid) not in titles and "/device:" in plane.name):
            space.lost_events += len(events)
            continue
        plane.lines.append(Line(tid, titles.get((pid, tid), ""), events.copy))
        space.event_count += len(events)
    space.planes = list(planes.values())
    space.lost_events += stream.skipped_events
    space.repaired, space.truncated = stream.repaired, stream.truncated
    return space


def _event(start_ns: float, duration_ns: float, entry: _Entry) -> Event:
    stats = _NO_STATS
    if entry.args:
        stats = {
            key: sys.intern(str(each)) for key, each in entry.args.items() if key in USED_STATS
        }
    return Event(round(start_ns), round(start_ns + duration_ns), sys.intern(entry.name), stats)
