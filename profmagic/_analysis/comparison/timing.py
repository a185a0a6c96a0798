"""One run's time on some basis, and how far chance could have moved it."""

from __future__ import annotations

from functools import cached_property
from typing import Literal

import numpy as np

from profmagic._analysis.detours import are_regular
from profmagic._analysis.digest import Digest
from profmagic._analysis.whole_cell import recorded_steps
from profmagic._trace.ledger import Activity
from profmagic._trace.model import NONE, Floats, Mask

Basis = Literal["step", "sample", "cell"]

DRAWS = 1000
UNMEASURED = 1.5
"""Two times that were each taken once may be this far apart by chance."""

_LEAST_UNRECORDED_STEPS, _LEAST_TO_RESAMPLE = 5, 3
_MOST_BLOCKS = 200


def has_unrecorded_steps(seen: Digest) -> bool:
    if seen.cell is None:
        return len(_stored_steps_us(seen)) >= _LEAST_UNRECORDED_STEPS
    history = seen.cell.history
    return int((history.counts_for_pace & ~history.is_disturbed).sum()) >= _LEAST_UNRECORDED_STEPS


def _stored_steps_us(seen: Digest) -> Floats:
    timed = seen.trace.run.unrecorded_steps_us if seen.trace.run else []
    return np.array([us for step, us in timed if step], np.float64)


