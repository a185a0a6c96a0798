"""The recording of one process of a job."""

from __future__ import annotations

import hashlib
import os
import sys
from dataclasses import replace
from multiprocessing import util
from pathlib import Path
from types import FrameType

import psutil

from profmagic._api.keeper import Destination, RunKeeper
from profmagic._api.recording import Recording, check_loops
from profmagic._capture import active
from profmagic._capture.ledger.user_code import UsersFiles
from profmagic._capture.options import Options
from profmagic._capture.process.frames import program_frame
from profmagic._capture.process.job import Job, command_line
from profmagic._capture.process.stopping import end_the_process_at_a_stop
from profmagic._capture.session import Session
from profmagic._capture.source.cell import Cell
from profmagic._errors import OptionError
from profmagic._scripts.left_waiting import stopped_with_the_others
from profmagic._store.folders import claim_for_rank
from profmagic._trace.facts import PROCESS_PREFIX, Process
from profmagic._trace.notes import Note

# The ranks of one job agree on these.
_JOB_VARIABLES = ("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "TORCHELASTIC_RUN_ID", "SLURM_JOB_ID")


class Member(Recording):
    def __init__(self, job: Job, cell: Cell | None, name: str) -> None:
        options = Options.from_json(job.options)
        try:
            check_loops(options, cell)
        except OptionError:  # The loop that was meant is in another process.
            options = replace(options, step_on="auto", loop_line=None)
        run = Path(job.folder)
        super().__init__(replace(options, dir=None), cell)
        self._job, name = job, options.name or name
        folder = run / f"{PROCESS_PREFIX}{os.getpid()}"
        if os.environ.get("LOCAL_WORLD_SIZE", "") not in ("", os.environ.get("WORLD_SIZE")):
            folder = folder_of_this_rank(run.parent, name) or folder
        parents = [each.pid for each in psutil.Process().parents()]
        process = Process(command_line(), cell.filename if cell else None, parents)
        self._destination = Destination(folder.parent, name, folder.name, False, process)

    def _around_the_program(self, session: Session, keeper: RunKeeper) -> None:
        self._job.tell("recording", str(keeper.path))
        below = self._job._replace(name=self._destination.name, is_below_a_script=True)
        self._afterwards.enter_context(below.offered())
        if self._options.stop:
            stop = session.stop_from_outside
            self._afterwards.enter_context(stopped_with_the_others(keeper.path, stop, True))
        if self._job.options["step_on"] != self._options.step_on:
            self._note(Note("short-run", "no-such-loop", line=self._job.options["loop_line"]))


def folder_of_this_rank(root: Path, name: str) -> Path | None:
    """None unless a launcher has made this process a rank."""
    if not (os.environ.get("RANK", "").isdecimal() and "MASTER_ADDR" in os.environ):
        return None
    shared = os.fsencode(" ".join(os.environ.get(each, "") for each in _JOB_VARIABLES))
    job_id = hashlib.sha256(shared).hexdigest()[:6]
    return claim_for_rank(root, name, job_id, int(os.environ["RANK"]))


def record_from_here(job: Job, frame: FrameType) -> None:
    """Until the process ends."""
    outermost, bootstrap = _outermost(frame)
    member = Member(job, None, job.name)
    earlier_error = getattr(sys, "last_value", None)

    def end() -> None:
        error = sys.exc_info()[1] or getattr(sys, "last_value", None)
        if error is None or error is earlier_error:
            error = SystemExit(bootstrap.f_locals.get("exitcode") if bootstrap else None)
        # Launchers turn their function's error into an exit.
        member._finish(error.__context__ or error if isinstance(error, SystemExit) else error)

    end_the_process_at_a_stop()
    member._start(outermost)
    # Unlike `atexit`, this also runs in the children of `multiprocessing`.
    util.Finalize(None, end, exitpriority=sys.maxsize)
    active.end_unasked = lambda: member._finish(None)


def _outermost(frame: FrameType) -> tuple[FrameType, FrameType | None]:
    """The user's outermost frame in this process's work, and that of `multiprocessing` around it.

    Beyond that, a forked process has the frames of its parent.
    """
    found, is_users = program_frame(frame), UsersFiles()
    each: FrameType | None = frame
    while each and (each.f_globals.get("__name__"), each.f_code.co_name) != (
        "multiprocessing.process",
        "_bootstrap",
    ):
        found = each if is_users[each.f_code.co_filename] else found
        each = each.f_back
    return found, each
