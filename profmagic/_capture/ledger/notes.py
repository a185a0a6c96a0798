"""Which line the program was on at each moment of a recording.

The notes take Python's clock, not the profiler's: a range per statement would cost ten times as
much, and one that spans a start or stop of the recording can crash the process.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence

import numpy as np

from profmagic._capture.ledger.tree import Site
from profmagic._trace.context import NO_LINE, UNKNOWN_LINE
from profmagic._trace.ledger import NO_SITE

_MOST_NOTES = 500_000


class WindowNotes:
    def __init__(self) -> None:
        self._notes = array("q")  # A time, the cell's line, and the site.

    @property
    def share_used(self) -> float:
        return len(self._notes) / (3 * _MOST_NOTES)

    def lines(self) -> list[tuple[int, int]]:
        """Each line that the cell turned to, and when."""
        return self._changes(1)

    def sites(self) -> list[tuple[int, int]]:
        return self._changes(2)

    def at(self, time_ns: int, site: Site) -> None:
        self._add(time_ns, site.cell_line, site.index)

    def paused_at(self, time_ns: int, site: Site) -> None:
        """A line of the cell lasts through all that the function it called does."""
        is_in_a_function = site.call is not None and not site.call.is_the_cell
        self._add(time_ns, site.cell_line if is_in_a_function else NO_LINE, NO_SITE)

    def among(self, time_ns: int, sites: Sequence[Site]) -> None:
        """It is on any of these, so only a site that they all run under is known."""
        lines = {each.cell_line for each in sites}
        line = lines.pop() if len(lines) == 1 else UNKNOWN_LINE
        self._add(time_ns, line, max(set.intersection(*map(_with_callers, sites))))

    def _add(self, time_ns: int, line: int, site: int) -> None:
        if (room := 3 * _MOST_NOTES - len(self._notes)) >= 0:
            self._notes.extend((time_ns, line, site) if room else (time_ns, UNKNOWN_LINE, NO_SITE))

    def _changes(self, column: int) -> list[tuple[int, int]]:
        times_ns, values = np.array(self._notes[::3]), np.array(self._notes[column::3])
        rows = np.flatnonzero(np.diff(values, prepend=-2))
        return list(zip(values[rows].tolist(), times_ns[rows].tolist(), strict=True))


def _with_callers(site: Site) -> set[int]:
    found = {NO_SITE}
    while site.call is not None:
        found.add(site.index)
        site = site.call.caller
    return found
