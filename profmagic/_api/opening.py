"""From a path or a run's name to a Report."""

from __future__ import annotations

import os
from pathlib import Path

from profmagic import _readers
from profmagic._analysis import ranks as rank_analysis
from profmagic._analysis.digest import Digest
from profmagic._analysis.findings import catalogue
from profmagic._analysis.report import Report
from profmagic._errors import ProfileError
from profmagic._readers.locate import RecordingFiles, ranks_of_newest_job
from profmagic._store import roots
from profmagic._store.folders import stored_runs
from profmagic._trace.model import Trace
from profmagic._trace.notes import Note
from profmagic._views.status import StatusLine

# Looking for a straggler means reading every rank.
_MOST_BYTES_READ_UNASKED = 2 << 30


def report_at(path: str | os.PathLike[str], rank: int | None = None) -> Report:
    place = resolve(path)
    recordings = _readers.find(place)
    several = len(recordings) > 1 or rank is not None
    job = ranks_of_newest_job(recordings, search=rank is not None) if several else {}
    if rank is not None and rank not in job:
        has = f"Its ranks are {list(job)}." if job else "It is not from a distributed job."
        raise ProfileError(f"{place} has no rank {rank!r}. {has}")
    chosen = job[min(job) if rank is None else rank] if job else recordings[0]
    with StatusLine() as status:
        trace = _read(chosen, status)
        if len(job) > 1:
            trace = trace.with_notes(*_job_notes(job, chosen, trace, status))
    newer = [each for each in recordings if each.written_ns >= chosen.written_ns]
    if run := next((each for each in newer if each.damage), None):
        note = Note("trace-truncated", "newer-is-damaged", error=f"{run} {run.damage}")
        trace = trace.with_notes(note)
    elif empty := next((each for each in newer if each.is_empty), None):
        trace = trace.with_notes(Note("trace-truncated", "newer-is-empty", file=str(empty)))
    others = [str(each) for each in recordings if each != chosen and each not in job.values()]
    return Report(Digest(trace), chosen.path, others, list(job) if len(job) > 1 else [], place)


def resolve(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise ProfileError(f"{path!r} is neither a path nor the name of a run.")
    place = roots.absolute(path)
    if not isinstance(path, str) or (os.path.isabs(path) and os.path.exists(place)):  # noqa: PTH110, PTH117
        return place
    # A folder that only shares a run's name, such as `train`, does not hide the run.
    runs = [] if _readers.holds_a_trace(place) else stored_runs(roots.known_roots())
    return next((folder for folder, facts in runs if path in (facts.name, folder.name)), place)


def _read(recording: RecordingFiles, status: StatusLine | None) -> Trace:
    def progress(share: float) -> None:
        if status:
            status.show(f"reading {recording.path.name}: {share:.0%}")

    return _readers.read(recording, progress)


def rank_figures(
    rank: int, recording: RecordingFiles, status: StatusLine | None = None
) -> rank_analysis.RankFigures:
    return rank_analysis.figures(rank, Digest(_read(recording, status)))


def _job_notes(
    job: dict[int, RecordingFiles], chosen: RecordingFiles, trace: Trace, status: StatusLine
) -> list[Note]:
    files = {file for each in job.values() for file in each.files}
    if sum(file.stat().st_size for file in files) > _MOST_BYTES_READ_UNASKED:
        return [Note("ranks-not-compared", error=None)]
    try:
        found = [
            rank_analysis.figures(rank, Digest(trace if each == chosen else _read(each, status)))
            for rank, each in job.items()
        ]
    except ProfileError as error:
        return [Note("ranks-not-compared", error=str(error))]
    return list(
        filter(None, [catalogue.attempted("straggler", lambda: rank_analysis.straggler(found))])
    )
