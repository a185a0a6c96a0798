"""Finds the recordings at a path: a file, a run, or a folder or zip archive that holds some."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import islice
from pathlib import Path

from profmagic._readers import ascend, formats, limits
from profmagic._readers.jobs import those_that_train
from profmagic._readers.limits import Unreadable
from profmagic._readers.recording_files import RecordingFiles
from profmagic._readers.unpack import BLOCK_BYTES, Source, Start, Text, zip_members
from profmagic._trace.facts import (
    MANIFEST,
    PROCESS_PREFIX,
    facts_from_json,
)

_DEEPEST_FOLDER = 5
_MOST_FILES = 20_000
_MOST_FILES_SNIFFED = 200
_MOST_RAW_FILES = 5
_SKIPPED_FOLDERS = frozenset({"node_modules", "site-packages", "__pycache__"})
_LIKELY_NAME = re.compile(r"\.(json|gz|zst|zip|pb)$", re.IGNORECASE)
_CERTAIN_NAME = re.compile(r"\.pt\.trace\.json(\.gz|\.zst)?$")
_RUN_FILE = re.compile(
    r"window-\d+(\.pt\.trace\.json|\.paddle_trace\.json|\.trace\.json|\.xplane\.pb|_ascend_pt\.zip)"
    r"|empty\.pt\.trace\.json\.gz"
)
_COPY_AGAIN = "Copy the whole folder again."
_WINDOWS_ALONE = (
    "Each window file opens by its own path, but its figures then include spare and warm-up steps."
)
_STAMP = re.compile(r"\.(\d{13}|\d{16}|\d{19})\.pt\.trace\.json")


def recordings_at(path: Path) -> list[RecordingFiles]:
    """Newest first, but empty files, damaged runs and our own exports last.

    A single file is taken on trust, so that reading it says what is wrong.
    """
    if path.is_dir():
        manifest = path / MANIFEST
        own = _run(Source(manifest), []) if manifest.is_file() else None
        if own and own.facts and not any(path.glob(f"{PROCESS_PREFIX}*")):
            return [own]
        found = _among(list(islice(_files_under(path), _MOST_FILES)))
        # What was asked for may be one part of a vendor's folder, such as a single device.
        found = [
            each if each.path.is_relative_to(path) else replace(each, source=Source(path))
            for each in found
        ]
    elif not path.is_file():
        raise Unreadable("is neither a file nor a folder. Save the trace to a file first.")
    elif members := _members(path):
        first, found = members[0][0], _among(members)
        # One file that was zipped without its folder is as good as that file's own path.
        if len(members) == 1 and (not found or (found[0].damage and first.name == first.bare_name)):
            return [RecordingFiles(first)]
    else:
        around = path.parent.iterdir() if path.name == MANIFEST else []
        return _runs([(Source(each), 0) for each in around])[0] or [RecordingFiles(Source(path))]
    found = those_that_train(found)
    found.sort(key=lambda each: (each.written_ns, str(each)), reverse=True)
    return sorted(found, key=lambda each: (each.is_empty or bool(each.damage), each.is_export))


def _members(path: Path) -> list[tuple[Source, int]]:
    found = []
    for member in zip_members(path) or []:
        written_ns = 0
        with suppress(ValueError, OverflowError):
            written_ns = int(datetime(*member.date_time).timestamp() * 1e9)
        found.append((Source(path, member.filename), written_ns))
    return found


def _files_under(folder: Path) -> Iterator[tuple[Source, int]]:
    for parent, folders, names in os.walk(folder):
        too_deep = len(Path(parent).parts) - len(folder.parts) >= _DEEPEST_FOLDER
        folders[:] = [
            name
            for name in sorted(folders)
            if not (too_deep or name.startswith(".") or name in _SKIPPED_FOLDERS)
        ]
        for name in sorted(names)[: _MOST_RAW_FILES if ascend.is_bulk(Path(parent)) else None]:
            path = Path(parent, name)
            with suppress(OSError):
                if path.is_file() and not name.startswith("._"):
                    yield Source(path), path.stat().st_mtime_ns


def _among(files: list[tuple[Source, int]]) -> list[RecordingFiles]:
    runs, loose = _runs(files)
    folders, loose = _folders(loose)
    likely = [
        each
        for each in loose
        if _LIKELY_NAME.search(each[0].name) or ascend.LIKELY_NAME.search(each[0].name)
    ]
    return runs + folders + _traces(likely) or _traces(loose[:_MOST_FILES_SNIFFED])


def _runs(files: list[tuple[Source, int]]) -> tuple[list[RecordingFiles], list[tuple[Source, int]]]:
    """Our own runs, and the files that are in none.

    A window is never taken for a plain trace: only its manifest says which steps count.
    """
    rest = dict(files)
    windows_ns: dict[Source, list[int]] = {each: [] for each in rest if each.bare_name == MANIFEST}
    for source in [each for each in rest if _RUN_FILE.match(each.bare_name)]:
        windows_ns.setdefault(source.beside(MANIFEST), []).append(rest.pop(source))
    runs = [run for each in windows_ns.items() if (run := _run(*each))]
    listed = {run.source.beside(file.name) for run in runs if run.facts for file in run.facts.files}
    return runs, [each for each in rest.items() if each[0] not in listed]


def _folders(
    files: list[tuple[Source, int]],
) -> tuple[list[RecordingFiles], list[tuple[Source, int]]]:
    """The recordings that are spread over several files, and the files that are in none."""
    rest, found = dict(files), []
    for folder in ascend.folders_among(list(rest)):
        written_ns = max(rest.pop(file.source) for file in folder.files)
        parts = tuple(file.source for file in folder.files)
        when_ns = folder.recorded_ns or written_ns
        found.append(RecordingFiles(folder.source, None, when_ns, folder.is_empty, parts=parts))
    return found, list(rest.items())


def _traces(files: list[tuple[Source, int]]) -> list[RecordingFiles]:
    found = []
    for source, written_ns in files:
        if source.member is None and source.name.lower().endswith(".zip"):
            with suppress(Unreadable, OSError):
                found += _among(_members(source.file))
            continue
        start = _start_of(source)
        if _CERTAIN_NAME.search(source.name) or (start and formats.is_known(start)):
            # Copying a folder changes its files' times, but not the stamps in their names.
            stamp = _STAMP.search(source.name)
            written_ns = int(stamp[1].ljust(19, "0")) if stamp else written_ns
            is_empty = start is not None and not start.text
            is_export = start is not None and b'"exportedBy": "profmagic"' in start.text[:100]
            found.append(RecordingFiles(source, None, written_ns, is_empty, is_export))
    # JAX writes each recording twice, and the JSON has less in it.
    xplanes = [str(each.source) for each in found if each.source.name.endswith(".xplane.pb")]
    twins = {name.replace(".xplane.pb", ".trace.json.gz") for name in xplanes}
    return [each for each in found if str(each.source) not in twins]


def _start_of(source: Source) -> Start | None:
    try:
        return Start(source)
    except (Unreadable, OSError):
        return None


def _run(manifest: Source, windows_ns: list[int]) -> RecordingFiles | None:
    """None if this is no run of ours. `windows_ns` says when each window beside it was written."""
    is_ours = bool(windows_ns)
    try:
        text = b"".join(islice(Text(manifest), limits.MOST_EVENT_BYTES // BLOCK_BYTES))
        is_ours |= b'"step_signal"' in text
        if not is_ours:
            return None  # Other tools write a run.json too.
        if not text.strip():
            raise Unreadable(f"is empty. {_COPY_AGAIN}")
        facts = facts_from_json(text)
        created_ns = int(datetime.fromisoformat(facts.created).timestamp() * 1e9)
        return RecordingFiles(manifest, facts, created_ns)
    except FileNotFoundError:
        cause = f"is missing. {_COPY_AGAIN}"
    except OSError as error:
        cause = f"cannot be read: {error.strerror or error}. Check that you may read it."
    except (Unreadable, ValueError) as error:
        cause = str(error)
    damage = f"is a run whose {MANIFEST} {cause} {_WINDOWS_ALONE}"
    written_ns = max(windows_ns, default=0)
    return RecordingFiles(manifest, written_ns=written_ns, damage=damage) if is_ours else None
