"""A profile as both of its file forms hold it: planes (hosts and devices) of lines of events."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Stats = Mapping[str, Any]
"""Numbers are numbers in an xplane, and text in JSON."""

STEP_NUMBER = "step_num"
HOST_PLANE = "/host:CPU"
LONGEST_PS = 10**21  # Thirty years. Nanoseconds up to here, and their sums, fit in 64 bits.

# The stats of events that are used. Skipping the rest is most of the speed of reading.
USED_STATS = frozenset(
    {STEP_NUMBER, "hlo_op", "hlo_module", "program_id", "run_id", "device_ordinal", "long_name"}
    | {"correlation_id", "scope_range_id", "kernel_details", "memcpy_details", "memset_details"}
    | {"hlo_category", "flops", "model_flops", "bytes_accessed"}
    | {"device_offset_ps", "device_duration_ps"}
    | {"allocator_name", "index_on_host", "bytes_allocated", "allocation_bytes", "addr"}
    | {"is_eager", "shape", "level 0", "tf_op", "annotation", "step_name"}  # TensorFlow's.
)


class Event(NamedTuple):
    start_ns: int
    end_ns: int
    name: str
    stats: Stats


class Line(NamedTuple):
    id: str
    name: str
    events: Callable[[], list[Event]]  # An xplane's are unpacked one line at a time.


class Plane(NamedTuple):
    name: str
    stats: Stats
    lines: list[Line]


@dataclass
class Space:
    planes: list[Plane] = field(default_factory=list)
    programs: dict[str, bytes] = field(default_factory=dict)  # HLO, by "module(program id)".
    is_json: bool = False
    epoch_ns: int = 0  # When the events' time 0 was.
    complaints: list[str] = field(default_factory=list)  # The profiler's errors and warnings.
    event_count: int = 0
    lost_events: int = 0
    repaired: bool = False
    truncated: bool = False


def nanoseconds(picoseconds: int) -> int:
    return (picoseconds + 500) // 1000


def whole(stats: Stats, name: str) -> int | None:
    """A stat that is a count: never negative, and within 64 bits."""
    try:
        value = int(stats.get(name, -1))
    except (OverflowError, TypeError, ValueError):
        return None
    return value if 0 <= value < 2**62 else None


def outer_first(events: list[Event]) -> list[Event]:
    return sorted(events, key=lambda event: (event.start_ns, -event.end_ns))


def step_number(stats: Stats) -> int | None:
    """TensorFlow's grouped profiles have only a name, such as "train 7"."""
    if "step_name" in stats and STEP_NUMBER not in stats:
        stats = {STEP_NUMBER: str(stats["step_name"]).rpartition(" ")[2]}
    return whole(stats, STEP_NUMBER)


def without_number(name: str) -> str:
    return name.rstrip("0123456789 ")


def name_of_steps(names: Iterable[str]) -> str | None:
    """Of the ranges with step numbers, the commonest are the steps; others may be epochs."""
    counts = Counter(map(without_number, names))
    return max(sorted(counts), key=counts.__getitem__, default=None)
