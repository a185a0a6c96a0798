"""Bringing back runs, and opening traces from elsewhere."""

from __future__ import annotations

import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from profmagic import _readers
from profmagic._analysis import ranks as rank_analysis
from profmagic._analysis.digest import Digest
from profmagic._analysis.findings import catalogue
from profmagic._analysis.report import Report
from profmagic._api.result import Profile
from profmagic._errors import ProfileError
from profmagic._readers.locate import RecordingFiles, ranks_of_newest_job
from profmagic._store import roots
from profmagic._store.folders import stored_runs
from profmagic._trace.model import Trace
from profmagic._trace.notes import Note
from profmagic._views import text
from profmagic._views.status import StatusLine

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas as pd

# Looking for a straggler means reading every rank.
_MOST_BYTES_READ_UNASKED = 2 << 30

_latest: Path | None = None


def note_latest(path: Path) -> None:
    global _latest
    _latest = path


def load(path: str | os.PathLike[str], rank: int | None = None) -> Profile:
    """Open a run folder, a run's name, a trace file, or a folder or zip archive of traces.

    A name or a folder gives its newest recording. A folder of ranks gives `rank`, or the lowest.
    """
    place = _resolve(path)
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
    report = Report(Digest(trace), chosen.path, others, list(job) if len(job) > 1 else [], place)
    return Profile(report)


def last() -> Profile:
    """The run that this process recorded last, or else the newest one stored."""
    if _latest is not None and _latest.exists():
        return load(_latest)
    for folder, _ in stored_runs(roots.known_roots()):
        return load(folder)
    raise ProfileError(f"There are no runs in {roots.default_root()}. Record one with %%profile.")


def runs(dir: str | os.PathLike[str] | None = None) -> pd.DataFrame:
    """The stored runs, newest first: those in `dir`, or in every folder used from here."""
    import pandas as pd

    return pd.DataFrame(_run_rows(dir), columns=["name", "created", "status", "steps", "path"])


def runs_as_text(dir: str | None) -> str:
    if rows := _run_rows(dir):
        return text.rows_text(rows)
    root = roots.default_root() if dir is None else roots.absolute(dir)
    return f"There are no runs in {root}. Record one with %%profile."


def _run_rows(dir: str | os.PathLike[str] | None = None) -> list[dict[str, Any]]:
    places = roots.known_roots() if dir is None else [roots.absolute(dir)]
    return [
        {
            "name": facts.name,
            "created": facts.created[:19].replace("T", " "),
            "status": facts.status,
            "steps": len(facts.steps),
            "path": str(folder),
        }
        for folder, facts in stored_runs(places)
    ]


def ranks(folder: str | os.PathLike[str], executor: Executor | None = None) -> pd.DataFrame:
    """A row per rank of a distributed job, with means per step.

    With a `concurrent.futures` executor the ranks are read in parallel. Its workers must see
    the folder under the same path.
    """
    import pandas as pd

    place = _resolve(folder)
    job = ranks_of_newest_job(_readers.find(place), search=True)
    if not job:
        raise ProfileError(f"{place} is not from a distributed job. Open it with load().")
    if executor is None:
        with StatusLine() as status:
            found = [_rank_figures(rank, each, status) for rank, each in job.items()]
    else:
        futures = [executor.submit(_rank_figures, rank, each) for rank, each in job.items()]
        found = [future.result() for future in futures]
    rows = [asdict(each) | {"path": str(job[each.rank])} for each in found]
    return pd.DataFrame(rows).drop(columns="collectives_us")


def _resolve(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise ProfileError(f"{path!r} is neither a path nor the name of a run.")
    place = roots.absolute(path)
    # A folder that happens to share a run's name, such as `train`, does not hide the run.
    if isinstance(path, str) and not (os.path.isabs(path) and os.path.exists(place)):  # noqa: PTH110, PTH117
        named = (
            each
            for each, facts in stored_runs(roots.known_roots())
            if path in (facts.name, each.name)
        )
        if (folder := next(named, None)) and not _readers.holds_a_trace(place):
            return folder
    return place


def _read(recording: RecordingFiles, status: StatusLine | None) -> Trace:
    def progress(share: float) -> None:
        if status:
            status.show(f"reading {recording.path.name}: {share:.0%}")

    return _readers.read(recording, progress)


def _rank_figures(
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
