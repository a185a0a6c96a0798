"""Why a recording was not parsed. Some causes show only here, in the process that recorded."""

from __future__ import annotations

import multiprocessing
import shutil
from pathlib import Path

from profmagic._capture.backends.npu import folders, printing
from profmagic._trace.facts import Finding

# A table with no rows is not written, so its absence is a failure only if its task's is.
_TABLES = {"kernel_details.csv": "KernelViewParser", "memory_record.csv": "MemoryViewParser"}
_PARSE_AGAIN = (
    f"To parse this recording, unzip it, run `chmod -R go-w {folders.PACKED_NAME}` and, with "
    "CANN's set_env.sh sourced, `from torch_npu.profiler.profiler import analyse; "
    f"analyse({folders.PACKED_NAME!r}, max_process_number=1)`. Then open that folder with "
    "%profile_open."
)
_MOST_QUOTED = 400


def judge(folder: Path, printed: list[str]) -> Finding | None:
    output = folder / folders.OUTPUT
    has_kernels = any(output.glob("kernel_details*.csv")) or any(output.glob("*.db"))
    if not has_kernels and not any(folder.glob("PROF_*")):
        return Finding(
            "no-device-activity",
            "error",
            "CANN recorded nothing, so device times are unknown",
            f"The NPU was asked for, but the profiler left no PROF_* folder. {quoted(printed)}",
            "Read CANN's log in ~/ascend/log. Stop any other profiler on the device, source "
            "CANN's set_env.sh before starting Jupyter, and record again.",
        )
    lacking = [] if folders.is_parsed(folder) else ["a whole trace_view.json"]
    lacking += [
        name
        for name, task in _TABLES.items()
        if not (output / name).exists() and any(f"[{task}] run failed" in each for each in printed)
    ]
    if not lacking:
        return None
    cause, fix = _as_it_said(folder, printed) if has_kernels else _cause(folder, printed)
    return Finding(
        "not-exported",
        "warning" if has_kernels else "error",
        f"The NPU was recorded, but torch_npu could not parse {'all ' * has_kernels}the data",
        f"{cause} The output lacks {', '.join(lacking)}.",
        f"{fix} {_PARSE_AGAIN}",
    )


def quoted(printed: list[str]) -> str:
    # The tasks that only waited for the one that failed are reported too.
    errors = sorted(printing.errors(printed), key=lambda error: error.startswith("Task ["))
    return f'It said: "{errors[0][:_MOST_QUOTED]}"' if errors else "It gave no reason."


def _cause(folder: Path, printed: list[str]) -> tuple[str, str]:
    if multiprocessing.current_process().daemon:
        return "Its parser does not run in a daemon process.", "Record in the main process."
    if shutil.which("msprof") is None:
        return (
            "CANN's msprof, which it needs, is not on this process's PATH.",
            "Source CANN's set_env.sh before starting Jupyter, and record again.",
        )
    # The parser's handler of SIGINT has the wrong signature, and this is all that it says.
    if any("finalize() takes 1 positional argument" in each for each in printed):
        return "The parse was interrupted.", "It can take minutes."
    return _as_it_said(folder, printed)


def _as_it_said(folder: Path, printed: list[str]) -> tuple[str, str]:
    logs = [each.relative_to(folder) for each in folder.glob("PROF_*/mindstudio_profiler_log")]
    where = " and ".join(map(str, ["logs", *logs]))
    return quoted(printed), f"The details are in the recording, under {where}."
