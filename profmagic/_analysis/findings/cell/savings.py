"""What a fix would save in the whole cell: the time of its cause, less what the replay finds to
pass beside the work of a device or of a loader's workers."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from profmagic._analysis.detours import Detour
from profmagic._analysis.digest import Digest
from profmagic._analysis.findings.evidence import Share
from profmagic._analysis.replay import Change, Replay
from profmagic._analysis.whole_cell import WholeCell, recorded_steps
from profmagic._trace.intervals import Intervals
from profmagic._trace.ledger import Activity
from profmagic._trace.model import DEVICE_WORK, Ints, Mask

_MUCH_MORE = 4


class CellSavings:
    def __init__(self, seen: Digest, cell: WholeCell) -> None:
        self._seen, self._cell = seen, cell

    def in_every_step(self, time_ns: float, blamed: Mask, change: Change) -> Share:
        """`change` takes that work out of the recorded steps."""
        seen, cell, replay = self._seen, self._cell, self._replay
        outside_ns = (blamed & ~cell.history.in_steps).sum() * cell.ticks.every_ns
        if replay is None:
            return self._share(min(time_ns, self._idle_ns() + outside_ns))._replace(
                is_a_guess=bool(seen.trace.accelerators)
            )
        steps = len(seen.breakdown["duration_us"])
        if len(recorded_steps(cell, seen.trace)):
            steps = cell.history.steps
        else:
            outside_ns = 0
        replayed_ns = min(replay.taken_out_us(change) * 1000 * steps, max(time_ns - outside_ns, 0))

        def saved_ns(given: Change | None) -> float:
            gain_ns = replay.gain_us(change, given) * 1000 * steps
            return float(time_ns - max(replayed_ns - gain_ns, 0))

        return self._share(saved_ns(None), saved_ns(replay.limits["data"]))

    def of_stalls(self, time_ns: float, count: int) -> Share:
        """So many add that time to the steps. With none, it lies outside them."""
        if self._replay is None or not count:
            return self.in_full(time_ns)
        gain_us = self._replay.stall_gain_us(time_ns / 1000 / count)
        return self._share(gain_us * 1000 * count, time_ns)

    def in_full(self, time_ns: float) -> Share:
        """Of time that passes beside nothing else."""
        return self._share(time_ns)

    def added_ns(self, detour: Detour) -> float:
        """A host that runs ahead of a device may wait on any line for the work of the usual steps.
        That adds nothing."""
        cell, history, step_ns = self._cell, self._cell.host_history, self._awaited_step_ns
        if self._seen.trace.accelerators and not step_ns:
            step_ns = cell.history.usual_ns
        beyond_ns = cell.own_ns - cell.time_ns(Activity.COMPILING) - step_ns * cell.history.steps
        if self._seen.trace.accelerators and detour.is_in_steps:
            extra_ns = np.maximum(history.duration_ns - history.usual_ns * history.count, 0)
            beyond_ns = min(beyond_ns, extra_ns[detour.rows[detour.rows < len(history)]].sum())
        return float(max(min(detour.time_ns, beyond_ns), 0))

    def least_step_ns(self, rows: Ints) -> float:
        """What these steps would still take with nothing for the host to do."""
        history = self._cell.host_history
        if self._replay and self._replay.waits_for_workers:
            return float(history.duration_ns[rows].sum() / history.count[rows].sum())
        return self._awaited_step_ns

    @property
    def _awaited_step_ns(self) -> float:
        """The quickest recorded step if only those were waited for, and else 0."""
        if self._cell.host_history is self._cell.history or not self._seen.is_stepped:
            return 0
        return float(self._seen.steps["duration_us"].min()) * 1000

    @cached_property
    def _replay(self) -> Replay | None:
        """None too if it shows only steps that were awaited, where the others overlap."""
        replay = self._seen.replay
        if not isinstance(replay, Replay) or (self._awaited_step_ns and replay.is_as_recorded):
            return None
        return replay

    def _share(self, now_ns: float, with_data_ns: float = 0) -> Share:
        """`with_data_ns` is the saving once no step waits for its data."""
        own_us = self._cell.own_ns / 1000
        found = Share(min(float(now_ns) / 1000, own_us), own_us, is_stepped=False)
        if with_data_ns > _MUCH_MORE * now_ns:
            return found._replace(later_us=with_data_ns / 1000, held_up_by="data")
        return found

    def _idle_ns(self) -> float:
        """The device's, in all steps. Less work on the host can save no more in them."""
        seen, cell = self._seen, self._cell
        on_a_device = bool(seen.trace.accelerators)
        if not (self._awaited_step_ns or (on_a_device and seen.is_stepped)):
            return cell.own_ns
        if seen.of_timed_steps is None:
            return 0
        trace = seen.of_timed_steps.trace
        busy_ns = Intervals.of(trace.slices, trace.slices.of_kind(*DEVICE_WORK)).total_ns
        if not on_a_device:  # Other threads compute, as under XLA.
            busy_ns = seen.breakdown["compute_us"].sum() * 1000
        needed_ns = busy_ns / len(trace.steps) * cell.history.steps
        return float(max(cell.history.duration_ns.sum() - needed_ns, 0))
