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
from profmagic._trace.model import DEVICE_WORK, Floats, Mask

_MUCH_MORE = 4


class CellSavings:
    def __init__(self, seen: Digest, cell: WholeCell) -> None:
        self._seen, self._cell = seen, cell

    def in_every_step(self, time_ns: float, blamed: Mask, change: Change) -> Share:
        """`change` takes that work out of the recorded steps."""
        seen, cell, replay = self._seen, self._cell, self._replay
        outside_ns = float((blamed & ~cell.history.in_steps).sum() * cell.ticks.every_ns)
        most_ns = time_ns
        if replay is None or not any(len(rows) for rows, _ in change.work):
            most_ns = min(time_ns, self._idle_ns() + outside_ns)
        if replay is None:
            found = self._beside_workers(most_ns, blamed if change.data else None)
            return found._replace(is_a_guess=found.is_a_guess or bool(seen.trace.accelerators))
        steps = len(seen.breakdown["duration_us"])
        if len(recorded_steps(cell, seen.trace)):
            steps = cell.history.steps
        else:
            outside_ns = 0

        def saved_ns(given: Change) -> float:
            out_ns, gain_ns = (us * 1000 * steps for us in replay.on_the_host_us(change, given))
            return time_ns - max(min(out_ns, time_ns - outside_ns) - gain_ns, 0)

        now_ns = min(saved_ns(Change()), most_ns)
        if not change.data:
            return self._beside_workers(now_ns, None)
        return self._beside_workers(now_ns, blamed, min(saved_ns(replay.limits["data"]), most_ns))

    def of_added_time(self, time_ns: float, blamed: Mask) -> Share:
        """Of work that the recorded steps lack, and that was seen to make the cell longer."""
        return self._beside_workers(time_ns, blamed)

    def _beside_workers(self, time_ns: float, blamed: Mask | None, later_ns: float = 0) -> Share:
        """`later_ns` is the saving once no step waits for its data, if that is more."""
        cell, history, workers = self._cell, self._cell.history, self._cell.workers
        now_ns, own_us = time_ns, cell.own_ns / 1000
        is_a_guess = blamed is not None and self._seen.has_unknown_limits
        if workers and blamed is not None:
            shares: Floats = np.ones(1)
            if len(history):
                in_rows_ns = cell.ticks.by_span_ns(
                    blamed & (history.in_steps | cell.ticks.doing(Activity.COMPILING)),
                    history.start_ns,
                    history.end_ns,
                )
                shares = in_rows_ns / max(blamed.sum() * cell.ticks.every_ns, 1)
            now_ns = max(time_ns - workers.hidden_ns(time_ns * shares), 0)
        found = Share(min(float(now_ns) / 1000, own_us), own_us, False, is_a_guess=is_a_guess)
        if (later_ns := max(later_ns, time_ns)) > _MUCH_MORE * now_ns:
            return found._replace(later_us=float(later_ns) / 1000, held_up_by="data")
        return found

    def added_ns(self, detour: Detour) -> float:
        """A host that runs ahead of a device may wait on any line for the work of the usual steps.
        That adds nothing."""
        cell, history, step_ns = self._cell, self._cell.host_history, self.awaited_step_ns
        if self._seen.trace.accelerators and not step_ns:
            step_ns = cell.history.usual_ns
        beyond_ns = cell.own_ns - cell.time_ns(Activity.COMPILING) - step_ns * cell.history.steps
        if self._seen.trace.accelerators and detour.is_in_steps:
            extra_ns = np.maximum(history.duration_ns - history.usual_ns * history.count, 0)
            beyond_ns = min(beyond_ns, extra_ns[detour.rows[detour.rows < len(history)]].sum())
        return float(max(min(detour.time_ns, beyond_ns), 0))

    @property
    def awaited_step_ns(self) -> float:
        """The quickest recorded step if only those were waited for, and else 0."""
        if self._cell.host_history is self._cell.history or not self._seen.is_stepped:
            return 0
        return float(self._seen.steps["duration_us"].min()) * 1000

    @cached_property
    def _replay(self) -> Replay | None:
        """None too if it shows only steps that were awaited, where the others overlap."""
        replay = self._seen.replay
        if not isinstance(replay, Replay) or (self.awaited_step_ns and replay.is_as_recorded):
            return None
        return replay

    def _idle_ns(self) -> float:
        """The device's, in all steps. Less work on the host can save no more in them."""
        seen, cell = self._seen, self._cell
        on_a_device = bool(seen.trace.accelerators)
        if not (self.awaited_step_ns or (on_a_device and seen.is_stepped)):
            return cell.own_ns
        if seen.of_timed_steps is None:
            return 0
        trace = seen.of_timed_steps.trace
        busy_ns = Intervals.of(trace.slices, trace.slices.of_kind(*DEVICE_WORK)).total_ns
        if not on_a_device:  # Other threads compute, as under XLA.
            busy_ns = seen.breakdown["compute_us"].sum() * 1000
        needed_ns = busy_ns / len(trace.steps) * cell.history.steps
        return float(max(cell.history.duration_ns.sum() - needed_ns, 0))
