"""`profile()`: where capture and the store are joined into a Profile."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType, TracebackType

from profmagic._analysis.digest import Digest
from profmagic._analysis.report import Report
from profmagic._api import loading
from profmagic._api.keeper import Destination, RunKeeper
from profmagic._api.result import Profile
from profmagic._capture import active
from profmagic._capture.backends.choice import check_available
from profmagic._capture.options import Options, checked_options
from profmagic._capture.process.job import Job
from profmagic._capture.process.signals import signals_deferred
from profmagic._capture.process.stopping import Stopped
from profmagic._capture.session import Session
from profmagic._capture.source.cell import Cell
from profmagic._capture.source.program import Program
from profmagic._errors import OptionError, ProfileError
from profmagic._faults import Faults
from profmagic._store import roots
from profmagic._trace.notes import Note


class Recording:
    """A `with` block under the profiler. Afterwards, `result` is its Profile."""

    def __init__(
        self,
        options: Options,
        cell: Cell | None = None,
        show_status: Callable[[str], None] = lambda _: None,
        listed: bool = True,
    ) -> None:
        self._check(options, cell)
        self._options, self._cell, self._show_status = options, cell, show_status
        with signals_deferred():  # A handler's TimeoutError would be taken for the disk's error.
            check_available(options)
            root = roots.choose_root(options.dir)
        name = options.name or ("run" if cell is None else "cell")
        self._destination = Destination(root, name, is_listed=listed)
        self._afterwards = ExitStack()
        self._running: tuple[Session, RunKeeper, int] | None = None
        self._result: Profile | Exception = ProfileError(
            "There is no result until the `with` block has ended."
        )

    def _check(self, options: Options, cell: Cell | None) -> None:
        check_loops(options, cell)

    @property
    def result(self) -> Profile:
        if isinstance(self._result, Exception):
            raise self._result
        return self._result

    def __enter__(self) -> Recording:
        if self._running:
            raise ProfileError("This recording is already running. Call profile() again.")
        if active.end_unasked is not None:
            active.end_unasked()
        self._start(sys._getframe(1))
        return self

    def _start(self, frame: FrameType) -> None:
        try:
            with signals_deferred():
                self._begin(Program(self._cell, frame))
        except BaseException as interrupt:
            self._finish(interrupt)
            raise

    def _begin(self, program: Program) -> None:
        faults = Faults()
        try:
            keeper = RunKeeper(self._options, self._destination, self._cell, faults)
        except OSError as error:
            raise OptionError(
                f"No folder can be written for the recording: {error}. Free some disk space."
            ) from None
        session = Session(self._options, program, keeper, faults, self._show_status)
        self._running = session, keeper, os.getpid()
        self._around_the_program(session, keeper)
        session.begin()

    def _around_the_program(self, session: Session, keeper: RunKeeper) -> None:
        """For a subclass, which may add to `_afterwards`."""

    def _note(self, note: Note) -> None:
        if self._running:
            self._running[1].more_notes.append(note)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> bool:
        self._finish(error)
        # In a nested recording, which is idle, a stop is the outer one's.
        return isinstance(error, Stopped) and active.session is None

    @property
    def _hears_the_cell(self) -> bool:
        return self._running is not None and self._running[0] is active.session

    def _finish(self, error: BaseException | None) -> None:
        with signals_deferred():
            if self._running is None:
                return
            (session, keeper, process), self._running = self._running, None
            if process != os.getpid():
                return  # A forked child ran on to the end of its parent's block.
            with session.faults:
                with session.faults:
                    self._afterwards.close()
                session.finish(error)
                report = self._report_of(Report(Digest(keeper.close()), keeper.path))
                self._result = Profile(report)
                if self._destination.is_listed:
                    loading.note_latest(report.path)
                if job := Job.inherited():
                    job.tell("ended", str(report.path))
                return
            self._result = ProfileError(
                "The code ran, but its recording could not be saved "
                f"({session.faults.caught[0].summary}). Run %profile_doctor to check the disk."
            )

    def _report_of(self, own: Report) -> Report:
        return own


def check_loops(options: Options, cell: Cell | None) -> None:
    if options.step_on != "loop":
        return
    if cell is None:
        raise OptionError(
            "step_on='loop' needs a cell, whose loops can be seen. In a `with` block, call "
            "profmagic.step() at the end of each iteration."
        )
    lines = sorted(cell.loops)
    if not lines or options.loop_line not in (None, *lines):
        where = f"on line {options.loop_line}" if lines else "outside functions"
        others = f"Its loops are on lines {lines}" if lines else "Call profmagic.step() instead"
        raise OptionError(
            f"--step-on loop: the cell has no loop {where}. {others}; line 1 follows the magic."
        )


def profile(
    *,
    wait: int | None = None,
    warmup: int | None = None,
    active: int | None = None,
    repeat: int | None = None,
    skip_first: int | None = None,
    steps: tuple[int, int] | None = None,
    stop: bool = False,
    step_on: str = "auto",
    backend: str = "auto",
    device: str = "auto",
    shapes: bool = True,
    memory: bool = True,
    stack: bool = False,
    budget: float | None = None,
    dir: str | os.PathLike[str] | None = None,
    name: str | None = None,
) -> Recording:
    """Profile a `with` block. The options are those of `%%profile`.

    >>> with profmagic.profile(active=3) as recording:
    ...     train()
    >>> recording.result
    """
    return Recording(checked_options(**locals()))
