"""Why a recording was not parsed. Some causes show only here, in the process that recorded."""

from __future__ import annotations

import multiprocessing
import shutil
from pathlib import Path

from profmagic._capture.backends.npu import folders, printing
from profmagic._trace.notes import Note

# A table with no rows is not written, so its absence is a failure only if its task's is.
_TABLES = {"kernel_details.csv": "KernelViewParser", "memory_record.csv": "MemoryViewParser"}
_MOST_QUOTED = 400


def judge(folder: Path, printed: list[str]) -> Note | None:
    """Whoever stores the recording fills in the note's `raw_data`."""
    output = folder / folders.OUTPUT
    has_kernels = any(output.glob("kernel_details*.csv")) or any(output.glob("*.db"))
    if not has_kernels and not any(folder.glob("PROF_*")):
        return Note("no-device-activity", "cann-silent", log=first_error(printed), raw_data=None)
    is_parsed = folders.is_parsed(folder)
    tables = [
        name
        for name, task in _TABLES.items()
        if not (output / name).exists() and any(f"[{task}] run failed" in each for each in printed)
    ]
    if is_parsed and not tables:
        return None
    logs = [each.relative_to(folder) for each in folder.glob("PROF_*/mindstudio_profiler_log")]
    return Note(
        "not-exported",
        "partly-parsed" if has_kernels else "not-parsed",
        obstacle=None if has_kernels else _obstacle(printed),
        log=first_error(printed),
        logs=["logs", *map(str, logs)],
        lacks_timeline=not is_parsed,
        tables=tables,
        folder=folders.PACKED_NAME,
        raw_data=None,
    )


def first_error(printed: list[str]) -> str | None:
    # The tasks that only waited for the one that failed are reported too, so they go last.
    errors = sorted(printing.errors(printed), key=lambda error: error.startswith("Task ["))
    return errors[0][:_MOST_QUOTED] if errors else None


def _obstacle(printed: list[str]) -> str | None:
    if multiprocessing.current_process().daemon:
        return "daemon"
    if shutil.which("msprof") is None:
        return "no-msprof"
    # The parser's handler of SIGINT has the wrong signature, and this is all that it says.
    if any("finalize() takes 1 positional argument" in each for each in printed):
        return "interrupt"
    return None
