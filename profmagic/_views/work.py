"""The words about the kinds of work, and about what a change would gain."""

from __future__ import annotations

from typing import NamedTuple

from profmagic._analysis import kinds
from profmagic._analysis.replay import Replay
from profmagic._analysis.report import Report
from profmagic._trace import wording
from profmagic._trace.model import NONE

_LEAST_SHARE = 0.005
_CHANGES = {
    "data": "no loader",
    "host": "no limit from the host",
    "syncs": "no syncs",
    "products": "products twice as fast",
}
_ON_A_CPU = _CHANGES | {"host": "no time between operators"}


class Prediction(NamedTuple):
    label: str
    us: float
    value: str


class WhatIf(NamedTuple):
    title: str
    rows: list[Prediction]
    refusal: str | None


def kinds_title(report: Report) -> str:
    return "Kernel time" if report.trace.accelerators else "Operator time"


def kind_shares(report: Report) -> list[tuple[str, float]]:
    """Empty if kernels are missing from every step, since the rest may be of other kinds."""
    if report.digest.of_timed_steps is None:
        return []
    table = report.digest.kinds
    whole_us = table["total_us"].sum()
    pairs = zip(table["kind"], table["total_us"].tolist(), strict=True)
    return [(kind, us / whole_us) for kind, us in pairs if us > _LEAST_SHARE * whole_us]


def outside_the_steps(report: Report) -> str | None:
    """An opened file may hold more than its steps, and the kinds and the tables count all of it."""
    digest = report.digest
    rows, time_us = kinds.work(report.trace, digest.costs)
    outside_us = float(time_us[digest.step_of_slice[rows] == NONE].sum())
    if outside_us <= _LEAST_SHARE * (whole_us := float(time_us.sum())):
        return None
    return (
        f"Of the file's {wording.duration(whole_us)} of {kinds_title(report).lower()}, "
        f"{wording.duration(outside_us)} belongs to no step."
    )


def utilisation(report: Report) -> str | None:
    if (share := report.digest.utilisation) is None:
        return None
    return f"{wording.percent(share)} of the device's peak FLOP/s"


def what_if(report: Report) -> WhatIf | None:
    """None where the question does not come up, as in a recording without work."""
    digest, replay = report.digest, report.digest.replay
    if not len(digest.kinds["kind"]):
        return None
    if not isinstance(replay, Replay):
        return WhatIf("What if", [], str(replay))
    words = _CHANGES if report.trace.accelerators else _ON_A_CPU
    now, *others = digest.outcomes
    unchanged = "Unchanged" if replay.is_as_recorded else "Unchanged, without the profiler"
    rows = [Prediction(unchanged, now.step_us, wording.duration(now.step_us))]
    for changes, step_us in others:
        gain = 1 - step_us / now.step_us
        effect = f"−{min(gain, 0.99):.0%}" if gain >= _LEAST_SHARE else "no gain"
        effect += " or more" if gain > 1 - _LEAST_SHARE else ""
        label = " and ".join(words[each] for each in changes).capitalize()
        rows.append(Prediction(label, step_us, f"{wording.duration(step_us)} ({effect})"))
    subject = "the mean step" if digest.is_stepped else "the recording"
    return WhatIf(f"What if: estimates of {subject}", rows, None)
