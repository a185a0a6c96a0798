"""kernel_details.csv, op_summary and task_time: a row for each task on the device."""

from __future__ import annotations

import re
from decimal import Decimal
from itertools import pairwise

from profmagic._readers.ascend import vocabulary
from profmagic._readers.ascend.contents import Contents, Task, is_plausible
from profmagic._readers.ascend.sheets import Schema, Sheet
from profmagic._readers.ascend.vocabulary import given
from profmagic._readers.limits import Unreadable
from profmagic._readers.unpack import Progress, Source
from profmagic._trace import wording
from profmagic._trace.model import Kind
from profmagic._trace.notes import Note

_US = 1000
_SPREADSHEET_GRAIN_NS = 10 * _US  # What 15 digits leave of microseconds since 1970.
_SUM = re.compile(r"(?i)((grand )?total|sum|合计|总计)?:?")


def _is_kernel_table(found: set[str]) -> bool:
    """It may lack one vital column, so that reading it can say which."""
    vital, telling = {"name", "start", "duration"}, {"core", "task", "wait", "shapes"}
    return len(found & vital) >= 2 and bool(found & telling)


SCHEMA = Schema(
    "a kernel table (a name, a start time and a duration)",
    {
        "name": ("name", "opname", "kernelname"),
        "type": ("type", "optype"),
        "core": ("acceleratorcore", "tasktype"),
        "task": ("kerneltype",),  # In task_time, which lists waits and markers too.
        "start": ("starttime", "taskstarttime", "taskstart"),
        "duration": ("duration", "taskduration", "tasktime"),
        "wait": ("waittime", "taskwaittime"),
        "step": ("stepid",),
        "device": ("deviceid",),
        "stream": ("streamid",),
        "shapes": ("inputshapes",),
        "dtypes": ("inputdatatypes",),
        "outputs": ("outputshapes",),
    },
    _is_kernel_table,
)


def read(source: Source, contents: Contents, progress: Progress | None = None) -> list[Task]:
    """Returns the rows. What is amiss with them goes into `contents`."""
    sheet = Sheet(source, SCHEMA, progress)
    for column in ("name", "duration"):
        if sheet.lines and column not in sheet:
            raise Unreadable(
                f"is a kernel table without its {column} column. Open the file as the profiler "
                "wrote it."
            )
    durations = sheet.numbers("duration", _US)
    # Old exports name no unit for the start, and count it in nanoseconds.
    is_old = "start" in sheet and sheet.title("start").lower().startswith("task")
    starts = sheet.numbers("start", 1 if is_old else _US)
    lost_starts = _why_starts_are_lost(sheet, starts)
    if lost_starts:
        starts = _end_to_end(sheet, durations)
    tasks = _tasks(sheet, starts, durations, contents)
    if sheet.is_cut_off:
        contents.damage.append(f"{sheet.name} ends in the middle of a row.")
    if lost_starts and tasks:
        contents.notes.append(lost_starts)
        if len({task.lane for task in tasks}) > 1:
            for task in tasks:
                task.step = None  # Its length would be false.
    elif _were_rounded(tasks):
        contents.notes.append(Note("times-rounded", "coarse"))
    contents.lists_tasks = True
    contents.has_kernel_table |= "task" not in sheet
    return tasks


def _tasks(
    sheet: Sheet, starts: list[Decimal | None], durations: list[Decimal | None], contents: Contents
) -> list[Task]:
    names, types, shapes, dtypes, outputs = map(
        sheet.texts, ("name", "type", "shapes", "dtypes", "outputs")
    )
    cores = sheet.texts("task" if "task" in sheet else "core")
    steps, devices, streams = map(sheet.indexes, ("step", "device", "stream"))
    tasks, unusable, shifted = [], [], []
    for row, (start, duration) in enumerate(zip(starts, durations, strict=True)):
        name, core, operator_type = names[row], cores[row].upper(), given(types[row])
        if not core and _SUM.fullmatch(name):
            continue
        kind = vocabulary.task_kind(core, name) if "task" in sheet else vocabulary.row_kind(core)
        if start is None or duration is None or not is_plausible(float(start), float(duration)):
            # A remark that someone added has neither a start nor a type.
            if kind == Kind.KERNEL and (core or start is not None):
                unusable.append(row)
            continue
        is_collective = core in vocabulary.COLLECTIVES and "task" not in sheet
        inputs = vocabulary.kernel_inputs(operator_type, shapes[row], dtypes[row], outputs[row])
        inputs = inputs if "shapes" in sheet else None
        if sheet.lines[row] in sheet.short_lines and given(shapes[row]) and not inputs:
            shifted.append(sheet.lines[row])
        tasks.append(
            Task(
                given(name) or given(core) or "(unnamed)",
                kind,
                devices[row],
                vocabulary.COLLECTIVE_LANE
                if is_collective
                else vocabulary.stream_lane(streams[row]),
                round(start),
                float(duration),
                is_collective,
                inputs,
                operator_type,
                steps[row],
            )
        )
    if unusable:
        row = unusable[0]
        cause = (
            f"has {wording.counted(len(unusable), 'row')} without a usable start and duration, "
            f"the first on line {sheet.lines[row]} ({sheet.texts('start')[row][:40]!r} and "
            f"{sheet.texts('duration')[row][:40]!r})."
        )
        if not tasks:
            raise Unreadable(f"{cause} Open the file as the profiler wrote it.")
        contents.damage.append(f"{sheet.name} {cause}")
    if shifted:
        contents.notes.append(
            Note("cells-missing", file=sheet.name, rows=len(shifted), line=shifted[0])
        )
    return tasks


def _why_starts_are_lost(sheet: Sheet, starts: list[Decimal | None]) -> Note | None:
    if "start" not in sheet:
        return Note("times-rounded", "lost", file=sheet.name, example=None)
    for text, start in zip(sheet.texts("start"), starts, strict=True):
        if start and "e" in text.lower() and len(start.normalize().as_tuple().digits) < 10:
            return Note("times-rounded", "lost", file=sheet.name, example=text)
    return None


def _end_to_end(sheet: Sheet, durations: list[Decimal | None]) -> list[Decimal | None]:
    """A row's wait is the gap since the row before it ended."""
    starts: list[Decimal | None] = []
    now = Decimal(0)
    rows = zip(sheet.numbers("wait", _US), durations, sheet.texts("start"), strict=True)
    for wait, duration, text in rows:
        if duration is None or ("start" in sheet and not text):
            starts.append(None)
            continue
        now += wait if wait and wait > 0 else 0
        starts.append(now)
        now += max(duration, Decimal(0))
    return starts


def _were_rounded(tasks: list[Task]) -> bool:
    """Kernels of one stream never overlap, unless their starts have been moved."""
    if any(task.start_ns % _SPREADSHEET_GRAIN_NS or task.start_ns < 10**18 for task in tasks):
        return False
    return any(a.lane == b.lane and a.start_ns <= b.start_ns < a.end_ns for a, b in pairwise(tasks))
