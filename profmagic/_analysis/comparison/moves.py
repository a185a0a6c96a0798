"""What got better and worse, on the same basis as the verdict, so that the two agree."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from profmagic._analysis.comparison.code import Code, title_of
from profmagic._analysis.comparison.difference import Difference, Side
from profmagic._analysis.comparison.tables import Tables
from profmagic._analysis.tables import records
from profmagic._trace.ledger import Activity
from profmagic._trace.locations import Location
from profmagic._trace.model import Floats

_LEAST_SHARE = 0.02  # Of the longer side's time.
_LEAST_OF_THE_CHANGE = 1 / 3


class Move(NamedTuple):
    what: Location | str  # A line, or the name of an operator or of a part of the step.
    a_us: float
    b_us: float
    is_loading: bool = False

    @property
    def change_us(self) -> float:
        return self.b_us - self.a_us


class Moves:
    def __init__(self, difference: Difference, tables: Tables) -> None:
        self._difference = difference
        self.of: Literal["lines", "device", "parts"] = "parts"
        digests = [each.report.digest for each in difference.sides]
        if all(each.cell for each in digests):
            # Behind a busy device, a line's host time is a wait for what other lines launched.
            is_on_device = tables.has_kernels and any(each.ranks_by_device_time for each in digests)
            self.of = "device" if is_on_device else "lines"
            found = self._of_lines(tables.code)
        else:
            found = _of_the_window(tables)
        least_us = _LEAST_SHARE * max(each.us for each in difference.sides)
        least_us = max(least_us, abs(difference.b.us - difference.a.us) / 20)
        found = [each for each in found if abs(each.change_us) >= least_us]
        self.largest = sorted(found, key=lambda each: -abs(each.change_us))

    @property
    def cause(self) -> Move | None:
        """The largest in the verdict's direction, if it is a good part of the whole change."""
        whole_us = self._difference.b.us - self._difference.a.us
        if self._difference.verdict == "unclear":
            return None
        found = (each for each in self.largest if each.change_us / whole_us > _LEAST_OF_THE_CHANGE)
        return next(found, None)

    def _of_lines(self, code: Code) -> list[Move]:
        times: dict[object, list[float]] = {}
        names: dict[object, tuple[tuple[int, float], Location]] = {}
        for at, side in enumerate(self._difference.sides):
            assert side.report.digest.cell
            sites = side.report.digest.cell.sites
            own_us, loading_us = self._by_site_us(side)
            for site in np.flatnonzero(own_us > 0).tolist():
                # Time in a function that only one side has goes to the line that called it.
                keys = (
                    (
                        code.key(
                            at,
                            title_of(sites.functions[sites.all[each].function]),
                            sites.all[each].line,
                        ),
                        each,
                    )
                    for each in sites.chain(site)[::-1]
                )
                key, named = next((each for each in keys if each[0]), (None, site))
                place = sites.location(named)
                its = key or (place.function, place.source)
                row = times.setdefault(its, [0.0] * 3)
                row[at] += own_us[site]
                row[2] += loading_us[site]
                # The later side names it, by its costliest line.
                names[its] = max(
                    names.get(its, ((-1, 0), place)),
                    ((at, own_us[site]), place),
                    key=lambda each: each[0],
                )
        return [
            Move(names[key][1], a_us, b_us, loading_us > (a_us + b_us) / 2)
            for key, (a_us, b_us, loading_us) in times.items()
        ]

    def _by_site_us(self, side: Side) -> tuple[Floats, Floats]:
        timing, seen = side.timing, side.report.digest
        scale = side.us / (timing.us or 1)  # From the middle run to the mean of all.
        loading_us = timing.by_site_us(Activity.DATA) * scale
        if self.of == "lines":
            return timing.by_site_us() * scale, loading_us
        steps = timing.us / (timing.step_us or 1) * scale
        idle_us = max(timing.step_us - float(np.nanmean(seen.breakdown["compute_us"])), 0) * steps
        loading_us *= min(idle_us / max(loading_us.sum(), 1e-9), 1)
        device_us = np.nan_to_num(seen.by_site["device_us"]) / max(len(seen.trace.steps), 1)
        return device_us * steps + loading_us, loading_us


def _of_the_window(tables: Tables) -> list[Move]:
    """The parts of a step, with its compute split by operator where those account for it."""
    parts = {row["part"]: row for row in records(tables.breakdown())}
    moves = [
        Move(name, row["a_us"], row["b_us"], name == "data_us")
        for name, row in parts.items()
        if row["change_us"] is not None
    ]
    compute_us = parts["compute_us"]["change_us"]
    operators = [row for row in records(tables.operators()) if row["change_us"] is not None]
    if not compute_us or not operators or operators[0]["change_us"] / compute_us < 0.5:
        return moves
    others = [each for each in moves if each.what != "compute_us"]
    return [*others, *(Move(row["name"], row["a_us"], row["b_us"]) for row in operators)]
