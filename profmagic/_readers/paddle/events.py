"""The parts of a Paddle event that are used, and the clock that its times are on."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, field

from profmagic._readers.typed_events import decoder
from profmagic._trace.model import NONE, Thread

STEP = "ProfileStep"

# Bounded so that nanoseconds and their sums fit in 64 bits.
_Count = Annotated[int, Meta(ge=-(2**62), le=2**62)]
_Time = Annotated[float, Meta(ge=0, le=4e15)]
_Duration = Annotated[float, Meta(ge=0, le=1e13)]

_ABSENT = Raw(b"")
_DURATION_IN_NAME = re.compile(r"\[\d+\.\d+ [um]s\]\Z")
_EXACT_TIME = re.compile(r"(-?\d{1,12})\.(\d{3}) us")
_RESOLUTION_NS = 1000


class Args(Struct, gc=False, frozen=True):
    start_time: str = ""
    correlation: _Count = field(name="correlation id", default=NONE)
    input_shapes: Raw = _ABSENT
    input_dtypes: Raw = _ABSENT
    grid: tuple[int, ...] | None = None
    block: tuple[int, ...] | None = None
    occupancy: float | None = field(name="theoretical achieved occupancy %", default=None)
    copied: _Count = field(name="bytes", default=NONE)
    place: str = ""
    addr: int = NONE
    increase_bytes: _Count | None = None
    current_allocated: _Count = NONE
    current_reserved: _Count = NONE
    name: Any = None


@lru_cache(4096)
def _thread(pid: int | str, tid: int | str) -> Thread:
    """One thread is written as "123(Python)" and as "123(C++)"."""
    return Thread(str(pid), str(tid).partition("(")[0])


class Event(Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = ""
    tid: int | str = ""
    ts: _Time | None = None
    dur: _Duration | None = None
    args: Args = Args()

    @property
    def title(self) -> str:
        return _DURATION_IN_NAME.sub("", self.name)

    @property
    def thread(self) -> Thread:
        return _thread(self.pid, self.tid)

    @property
    def rough_ns(self) -> int:
        """Since the epoch, rounded down to a microsecond."""
        return int(self.ts or 0) * 1000

    @property
    def exact_ns(self) -> int | None:
        """Since the recording's first range."""
        match = _EXACT_TIME.fullmatch(self.args.start_time)
        return int(match[1] + match[2]) if match else None


decode = decoder(Event)


class Clock:
    """Puts exact times on the epoch's clock. Rough ones let children end after their parents."""

    def __init__(self) -> None:
        self._bounds: dict[bool, list[int]] = {False: [], True: []}

    def learn(self, event: Event, exact_ns: int | None) -> None:
        if exact_ns is not None:
            self._bounds[event.cat == STEP].append(event.rough_ns - exact_ns)

    def zero_ns(self) -> int:
        """When the first range began. A clean copy has other steps, so they are a last resort."""
        bounds = sorted(self._bounds[False] or self._bounds[True] or [0])
        usual = bounds[len(bounds) // 2]
        return max(each for each in bounds if each < usual + _RESOLUTION_NS)


def start_ns(rough_ns: int, exact_ns: int | None, zero_ns: int) -> int:
    """The exact time counts only where it agrees with the rough one."""
    if exact_ns is not None and abs(zero_ns + exact_ns - rough_ns) < 2 * _RESOLUTION_NS:
        return zero_ns + exact_ns
    return rough_ns
