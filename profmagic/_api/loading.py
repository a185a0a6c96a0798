"""Bringing back runs, and opening traces from elsewhere."""

from __future__ import annotations

import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from profmagic import _readers
from profmagic._api import opening
from profmagic._api.result import Profile
from profmagic._errors import ProfileError
from profmagic._readers.jobs import ranks_of_newest_job
from profmagic._store import roots
from profmagic._store.folders import stored_runs
from profmagic._views.status import StatusLine

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas as pd

_recorded: list[Path] = []


def note_latest(path: Path) -> None:
    _recorded.append(path)


def recorded_here() -> list[Path]:
    """By this process, oldest first, as far as they still exist."""
    return [each for each in _recorded if each.exists()]


def last_widget() -> Any:
    """The live workbench that was shown last, or None."""
    widgets = sys.modules.get("profmagic._views.widgets")
    return widgets and widgets.Workbench.last_shown


def load(path: str | os.PathLike[str], rank: int | None = None) -> Profile:
    """Open a run folder, a run's name, a trace file, or a folder or zip archive of traces.

    A name or a folder gives its newest recording. A folder of ranks gives `rank`, or the lowest.
    """
    return Profile(opening.report_at(path, rank))


def last() -> Profile:
    """The run that this process recorded last, or else the newest one stored."""
    if own := recorded_here():
        return load(own[-1])
    for folder, _ in stored_runs(roots.known_roots()):
        return load(folder)
    raise ProfileError(f"There are no runs in {roots.default_root()}. Record one with %%profile.")


def runs(dir: str | os.PathLike[str] | None = None) -> pd.DataFrame:
    """The stored runs, newest first: those in `dir`, or in every folder used from here."""
    import pandas as pd

    from profmagic._views import run_list

    return pd.DataFrame(_run_rows(dir), columns=run_list.COLUMNS)


def runs_as_text(dir: str | None) -> str:
    from profmagic._views import run_list

    if rows := _run_rows(dir):
        return run_list.as_text(rows)
    root = roots.default_root() if dir is None else roots.absolute(dir)
    return f"There are no runs in {root}. Record one with %%profile."


def _run_rows(dir: str | os.PathLike[str] | None = None) -> list[dict[str, Any]]:
    from profmagic._views import run_list

    places = roots.known_roots() if dir is None else [roots.absolute(dir)]
    return [run_list.row(*each) for each in stored_runs(places)]


def ranks(folder: str | os.PathLike[str], executor: Executor | None = None) -> pd.DataFrame:
    """A row per rank of a distributed job, with means per step.

    The ranks are read on a few threads, or by a `concurrent.futures` executor, whose workers must
    see the folder under the same path.
    """
    import pandas as pd

    place = opening.resolve(folder)
    job = ranks_of_newest_job(_readers.find(place), search=True)
    if not job:
        raise ProfileError(f"{place} is not from a distributed job. Open it with load().")
    if executor is None:
        with StatusLine() as status:
            found = opening.figures_of_ranks(job, status)
    else:
        futures = [executor.submit(opening.rank_figures, rank, each) for rank, each in job.items()]
        found = [future.result() for future in futures]
    rows = [asdict(each) | {"path": str(job[each.rank])} for each in found]
    private = ["collectives_us", "name", "lines_us", "in_the_cell", "savings"]
    return pd.DataFrame(rows).drop(columns=private)
