"""Which recordings are the ranks of one job, or the processes of one run."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from profmagic._readers import ascend, kineto
from profmagic._readers.limits import Unreadable
from profmagic._readers.recording_files import RecordingFiles
from profmagic._readers.unpack import Source
from profmagic._trace.facts import (
    RANKS_START_WITHIN_S,
    RunFacts,
)

_LONGEST_JOB_SPREAD_NS = 24 * 3600 * 10**9  # Between the files of one job's ranks.


def those_that_train(recordings: list[RecordingFiles]) -> list[RecordingFiles]:
    """Leaves out a run's other processes, such as the kernel and a launcher."""
    runs: dict[Source, list[tuple[RecordingFiles, RunFacts]]] = defaultdict(list)
    for each in sorted(recordings, key=lambda each: each.written_ns):
        if each.facts:
            runs[each.run].append((each, each.facts))
    found = [each for each in recordings if not each.facts]
    for processes in runs.values():
        most = max(facts.weight for _, facts in processes)
        is_a_job = any(facts.rank is not None and facts.weight == most for _, facts in processes)
        kept = [
            each
            for each, facts in processes
            if (facts.rank is not None if is_a_job else facts.weight == most)
        ]
        starters = tuple(facts for each, facts in processes if each not in kept)
        found += (
            replace(each, process=at if len(kept) > 1 and not is_a_job else None, starters=starters)
            for at, each in enumerate(kept)
        )
    return found


def ranks_of_newest_job(
    recordings: list[RecordingFiles], search: bool
) -> dict[int, RecordingFiles]:
    """The newest recording of each rank, by rank.

    If the newest recording has no rank, this is empty, unless it may `search` for an older job.
    """
    if not search and _place(recordings[0])[0] is None:
        return {}
    places = [(each, *_place(each)) for each in recordings]
    ranked = [(each, rank, job) for each, rank, job in places if rank is not None]
    if not ranked:
        return {}
    newest, _, job = ranked[0]
    same_job = [
        (each, rank)
        for each, rank, its in ranked
        if its == job and newest.written_ns - each.written_ns < _LONGEST_JOB_SPREAD_NS
    ]
    folder = newest.path.parent
    near = [(each, rank) for each, rank in same_job if each.path.parent == folder]
    if newest.process is None and (count := len({rank for _, rank in near})) > 1:
        # The other ranks may have been started on other machines, each with a folder of its own.
        lacks_some = newest.facts and count < (newest.facts.world_size or 0)
        since_ns = newest.written_ns - RANKS_START_WITHIN_S * 10**9
        same_job = near + [
            each for each in same_job if lacks_some and each[0].written_ns > since_ns
        ]
    return dict(sorted({rank: each for each, rank in reversed(same_job)}.items()))


def _place(recording: RecordingFiles) -> tuple[int | None, object]:
    if recording.process is not None:
        return recording.process, recording.run
    if facts := recording.facts:
        return facts.rank, (facts.name, facts.world_size)
    try:
        place = ascend.place_in_job(recording.source)
        if recording.parts or place[0] is not None:
            return place
        return kineto.place_in_job(recording.source)
    except (Unreadable, OSError):
        return None, None
