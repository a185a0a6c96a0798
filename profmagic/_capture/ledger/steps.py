"""Times every step of every candidate."""

from __future__ import annotations

from collections import deque
from functools import partial
from time import perf_counter_ns
from typing import NamedTuple

from msgspec.structs import replace

from profmagic._capture.backends.device_clock import Stamp, between_us
from profmagic._capture.backends.protocol import Devices
from profmagic._capture.ledger.follower import Follower
from profmagic._capture.ledger.readings import Reading, Readings
from profmagic._capture.ledger.rows import StepRows
from profmagic._capture.process.load import LoadLog
from profmagic._capture.steps.candidates import Candidate, Step
from profmagic._trace.facts import StepSignal
from profmagic._trace.ledger import StepLog

_BATCH = 200  # Steps.
_MOST_WAITING = 4096  # For their device times.
# Memory is slow to read, so a long cell has it read less often.
_MEMORY_EVERY_NS, _MEMORY_AT_LEAST_EVERY_NS = 25_000_000, 250_000_000
# A recorded step that waits longer than both for its work has run ahead of the device.
_LEAST_AHEAD_NS, _LEAST_AHEAD_SHARE = 300_000, 0.1


class _Ended(NamedTuple):
    step: Step
    is_disturbed: bool


class StepTimes:
    def __init__(self, follower: Follower, load: LoadLog) -> None:
        self._follower, self._load = follower, load
        self.devices = Devices()
        self._readings = Readings(follower.book)
        self.note_input = partial(follower.log.add, self._readings.samples.note_input)
        self.note_batch = partial(follower.log.add, self._readings.samples.note_batch)
        self.note_pass = partial(follower.log.add, self._readings.samples.note_pass, None)
        self._rows: dict[Candidate, StepRows] = {}
        self._waiting: deque[_Ended] = deque()
        self._next_batch = _BATCH
        self._memory: tuple[int | None, int | None] = (None, None)
        self._next_memory_ns = 0
        self._awaited_ns: dict[Candidate, list[int]] = {}  # In each recorded step.
        self._final_wait_ns: dict[Candidate, int | None] = {}

    def read(self, signal: StepSignal | None = None, asks_the_device: bool = False) -> Reading:
        """With a signal, the program has called a model or an optimizer, or has marked a step.

        The device is asked where a step may end, if that is safe.
        """
        reading, now_ns = Reading(), perf_counter_ns()
        if now_ns > self._next_memory_ns:
            self._read_memory(now_ns)
        reading.taken_ns, reading.memory, reading.signal = now_ns, self._memory, signal
        self._follower.log.add(self._readings.fill_in, reading)
        if asks_the_device:
            reading.device_stamp = self.devices.stamp()
        return reading

    def _read_memory(self, now_ns: int) -> None:
        hundredth_ns = (now_ns - self._follower.book.zero_ns) // 100
        pause_ns = min(max(hundredth_ns, _MEMORY_EVERY_NS), _MEMORY_AT_LEAST_EVERY_NS)
        self._next_memory_ns = now_ns + pause_ns
        self._memory = self.devices.allocated_bytes(), self._load.process_bytes()

    def add(self, step: Step, is_disturbed: bool) -> None:
        self._waiting.append(_Ended(step, is_disturbed))
        if len(self._waiting) >= self._next_batch:
            self.catch_up()

    def note_wait(self, candidate: Candidate, wait_ns: int) -> None:
        """For the work of a recorded step, on a device that has no clock we can read."""
        self._awaited_ns.setdefault(candidate, []).append(wait_ns)

    def runs_ahead(self, candidate: Candidate) -> bool:
        waits_ns = self._awaited_ns.get(candidate, [])
        if not (waits_ns := waits_ns[1:] or waits_ns):
            return False
        self.catch_up()
        rows = self._rows[candidate].all() if candidate in self._rows else []
        steps_ns = sorted(row.duration_ns // row.count for row in rows if row.is_disturbed) or [0]
        least_ns = max(_LEAST_AHEAD_NS, _LEAST_AHEAD_SHARE * steps_ns[len(steps_ns) // 2])
        return sorted(waits_ns)[len(waits_ns) // 2] > least_ns

    def note_final_wait(self, candidate: Candidate, wait_ns: int | None) -> None:
        self._final_wait_ns[candidate] = wait_ns

    def catch_up(self, is_last: bool = False) -> None:
        self._follower.catch_up()
        may_ask = not self.devices.is_capturing()
        while self._waiting:
            step, is_disturbed = self._waiting[0]
            begin, end = step.begin.reading, step.end.reading
            stamps = _stamps(begin, end)
            device_us = between_us(*stamps) if stamps and may_ask else None
            if stamps and device_us is None and not is_last and len(self._waiting) < _MOST_WAITING:
                break
            self._waiting.popleft()
            if begin and end and end.time_ns:  # An interrupt may have cost a reading.
                if step.candidate not in self._rows:
                    self._rows[step.candidate] = StepRows(begin)
                device_ns = None if device_us is None else round(device_us * 1000)
                self._rows[step.candidate].add(step, begin, end, device_ns, is_disturbed)
        self._next_batch = len(self._waiting) + _BATCH

    def log(self, candidate: Candidate, end: Reading, are_samples_known: bool) -> StepLog | None:
        """As far as it has caught up."""
        if (steps := self._rows.get(candidate)) is None or not (rows := steps.all()):
            return None
        are_samples_known &= self._readings.samples.are_known
        # Steps that take no batch of their own are fed in some way that is not seen.
        if not are_samples_known or steps.steps_with_samples * 2 <= sum(row.count for row in rows):
            rows = [replace(row, samples=None) for row in rows]
        after_ns = end.work_ns - steps.last.work_ns
        sites = self._readings.stepping_sites(candidate.signal, rows[0].start_ns, rows[-1].end_ns)
        log = StepLog(candidate.meaning, rows, sites, steps.first.work_ns, after_ns)
        if (wait_ns := self._final_wait_ns.get(candidate)) is None:
            return replace(log, host_clock="ahead") if self.runs_ahead(candidate) else log
        last = rows[-1]
        last = replace(last, duration_ns=last.duration_ns + wait_ns, end_ns=last.end_ns + wait_ns)
        rows = [*rows[:-1], last]
        return replace(log, rows=rows, after_ns=after_ns - wait_ns, host_clock="awaited")


def _stamps(begin: Reading | None, end: Reading | None) -> tuple[Stamp, Stamp] | None:
    first, second = (each.device_stamp if each else None for each in (begin, end))
    return (first, second) if first and second and first.clock is second.clock else None
