"""`compare()`, and the Comparison that it returns."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from profmagic._analysis.comparison.difference import Difference, Verdict
from profmagic._analysis.comparison.timing import Basis
from profmagic._analysis.report import Report
from profmagic._api import loading
from profmagic._api.result import Profile, as_frame, finding_records
from profmagic._errors import ProfileError
from profmagic._store import roots
from profmagic._store.folders import stored_runs
from profmagic._views.comparison import as_html, as_text
from profmagic._views.comparison.names import names_of
from profmagic._views.comparison.words import Words

if TYPE_CHECKING:
    import pandas as pd

_FROM_THE_STORE = "This kernel has fewer than two runs, so these are the last two that were stored."
_Run = Profile | str | os.PathLike[str]
_Side = _Run | Sequence[_Run]


class Comparison:
    """Recording `b` against recording `a`. It displays itself.

    The tables have `a_us`, `b_us` and `change_us` as means per recorded step, the largest change
    first. Get one from `compare()`; the constructor is private.
    """

    __module__ = "profmagic"

    def __init__(self, _words: Words) -> None:
        self._words, self._difference = _words, _words.difference

    @property
    def verdict(self) -> Verdict:
        """Whether `b` is "faster" or "slower", or "unclear" if `interval` holds 1."""
        return self._difference.verdict

    @property
    def basis(self) -> Basis:
        """What the verdict is about: the time of a "step", of a "sample" or of the "cell"."""
        return self._difference.basis

    @property
    def ratio(self) -> float | None:
        """The time of `b` over that of `a`, on that basis; None if either has no time."""
        return self._difference.ratio

    @property
    def interval(self) -> tuple[float, float] | None:
        """Where the ratio lies, allowing for chance and for a change in the machine's speed."""
        return self._difference.interval

    @property
    def step_ratio(self) -> float | None:
        """The step time of `b` over that of `a`; None if either has no time."""
        return self._difference.step_ratio

    @property
    def findings_gone(self) -> list[Any]:
        """Those about the program that `a` has and `b` has not."""
        return finding_records(self._difference.findings_gone)

    @property
    def findings_new(self) -> list[Any]:
        return finding_records(self._difference.findings_new)

    @property
    def warnings(self) -> list[str]:
        """What bears on the verdict, such as a busy machine or different devices."""
        return self._words.warnings()

    def breakdown(self) -> pd.DataFrame:
        """The parts of a step, as in `Profile.steps()`."""
        return as_frame(self._words.tables.breakdown())

    def operators(self, by_shape: bool = False) -> pd.DataFrame:
        """Self time: on the device if both recordings have kernels, else on the host."""
        return as_frame(self._words.tables.operators(by_shape))

    def kernels(self, by_shape: bool = False) -> pd.DataFrame:
        return as_frame(self._words.tables.kernels(by_shape))

    def lines(self) -> pd.DataFrame:
        """Host time of the cells' statements. An edited one has its later text."""
        return as_frame(self._words.tables.lines())

    def __repr__(self) -> str:
        return as_text.comparison_text(self._words)

    def _repr_html_(self) -> str:
        return as_html.comparison_html(self._words)


def compare(a: _Side, b: _Side, by: str = "auto") -> Comparison:
    """Compare `b` against `a`. Each is a Profile, what `load()` opens, or a list of those.

    `by` is "step", "sample" or "cell". "auto" takes the cell if both did the same job in a
    different number of steps, and else the step.
    """
    return _compared(a, b, by)


def _compared(
    a: _Side, b: _Side, by: str, variables: Sequence[str | None] = (), remark: str = ""
) -> Comparison:
    first, second = _reports(a), _reports(b)
    names = names_of(first, second, variables)
    return Comparison(Words(Difference(first, second, by), names, remark))


def _reports(side: _Side) -> list[Report]:
    runs: Sequence[Any] = side if isinstance(side, list | tuple) else [side]
    if not runs:
        raise ProfileError("A list of runs to compare is empty. Give at least one on each side.")
    return [(each if isinstance(each, Profile) else loading.load(each))._report for each in runs]


def compare_runs(
    a: _Side | None, b: _Side | None, by: str, variables: Sequence[str | None]
) -> Comparison:
    """`b`, or else the last run, against `a`. If that is its own name, against the run before."""
    b, remark = loading.last() if b is None else b, ""
    if a is None or isinstance(a, str):
        b = loading.load(b) if isinstance(b, str) else b
        if isinstance(b, Profile) and a in (None, _name_of(b)):
            if (a := _before(b, name=a)) is None:
                raise ProfileError(
                    f"There is only one run to compare, {b.path}. Record another with %%profile."
                )
            if len(loading.recorded_here()) < 2 and not any(variables):
                remark = _FROM_THE_STORE
    assert a is not None
    return _compared(a, b, by, variables, remark)


def with_change_noted(profile: Profile) -> Profile:
    """With a line on how it differs from the run before it of the same name, if there is one."""
    with suppress(ProfileError):
        if earlier := _before(profile, _name_of(profile)):
            difference = Difference(_reports(earlier), [profile._report])
            words = Words(difference, ("the last run of this name", "this run"))
            line = " ".join([words.verdict(), words.explanation(), *words.warnings()[:1]]).strip()
            return Profile(replace(profile._report, change=line[0].upper() + line[1:]))
    return profile


def _name_of(profile: Profile) -> str | None:
    run = profile._report.trace.run
    return run.name if run else None


def _before(profile: Profile, name: str | None) -> str | None:
    """This kernel's own runs come first, since another notebook may share the folder."""
    runs = stored_runs(list(dict.fromkeys([*roots.known_roots(), profile.path.parent])))
    place = next((at for at, (folder, _) in enumerate(runs) if folder == profile.path), len(runs))
    earlier = [folder for folder, facts in runs[place + 1 :] if name in (None, facts.name)]
    own = [each for each in earlier if each in loading.recorded_here()]
    return next(map(str, own or earlier), None)
