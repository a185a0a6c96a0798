"""Keeps what torch_npu prints out of the cell."""

from __future__ import annotations

import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import IO, Any

_SPINNER = re.compile(".\b")
# The second is printed at every stop without a schedule.
_ROUTINE = re.compile(r"\[INFO\]|Incorrect schedule: Stop profiler")
_ERROR = re.compile(r"\[ERROR\]\s*(?:\[\d+\] profiler\.py:)?(.*)")


@contextmanager
def diverted(printed: list[str]) -> Iterator[None]:
    """Adds to `printed` the lines of this thread and of the processes that it forks."""
    with _log_file() as log:
        out: Any = _Fork(sys.stdout, log.fileno())
        err: Any = _Fork(sys.stderr, log.fileno())
        try:
            with redirect_stdout(out), redirect_stderr(err):
                yield
        finally:
            out.log = err.log = None
            log.seek(0)
            lines = _SPINNER.sub("", log.read().decode(errors="replace")).splitlines()
            printed += (
                line for line in map(str.strip, lines) if line and not _ROUTINE.search(line)
            )


def _log_file() -> IO[bytes]:
    """A full disk may cost the log, but must not keep the profiler from stopping."""
    try:
        return tempfile.TemporaryFile("a+b")
    except OSError:
        return Path(os.devnull).open("a+b")


def errors(printed: list[str]) -> list[str]:
    return [match[1].strip() for match in map(_ERROR.search, printed) if match]


class _Fork:
    """A parse takes minutes, in which the program's other threads must still be heard."""

    def __init__(self, stream: Any, log: int) -> None:
        self.log: int | None = log  # None afterwards, since someone may have kept this stream.
        self._stream = stream
        self._process, self._thread = os.getpid(), threading.get_ident()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _log_if_ours(self) -> int | None:
        is_ours = os.getpid() != self._process or threading.get_ident() == self._thread
        return self.log if is_ours else None

    def write(self, text: str) -> int:
        if (log := self._log_if_ours()) is not None:
            with suppress(OSError):
                os.write(log, text.encode(errors="replace"))
        elif self._stream is not None:
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        if self._log_if_ours() is None and self._stream is not None:
            self._stream.flush()
