"""A trace that was found fit to be replayed, and the names for changes to it."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from profmagic._analysis import kinds
from profmagic._analysis.history import History, Pace
from profmagic._analysis.operators import Costs
from profmagic._analysis.replay.change import Change
from profmagic._analysis.replay.on_a_cpu import CpuReplay
from profmagic._analysis.replay.on_a_device import DeviceReplay
from profmagic._analysis.steps import idle_has_causes
from profmagic._analysis.tables import Table
from profmagic._errors import ProfileError
from profmagic._trace import scopes, wording
from profmagic._trace.intervals import Intervals
from profmagic._trace.meanings import Category
from profmagic._trace.model import DEVICE_WORK, NONE, Flag, Ints, Kind, Trace

FACTORS = (*kinds.NAMES, "copy", "data", "host")

_ERROR_ON_ONE_STREAM, _ERROR_ON_SEVERAL = 0.01, 0.05
_LEAST_HOST_FACTOR = 0.1
_NOTABLE_WAIT_SHARE = 0.1


class Replay:
    def __init__(
        self,
        trace: Trace,
        steps: Table,
        costs: Costs,
        category: Ints,
        history: History | None,
        workers_us: float | None,
        is_a_loop: bool,
    ) -> None:
        """The trace has steps. `history` has all the cell's steps of the same kind, and
        `workers_us` the quickest step that their loader's workers allow, if it has any.
        Without `is_a_loop`, its one step is the whole recording.

        Raises ProfileError with the reason if it cannot be replayed.
        """
        self._trace, self._category, self._history = trace, category, history
        self._pace = history.pace if history else None
        self._workers_us = workers_us
        if not len(trace.steps) or not steps["duration_us"].sum():
            raise _refusal("it has no work")
        self.recorded_us = float(steps["duration_us"].mean())
        self._loading = loading = Intervals.of(
            trace.slices, trace.slices.flagged(Flag.DATA_LOADING)
        )
        self._recorded_data_us = float(
            loading.within(trace.steps.start_ns, trace.steps.end_ns).mean() / 1000
        )
        self._machine: CpuReplay | DeviceReplay
        if not trace.accelerators:
            self._machine = CpuReplay(trace, costs)
            return
        if np.isnan(steps["compute_us"]).any():
            raise _refusal("its device times are missing or damaged")
        work = np.flatnonzero(trace.slices.of_kind(*DEVICE_WORK))
        if not idle_has_causes(trace):
            raise _refusal("it does not say when the device's work was launched")
        if not trace.shows_waits:
            raise _refusal("it does not show all of the host's waits for the device")
        if np.all(trace.step_rows(work[scopes.host_side(trace, work) != NONE]) == NONE):
            raise _refusal("its steps launch no work on the device")
        self._machine = machine = DeviceReplay(trace, self.recorded_us * 1000, is_a_loop)
        replayed_us = self._unchanged_us
        most = _ERROR_ON_ONE_STREAM if machine.streams == 1 else _ERROR_ON_SEVERAL
        if abs(replayed_us / self.recorded_us - 1) > most:
            raise _refusal(
                f"unchanged, a step comes out at {wording.duration(replayed_us)} where it took "
                f"{wording.duration(self.recorded_us)}, so the device waits for something that "
                "the trace lacks"
            )

    def step_us(self, change: Change) -> float:
        """From the steps as they were recorded."""
        return self._machine.step_ns(change) / 1000

    def estimate_us(self, change: Change) -> float:
        """From the steps as they run without the profiler, as far as the ledger tells."""
        workers_us = min(self._workers_us or 0, self.usual_us)
        return max(self._with_quick_workers_us(change), workers_us * change.data)

    def gain_us(self, change: Change, given: Change | None = None) -> float:
        """In a step. With `given`, once that other change has been made."""
        if given is None:
            return max(self.usual_us - self.estimate_us(change), 0)
        return max(self.estimate_us(given) - self.estimate_us(given | change), 0)

    def on_the_host_us(self, change: Change, given: Change) -> tuple[float, float]:
        """The host's time in a step that the change takes out, with its waits for the device, and
        what that gains after the `given` change. The pace of workers does not count here."""

        def gain_us(before: Change) -> float:
            after_us = self._with_quick_workers_us(before | change)
            return max(self._with_quick_workers_us(before) - after_us, 0)

        spans = self._loading if change.data < 1 else self._loading.without(self._loading)
        for each, _ in change.spans:
            spans |= each
        waited_us = self._machine.waited_ns(self._without_the_profiler, spans) / 1000
        out_us = gain_us(given | self.limits["device"]) + waited_us
        if self._pace and self._trace.accelerators:  # Also waits that passed beside the device.
            out_us = max(out_us, self._pace.data_us * (1 - change.data))
        return out_us, gain_us(given)

    def _with_quick_workers_us(self, change: Change) -> float:
        if self._pace is None or self.is_as_recorded:
            return self.step_us(change)
        # The recorded steps stand for a usual one. A stall changes only if it is the loader's.
        stalls_us = self._pace.step_us - self._plain_us - self._unseen_loading_us
        return self._as_plain_us(change) + self._unseen_loading_us * change.data + stalls_us

    def _as_plain_us(self, change: Change) -> float:
        return self.step_us(change | self._without_the_profiler) * self._plain_us / self._alone_us

    @cached_property
    def _plain_us(self) -> float:
        """A step that does what the recorded ones did, without the profiler. A mean step may also
        have stalls, and wait longer for data: workers get ahead while the profiler starts."""
        if (pace := self._pace) is None:
            return self.recorded_us
        most_us = min(pace.step_us, pace.usual_us)
        if pace.runs_ahead:  # Only the steps' sum is known.
            return min(most_us, self.recorded_us)
        work_us = min(pace.usual_work_us, pace.step_us - pace.data_us)
        if isinstance(self._machine, CpuReplay):
            return work_us + min(self._recorded_data_us, pace.data_us)
        # The device goes on with its backlog while the host waits for data.
        least_us = work_us + min(self._unchanged_us - self.step_us(Change(data=0)), pace.data_us)
        backlog_us = self._machine.backlog_ns / 1000
        return min(most_us, float(np.clip(self.recorded_us, least_us, least_us + backlog_us)))

    @cached_property
    def _unseen_loading_us(self) -> float:
        """How much more than a plain step a mean one loses to its loader."""
        if not (history := self._history) or not (pace := self._pace):
            return 0
        if pace.runs_ahead or not self._trace.accelerators:
            more_us = max(pace.data_us - self._recorded_data_us, 0)
            return min(more_us, pace.step_us - self._plain_us)
        loaded_us = self._as_plain_us(Change(data=0))
        return history.lost_to_data_us(loaded_us) - (self._plain_us - loaded_us)

    @cached_property
    def usual_us(self) -> float:
        return self._unchanged_us if self.is_as_recorded else self._with_quick_workers_us(Change())

    @cached_property
    def _unchanged_us(self) -> float:
        return self.step_us(Change())

    @property
    def is_as_recorded(self) -> bool:
        return self._pace is None or self._pace.is_disturbed

    @cached_property
    def _alone_us(self) -> float:
        return self.step_us(self._without_the_profiler)

    @cached_property
    def limits(self) -> dict[str, Change]:
        """What can set the pace of a step, each with the change that takes it out of the way."""
        # On a CPU the operators stand for a device, since JAX's run beside the host.
        trace = self._trace
        work = np.flatnonzero(trace.slices.of_kind(*DEVICE_WORK) | (not trace.accelerators))
        return {
            "data": Change(data=0),
            "host": Change(data=0, host=0),
            "device": Change(work=((work, 0),)),
        }

    @cached_property
    def _without_the_profiler(self) -> Change:
        """Recording slows the host. This speeds it up until the step is that of the ledger."""
        pace = self._pace
        if pace is None or pace.is_disturbed:
            return Change()
        if (usual_us := self._plain_us) >= self.recorded_us:
            return Change()
        is_beside = pace.runs_ahead or scopes.beside_the_program(self._trace).any()
        if is_beside and not self._trace.accelerators:  # Only recorded steps were awaited.
            hidden_us = max(self._unchanged_us - self.step_us(Change(overlap=1)), 1e-9)
            return Change(overlap=min((self.recorded_us - usual_us) / hidden_us, 1))
        data, low, high = self._loader_alone(pace, usual_us), _LEAST_HOST_FACTOR, 1.0
        # Where the host does not set the pace, the difference has another cause.
        target_us = max(usual_us, self.step_us(Change(data, low)) * (1 + _ERROR_ON_ONE_STREAM))
        for _ in range(7):
            middle = (low + high) / 2
            is_slow = self.step_us(Change(data, middle)) > target_us
            low, high = (low, middle) if is_slow else (middle, high)
        return Change(data, high if high == 1 else (low + high) / 2)

    def _loader_alone(self, pace: Pace, usual_us: float) -> float:
        """The share of its recorded time. Recording costs about the same for each operator."""
        slices = self._trace.slices
        start_ns = slices.start_ns[slices.of_kind(Kind.OPERATOR)]
        if not self._recorded_data_us or not len(start_ns):
            return 1
        if self._workers_us is not None:
            return min(pace.data_us / self._recorded_data_us, 1)
        its_share = self._loading.within(start_ns, start_ns + 1).mean()
        alone_us = self._recorded_data_us - (self.recorded_us - usual_us) * its_share
        return float(np.clip(max(alone_us, pace.data_us) / self._recorded_data_us, 0, 1))

    def change(self, **factors: float) -> Change:
        """By the names in FACTORS."""
        slices = self._trace.slices
        is_copy = slices.of_kind(Kind.COPY, Kind.MEMSET) | slices.flagged(Flag.COPIES)
        work = [
            (np.flatnonzero((self._category == each) & ~is_copy), factors[each.name.lower()])
            for each in Category
            if each.name.lower() in factors
        ]
        work += [(np.flatnonzero(is_copy), factors["copy"])] if "copy" in factors else []
        return Change(factors.get("data", 1), factors.get("host", 1), tuple(work))

    def without_syncs(self) -> Change:
        return Change(unawaited=self._machine.syncs)

    @property
    def has_loading(self) -> bool:
        pace = self._pace
        return bool(
            self._recorded_data_us or (pace and pace.data_us > _NOTABLE_WAIT_SHARE * pace.step_us)
        )


def _refusal(reason: str) -> ProfileError:
    return ProfileError(f"This recording cannot be replayed: {reason}.")
