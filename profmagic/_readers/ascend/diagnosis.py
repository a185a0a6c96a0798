"""Why a recording has no kernels: the cause, the evidence and the next command.

Only log lines that tell failed runs from healthy ones are quoted. Healthy exports also warn of
databases that they cannot connect to, of missing event data and of empty data lists.
"""

from __future__ import annotations

import re
import shlex
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from profmagic._readers.ascend import side_tables, vocabulary
from profmagic._readers.ascend.contents import Contents
from profmagic._readers.ascend.files import setting, settings_in, start_of
from profmagic._readers.ascend.layout import EXPORTS, Folder
from profmagic._readers.limits import Unreadable
from profmagic._trace import wording
from profmagic._trace.facts import Finding, Severity
from profmagic._trace.model import Kind

_NO_TASKS = (
    "Unable to find TaskTime data",
    "unable to create task time table",
    "Unable to get op_summary data",
    "without ge data",
)
_FAILED = "Collect data failed"
_TASK_TIMING = ("task_time", "taskTime", "profLevel")
_MOST_LOGS = 20


class Diagnosis(NamedTuple):
    finding: Finding
    was_idle: bool = False  # The device is known to have run nothing, so its totals are 0.


def diagnose(folder: Folder, contents: Contents) -> Diagnosis | None:
    """For contents without kernels. None if nothing suggests that an NPU was involved."""
    is_exported = bool(folder.having(*EXPORTS))
    is_unfinished = bool(_unfinished(folder))
    has_device_data = any(file.section != "host" for file in folder.having("raw", "sqlite"))
    if _logged(folder, _FAILED):
        return Diagnosis(_collection_failed(folder))
    if folder.files and not is_exported and (has_device_data or not is_unfinished):
        return Diagnosis(_not_exported(folder))
    if is_unfinished:
        return Diagnosis(_cut_short(folder))
    if contents.damage and folder.having("framework") and has_device_data:
        return Diagnosis(_not_exported(folder))  # A failed parse leaves the timeline unclosed.
    if contents.damage:
        return _unknown("What is left of the files lists no kernel.", "Copy or export them again.")
    if ran := sum(counts_in(folder, "op_statistic").values()):
        return _unknown(
            f"op_statistic counts {wording.counted(ran, 'kernel')}, but no file here lists them.",
            "Copy the whole folder, with its kernel_details.csv or op_summary.",
        )
    if _is_timing_off(folder):
        return _unknown(
            "sample.json shows that task timing was off.", "Record again with --task-time=l1."
        )
    calls = counts_in(folder, "api_statistic", "acl") or Counter(
        call.name for call in contents.calls if call.kind in (Kind.RUNTIME, Kind.OPERATOR)
    )
    names = [*calls, *(task.name for task in contents.tasks)]
    launch = next((name for name in names if vocabulary.LAUNCH.search(name)), None)
    if (folder.is_from_torch or contents.has_operators) and not contents.lists_tasks:
        return _host_only(folder, launch)
    was_idle = launch is None and (contents.lists_tasks or bool(calls))
    return Diagnosis(_no_kernel_ran(folder, contents, calls, launch), was_idle)


def unfinished_note(folder: Folder) -> Finding | None:
    """For contents with kernels."""
    if not (sections := _unfinished(folder)):
        return None
    return Finding(
        "collection-cut-short",
        "warning",
        "The collection did not finish, so its last kernels may be missing",
        f"{sections} has a start_info but no end_info. The figures cover what had been written.",
        _how_to_finish(folder),
    )


def counts_in(folder: Folder, *roles: str) -> Counter[str]:
    """From the first of these tables that can be read."""
    counts = Counter[str]()
    for role in roles:
        for file in folder.newest(role):
            with suppress(Unreadable, OSError):
                counts.update(side_tables.read_counts(file.source))
        if counts:
            break
    return counts


def _unknown(evidence: str, fix: str) -> Diagnosis:
    title = "The NPU's work is missing, so device times are unknown"
    return Diagnosis(Finding("no-device-activity", "warning", title, evidence, fix))


def _host_only(folder: Folder, launch: str | None) -> Diagnosis | None:
    activities = setting(folder.info, "config", "common_config", "activities")
    if "NPU" in str(activities):
        if folder.having("raw"):
            return Diagnosis(_not_exported(folder))
        return _unknown(
            "The NPU was asked for, but the folder has neither its tasks nor raw data in PROF_*: "
            "CANN recorded nothing, or that part was not copied.",
            "Source CANN's set_env.sh before starting Python, stop any other profiler on the "
            "device, and record again. CANN's own log is in ~/ascend/log.",
        )
    if launch or folder.having("memory_record"):
        return _unknown(
            "The program used the NPU, but only the host's events are here.",
            "Record with ProfilerActivity.NPU among the activities, and with msprof on PATH.",
        )
    return None


