"""Every step of the cell, and the pace that the loop keeps without the profiler."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from profmagic._analysis.sites import Sites
from profmagic._analysis.ticks import Ticks
from profmagic._trace.ledger import Activity, Ledger, Loader, StepRow
from profmagic._trace.model import NONE, Floats, Ints, Mask

# A shorter wait only takes over a batch that a loader's workers have finished.
LEAST_WAIT_FOR_WORKERS_NS = 2_000_000


class Pace(NamedTuple):
    """Means over the steps that count."""

    step_us: float
    usual_us: float  # This one is the median.
    data_us: float
    usual_work_us: float  # The median without the wait for data.
    samples_per_s: float | None
    steps: int
    is_disturbed: bool  # No step ran undisturbed, so these hold the profiler's overhead.
    runs_ahead: bool  # The host does not wait for a step's work, except in the recorded ones.


class History:
    """Arrays have a value for each row, and NaN where it is unknown. Durations are sums."""

    def __init__(self, ledger: Ledger, sites: Sites, ticks: Ticks) -> None:
        self._log, self._ledger, self._sites = ledger.steps, ledger, sites
        rows = self._rows()

        def column(name: str) -> Floats:
            return np.array([getattr(row, name) for row in rows], np.float64)

        self.number, self.count, self.start_ns, self.end_ns = (
            column(name).astype(np.int64) for name in ("number", "count", "start_ns", "end_ns")
        )
        self.is_disturbed = column("is_disturbed").astype(bool)
        self.row_samples = column("samples")
        self.allocated_bytes, self.process_bytes = map(column, ("allocated_bytes", "process_bytes"))
        self.is_memory_new = column("is_memory_new").astype(bool)

        # A step reaches back to the one before, and so may hold what ran outside their loop.
        spans, host_ns = (self.start_ns, self.end_ns), column("duration_ns")
        is_inside = ticks.doing(Activity.OTHER, Activity.DATA)
        is_inside &= ticks.on(self.in_the_loop) | (ticks.site == NONE)
        is_inside &= ticks.time_ns >= self._end_of_set_up_ns(ticks)
        self.in_steps: Mask = is_inside & ticks.during(*spans)  # For each tick.
        self.outside_ns: Floats = self._outside_ns(ticks, ~is_inside, host_ns)
        other_data_ns = ticks.by_span_ns(ticks.doing(Activity.DATA) & ~is_inside, *spans)
        self.host_ns: Floats = host_ns - self.outside_ns
        self.data_ns: Floats = np.clip(column("data_ns") - other_data_ns, 0, self.host_ns)

        device_ns = column("device_ns") - self.outside_ns
        self.duration_ns: Floats = np.where(device_ns >= 0, device_ns, self.host_ns)
        longest_ns = np.where(self.outside_ns > 0, self.mean_ns, column("longest_ns"))
        self.longest_ns: Floats = np.where(self.count > 1, longest_ns, self.duration_ns)

    def __len__(self) -> int:
        return len(self.number)

    @property
    def steps(self) -> int:
        return int(self.count.sum())

    @property
    def samples(self) -> int | None:
        total = self.row_samples.sum()
        return int(total) if total > 0 else None

    @property
    def mean_ns(self) -> Floats:
        """Of the steps in each row."""
        return self.duration_ns / self.count

    @cached_property
    def counts_for_pace(self) -> Mask:
        """The rows that show the loop as it runs alone, or else the best that there are.

        Step 0 pays for whatever starts lazily.
        """
        is_later = self.number + self.count > 1
        is_clean = is_later & ~self.is_disturbed
        if self._host_clock == "ahead":  # Only recorded steps were waited for.
            is_clean[:] = False
            is_later &= self.is_disturbed
        choices = (is_clean & ~self._is_prefetched(), is_clean, is_later)
        return next((each for each in choices if each.any()), np.ones(len(self), bool))

    @cached_property
    def pace(self) -> Pace | None:
        rows = self.counts_for_pace
        steps, total_ns = int(self.count[rows].sum()), float(self.duration_ns[rows].sum())
        if not steps:
            return None
        samples, data_ns = float(self.row_samples[rows].sum()), float(self.data_ns[rows].sum())
        # A few steps may all have found their batches ready, which cannot last.
        if self.loader and (steps <= self.loader.prefetched or self._is_prefetched()[rows].all()):
            wait_ns = max(self.loader.least_ns * steps / self.steps - total_ns, 0)
            total_ns, data_ns = total_ns + wait_ns, data_ns + wait_ns
        return Pace(
            total_ns / steps / 1000,
            self.usual_ns / 1000,
            data_ns / steps / 1000,
            self.usual_work_ns / 1000,
            samples / total_ns * 1e9 if self.samples and total_ns else None,
            steps,
            bool(self.is_disturbed[rows].any()),
            self._host_clock != "true",
        )

    def lost_to_data_us(self, loaded_us: float) -> float:
        """How much of the mean wait for data made steps longer than one that has its batch at once.
        The rest passed beside a device's work."""
        rows = self.counts_for_pace
        loaded_ns, data_ns = loaded_us * 1000 * self.count[rows], self.data_ns[rows]
        beyond_ns = self.duration_ns[rows] - loaded_ns
        is_a_stall = beyond_ns - data_ns > loaded_ns
        lost_ns = np.clip(np.where(is_a_stall, data_ns, beyond_ns).sum(), 0, data_ns.sum())
        return float(lost_ns / self.count[rows].sum() / 1000)

    @property
    def work_ns(self) -> Floats:
        """Without the wait for data."""
        return np.maximum(self.duration_ns - self.data_ns, 0)

    @cached_property
    def usual_ns(self) -> float:
        """The median step, which neither stalls nor start-up move."""
        return self.by_round(self.duration_ns)

    @cached_property
    def usual_work_ns(self) -> float:
        return self._median_ns(self.work_ns, 1)

    def by_round(self, time_ns: Floats) -> float:
        """The median for a step. With several workers, one step in so many does all the waiting,
        so that many neighbours count together."""
        loader = self.loader
        return self._median_ns(time_ns, max(loader.workers, 1) if loader else 1)

    def _median_ns(self, time_ns: Floats, neighbours: int) -> float:
        rows = self.counts_for_pace
        if not rows.any():
            return 0
        firsts = np.arange(0, max(rows.sum() - neighbours + 1, 1), neighbours)
        time_ns, count = (np.add.reduceat(each[rows], firsts) for each in (time_ns, self.count))
        order = np.argsort(time_ns / count)
        below = np.cumsum(count[order])
        return float((time_ns / count)[order][np.searchsorted(below, below[-1] / 2)])

    @cached_property
    def loaders(self) -> list[Loader]:
        """Those that one line makes anew for each pass count as one."""
        groups: dict[object, list[Loader]] = defaultdict(list)
        for at, each in enumerate(self._ledger.loaders):
            is_a_part = each.batches < self.steps - each.passes
            groups[(each.site, each.workers) if is_a_part else at].append(each)
        return [Loader.of(group) for group in groups.values()]

    @cached_property
    def loader(self) -> Loader | None:
        """The slowest that feeds the steps: it is in their loop, and has a batch for each."""
        in_the_loop = np.append(self.in_the_loop, True)
        found = [each for each in self.loaders if in_the_loop[each.site]]
        if len(self):  # One with more batches than another is an evaluation's.
            found = [each for each in found if each.batches >= self.steps - each.passes]
            fewest = min((each.batches for each in found), default=0)
            found = [each for each in found if each.batches <= fewest + each.passes]
        return max(found, key=lambda each: (each.least_ns, each.wait_ns), default=None)

    @cached_property
    def loops(self) -> list[int]:
        """The sites of the loops that make the steps, or none if they are not known.

        A statement stands for the loop of a library that it calls.
        """
        if self._log is None:
            return []
        if not self._log.sites:
            return self._loops_with_a_turn_a_step()
        loops = [self._loop_around(site) for site in self._log.sites]
        return [] if NONE in loops else sorted(set(loops))

    @property
    def passes(self) -> int:
        """Of the loops that make the steps, such as one for each epoch."""
        return max(sum(self._sites.all[each].entries for each in self.loops), 1)

    @cached_property
    def in_the_loop(self) -> Mask:
        """For each site: whether it is part of the loop that makes the steps."""
        if not self.loops:
            return np.ones(len(self._sites), bool)
        return self._sites.and_contents(self._sites.mask(self.loops))

    @cached_property
    def holds_steps(self) -> Mask:
        """For each site: whether it is a loop that makes the steps, or contains one."""
        return self._sites.with_contents(self._sites.mask(self.loops)) > 0

    def _loop_around(self, stepping: int) -> int:
        """The innermost one that makes several steps in a pass."""
        for site in self._sites.around(stepping):
            each = self._sites.all[site]
            if (each.is_loop or each.calls is not None) and each.entries <= self.steps / 2:
                return site
        return NONE

    def _loops_with_a_turn_a_step(self) -> list[int]:
        """A hot loop's turns are not counted. Of those, the innermost that spans the steps."""
        spanning = {
            site: each
            for site, each in enumerate(self._sites.all)
            if each.is_loop and each.first_ns < self.end_ns[0] and each.last_ns >= self.start_ns[-1]
        }
        counted = [
            site
            for site, each in spanning.items()
            if each.calls is not None and abs(each.calls - self.steps) <= each.entries
        ]
        hot = [
            site
            for site, each in spanning.items()
            if each.calls is None and each.entries <= self.steps / 100
        ]
        return counted or hot[-1:]

    def _end_of_set_up_ns(self, ticks: Ticks) -> int:
        """A library's loop cannot be seen, so it is taken to begin with its first fetch."""
        if not self.loops or any(self._sites.all[each].is_loop for each in self.loops):
            return 0
        is_a_fetch = ticks.doing(Activity.DATA) & ticks.on(self.in_the_loop)
        fetches_ns = ticks.time_ns[is_a_fetch & (ticks.time_ns < self.end_ns[0])]
        return int(fetches_ns[0]) if len(fetches_ns) else 0

    def _outside_ns(self, ticks: Ticks, is_outside: Mask, host_ns: Floats) -> Floats:
        """Ticks are coarser than steps. Within a tick, a step is taken to be like the others."""
        is_counted = is_outside & ticks.doing(Activity.OTHER, Activity.DATA)
        ticked_ns = ticks.by_span_ns(is_counted, self.start_ns, self.end_ns)
        is_whole = ticked_ns == 0
        usual_ns = np.median((host_ns / self.count)[is_whole]) if is_whole.any() else 0
        beyond_ns = host_ns - usual_ns * self.count
        outside_ns = np.clip(beyond_ns, ticked_ns - ticks.every_ns, ticked_ns + ticks.every_ns)
        return np.where(is_whole, 0, np.minimum(outside_ns, host_ns))

    def _is_prefetched(self) -> Mask:
        """A loader's workers get ahead while the loop is held up, and the next steps do not wait
        as they would have. That lasts until one waits half as long as the mean, or for twice the
        queue's length."""
        found, left = np.zeros(len(self), bool), 0
        queue = max((each.prefetched for each in self._ledger.loaders), default=0)
        mean_ns = self.data_ns[1:].sum() / max(self.count[1:].sum(), 1)
        for row in range(len(self) if queue else 0):
            if self.is_disturbed[row]:
                left = 2 * queue  # The workers go on working while the queue is used up.
            elif left > 0 and self.data_ns[row] < max(LEAST_WAIT_FOR_WORKERS_NS, mean_ns / 2):
                found[row], left = True, left - self.count[row]
            else:
                left = 0
        return found

    @cached_property
    def _host_clock(self) -> str:
        """A wait at the end makes the sum true only if nothing between the steps has waited."""
        if self._log is None or self._log.host_clock != "awaited":
            return self._log.host_clock if self._log else "true"
        rows = [row for row in self._log.rows if not row.is_disturbed]
        pairs = pairwise(self._log.rows)
        gaps_ns = sum(b.start_ns - a.end_ns for a, b in pairs if not b.is_disturbed)
        return "ahead" if gaps_ns > sum(row.duration_ns for row in rows) / 20 else "awaited"

    def _rows(self) -> list[StepRow]:
        if self._log is None:
            return []
        if self._host_clock != "awaited":
            return self._log.rows
        # The host ran ahead of the device, so only the sum since its last wait is true.
        rows = self._log.rows
        first = max((at + 1 for at, row in enumerate(rows) if row.is_disturbed), default=0)
        return [*rows[:first], *([StepRow.of(rows[first:])] if rows[first:] else [])]

    def rows_of(self, numbers: Ints) -> Mask:
        """The rows that hold any of these steps."""
        numbers = np.sort(numbers)
        beyond = np.searchsorted(numbers, self.number + self.count)
        return np.asarray(np.searchsorted(numbers, self.number) < beyond)
