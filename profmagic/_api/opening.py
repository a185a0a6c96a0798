"""From a path or a run's name to a Report."""

from __future__ import annotations

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path

from msgspec import structs

from profmagic import _readers
from profmagic._analysis import ranks as rank_analysis
from profmagic._analysis.digest import Digest
from profmagic._analysis.findings import catalogue
from profmagic._analysis.report import Job, Report
from profmagic._analysis.straggler import straggler
from profmagic._errors import ProfileError
from profmagic._readers.jobs import ranks_of_newest_job
from profmagic._readers.recording_files import RecordingFiles
from profmagic._store import roots
from profmagic._store.folders import short_id, stored_runs
from profmagic._trace import wording
from profmagic._trace.model import Trace
from profmagic._trace.notes import Note
from profmagic._views.status import StatusLine

# Looking for a straggler means reading every rank.
_MOST_BYTES_READ_UNASKED = 2 << 30
_MOST_READERS = 4  # Each holds one rank in memory.
_ABOUT_THE_WHOLE_RUN = (
    "process-running",
    "process-unfinished",
    "process-unrecorded",
    "not-durable",
)


def report_at(path: str | os.PathLike[str], rank: int | None = None) -> Report:
    place = resolve(path)
    recordings = _readers.find(place)
    several = len(recordings) > 1 or rank is not None
    job = ranks_of_newest_job(recordings, search=rank is not None) if several else {}
    if rank is not None and rank not in job:
        has = f"Its ranks are {list(job)}." if job else "It is not from a distributed job."
        raise ProfileError(f"{place} has no rank {rank!r}. {has}")
    rank = min(job) if job and rank is None else rank
    chosen = recordings[0] if rank is None else job[rank]
    notes = [*_about_newer(recordings, chosen), *_about_missing(job, chosen)]
    others = [str(each) for each in recordings if each != chosen and each not in job.values()]

    def report_of(recording: RecordingFiles, trace: Trace) -> Report:
        run = recording.run.file.parent
        is_a_part = recording.run != recording.source and run.is_relative_to(place)
        trace = _with_news_of_processes(trace, recording).with_notes(*notes)
        return Report(Digest(trace), run if is_a_part else recording.path, others, opened=place)

    with StatusLine() as status:
        trace = _read(chosen, status)
        if rank is None or len(job) < 2:
            return report_of(chosen, trace)
        figures = _side_by_side(job, rank, trace, status)
    if isinstance(figures, Note):
        notes, figures = [*notes, figures], []
    elif late := catalogue.attempted("straggler", partial(straggler, figures)):
        notes.append(late)

    def of_rank(number: int, known: Trace | None = None) -> Report:
        report = report_of(job[number], known or _read(job[number], None))
        return replace(report, job=ranks._replace(shown=number))

    late_rank = next((each.values["rank"] for each in notes if each.id == "straggler"), None)
    ranks = Job(list(job), rank, figures, late_rank, chosen.process is None, of_rank)
    return of_rank(rank, trace)


def _about_newer(recordings: list[RecordingFiles], chosen: RecordingFiles) -> Iterator[Note]:
    newer = [each for each in recordings if each.written_ns >= chosen.written_ns]
    if run := next((each for each in newer if each.damage), None):
        yield Note("trace-truncated", "newer-is-damaged", error=f"{run} {run.damage}")
    elif empty := next((each for each in newer if each.is_empty), None):
        yield Note("trace-truncated", "newer-is-empty", file=str(empty))


def _about_missing(job: dict[int, RecordingFiles], chosen: RecordingFiles) -> Iterator[Note]:
    facts = chosen.facts
    if facts and facts.process and not facts.process.script:
        yield Note("started-late")
    if facts and facts.process and job and facts.world_size:
        missing = [str(each) for each in range(facts.world_size) if each not in job]
        if missing:
            yield Note("process-unfinished", "ranks", missing=missing[:8], more=len(missing) > 8)
    for rank, each in job.items():
        if each != chosen and each.facts and each.facts.status == "error":
            yield Note(
                "process-unfinished",
                "rank-failed",
                rank=rank,
                is_rank=each.process is None,
                command=each.facts.process and wording.clipped(each.facts.process.command, 80),
                error=each.facts.error,
            )
            return


def _with_news_of_processes(trace: Trace, recording: RecordingFiles) -> Trace:
    """What a kernel or a launcher learned of the processes that it started."""
    if not trace.run:
        return trace
    news = [
        finding
        for facts in recording.starters
        for finding in facts.findings
        if finding.id in _ABOUT_THE_WHOLE_RUN
        # A child that was still running may have finished since.
        and (finding.id != "process-running" or trace.run.status == "unfinished")
    ]
    return replace(trace, run=structs.replace(trace.run, findings=[*trace.run.findings, *news]))


def resolve(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise ProfileError(f"{path!r} is neither a path nor the name of a run.")
    place = roots.absolute(path)
    if not isinstance(path, str) or (os.path.isabs(path) and os.path.exists(place)):  # noqa: PTH110, PTH117
        return place
    # A folder that only shares a run's name, such as `train`, does not hide the run.
    runs = [] if _readers.holds_a_trace(place) else stored_runs(roots.known_roots())
    for folder, facts in runs:
        if path in (facts.name, folder.name, short_id(folder)):
            return folder
    names = list(dict.fromkeys(facts.name for _, facts in runs))
    if not os.path.exists(place) and (close := get_close_matches(path, names, 1)):  # noqa: PTH110
        raise ProfileError(
            f"{place} does not exist, and no run has that name. Did you mean {close[0]!r}?"
        )
    return place


def _read(recording: RecordingFiles, status: StatusLine | None) -> Trace:
    def progress(share: float) -> None:
        if status:
            status.show(f"reading {recording.path.name}: {share:.0%}")

    return _readers.read(recording, progress)


def rank_figures(
    rank: int, recording: RecordingFiles, status: StatusLine | None = None
) -> rank_analysis.RankFigures:
    return rank_analysis.figures(rank, Digest(_read(recording, status)))


def figures_of_ranks(
    job: dict[int, RecordingFiles], status: StatusLine
) -> list[rank_analysis.RankFigures]:
    with ThreadPoolExecutor(min(_MOST_READERS, os.cpu_count() or 1), "profmagic") as readers:
        try:
            return list(readers.map(partial(rank_figures, status=status), job, job.values()))
        finally:
            readers.shutdown(cancel_futures=True)  # After an interrupt or an error.


def _side_by_side(
    job: dict[int, RecordingFiles], rank: int, trace: Trace, status: StatusLine
) -> list[rank_analysis.RankFigures] | Note:
    """`trace` is that of `rank`."""
    files = {file for each in job.values() for file in each.files}
    if sum(file.stat().st_size for file in files) > _MOST_BYTES_READ_UNASKED:
        return Note("ranks-not-compared", error=None)
    try:
        found = figures_of_ranks({key: job[key] for key in job if key != rank}, status)
    except ProfileError as error:
        return Note("ranks-not-compared", error=str(error))
    return sorted([*found, rank_analysis.figures(rank, Digest(trace))], key=lambda each: each.rank)
