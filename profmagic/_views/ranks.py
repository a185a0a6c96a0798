"""A job's ranks side by side."""

from __future__ import annotations

from math import isfinite
from typing import Any

from profmagic._analysis.ranks import RankFigures
from profmagic._analysis.report import Job
from profmagic._trace import wording
from profmagic._views.headline import Part

_MOST_ROWS = 16
_PARTS = (
    Part("compute_us", "Compute", "Time in kernels or, on a CPU, in operators.", "#0072b2"),
    Part(
        "communication_us",
        "Communication",
        "Exchanging data with other ranks, and waiting for them, while nothing was computed.",
        "#cc79a7",
    ),
    Part("copy_us", "Copies", "Copying memory, and nothing else.", "#009e73"),
    Part("idle_us", "Other", "Loading data, Python, and any other wait.", "#8c939c"),
)


def most_telling(job: Job, most: int) -> list[int]:
    """The rank that is shown, the late one, the slowest, and then the lowest."""
    slowest = max(job.figures, key=lambda each: each.step_us, default=None)
    ranks = (job.shown, job.late, slowest.rank if slowest else None, *job.ranks)
    return list(dict.fromkeys(each for each in ranks if each is not None))[:most]


def title(job: Job) -> str:
    left_out = len(job.figures) - _MOST_ROWS
    some = f" ({_MOST_ROWS} of {len(job.figures):,}; ranks() lists all)" if left_out > 0 else ""
    return f"The mean recorded step of each {job.noun}{some}"


def table(job: Job) -> tuple[list[list[str]], list[bool]]:
    """Rows under their titles, and which columns hold numbers."""
    columns = {"step_us": "Step"} | {part.column: part.label for part in _parts(job)}
    rows = [
        [_label(job, each), *(_time(getattr(each, column)) for column in columns)]
        for each in _rows(job)
    ]
    return [[job.noun.capitalize(), *columns.values()], *rows], [False, *[True] * len(columns)]


def content(job: Job) -> dict[str, Any]:
    parts = _parts(job)
    return {
        "title": title(job),
        "noun": job.noun,
        "all": job.ranks,
        "shown": job.shown,
        "parts": [each._asdict() for each in parts],
        "rows": [
            {
                "rank": each.rank,
                "label": f"{job.noun.capitalize()} {_label(job, each)}",
                "value": _time(each.step_us),
                "us": [us if isfinite(us := getattr(each, part.column)) else 0 for part in parts],
            }
            for each in _rows(job)
        ],
    }


def _rows(job: Job) -> list[RankFigures]:
    listed = most_telling(job, _MOST_ROWS)
    return [each for each in job.figures if each.rank in listed]


def _parts(job: Job) -> list[Part]:
    return [part for part in _PARTS if any(getattr(each, part.column) > 0 for each in job.figures)]


def _label(job: Job, figures: RankFigures) -> str:
    name = f" {figures.name}" if not job.is_distributed else ""
    return f"{figures.rank}{name}" + (" (late)" if figures.rank == job.late else "")


def _time(us: float) -> str:
    return wording.duration(us) if isfinite(us) else "unknown"
