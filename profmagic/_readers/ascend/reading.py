"""From a file, a folder or an archive to a Trace."""

from __future__ import annotations

from contextlib import suppress

from profmagic._readers.ascend import database, diagnosis, kernel_table, layout, notes
from profmagic._readers.ascend.build import build
from profmagic._readers.ascend.contents import Contents
from profmagic._readers.ascend.files import on_disk
from profmagic._readers.ascend.gather import gather
from profmagic._readers.ascend.layout import Folder, folders_among, is_folder
from profmagic._readers.ascend.signatures import ZIP, is_database, is_timeline
from profmagic._readers.ascend.timeline import Timeline
from profmagic._readers.limits import Unreadable
from profmagic._readers.unpack import Progress, Source, Start, zip_members
from profmagic._trace.model import Device, Trace
from profmagic._trace.notes import Note


def read(source: Source, progress: Progress | None = None) -> Trace:
    """`source` is a file, a folder, or a zip archive of one folder."""
    if is_folder(source):
        return _read_folder(layout.folder_at(source), layout.device_asked_for(source), progress)
    start = Start(source)
    if not start.data.startswith(ZIP):
        return _read_file(source, start, progress)
    with on_disk(source, ZIP) as path:
        found = folders_among(Source(path, each.filename) for each in zip_members(path) or [])
        if len(found) > 1:
            raise Unreadable("is an archive of several recordings. Unpack it first.")
        return _read_folder(found[0] if found else None, None, progress)


def _read_file(source: Source, start: Start, progress: Progress | None) -> Trace:
    contents, is_whole = Contents(), is_database(start.data)
    if is_whole:
        contents = database.read(source)
    elif is_timeline(start.text):
        timeline = Timeline(contents)
        timeline.read(source, progress)
        timeline.finish()
    else:
        contents.tasks = kernel_table.read(source, contents, progress)
        if not contents.tasks and not contents.damage:
            raise Unreadable(
                "has a header but no rows. Open the folder that it came from to learn why."
            )
    if contents.is_empty and contents.damage:
        raise Unreadable("is cut off or damaged before its first event. Copy or export it again.")
    around = None
    with suppress(Unreadable, OSError):
        around = layout.folder_at(source)
    if around:
        own = next(file for file in around.files if file.source == source)
        for task in contents.tasks:
            task.device = own.device if task.device is None else task.device
        if not is_whole and len(around.having(*layout.KERNEL_SOURCES, "memory_record")) > 1:
            contents.notes.append(Note("part-of-recording", folder=around.source.file))
    # One file cannot show that no kernel ran if the others have some.
    return _trace(Folder(source), contents, may_be_partial=around is not None and not is_whole)


def _read_folder(folder: Folder | None, device: int | None, progress: Progress | None) -> Trace:
    if folder is None:
        raise Unreadable("holds no whole Ascend recording. Copy or zip the whole folder.")
    contents = gather(folder, progress)
    can_be_explained = diagnosis.unfinished_note(folder) or folder.having("framework")
    if contents.is_empty and contents.damage and not can_be_explained:
        raise Unreadable(f"has nothing that can be read: {' '.join(contents.damage[:3])}")
    contents.rank = contents.rank if folder.rank is None else folder.rank
    if asked := [task for task in contents.tasks if device is not None and task.device == device]:
        contents.tasks = asked
    trace = _trace(folder, contents, _first_device(folder))
    if not contents.has_kernels:
        return trace
    found = [diagnosis.unfinished_note(folder)]
    if folder.is_from_torch:
        counted = diagnosis.counts_in(folder, "op_statistic").total()
        found.append(notes.kernels_missing(trace, counted))
    return trace.with_notes(*filter(None, found))


def _first_device(folder: Folder) -> int:
    return min((file.device for file in folder.files if file.device is not None), default=0)


def _trace(
    folder: Folder, contents: Contents, device: int = 0, may_be_partial: bool = False
) -> Trace:
    cause = None if contents.has_kernels else diagnosis.diagnose(folder, contents)
    if cause and may_be_partial and not contents.lists_tasks:
        cause = diagnosis.Diagnosis(Note("no-device-activity", "npu-elsewhere"))
    trace = build(contents, cause and Device(f"npu:{device}", traced=cause.was_idle))
    found = [cause and cause.note, notes.damage(contents), *contents.notes]
    if cause and not cause.was_idle and cause.note.id != "no-device-activity":
        found.append(Note("no-device-activity", "npu-explained"))
    found += [notes.no_shapes(trace, contents), notes.no_operators(trace)]
    unique = {note.id: note for note in found if note}
    return trace.with_notes(*unique.values())
