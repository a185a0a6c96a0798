"""Tells when a device reached a point in its queue, without waiting for it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from profmagic._faults import tolerating

_BATCH = 256


class Stamp:
    __slots__ = ("clock", "time_us")

    def __init__(self, clock: DeviceClock) -> None:
        self.clock = clock
        self.time_us: float | None = None  # Until the device has got there.


class DeviceClock:
    """Keep one for each device for the life of the process. It reuses its events and never frees
    one, since that aborts in a forked worker, and prints a warning after a device fault."""

    def __init__(self, make_event: Callable[[], Any], *device_faults: type[Exception]) -> None:
        self._make_event, self._after_a_fault = make_event, tolerating(*device_faults)
        self._queued: deque[tuple[Stamp, Any]] = deque()
        self._spare: list[Any] = []
        self._latest: Any = None  # Of the events that have been read.
        self._time_us = 0.0
        self._stamps = 0

    def stamp(self, *stream: Any) -> Stamp | None:
        self._stamps += 1
        if self._stamps % _BATCH == 0:
            self.read()
        with self._after_a_fault:
            if not self._spare:
                self._spare.append(self._make_event())
            self._spare[-1].record(*stream)
            self._queued.append((stamp := Stamp(self), self._spare.pop()))
            return stamp
        return None

    def read(self) -> None:
        with self._after_a_fault:
            while self._queued and self._queued[0][1].query():
                stamp, event = self._queued[0]
                if self._latest is not None:
                    self._time_us += self._latest.elapsed_time(event) * 1000
                    self._spare.append(self._latest)
                stamp.time_us, self._latest = self._time_us, self._queued.popleft()[1]


def between_us(first: Stamp, second: Stamp) -> float | None:
    """For stamps of one clock. None if the device has not reached them."""
    if second.time_us is None:
        second.clock.read()
    if first.time_us is None or second.time_us is None:
        return None
    return second.time_us - first.time_us
