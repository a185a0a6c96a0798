"""`compare()`, and the Comparison that it returns."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from profmagic._analysis.comparison import Difference, Verdict
from profmagic._api import loading
from profmagic._api.result import Profile, as_frame
from profmagic._errors import ProfileError
from profmagic._store import roots
from profmagic._store.folders import stored_runs
from profmagic._views import comparison

if TYPE_CHECKING:
    import pandas as pd


class Comparison:
    """Recording `b` against recording `a`. It displays itself.

    The tables have `a_us`, `b_us` and `change_us` as means per step, the largest change first.
    Get one from `compare()`; the constructor is private.
    """

    __module__ = "profmagic"

    def __init__(self, _difference: Difference) -> None:
        self._difference = _difference

    @property
    def verdict(self) -> Verdict:
        """Whether `b` is "faster" or "slower", or "unclear" if noise could explain the change."""
        return self._difference.verdict

    @property
    def step_ratio(self) -> float | None:
        """The step time of `b` over that of `a`; None if either has no time."""
        return self._difference.step_ratio

    @property
    def warnings(self) -> list[str]:
        """How the two recordings' devices, options and the like differ."""
        return list(self._difference.warnings)

    def breakdown(self) -> pd.DataFrame:
        """The parts of a step, as in `Profile.steps()`."""
        return as_frame(self._difference.breakdown)

    def operators(self, by_shape: bool = False) -> pd.DataFrame:
        """Self time: on the device if both recordings have kernels, else on the host."""
        return as_frame(self._difference.operators(by_shape))

    def kernels(self, by_shape: bool = False) -> pd.DataFrame:
        return as_frame(self._difference.kernels(by_shape))

    def lines(self) -> pd.DataFrame:
        """Host time of the cells' statements, matched by their text."""
        return as_frame(self._difference.lines())

    def __repr__(self) -> str:
        return comparison.comparison_text(self._difference)

    def _repr_html_(self) -> str:
        return comparison.comparison_html(self._difference)


def compare(a: Profile | str | os.PathLike[str], b: Profile | str | os.PathLike[str]) -> Comparison:
    """Compare `b` against `a`. Each is a Profile, or what `load()` opens."""
    first, second = (each if isinstance(each, Profile) else loading.load(each) for each in (a, b))
    return Comparison(Difference(first._report, second._report))


def compare_runs(a: Profile | str | None, b: Profile | str | None) -> Comparison:
    """`b`, or else the last run, against `a`. If that is its own name, against the run before."""
    last = b if isinstance(b, Profile) else loading.last() if b is None else loading.load(b)
    if a is None or (isinstance(a, str) and a == _name_of(last)):
        if (earlier := _before(last, name=a)) is None:
            raise ProfileError(
                f"There is only one run to compare, {last.path}. Record another with %%profile."
            )
        a = earlier
    return compare(a, last)


def with_change_noted(profile: Profile) -> Profile:
    """With a line on how it differs from the run before it of the same name, if there is one."""
    with suppress(ProfileError):
        if earlier := _before(profile, _name_of(profile)):
            difference = Difference(loading.load(earlier)._report, profile._report)
            line = comparison.sentence(difference, "the last run of this name", "this one")
            line = " ".join([line, *(each for each in difference.warnings[:1] if "differ" in each)])
            return Profile(replace(profile._report, change=line))
    return profile


def _name_of(profile: Profile) -> str | None:
    run = profile._report.trace.run
    return run.name if run else None


def _before(profile: Profile, name: str | None) -> str | None:
    runs = stored_runs(list(dict.fromkeys([*roots.known_roots(), profile.path.parent])))
    place = next((at for at, (folder, _) in enumerate(runs) if folder == profile.path), len(runs))
    earlier = (str(folder) for folder, facts in runs[place + 1 :] if name in (None, facts.name))
    return next(earlier, None)
