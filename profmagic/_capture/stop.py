"""`--stop`: whether the program may be ended, and ending it."""

from __future__ import annotations

import sys

from profmagic._capture.options import Options
from profmagic._capture.process.frames import program_frame, trains_later
from profmagic._capture.process.stopping import StopAfterIteration, Stopped, stopped
from profmagic._capture.source.cell import Cell
from profmagic._capture.steps.candidates import Candidate, Certainty
from profmagic._capture.steps.schedule import Phase
from profmagic._capture.window.controller import Controller
from profmagic._trace.notes import Note


class Stop:
    def __init__(self, options: Options, cell: Cell | None, controller: Controller) -> None:
        self._options, self._cell, self._controller = options, cell, controller
        self.is_due = False
        self.doubts: dict[Candidate, Note | None] = {}  # Why a finished window was not enough.
        self._pending: StopAfterIteration | None = None

    def consider(self) -> None:
        """It is due once the last step to record has ended, and no better steps can follow."""
        finder, tallies = self._controller.finder, self._controller.tallies
        if not self.is_due and (leader := finder.leader()):
            is_over = self._options.schedule.phase(leader.count) is Phase.OVER
            if is_over and not any(tallies[each].needs_profiler() for each in finder.contenders()):
                if leader not in self.doubts:
                    self.doubts[leader] = self._doubt(leader)
                self.is_due = self.doubts[leader] is None
        if self.is_due:  # If the program swallows the stop, the next turn of a loop repeats it.
            finder.muted.clear()
            finder.quick.clear()

    def now(self) -> None:
        __tracebackhide__ = True
        self.cancel()
        # The program's `finally` blocks must run whole on the way out.
        if not isinstance(sys.exc_info()[1], Stopped):
            raise stopped()

    def after_this_iteration(self) -> None:
        __tracebackhide__ = True
        self._pending = StopAfterIteration(sys._getframe())

    def cancel(self) -> None:
        if self._pending is not None:
            self._pending.cancel()

    def _doubt(self, leader: Candidate) -> Note | None:
        step_on, segments = self._options.step_on, self._controller.recorder.segments
        is_chosen = self._options.loop_line or step_on == "forward"
        if is_chosen or leader.certainty >= Certainty.OPTIMIZER:
            return None
        sure = f"loop:{leader.line}" if leader.signal == "loop" else leader.signal
        if self._cell and (line := self._cell.work_after(leader.line or 0, step_on == "loop")):
            return Note("not-stopped", "later-line", line=line, step_on=sure)
        if step_on == "auto" and segments and segments[-1].export.awaits_optimizer:
            return Note("not-stopped", "no-optimizer-yet", step_on=sure)
        if leader.signal == "forward" and trains_later(program_frame(sys._getframe())):
            return Note("not-stopped", "training-follows", step_on=sure)
        return None