class Timing:
    def __init__(self, seen: Digest, basis: Basis, unrecorded: bool, sharing: int | None) -> None:
        """`unrecorded`: by the steps that ran without the profiler. With `sharing`, what runs
        between the steps counts too, shared among that many."""
        self.seen, self.basis, self.is_unrecorded = seen, basis, unrecorded
        self._sharing = sharing
        if unrecorded and seen.cell:
            history = seen.cell.history
            self._time_us = history.duration_ns[self.rows] / 1000
            self._count = history.count[self.rows].astype(np.float64)
        else:
            self._time_us = _stored_steps_us(seen) if unrecorded else seen.breakdown["duration_us"]
            self._count = np.ones(len(self._time_us))
        self.steps = int(self._count.sum())
        self.step_us = float(self._time_us.sum() / max(self.steps, 1))

    @cached_property
    def rows(self) -> Mask:
        """Of the ledger's history: the steps that are compared."""
        assert self.seen.cell
        history = self.seen.cell.history
        return history.counts_for_pace if self.is_unrecorded else self.recorded_rows

    @cached_property
    def ordinary_rows(self) -> Mask:
        """Those of `rows` without a stall that is the program's, if there are any."""
        found = self.rows.copy()
        found[self.rows] = self._stalls_us() == 0
        return found if found.any() else self.rows

    @cached_property
    def recorded_rows(self) -> Mask:
        assert self.seen.cell
        return self.seen.cell.history.rows_of(recorded_steps(self.seen.cell, self.seen.trace))

    @cached_property
    def batch(self) -> float | None:
        """The samples in a step."""
        if self.seen.cell is None or not self.seen.cell.history.samples or not self.rows.any():
            return None
        history = self.seen.cell.history
        return float(history.row_samples[self.rows].sum() / history.count[self.rows].sum()) or None

    @cached_property
    def _parts(self) -> tuple[float, float]:
        """The time on this basis is so many mean steps, and a rest that was timed once."""
        cell = self.seen.cell
        if cell and self.basis == "cell":
            steps_us = min(cell.history.steps * self.step_us, cell.own_ns / 1000)
            return steps_us / (self.step_us or 1), cell.own_ns / 1000 - steps_us
        rest_us = 0.0
        if cell and self._sharing:
            rest_us = cell.parts_ns["between"] / 1000 / self._sharing
        return self._scale, rest_us * self._scale

    @property
    def _scale(self) -> float:
        return 1 / (self.batch or 1) if self.basis == "sample" else 1

    @property
    def us(self) -> float:
        return self._parts[0] * self.step_us + self._parts[1]

    @property
    def samples(self) -> float:
        """Those that are done in `us`, or 0 if unknown."""
        cell = self.seen.cell
        in_all = cell.history.samples if cell and self.basis == "cell" else None
        return in_all or (self.batch or 0) * self._scale

    @property
    def is_timed_once(self) -> bool:
        return len(self._time_us) < _LEAST_TO_RESAMPLE or not self.seen.is_stepped

    @cached_property
    def busy_share(self) -> float:
        """The share of the time that a machine's speed bears on: all but sleep and I/O."""
        if (cell := self.seen.cell) is None:
            return 1
        among = cell.history.in_the_loop | (self.basis == "cell")
        idle_ns = cell.sites.column("idle_ns")[among].sum() - self.seen.core_wait_ns
        idle_ns -= sum(e.wait_ns - e.idle_wait_ns for e in cell.ledger.loaders if e.workers)
        return float(np.clip(1 - idle_ns / max(cell.sites.column("self_ns")[among].sum(), 1), 0, 1))

    def draws_us(self, random: np.random.Generator) -> Floats:
        """Times that other runs like this one might take."""
        spread = np.log(UNMEASURED) / 1.96 / np.sqrt(2) * self.busy_share
        once = np.exp(random.normal(0, spread, DRAWS))
        if self.is_timed_once:
            return self.us * once
        return self._parts[0] * self._resampled_us(random) + self._parts[1] * once

    def _resampled_us(self, random: np.random.Generator) -> Floats:
        """Neighbouring steps are alike, so they are drawn in blocks."""
        cell, rows = self.seen.cell, len(self._time_us)
        # With several workers, one step in so many does all the waiting.
        period = max([1, *(each.workers for each in cell.ledger.loaders)]) if cell else 1
        length = max(round(rows ** (1 / 3)), rows // _MOST_BLOCKS)
        length = min(-(-length // period) * period, rows // 2)
        first = random.integers(rows, size=(DRAWS, round(rows / length)))

        def drawn(values: Floats) -> Floats:
            through = np.cumsum(np.concatenate([[0], values, values[:length]]))
            return np.asarray((through[first + length] - through[first]).sum(axis=1))

        stalls_us = self._stalls_us()
        usual_us = drawn(self._time_us - stalls_us) / drawn(self._count)
        return usual_us + float(stalls_us.sum()) / self.steps

    def _stalls_us(self) -> Floats:
        """In each step, of the statements that run only now and then, and of the long steps that
        come at even distances. Those are no chance."""
        cell = self.seen.cell
        if cell is None or not self.is_unrecorded:
            return np.zeros(len(self._time_us))
        history, chosen = cell.history, np.zeros(len(cell.ticks.site), bool)
        long_us = np.zeros(len(self._time_us))
        for each in self.seen.detours:
            if each.statement != NONE:
                chosen |= each.ticks & history.in_steps
            elif each.is_in_steps and are_regular(numbers := cell.host_history.number[each.rows]):
                extra_us = self._time_us - self._count * history.usual_ns / 1000
                long_us = np.where(history.rows_of(numbers)[self.rows], extra_us, long_us)
        spans = history.start_ns[self.rows], history.end_ns[self.rows]
        found_us = np.maximum(cell.ticks.by_span_ns(chosen, *spans) / 1000, long_us)
        return np.asarray(np.minimum(found_us, self._time_us))

    def by_site_us(self, *activities: Activity) -> Floats:
        """The host's time on each of the ledger's sites, so that all add up to `us`."""
        # Ticks also hold the moments that our hooks take, which `us` leaves out.
        share = min(self.us / (self._ticked_us(*Activity).sum() or 1), 1)
        return np.asarray(self._ticked_us(*(activities or Activity)) * share)

    def _ticked_us(self, *activities: Activity) -> Floats:
        assert self.seen.cell
        cell, history = self.seen.cell, self.seen.cell.history
        doing = cell.ticks.doing(*activities)
        if self.basis == "cell":
            return cell.ticks.by_site_ns(doing) / 1000
        found_us = self.in_steps_us(self.rows, doing)
        if self._sharing:
            doing &= cell.ticks.during(history.start_ns[:1], history.end_ns[-1:])
            doing &= ~history.in_steps & ~cell.ticks.doing(Activity.COMPILING)
            found_us += cell.ticks.by_site_ns(doing) / 1000 / self._sharing
        return found_us * self._scale

    def in_steps_us(self, rows: Mask, ticks: Mask) -> Floats:
        """For each site, in a mean step among these rows."""
        assert self.seen.cell
        cell, history = self.seen.cell, self.seen.cell.history
        during = history.in_steps & cell.ticks.during(history.start_ns[rows], history.end_ns[rows])
        return cell.ticks.by_site_ns(ticks & during) / 1000 / max(int(history.count[rows].sum()), 1)
