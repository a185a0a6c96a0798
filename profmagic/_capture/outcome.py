"""Puts together the outcome of a session, each time there is one to store."""

from __future__ import annotations

import traceback
from collections.abc import Iterator

from profmagic._capture import notes
from profmagic._capture.options import Options
from profmagic._capture.process.bystanders import Elsewhere
from profmagic._capture.process.contention import Contention
from profmagic._capture.process.stopping import Stopped
from profmagic._capture.source.cell import Cell
from profmagic._capture.steps.candidates import Candidate
from profmagic._capture.stop import Stop
from profmagic._capture.window.controller import Controller
from profmagic._capture.window.keeping import Outcome, Selection
from profmagic._capture.window.selection import choose
from profmagic._faults import Faults
from profmagic._trace.facts import Status
from profmagic._trace.notes import Note

_MOST_ERROR_CHARACTERS = 2000


class Outcomes:
    def __init__(
        self, options: Options, cell: Cell | None, controller: Controller, stop: Stop
    ) -> None:
        self._options, self._cell, self._controller, self._stop = options, cell, controller, stop
        self._contention = Contention()
        self._stored = Selection(None, [], [])
        # Why recording ended before its time, if it did.
        self.rival: Note | None = None
        self.has_failed = self._was_stopped = False

    def store_unfinished(self) -> None:
        selection = choose(self._controller)
        shown = selection.candidate
        if not shown.is_idle if shown else self._controller.whole_cell_overran:
            self._keep(selection, "unfinished", None, [])

    def store_final(
        self,
        error: BaseException | None,
        elsewhere: Elsewhere | None,
        choice: Note | None,
        faults: Faults,
    ) -> None:
        self._was_stopped = self._stop.is_due or isinstance(error, Stopped)
        selection, status, noted = self._stored, _status(error), [choice]
        with faults:
            selection = choose(self._controller)
            noted += self._about_the_steps(selection, status == "complete")
        if elsewhere:
            has_threads = any(each.export.has_all_threads for each in selection.segments)
            noted.append(
                notes.work_elsewhere(elsewhere._replace(threads=[]) if has_threads else elsewhere)
            )
        self._keep(selection, status, None if status == "complete" else error, noted)

    def _about_the_steps(self, selection: Selection, is_complete: bool) -> Iterator[Note | None]:
        shown, shortness = selection.candidate, None
        if not self._ended_early(selection):
            shortness = notes.short_run(selection, self._options, ended_early=not is_complete)
        if shown and is_complete:
            shortness = shortness or self._passed_over(shown)
        yield shortness
        if shown and not self._stop.is_due:
            yield self._stop.doubts.get(shown)

    def _passed_over(self, shown: Candidate) -> Note | None:
        """Surer steps than those shown were counted, and none of them was recorded."""
        controller = self._controller
        for each in controller.finder.candidates.established():
            if each.certainty > shown.certainty and each.count and not each.is_idle:
                if controller.tallies[each].overran:
                    return notes.step_too_large(each, shown, controller.budget.total_bytes)
                return None if self.rival or self.has_failed else notes.passed_over(each, shown)
        return None

    def _overran(self, selection: Selection) -> bool:
        shown, controller = selection.candidate, self._controller
        return controller.tallies[shown].overran if shown else controller.whole_cell_overran

    def _ended_early(self, selection: Selection) -> bool:
        return bool(self.has_failed or self.rival or self._overran(selection))

    def _keep(
        self,
        selection: Selection,
        status: Status,
        error: BaseException | None,
        noted: list[Note | None],
    ) -> None:
        controller, shown = self._controller, selection.candidate
        backend, exports = controller.recorder.backend, [each.export for each in selection.segments]
        if self._overran(selection):
            noted.append(notes.budget_reached(controller.budget.total_bytes, selection))
        noted += {note.cause: note for each in exports for note in each.notes}.values()
        noted += [notes.memory_inflated(selection), self.rival]
        clerk, what = controller.recorder.clerk, "cell" if self._cell else "block"
        is_cut = self._ended_early(selection)
        whole = f"the {what} until recording stopped" if is_cut else f"the whole {what}"
        outcome = Outcome(
            selection=selection,
            status=status,
            error=None if error is None else _describe(error),
            was_stopped=self._was_stopped,
            error_line=self._cell.line_of_failure(error) if self._cell and error else None,
            meaning=shown.meaning if shown else whole,
            notes=list(filter(None, noted)),
            has_failed=self.has_failed,
            unrecorded_steps_us=clerk.unrecorded_steps_us(shown) if shown else [],
            ledger=None if self.has_failed else clerk.ledger(self._counted(selection)),
            core_wait_share=self._contention.share(),
            versions=backend.versions if backend else {},
            place_in_job=controller.recorder.place_in_job,
        )
        controller.keeper.keep(outcome)
        self._stored = selection

    def _counted(self, selection: Selection) -> Candidate | None:
        """The cell's steps are the surest, even if no profiler could record any of them."""
        shown, leader = selection.candidate, self._controller.finder.leader()
        if leader is None or (leader.is_idle and selection.segments):
            return shown
        return leader if shown is None or leader.certainty > shown.certainty else shown


def _status(error: BaseException | None) -> Status:
    if error is None or isinstance(error, Stopped):
        return "complete"
    if isinstance(error, SystemExit):
        return "error" if error.code else "complete"
    return "error" if isinstance(error, Exception) else "interrupted"


def _describe(error: BaseException) -> str:
    text = "".join(traceback.format_exception_only(error)).strip()
    return text[:_MOST_ERROR_CHARACTERS].encode(errors="replace").decode()
