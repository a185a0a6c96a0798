"""Keeps `--stop` from leaving a process waiting for one that has been stopped.

Ranks that run the same steps stop after the same one. This is for a rank that does other work,
and for a parent that waits for its children's results.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from profmagic._capture.process.job import Job
from profmagic._capture.process.threads import Unlisted
from profmagic._trace.facts import MANIFEST, PROCESS_PREFIX, RunFacts, facts_from_json, run_of

_PATIENCE_S = 3


@contextmanager
def stopped_with_the_others(
    folder: Path, stop: Callable[[], bool], may_exit: bool
) -> Iterator[None]:
    """Calls `stop` if this process stands still after another of its run was stopped."""
    has_ended = threading.Event()

    def watch() -> None:
        before = told_at = None
        while not has_ended.wait(_PATIENCE_S):
            now = _position() if _is_left_behind(folder) else None
            if now is not None and now == before and stop():
                if now == told_at and may_exit and _is_a_rank():
                    if job := Job.inherited():
                        job.tell("ended", str(folder))
                    os._exit(0)  # No exception reaches a thread that waits in native code.
                told_at = now
            before = now

    Unlisted(target=watch, name="profmagic", daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()


def _is_left_behind(folder: Path) -> bool:
    run, others = run_of(folder), list[RunFacts]()
    for each in {run, *run.glob(f"{PROCESS_PREFIX}*")} - {folder}:
        with suppress(OSError, ValueError):
            others.append(facts_from_json((each / MANIFEST).read_bytes()))
    if _is_a_rank():
        return any(each.was_stopped and each.rank is not None for each in others)
    # A parent that is stopped may kill its children, which must have stored their runs by then.
    if any(each.status == "unfinished" for each in others):
        return False
    return any(
        each.was_stopped and os.getpid() in each.process.parents for each in others if each.process
    )


def _is_a_rank() -> bool:
    job = getattr(sys.modules.get("torch"), "distributed", None)
    return bool(job and job.is_available() and job.is_initialized())


def _position() -> tuple[object, int]:
    frame = sys._current_frames()[threading.main_thread().ident or 0]
    return frame, frame.f_lasti
