"""Keeps a profiler's native log out of the cell."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_STDERR = 2


@contextmanager
def diverted(
    log_line: re.Pattern[bytes], routine: tuple[bytes, ...], complaints: list[str]
) -> Iterator[None]:
    """Collects the log's lines, but those that begin as `routine`. Others are passed on after."""
    with ExitStack() as undo:
        try:
            log = undo.enter_context(tempfile.TemporaryFile())
            original = os.dup(_STDERR)
        except OSError:
            yield
            return
        undo.callback(os.close, original)
        os.dup2(log.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(original, _STDERR)
            log.seek(0)
            for line in log:
                if not log_line.match(line):
                    os.write(_STDERR, line)
                elif not line.startswith(routine):
                    complaints.append(line.decode(errors="replace").strip())