def _not_exported(folder: Folder) -> Finding:
    if not folder.is_from_torch:
        unfinished = _unfinished(folder)
        return Finding(
            "not-exported",
            "error",
            "The recording has not been exported",
            "There is no op_summary because nothing has been exported to "
            "mindstudio_profiler_output or summary. Only CANN can decode the raw data."
            + f" {unfinished} has no end_info either, so the data may end early."
            * bool(unfinished),
            f"On a machine with CANN, run `{_msprof(folder, 'export')}`, then open it again.",
        )
    evidence = "torch_npu has not turned the raw data into ASCEND_PROFILER_OUTPUT."
    if folder.having("parsed", *EXPORTS):
        evidence = "torch_npu's parser ran but wrote no device data, as when msprof is not on PATH."
    if errors := [line for line in _log_lines(folder, "profiler_") if "ERROR" in line]:
        evidence += f' Its log says: "{errors[0].strip()[:300]}"'
    if not folder.having("raw", "framework"):
        evidence += " The raw data (FRAMEWORK and PROF_*) is not in this copy of the folder."
    return Finding(
        "not-exported",
        "error",
        "The recording has not been exported",
        evidence,
        "On a machine with CANN, source its set_env.sh and run `from torch_npu.profiler.profiler "
        f"import analyse; analyse({_path(folder)!r})`, then open it again.",
    )


def _cut_short(folder: Folder) -> Finding:
    has_data = any(file.section != "host" for file in folder.having("raw"))
    return Finding(
        "collection-cut-short",
        "error",
        "The collection was cut short before the device's tasks were saved",
        f"{_unfinished(folder)} has a start_info but no end_info"
        f"{'' if has_data else ', and the device left no raw data'}, so there is no op_summary. "
        "The process was killed, is still running, or never called aclFinalize.",
        _how_to_finish(folder),
    )


def _collection_failed(folder: Folder) -> Finding:
    return Finding(
        "collection-cut-short",
        "error",
        "The collection failed before the device's tasks were saved",
        f'The log says "{_FAILED}". The usual causes are a full disk and a folder that the '
        "process may not write to.",
        f"Check `df -h` and the folder's owner, and read ~/ascend/log. {_how_to_finish(folder)}",
    )


def _how_to_finish(folder: Folder) -> str:
    if folder.is_from_torch:
        return "Record again, and let the program reach the profiler's stop()."
    return (
        "Record again with `msprof --output=DIR --application=PROGRAM`, and let the program call "
        "aclFinalize and exit by itself."
    )


def _no_kernel_ran(
    folder: Folder, contents: Contents, calls: Counter[str], launch: str | None
) -> Finding:
    facts = ["The collection finished and was exported."] * bool(folder.having("end_info"))
    if listed := sorted({task.name for task in contents.tasks}):
        facts.append(f"The device's only tasks are {', '.join(listed[:5])}.")
    else:
        facts.append("The export has no device task, so there is nothing to put in op_summary.")
    if line := _logged(folder, *_NO_TASKS):
        facts.append(f'The log says "{line}".')
    load = next((name for name in calls if "aclmdlLoad" in name), None)
    fix = "Run the model on the NPU while the profiler is on"
    if launch:
        facts.append(f"The host did try to launch work ({launch}), but none of it was timed.")
        fix = (
            "Look for a failed launch in ~/ascend/log, wait for the device before the program ends"
        )
    elif load:
        facts.append(
            f"The program loaded a model ({load}) and never called aclmdlExecute: it ran no "
            "inference."
        )
        fix = "Run at least one inference (aclmdlExecute) between loading and unloading the model"
    elif calls:
        facts.append(f"None of the host's {wording.counted(calls.total(), 'call')} launches work.")
    else:
        facts.append("Most likely the program ran no inference or operator on the NPU.")
    fix += ", and record again"
    if not folder.is_from_torch and not contents.has_operators:
        fix += " with `msprof --output=DIR --application=PROGRAM`"
        if folder.files:
            fix += f". `{_msprof(folder, 'query')}` lists the models and iterations that it holds"
        if folder.having("log"):
            facts.append("Database warnings in the log are not the cause: healthy runs have them.")
    title = "No kernel ran on the NPU while it was being recorded"
    # With operators there is still a profile of the host to read.
    severity: Severity = "warning" if contents.has_operators else "error"
    return Finding("no-kernel-ran", severity, title, " ".join(facts), f"{fix}.")


def _unfinished(folder: Folder) -> str:
    """The first collector that started and never ended, or nothing."""
    started, ended = (
        {f.section for f in folder.having(role)} for role in ("start_info", "end_info")
    )
    sections = (started - {"host"} or started) - ended
    return (min(sections) or "The folder") if sections else ""


def _is_timing_off(folder: Folder) -> bool:
    settings = (settings_in(file.source) for file in folder.having("settings"))
    return any(each.get(key) == "off" for each in settings for key in _TASK_TIMING)


def _log_lines(folder: Folder, prefix: str) -> list[str]:
    logs = [file for file in folder.having("log") if file.name.startswith(prefix)][:_MOST_LOGS]
    text = b"\n".join(start_of(file.source) or b"" for file in logs)
    return text.decode(errors="replace").splitlines()


def _logged(folder: Folder, *phrases: str) -> str | None:
    text = "\n".join(_log_lines(folder, "collection"))
    return next((each for each in phrases if re.search(each, text, re.IGNORECASE)), None)


def _path(folder: Folder) -> str:
    """Where the vendor's tools will find it. They read no archives."""
    return str(folder.source.file) if folder.source.member is None else "UNZIPPED_FOLDER"


def _msprof(folder: Folder, action: str) -> str:
    return f"msprof --{action}=on --output={shlex.quote(_path(folder))}"
