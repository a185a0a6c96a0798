"""The changes that people try most, replayed singly and in pairs."""

from __future__ import annotations

from itertools import combinations
from typing import NamedTuple

from profmagic._analysis.replay.change import Change
from profmagic._analysis.replay.model import Replay


class Outcome(NamedTuple):
    changes: tuple[str, ...]
    step_us: float


def outcomes(replay: Replay) -> list[Outcome]:
    """The step as it is, with each change that applies, and with the best two together."""
    changes: dict[str, Change] = {}
    if replay.has_loading:
        changes["data"] = replay.limits["data"]
    changes["host"] = Change(host=0)
    if len((syncs := replay.without_syncs()).unawaited):
        changes["syncs"] = syncs
    products = replay.change(matmul=0.5, convolution=0.5, attention=0.5, recurrent=0.5)
    if any(len(rows) for rows, _ in products.work):
        changes["products"] = products
    singles = [Outcome((name,), replay.estimate_us(each)) for name, each in changes.items()]
    pairs = [
        Outcome((first, second), replay.estimate_us(changes[first] | changes[second]))
        for first, second in combinations(changes, 2)
    ]
    return [Outcome((), replay.usual_us), *singles, *sorted(pairs, key=lambda it: it.step_us)[:1]]
