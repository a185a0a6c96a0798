"""Reads the files of a folder into one Contents. A file that fails costs only its own part."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from profmagic._readers.ascend import database, kernel_table, side_tables
from profmagic._readers.ascend.contents import Contents, Task
from profmagic._readers.ascend.layout import File, Folder
from profmagic._readers.ascend.timeline import Timeline
from profmagic._readers.limits import Unreadable
from profmagic._readers.unpack import Progress
from profmagic._trace.model import Kind
from profmagic._trace.notes import Note

# A table and a timeline round the same times differently.
_START_SLACK_NS = 1000
_DURATION_SLACK_NS = 10
_HOST_FILES = ("acl", "runtime_api", "ge")


def gather(folder: Folder, progress: Progress | None) -> Contents:
    """The text files and the database hold the same events, so only one of them is used."""
    databases = sorted(folder.newest("database"), key=lambda file: "msprof" in file.name)[:1]
    text = None
    if folder.having("timeline") or not databases:
        text = _from_text(folder, progress)
        if not databases or (text.has_kernels and not text.damage):
            return text
    failure = Contents()
    with _sparing(failure, databases[0]):
        stored = database.read(databases[0].source)
        if stored.has_kernels or not folder.having("timeline", "kernel_details", "op_summary"):
            return stored
    text = text or _from_text(folder, progress)
    text.damage += failure.damage
    return text


def _from_text(folder: Folder, progress: Progress | None) -> Contents:
    contents = Contents()
    timelines: dict[int | None, Timeline] = {}
    for file in folder.newest("timeline") or folder.newest("lanes"):
        with _sparing(contents, file):
            timeline = timelines.setdefault(file.device, Timeline(contents, file.device))
            timeline.read(file.source, progress)
    for timeline in timelines.values():
        timeline.finish()
    # task_time has no collectives, types or shapes, so it is the last resort.
    roles = ["kernel_details", "op_summary", *([] if contents.has_kernels else ["task_time"])]
    rows: list[Task] = []
    for role in roles:
        for file in folder.newest(role):
            with _sparing(contents, file):
                for row in kernel_table.read(file.source, contents, progress):
                    row.device = file.device if row.device is None else row.device
                    rows.append(row)
        if any(row.kind == Kind.KERNEL for row in rows):
            break
    _join(contents, rows)
    readers = {"memory_record": side_tables.read_levels, "operator_memory": side_tables.read_blocks}
    if not contents.calls:
        readers["acl"] = side_tables.read_calls
    for role, read in readers.items():
        for file in folder.newest(role):
            with _sparing(contents, file):
                read(file.source, contents)
    for role in ("timeline", "op_summary", "memory_record"):
        if missing := folder.missing_slices(role):
            contents.damage.append(f"Slice {missing[0]} of the {role} is missing.")
    return contents


@contextmanager
def _sparing(contents: Contents, file: File) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        _note_failure(contents, file, str(error))
    except OSError as error:
        _note_failure(contents, file, f"cannot be read: {error.strerror or error}.")


def _note_failure(contents: Contents, file: File, cause: str) -> None:
    """A file that lists only the host's calls says nothing about what the device did."""
    if file.name.startswith(_HOST_FILES):
        contents.notes.append(Note("file-skipped", error=f"{file.name} {cause}"))
    else:
        contents.damage.append(f"{file.name} {cause}")


def _join(contents: Contents, rows: list[Task]) -> None:
    """Gives the timeline's tasks what only the table knows, and adds the rows that it lacks."""
    if not rows:
        return
    tasks = sorted(contents.tasks, key=lambda task: task.start_ns)
    starts_ns = [task.start_ns for task in tasks]
    taken: set[int] = set()

    def describe(at: int, row: Task) -> None:
        task = tasks[at]
        taken.add(at)
        task.inputs, task.operator_type, task.step = row.inputs, row.operator_type, row.step
        task.name, task.kind, task.duration_ns = row.name, row.kind, row.duration_ns
        task.is_collective = row.is_collective
        task.device = task.device if row.device is None else row.device

    unplaced: dict[str, list[Task]] = defaultdict(list)
    for row in rows:
        first, last = (bisect_left(starts_ns, row.start_ns + _START_SLACK_NS * s) for s in (-1, 1))
        near = [at for at in range(first, last) if at not in taken and _alike(tasks[at], row)]
        if near:
            describe(min(near, key=lambda at: _distance(tasks[at], row)), row)
        else:
            unplaced[row.name].append(row)
    # The table's starts may be rounded or on another clock. Name and duration then decide.
    free: dict[str, list[int]] = defaultdict(list)
    for at in sorted(set(range(len(tasks))) - taken, key=lambda at: (tasks[at].duration_ns, at)):
        free[tasks[at].name].append(at)
    extra = []
    for name, same in unplaced.items():
        candidates = free[name][::-1]
        for row in sorted(same, key=lambda row: row.duration_ns):
            while candidates and _shorter(tasks[candidates[-1]], row):
                candidates.pop()
            if candidates and not _shorter(row, tasks[candidates[-1]]):
                describe(candidates.pop(), row)
            else:
                extra.append(row)
    # With kernels left over on both sides, adding them up could count the same ones twice.
    surplus = {at for at, task in enumerate(tasks) if task.kind == Kind.KERNEL} - taken
    unmatched = {row.is_collective for row in extra if row.kind == Kind.KERNEL}
    doubtful = {at for at in surplus if tasks[at].is_collective in unmatched}
    if doubtful:
        contents.notes.append(Note("files-disagree", kernels=len(doubtful)))
    contents.tasks = [task for at, task in enumerate(tasks) if at not in doubtful] + extra
    if not extra:  # The timeline has placed every row.
        contents.notes = [note for note in contents.notes if note.id != "times-rounded"]


def _shorter(task: Task, other: Task) -> bool:
    return task.duration_ns < other.duration_ns - _DURATION_SLACK_NS


def _alike(task: Task, row: Task) -> bool:
    if None not in (task.device, row.device) and task.device != row.device:
        return task.name == row.name and task.start_ns == row.start_ns
    is_as_long = not _shorter(task, row) and not _shorter(row, task)
    return task.name == row.name or (is_as_long and task.kind == row.kind)


def _distance(task: Task, row: Task) -> tuple[bool, int]:
    return task.name != row.name, abs(task.start_ns - row.start_ns)
