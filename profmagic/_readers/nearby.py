"""Says why there is nothing to open at a path, and where the user's files may be instead."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from profmagic._readers import lookalikes
from profmagic._readers.limits import Unreadable
from profmagic._readers.locate import recordings_at
from profmagic._readers.unpack import Source

_MOST_SUGGESTIONS = 3
_MOST_ENTRIES = 500


def explain_absence(path: Path) -> str:
    """Worded to follow the path."""
    suggestions = list(islice(filter(holds_a_trace, _near(path)), _MOST_SUGGESTIONS))
    if suggestions:
        advice = f"There are traces nearby. Did you mean {' or '.join(map(str, suggestions))}?"
    elif path.exists():
        advice = (
            "A scheduled torch.profiler writes nothing if step() is never called or the loop ends "
            "before its active steps; %%profile needs neither."
        )
    else:
        advice = f"Check the spelling; a relative path starts from {Path.cwd()}."
    return f"{_state(path)} {advice}"


def _state(path: Path) -> str:
    if not path.exists():
        return "does not exist."
    if not path.is_dir():
        return "is an archive with no trace in it."
    entries = _entries(path)
    if not entries:
        return "is an empty folder."
    for file in (entry for entry in entries if entry.is_file()):
        with suppress(OSError, Unreadable):
            return f"holds no trace; {file.name} {lookalikes.describe(Source(file))}"
    return "holds no trace."


def _near(path: Path) -> Iterator[Path]:
    seen = {path}
    for candidate in _candidates(path):
        if candidate not in seen:
            seen.add(candidate)
            yield candidate


def _candidates(path: Path) -> Iterator[Path]:
    parts = path.parts
    # A relative path that was used from a different folder has a part too few or too many.
    for index in range(len(parts) - 1, 0, -1):
        for length in (1, 2):
            yield Path(*parts[: index + length], *parts[index:])
        if index < len(parts) - 1:
            yield Path(*parts[:index], *parts[index + 1 :])
    existing = next(each for each in path.parents if each.exists()) if path.parents else path
    missing, *rest = path.relative_to(existing).parts or ("",)
    siblings = _entries(existing)
    for name in difflib.get_close_matches(missing, [each.name for each in siblings], cutoff=0.7):
        yield Path(existing, name, *rest)
    yield from (each / missing / Path(*rest) for each in siblings)


def _entries(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            return sorted(Path(entry.path) for entry in islice(entries, _MOST_ENTRIES))
    except OSError:
        return []


def holds_a_trace(path: Path) -> bool:
    try:
        return path.exists() and bool(recordings_at(path))
    except (OSError, Unreadable):
        return False
