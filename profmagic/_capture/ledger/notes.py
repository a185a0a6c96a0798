"""Which line the program was on at each moment of a recording.

The notes take Python's clock, not the profiler's: a range per statement would cost ten times as
much, and one that spans a start or stop of the recording can crash the process.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence

from profmagic._capture.ledger.tree import Site
from profmagic._trace.context import UNKNOWN_LINE
from profmagic._trace.ledger import NO_SITE

_MOST_NOTES = 500_000


class Changes:
    """A number, each time that it changed."""

    def __init__(self, unknown: int) -> None:
        self._unknown, self._values, self._times_ns = unknown, array("i"), array("q")

    def __len__(self) -> int:
        return len(self._values)

    def add(self, time_ns: int, value: int) -> None:
        values = self._values
        if len(values) >= _MOST_NOTES:
            value = self._unknown
        if not values or values[-1] != value:
            values.append(value)
            self._times_ns.append(time_ns)

    def pairs(self) -> list[tuple[int, int]]:
        """Each value, and its time."""
        return list(zip(self._values, self._times_ns, strict=False))


class WindowNotes:
    def __init__(self) -> None:
        self.lines, self.sites = Changes(UNKNOWN_LINE), Changes(NO_SITE)

    @property
    def share_used(self) -> float:
        return max(len(self.lines), len(self.sites)) / _MOST_NOTES

    def at(self, time_ns: int, site: Site) -> None:
        self.lines.add(time_ns, site.cell_line)
        self.sites.add(time_ns, site.index)

    def among(self, time_ns: int, sites: Sequence[Site]) -> None:
        """It is on any of these, so only a site that they all run under is known."""
        lines = {each.cell_line for each in sites}
        self.lines.add(time_ns, lines.pop() if len(lines) == 1 else UNKNOWN_LINE)
        self.sites.add(time_ns, max(set.intersection(*map(_with_callers, sites))))


def _with_callers(site: Site) -> set[int]:
    found = {NO_SITE}
    while site.call is not None:
        found.add(site.index)
        site = site.call.caller
    return found
