"""How a recording reaches the processes that its program starts, and how they report back.

The job travels in an environment variable. A folder on PYTHONPATH holds a `sitecustomize`, which
reads it in each new Python. This module is imported by every such process that loads torch, so it
must stay light.
"""

from __future__ import annotations

import json
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from profmagic._version import __version__

VARIABLE = "PROFMAGIC_JOB"
SITE_FOLDER = str(Path(__file__).parents[2] / "_scripts" / "site")
# The same folder, where it stands for an empty PYTHONPATH. `sitecustomize` tells the two apart.
_IN_PLACE_OF_NOTHING = SITE_FOLDER + os.sep


class Message(NamedTuple):
    """The last word of one process. `sitecustomize` writes these too."""

    pid: int
    command: str
    state: str  # "recording", "ended", "failed", "lacks-profmagic" or "no-model".
    detail: str  # The run's folder, the fault, the path of the Python, or the framework.


class Job(NamedTuple):
    folder: str  # The run's. Each process stores its own run inside.
    mailbox: str  # A temporary folder. It is removed when the recording ends.
    name: str  # For the runs of processes that have no script to be named after.
    options: dict[str, Any]
    host: int  # The process that began the recording.
    is_below_a_script: bool = False  # A recorded one, which may outlive the mailbox.
    version: str = __version__

    @classmethod
    def inherited(cls) -> Job | None:
        """That of a recording in another process, if this one is part of it."""
        with suppress(KeyError, ValueError, TypeError):
            job = cls(**json.loads(os.environ[VARIABLE]))
            return job if job.host != os.getpid() else None
        return None

    @property
    def is_open(self) -> bool:
        """A pool's workers stay alive, and must not record the work of later cells."""
        return self.is_below_a_script or Path(self.mailbox).is_dir()

    def tell(self, state: str, detail: str) -> None:
        message = Message(os.getpid(), command_line(), state, detail)
        with suppress(OSError):
            Path(self.mailbox, f"{message.pid}.message").write_text(json.dumps(message), "ascii")

    def messages(self) -> list[Message]:
        found = []
        for path in sorted(Path(self.mailbox).glob("*.message")):
            with suppress(OSError, ValueError, TypeError):  # It may be half written.
                found.append(Message(*json.loads(path.read_bytes())))
        return found

    @contextmanager
    def offered(self) -> Iterator[None]:
        """To new processes. What the program adds to PYTHONPATH meanwhile is kept."""
        job, path = os.environ.get(VARIABLE), os.environ.get("PYTHONPATH")
        os.environ[VARIABLE] = json.dumps(self._asdict())
        ours = SITE_FOLDER + os.pathsep + path if path else _IN_PLACE_OF_NOTHING
        os.environ["PYTHONPATH"] = ours
        try:
            yield
        finally:
            if (now := os.environ.get("PYTHONPATH")) != ours:
                entries = (now or "").split(os.pathsep)
                theirs = (each for each in entries if each.rstrip(os.sep) != SITE_FOLDER)
                path = now and os.pathsep.join(theirs)
            _set(VARIABLE, job)
            _set("PYTHONPATH", path)


def command_line() -> str:
    return shlex.join([Path(sys.executable).name, *sys.orig_argv[1:]])


def _set(variable: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(variable, None)
    else:
        os.environ[variable] = value
