"""Why a recording has no kernels.

Only log lines that tell failed runs from healthy ones are quoted. Healthy exports also warn of
databases that they cannot connect to, of missing event data and of empty data lists.
"""

from __future__ import annotations

import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from profmagic._readers.ascend import side_tables, vocabulary
from profmagic._readers.ascend.contents import Contents
from profmagic._readers.ascend.files import setting, settings_in, start_of
from profmagic._readers.ascend.layout import EXPORTS, Folder
from profmagic._readers.limits import Unreadable
from profmagic._trace.model import Kind
from profmagic._trace.notes import Note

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
    note: Note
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
        return Diagnosis(Note("no-device-activity", "npu-damaged"))
    if ran := sum(counts_in(folder, "op_statistic").values()):
        return Diagnosis(Note("no-device-activity", "npu-unlisted", ran=ran))
    if _is_timing_off(folder):
        return Diagnosis(Note("no-device-activity", "npu-timing-off"))
    calls = counts_in(folder, "api_statistic", "acl") or Counter(
        call.name for call in contents.calls if call.kind in (Kind.RUNTIME, Kind.OPERATOR)
    )
    names = [*calls, *(task.name for task in contents.tasks)]
    launch = next((name for name in names if vocabulary.LAUNCH.search(name)), None)
    if (folder.is_from_torch or contents.has_operators) and not contents.lists_tasks:
        return _host_only(folder, launch)
    was_idle = launch is None and (contents.lists_tasks or bool(calls))
    return Diagnosis(_no_kernel_ran(folder, contents, calls, launch), was_idle)


def unfinished_note(folder: Folder) -> Note | None:
    """For contents with kernels."""
    if not (unfinished := _unfinished(folder)):
        return None
    return Note(
        "collection-cut-short",
        "npu-some-kernels",
        unfinished=unfinished,
        from_torch=folder.is_from_torch,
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


def _host_only(folder: Folder, launch: str | None) -> Diagnosis | None:
    activities = setting(folder.info, "config", "common_config", "activities")
    if "NPU" in str(activities):
        if folder.having("raw"):
            return Diagnosis(_not_exported(folder))
        return Diagnosis(Note("no-device-activity", "npu-no-raw-data"))
    if launch or folder.having("memory_record"):
        return Diagnosis(Note("no-device-activity", "npu-not-asked-for"))
    return None


def _not_exported(folder: Folder) -> Note:
    if not folder.is_from_torch:
        return Note("not-exported", "msprof", unfinished=_unfinished(folder), folder=_path(folder))
    return Note(
        "not-exported",
        "torch-npu",
        parser_ran=bool(folder.having("parsed", *EXPORTS)),
        log=next(
            (line.strip() for line in _log_lines(folder, "profiler_") if "ERROR" in line), None
        ),
        lacks_raw_data=not folder.having("raw", "framework"),
        folder=_path(folder),
    )


def _cut_short(folder: Folder) -> Note:
    return Note(
        "collection-cut-short",
        "npu-no-kernels",
        unfinished=_unfinished(folder),
        lacks_raw_data=all(file.section == "host" for file in folder.having("raw")),
        from_torch=folder.is_from_torch,
    )


def _collection_failed(folder: Folder) -> Note:
    return Note("collection-cut-short", "npu-failed", log=_FAILED, from_torch=folder.is_from_torch)


def _no_kernel_ran(
    folder: Folder, contents: Contents, calls: Counter[str], launch: str | None
) -> Note:
    return Note(
        "no-kernel-ran",
        "with-operators" if contents.has_operators else "no-operators",
        finished=bool(folder.having("end_info")),
        tasks=sorted({task.name for task in contents.tasks})[:5],
        log=_logged(folder, *_NO_TASKS),
        launch=launch,
        load=next((name for name in calls if "aclmdlLoad" in name), None),
        calls=calls.total(),
        from_msprof=not folder.is_from_torch and not contents.has_operators,
        has_logs=bool(folder.having("log")),
        folder=_path(folder) if folder.files else None,
    )


def _unfinished(folder: Folder) -> str | None:
    """The first collector that started and never ended."""
    started, ended = (
        {f.section for f in folder.having(role)} for role in ("start_info", "end_info")
    )
    sections = (started - {"host"} or started) - ended
    return (min(sections) or "The folder") if sections else None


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
