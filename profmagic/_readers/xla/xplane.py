"""The protobuf form of a profile (`*.xplane.pb`), which has everything."""

from __future__ import annotations

import re
from functools import partial
from io import BufferedIOBase
from typing import Any

from profmagic._readers.limits import Unreadable
from profmagic._readers.unpack import Content, Progress, Source
from profmagic._readers.xla import planes
from profmagic._readers.xla.planes import Event, Line, Plane, Space, nanoseconds
from profmagic._readers.xla.schema import Malformed, parsed
from profmagic._trace.facts import MARK_PREFIX
from profmagic._trace.model import Trace

_MOST_BYTES = 2**31 - 1  # Protobuf's own limit.
_SINCE_THE_EPOCH_NS = 10**18  # TensorFlow's lines start at such times; JAX's count from 0.
_HOST_NAME = re.compile(r"host_?name", re.IGNORECASE)
_STEP_RANGE = b"step"

_Types = dict[int, tuple[str, planes.Stats]]


def read(source: Source, progress: Progress | None) -> Space:
    message, broke = _message(source, progress)
    space = Space(complaints=[_text(each) for each in (*message.errors, *message.warnings)])
    zero_ns, space.epoch_ns = _zero(message)
    for plane in message.planes:
        names = _stat_names(plane)
        used = {key: name for key, name in names.items() if name in planes.USED_STATS}
        types: _Types = {}
        for entry in plane.event_types:
            name, stats = _text(entry.value.name), _stats(entry.value.stats, used, names)
            if title := _text(entry.value.title):
                name, stats = title, stats | {"long_name": name}
            types[entry.key] = name, stats
            for stat in entry.value.stats:
                if names.get(stat.type) == "Hlo Proto":
                    space.programs[_text(entry.value.name)] = stat.data
        lines = [
            Line(
                str(line.id),
                _text(line.title or line.name),
                partial(_events, space, line, zero_ns, types, used, names),
            )
            for line in plane.lines
        ]
        space.planes.append(Plane(_text(plane.name), _stats(plane.stats, names, names), lines))
    # A cut between two planes leaves a valid message.
    has_host = any(plane.name.startswith((planes.HOST_PLANE, "Host ")) for plane in space.planes)
    space.truncated = broke or not (has_host or space.epoch_ns or message.hostnames)
    return space


def write_clean_copy(source: Source, target: BufferedIOBase, trace: Trace) -> None:
    message, _ = _message(source, None)
    _remove_host_name(message)
    zero_ns, epoch_ns = _zero(message)
    hosts = [plane for plane in message.planes if _text(plane.name) == planes.HOST_PLANE]
    host = hosts[0] if hosts else message.planes.add(name=planes.HOST_PLANE.encode())
    _remove_steps(host)
    _add_steps(host, trace, trace.origin_ns - epoch_ns + zero_ns)
    target.write(message.SerializeToString())


def _message(source: Source, progress: Progress | None) -> tuple[Any, bool]:
    content, data = Content(source, progress), bytearray()
    for block in content:
        data += block
        if len(data) > _MOST_BYTES:
            raise Unreadable(
                "is an XLA profile (xplane) beyond protobuf's limit of 2 GiB. Record fewer steps."
            )
    try:
        return parsed("Space", bytes(data)), content.broke
    except Malformed:
        # The names of a plane's events come after the events, so a cut file has no names.
        raise Unreadable(
            "is an XLA profile (xplane) that is cut off or damaged, and protobuf cannot read part "
            "of one. Copy or download it again, or open the *.trace.json.gz file beside it."
        ) from None


def _zero(message: Any) -> tuple[int, int]:
    """Time 0, on the lines' clock and since the epoch."""
    starts_ns = [line.start_ns for plane in message.planes for line in plane.lines if line.events]
    if min(starts_ns, default=0) > _SINCE_THE_EPOCH_NS:
        return min(starts_ns), min(starts_ns)
    for plane in message.planes:
        names = _stat_names(plane)
        if epoch_ns := planes.whole(_stats(plane.stats, names, names), "profile_start_time"):
            return 0, epoch_ns
    return 0, 0


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _stat_names(plane: Any) -> dict[int, str]:
    return {entry.key: _text(entry.value.name) for entry in plane.stat_types}


