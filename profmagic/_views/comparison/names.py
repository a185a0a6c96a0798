"""What to call the two sides of a comparison."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from profmagic._analysis.report import Report


def names_of(a: list[Report], b: list[Report], variables: Sequence[str | None]) -> tuple[str, str]:
    """The first that tell them apart."""
    choices = [_choices(side, name) for side, name in zip_longest((a, b), variables)]
    differing = (pair for pair in zip(*choices, strict=True) if pair[0] != pair[1])
    first, second = next(differing, ("A", "B"))
    return _counted(first, a), _counted(second, b)


def _choices(side: list[Report], variable: str | None) -> Iterator[str]:
    report, run = side[0], side[0].trace.run
    if run is None:
        yield variable or report.path.name
        yield from (f"{report.path.parent.name}/{report.path.name}", str(report.path))
        return
    is_named = run.options.get("name") is not None
    at = f"{run.name if is_named else 'the run'} of {run.created[11:19]}"
    yield variable or (run.name if is_named else at)
    yield from (at, report.path.name)


def _counted(name: str, side: list[Report]) -> str:
    return f"{name} ({len(side)} runs)" if len(side) > 1 else name
