"""A recording that also takes in the processes that its program starts."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from profmagic._analysis.report import Report
from profmagic._api import opening
from profmagic._api.keeper import RunKeeper
from profmagic._api.recording import Recording, check_loops
from profmagic._capture import active
from profmagic._capture.options import Options
from profmagic._capture.process.job import Job, Message
from profmagic._capture.session import Session
from profmagic._capture.source.cell import Cell
from profmagic._errors import ProfileError
from profmagic._scripts import late  # noqa: F401 (It prepares each forked child.)
from profmagic._scripts.left_waiting import stopped_with_the_others
from profmagic._store.folders import remove_run
from profmagic._trace import wording
from profmagic._trace.facts import MANIFEST, PROCESS_PREFIX, run_of
from profmagic._trace.notes import Note
from profmagic._version import __version__


class Host(Recording):
    _messages: tuple[Message, ...] = ()

    def _check(self, options: Options, cell: Cell | None) -> None:
        if not (cell and cell.starts_a_command):  # Else the loop may be in a script.
            check_loops(options, cell)

    def _around_the_program(self, session: Session, keeper: RunKeeper) -> None:
        if active.session is not None:
            return
        with session.faults:
            run, mailbox, own = str(run_of(keeper.path)), str(keeper.folder()), self._destination
            job = Job(run, mailbox, own.name, self._options.as_json(), os.getpid())
            self._afterwards.callback(self._hear_from_them, job, keeper)
            self._afterwards.enter_context(job.offered())
            if self._options.stop:
                stop, may_exit = session.stop_from_outside, own.process is not None
                self._afterwards.enter_context(stopped_with_the_others(keeper.path, stop, may_exit))

    def _hear_from_them(self, job: Job, keeper: RunKeeper) -> None:
        self._messages = tuple(job.messages())
        keeper.more_notes += {
            (each.id, each.cause): each for each in _notes(self._messages, job)
        }.values()

    def _report_of(self, own: Report) -> Report:
        """That of the processes that train, whichever they are."""
        run = run_of(own.path)
        told = (Path(each.detail) for each in self._messages if Path(each.detail).is_absolute())
        stored = {run_of(each) for each in told if (each / MANIFEST).exists() or _has_parts(each)}
        reports = [opening.report_at(run) if _has_parts(run) else own]
        for each in sorted(stored - {run}):
            with suppress(ProfileError):
                reports.append(opening.report_at(each))
        chosen = min(reports, key=lambda each: (-_weight(each), each.trace.rank or 0))
        if chosen is not reports[0] and _weight(reports[0]) <= 0:
            remove_run(own.path)
        return chosen


def _has_parts(run: Path) -> bool:
    return any(run.glob(f"{PROCESS_PREFIX}*/{MANIFEST}"))


def _weight(report: Report) -> int:
    return report.trace.run.weight if report.trace.run else 0


def _notes(messages: tuple[Message, ...], job: Job) -> Iterator[Note]:
    for pid, command, state, detail in messages:
        command = wording.clipped(command, 80)
        if state == "lacks-profmagic":
            yield Note(
                "process-unrecorded",
                "lacks-profmagic",
                command=command,
                python=detail,
                version=__version__,
            )
        elif state == "no-model" and all(each.state == state for each in messages):
            yield Note("process-unrecorded", "no-model", command=command, framework=detail)
        elif state == "failed":
            yield Note("process-unrecorded", "failed", command=command, fault=detail)
        elif state == "recording" and _is_alive(pid):
            path = str(run_of(Path(detail or job.folder)))
            yield Note("process-running", command=command, pid=pid, path=path)
        elif state == "recording":
            yield Note("process-unfinished", "died", command=command, pid=pid)


def _is_alive(pid: int) -> bool:
    with suppress(psutil.Error):
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return False
