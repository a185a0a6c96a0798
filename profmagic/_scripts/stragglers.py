"""Keeps `--stop` from leaving a rank in a collective whose other ranks have gone.

Ranks that run the same steps stop after the same one. This is for a rank that does other work.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from profmagic._capture.ledger.user_code import OUR_FOLDER
from profmagic._trace.facts import MANIFEST, PROCESS_PREFIX, facts_from_json

_PATIENCE_S = 10


@contextmanager
def following_the_others(folder: Path) -> Iterator[None]:
    """Ends this process if it is a rank that stands still after another has ended well."""
    has_ended = threading.Event()

    def watch() -> None:
        before = None
        while not has_ended.wait(_PATIENCE_S):
            now = _position() if _another_rank_has_ended(folder) else None
            if now is not None and now == before:
                os._exit(0)  # No exception reaches a thread that waits in native code.
            before = now

    threading.Thread(target=watch, name="profmagic", daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()


def _another_rank_has_ended(folder: Path) -> bool:
    job = getattr(sys.modules.get("torch"), "distributed", None)
    if not (job and job.is_available() and job.is_initialized()):
        return False
    run = folder.parent if folder.name.startswith(PROCESS_PREFIX) else folder
    for each in (run, *run.glob(f"{PROCESS_PREFIX}*")):
        with suppress(OSError, ValueError):
            facts = facts_from_json((each / MANIFEST).read_bytes())
            if facts.status == "complete" and facts.rank is not None:
                return True
    return False


def _position() -> tuple[object, int] | None:
    """Where the main thread is. None while it is storing its own run."""
    innermost = frame = sys._current_frames()[threading.main_thread().ident or 0]
    while frame.f_back and frame.f_code.co_name != "<module>":
        if frame.f_code.co_filename.startswith(f"{OUR_FOLDER}_capture{os.sep}window"):
            return None
        frame = frame.f_back
    return innermost, innermost.f_lasti
