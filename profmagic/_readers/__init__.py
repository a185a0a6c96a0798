"""Any recording in, a Trace out. Every vendor's quirks end here."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import msgspec

from profmagic._errors import ProfileError
from profmagic._readers import ascend, context, formats, ledger, limits, run
from profmagic._readers.limits import Unreadable
from profmagic._readers.locate import recordings_at
from profmagic._readers.nearby import explain_absence, holds_a_trace
from profmagic._readers.recording_files import RecordingFiles
from profmagic._readers.unpack import Progress, Source
from profmagic._trace.model import Trace
from profmagic._trace.notes import Note

__all__ = ["find", "holds_a_trace", "read"]

_Content = TypeVar("_Content")


def find(path: Path) -> list[RecordingFiles]:
    """The recordings at an absolute path, newest first; at least one."""
    with _blaming(path):
        if path.exists() and (recordings := recordings_at(path)):
            return recordings
        raise Unreadable(explain_absence(path))


def read(recording: RecordingFiles, progress: Progress | None = None) -> Trace:
    if recording.damage:
        raise ProfileError(f"{recording} {recording.damage}")
    if recording.facts is None:
        with _blaming(recording):
            return (ascend.read if recording.parts else formats.read)(recording.source, progress)
    traces, failures = {}, []
    for file in recording.facts.files:
        source = recording.source.beside(file.name)
        try:
            with _blaming(source):
                traces[file] = formats.read(source, progress)
        except ProfileError as error:
            failures.append(error)
    if failures and not traces:
        raise failures[0]

    def beside(name: str | None, read: Callable[[Source], _Content]) -> _Content | None:
        try:
            if name:
                with _blaming(source := recording.source.beside(name)):
                    return read(source)
        except ProfileError as error:
            failures.append(error)
        return None

    known = beside(recording.facts.context, context.read) or {}
    whole_cell = beside(recording.facts.ledger, ledger.read)
    with _blaming(recording.source):
        if not traces:
            raise Unreadable("names no trace file, so it is damaged. Record again.")
        first, *others = traces.values()
        if failures:
            lost = Note("trace-truncated", "run", error=str(failures[0]))
            first = replace(first, damaged=True).with_notes(lost)
        facts = msgspec.structs.replace(recording.facts, files=list(traces))
        return run.assemble(facts, [first, *others], known, whole_cell)


@contextmanager
def _blaming(subject: object) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise ProfileError(f"{subject} {error}") from None
    except OSError as error:
        raise ProfileError(
            f"{subject} cannot be read: {error.strerror or error}. Check that it is there, "
            "that you may read it, and that its drive is mounted."
        ) from None
    except RecursionError:
        raise ProfileError(
            f"{subject} nests its JSON deeper than the limit of {limits.MOST_JSON_DEPTH} levels, "
            "so no profiler wrote it. Check the path."
        ) from None
    except MemoryError:
        raise ProfileError(
            f"{subject} is too large for this machine's free memory. Open it on a larger machine, "
            "or record fewer steps."
        ) from None