def _stats(stats: Any, wanted: dict[int, str], names: dict[int, str]) -> dict[str, Any]:
    found = {}
    for stat in stats:
        if name := wanted.get(stat.type):
            found[name] = (
                names.get(stat.reference, "")
                if stat.reference
                else stat.signed or stat.unsigned or _text(stat.text) or stat.real or 0
            )
    return found


def _events(
    space: Space,
    line: Any,
    zero_ns: int,
    types: _Types,
    used: dict[int, str],
    names: dict[int, str],
) -> list[Event]:
    found, line_ps = [], (line.start_ns - zero_ns) * 1000
    for event in line.events:
        known, start_ps = types.get(event.type), line_ps + event.offset_ps
        end_ps = start_ps + event.duration_ps
        if known is None or not -planes.LONGEST_PS < start_ps <= end_ps < planes.LONGEST_PS:
            space.lost_events += 1
            continue
        name, stats = known
        if own := event.stats:
            stats = {**stats, **_stats(own, used, names)}
        found.append(Event(nanoseconds(start_ps), nanoseconds(end_ps), name, stats))
    return found


def _remove_host_name(message: Any) -> None:
    for complaints in (message.errors, message.warnings):
        for name in message.hostnames:
            complaints[:] = [each.removeprefix(name + b": ") for each in complaints]
    del message.hostnames[:]
    for plane in message.planes:
        names = _stat_names(plane)
        for index in reversed(range(len(plane.stats))):
            if _HOST_NAME.search(names.get(plane.stats[index].type, "")):
                del plane.stats[index]


def _remove_steps(host: Any) -> None:
    """Ranges that had step numbers without being the steps stay, as plain labels."""
    numbers = {key for key, name in _stat_names(host).items() if name == planes.STEP_NUMBER}
    if not numbers:
        return
    titles = {entry.key: _text(entry.value.title or entry.value.name) for entry in host.event_types}
    numbered = [
        (line, index, position, titles.get(event.type, ""))
        for line in host.lines
        for index, event in enumerate(line.events)
        for position, stat in enumerate(event.stats)
        if stat.type in numbers
    ]
    step_name = planes.name_of_steps(title for *_, title in numbered)
    for line, index, position, title in reversed(numbered):
        if planes.without_number(title) == step_name:
            del line.events[index]
        else:
            del line.events[index].stats[position]


def _add_steps(host: Any, trace: Trace, origin_ns: int) -> None:
    """As StepTraceAnnotation would have, on the thread that made the marks."""
    marks = {
        each.key for each in host.event_types if _text(each.value.name).startswith(MARK_PREFIX)
    }
    marked = (line for line in host.lines if any(event.type in marks for event in line.events))
    line = next(marked, None) or host.lines.add(name=b"Steps", start_ns=origin_ns)
    step = _key_of(host.event_types, _STEP_RANGE)
    is_root, numbered = (_key_of(host.stat_types, each) for each in (b"_r", b"step_num"))
    steps = trace.steps
    for number, start_ns, end_ns in zip(
        steps.number.tolist(), steps.start_ns.tolist(), steps.end_ns.tolist(), strict=True
    ):
        event = line.events.add(
            type=step,
            offset_ps=(origin_ns + start_ns - line.start_ns) * 1000,
            duration_ps=(end_ns - start_ns) * 1000,
        )
        event.stats.add(type=is_root, signed=1)
        event.stats.add(type=numbered, signed=number)


def _key_of(entries: Any, name: bytes) -> int:
    """Adds the name to one of a plane's two tables, unless it is there."""
    entry = next((each for each in entries if each.value.name == name), None)
    if entry is None:
        entry = entries.add(key=max((each.key for each in entries), default=0) + 1)
        entry.value.id, entry.value.name = entry.key, name
    return int(entry.key)
