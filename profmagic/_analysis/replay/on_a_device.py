"""Runs a trace's launches, streams and waits again, with other times.

The host goes through its calls in order. Work starts once it has been launched and all that it
followed is done. A call that waits returns when the work that it waited for is done.

A trace does not say which streams wait for which. So work is taken to need all that was launched
before it and had ended when it began, which errs toward too small a gain.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from profmagic._analysis.history import LEAST_WAIT_FOR_WORKERS_NS
from profmagic._analysis.replay.change import Change
from profmagic._trace import scopes
from profmagic._trace.extents import extents_ns
from profmagic._trace.intervals import Intervals
from profmagic._trace.meanings import WorkKind
from profmagic._trace.model import DEVICE_WORK, NONE, Flag, Ints, Mask, Trace

# A longer delay has a cause that the trace lacks. It is not replayed, so that the check shows it.
_LONGEST_LAG_NS = 500_000
_CLOCK_ERROR_NS = 20_000
# A launch waits once about a thousand others are queued.
_FULL_QUEUE, _LEAST_BLOCKED_NS = 500, 30_000


class _Replayed(NamedTuple):
    step_ns: float  # The mean.
    steps_ns: np.ndarray
    waited_ns: np.ndarray  # How long the host has waited before each call.
    backlogs_ns: np.ndarray  # The device's work that is left when the host ends each step.


class DeviceReplay:
    def __init__(self, trace: Trace, recorded_ns: float, is_a_loop: bool) -> None:
        """The trace has steps, and says what launched their work."""
        self._is_a_loop = is_a_loop
        slices, self._steps, self._count = trace.slices, trace.steps, len(trace.slices)
        self._loading = Intervals.of(slices, slices.flagged(Flag.DATA_LOADING))
        self._compiling = Intervals.of(slices, slices.flagged(Flag.COMPILING))
        work = np.flatnonzero(slices.of_kind(*DEVICE_WORK))
        work = work[trace.step_rows(work) != NONE]
        call = scopes.host_side(trace, work)
        work, call = work[call != NONE], call[call != NONE]
        waits = scopes.waiting_calls(trace) & ~slices.flagged(Flag.COMPILING)
        waits[call[self._found_the_queue_full(trace, work, call)]] = True
        is_blocking = waits[call]
        asked_ns = np.minimum(slices.end_ns[call], slices.start_ns[work])
        asked_ns = np.where(is_blocking, np.minimum(slices.start_ns[call], asked_ns), asked_ns)
        order = np.lexsort((slices.start_ns[work], asked_ns))
        self._work, self._asked_ns = work[order], asked_ns[order]
        self._step = trace.step_rows(self._work)
        self._start_ns, self._end_ns = slices.start_ns[self._work], slices.end_ns[self._work]
        self._lane = np.unique(slices.lane[self._work], return_inverse=True)[1]
        begin_ns, _ = extents_ns(trace)
        self._first_begin_ns = int(begin_ns[0])
        self._link_streams(is_blocking[order], begin_ns)
        # Other threads, such as the one that pins memory, hold nothing up.
        callers = np.append(call, slices.operator[work])
        waits &= np.isin(slices.lane, slices.lane[callers[callers != NONE]])
        waits &= trace.step_rows() != NONE
        self._link_waits(trace, np.flatnonzero(waits))
        self.syncs = self._calls[scopes.waiting_calls(trace)[self._calls]]
        self._left_out = Intervals(self._called_ns, self._returned_ns) | self._compiling
        # A host that was losing its head start worked for longer than the steps took.
        spans = self._steps.start_ns, self._steps.end_ns
        busy_ns = float((spans[1] - spans[0] - self._left_out.within(*spans)).mean())
        self._host_share = min(recorded_ns / max(busy_ns, 1), 1)

    @property
    def streams(self) -> int:
        return int(self._lane.max(initial=0)) + 1

    @staticmethod
    def _found_the_queue_full(trace: Trace, work: Ints, call: Ints) -> Mask:
        slices = trace.slices
        called_ns = slices.start_ns[call]
        launched = np.searchsorted(np.sort(called_ns), called_ns)
        queued = launched - np.searchsorted(np.sort(slices.end_ns[work]), called_ns)
        is_slow = slices.duration_ns[call] > _LEAST_BLOCKED_NS
        return np.asarray((queued > _FULL_QUEUE) & is_slow & ~slices.flagged(Flag.GRAPH)[call])

    def _last_done(self, lane: int, before: Ints, time_ns: Ints) -> Ints:
        """Of a lane's work ahead of each place in the order, the last that had ended by then."""
        its = np.flatnonzero(self._lane == lane)
        done = np.searchsorted(np.maximum.accumulate(self._end_ns[its]), time_ns, side="right")
        return np.append(NONE, its)[np.minimum(done, np.searchsorted(its, before))]

    def _link_streams(self, is_blocking: Mask, begin_ns: Ints) -> None:
        count = len(self._work)
        places = np.arange(count)
        self._on_other_streams: list[tuple[int, ...]] = [()] * count  # The work that each follows.
        self._on_its_stream, ready_ns = np.empty(count, np.int64), np.zeros(count, np.int64)
        by_lane = np.argsort(self._lane, kind="stable")
        for lane in range(self.streams):
            before = self._last_done(lane, places, self._start_ns)
            its = np.flatnonzero(self._lane == lane)
            before[its] = np.append(NONE, its[:-1])
            ready_ns = np.maximum(ready_ns, np.append(self._end_ns, 0)[before])
            # What the one ahead on a stream followed need not be listed again.
            is_new = (np.diff(before[by_lane], prepend=NONE) != 0) | (
                np.diff(self._lane[by_lane], prepend=NONE) != 0
            )
            new = by_lane[is_new & (before[by_lane] != NONE) & (self._lane[by_lane] != lane)]
            for place, earlier in zip(new.tolist(), before[new].tolist(), strict=True):
                self._on_other_streams[place] += (earlier,)
            self._on_its_stream[its] = before[its]
        # The device was busy until the first step began.
        self._floor_ns = np.minimum(self._start_ns, begin_ns[0])
        ready_ns = np.maximum(ready_ns, self._floor_ns)
        was_queued = ready_ns > self._asked_ns
        after_launch_ns, after_work_ns = self._start_ns - self._asked_ns, self._start_ns - ready_ns

        def lag_ns(seen_ns: Ints, was_binding: Mask) -> Ints:
            usual_ns = np.median(seen_ns[was_binding]) if was_binding.any() else 0
            kept_ns = np.where(is_blocking, seen_ns, np.minimum(seen_ns, _LONGEST_LAG_NS))
            return np.where(was_binding, kept_ns, np.minimum(kept_ns, max(usual_ns, 0)))

        self._launch_lag_ns = lag_ns(after_launch_ns, ~was_queued)
        self._queue_lag_ns = lag_ns(after_work_ns, was_queued)

    def _link_waits(self, trace: Trace, calls: Ints) -> None:
        """Besides the device, the host can wait for a loader's workers, which keep their pace."""
        slices = trace.slices
        from_workers = trace.doing(WorkKind.LOADING_FROM_WORKERS) & (trace.step_rows() != NONE)
        from_workers &= slices.duration_ns > LEAST_WAIT_FOR_WORKERS_NS
        calls = np.append(calls, np.flatnonzero(from_workers))
        calls = calls[np.argsort(slices.start_ns[calls], kind="stable")]
        reach_ns = np.maximum.accumulate(slices.end_ns[calls])
        self._calls = calls = calls[slices.start_ns[calls] >= np.append(0, reach_ns)[:-1]]
        self._is_for_workers = from_workers[calls]
        self._called_ns, self._returned_ns = slices.start_ns[calls], slices.end_ns[calls]
        # Another thread may go on launching meanwhile, as torch_npu's does.
        self._ahead = np.searchsorted(
            self._asked_ns, np.maximum(self._returned_ns, self._called_ns + 1)
        )
        awaited = [
            self._last_done(lane, self._ahead, self._returned_ns + _CLOCK_ERROR_NS)
            for lane in range(self.streams)
        ]
        self._awaited = np.column_stack(awaited)
        self._awaited[self._is_for_workers] = NONE
        self._wait_floor_ns = np.minimum(self._returned_ns, self._first_begin_ns)
        done_ns = np.append(self._end_ns, 0)[self._awaited].max(axis=1, initial=0)
        done_ns = np.maximum(np.maximum(done_ns, self._called_ns), self._wait_floor_ns)
        self._return_lag_ns = np.where(self._is_for_workers, 0, self._returned_ns - done_ns)

    def step_ns(self, change: Change) -> float:
        return self._replayed(change).step_ns

    @property
    def backlog_ns(self) -> float:
        """The most that the device had left to do when the host ended a step."""
        return float(self._unchanged.backlogs_ns.max())

    def waited_ns(self, change: Change, spans: Intervals) -> float:
        """In a mean step, for the device, in the calls that were made in these spans."""
        is_inside = spans.within(self._called_ns, self._called_ns + 1) > 0
        waits_ns = np.diff(self._replayed(change).waited_ns)[:-1]
        return float(waits_ns[is_inside & ~self._is_for_workers].sum()) / len(self._steps)

    def _replayed(self, change: Change) -> _Replayed:
        """If the change leaves the device more to do at the end of the first step, so it does at
        the end of the one before, which the trace lacks."""
        once, unchanged = self._once(change, 0), self._unchanged
        more_ns = once.backlogs_ns[0] - unchanged.backlogs_ns[0] if self._is_a_loop else 0
        first_ns, *later_ns = unchanged.steps_ns - once.steps_ns
        if later_ns:  # That must not make it gain more than they do: it may be a cold start.
            more_ns = min(more_ns, max(later_ns) - first_ns)
        return self._once(change, more_ns) if more_ns > _CLOCK_ERROR_NS else once

    @cached_property
    def _unchanged(self) -> _Replayed:
        return self._once(Change(), 0)

    def _once(self, change: Change, backlog_ns: float) -> _Replayed:
        """The device is busy for so much longer before the first step."""
        steps = self._steps
        instants = (self._asked_ns, self._called_ns, steps.start_ns, steps.end_ns)
        clock_ns = change.host_clock(self._loading, self._left_out, np.concatenate(instants))
        zero_ns = int(steps.start_ns[0])
        clock_ns += zero_ns - clock_ns[len(self._asked_ns) + len(self._called_ns)]
        asked_ns, called_ns, start_ns, end_ns = np.split(
            clock_ns, np.cumsum([len(each) for each in instants[:-1]])
        )
        busy_ns = float((end_ns - start_ns).mean())
        ended_ns, waited_ns = self._run(change, asked_ns, called_ns, backlog_ns)
        start_ns += waited_ns[np.searchsorted(self._called_ns, steps.start_ns)]
        end_ns += waited_ns[np.searchsorted(self._called_ns, steps.end_ns)]
        hosts_end_ns = end_ns.copy()
        np.maximum.at(end_ns, self._step, ended_ns)
        end_ns = np.maximum.accumulate(end_ns)
        begin_ns = np.maximum(start_ns, np.append(self._first_begin_ns + backlog_ns, end_ns[:-1]))
        # The host's head start in the first step does not last, so its own work is a limit.
        step_ns = max(float((end_ns - begin_ns).mean()), busy_ns * self._host_share)
        return _Replayed(step_ns, end_ns - begin_ns, waited_ns, end_ns - hosts_end_ns)

    def _run(
        self, change: Change, asked_ns: np.ndarray, called_ns: np.ndarray, backlog_ns: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """When each piece of work ends, and how long the host has waited before each call."""
        length_ns = (self._end_ns - self._start_ns) * change.factors(self._count)[self._work]
        floor_ns, wait_floor_ns = self._floor_ns + backlog_ns, self._wait_floor_ns + backlog_ns
        columns = asked_ns + self._launch_lag_ns, self._queue_lag_ns, floor_ns, length_ns
        work = zip(
            *(each.astype(float).data for each in columns),
            self._on_its_stream.data,
            self._on_other_streams,
            strict=True,
        )
        zero_ns = self._steps.start_ns[0]
        arrival_ns = zero_ns + (self._returned_ns - zero_ns) * change.data
        still_waits = ~np.isin(self._calls, change.unawaited)
        waits = zip(
            [*self._ahead.tolist(), len(length_ns)],
            [*called_ns.tolist(), 0],
            [*np.where(self._is_for_workers, arrival_ns, wait_floor_ns).tolist(), 0],
            [*self._awaited.tolist(), []],
            [*self._return_lag_ns.tolist(), 0],
            [*still_waits.tolist(), False],
            strict=True,
        )
        ends, waited, delay, first = [0.0] * (len(length_ns) + 1), [0.0], 0.0, 0
        for ahead, called, floor, awaited, lag, is_waiting in waits:
            for at, (start, queue_lag, ready, length, previous, others) in zip(
                range(first, ahead), work, strict=False
            ):
                if ends[previous] > ready:
                    ready = ends[previous]
                for earlier in others:
                    if ends[earlier] > ready:
                        ready = ends[earlier]
                ready += queue_lag
                start += delay
                ends[at] = (ready if ready > start else start) + length
            first = ahead
            if is_waiting:
                done = max(floor, *(ends[each] for each in awaited))
                delay = max(done - called, delay) + lag
            waited.append(delay)
        return np.array(ends[:-1]), np.array(waited)
