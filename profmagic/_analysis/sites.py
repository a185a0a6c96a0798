"""The user's statements as a tree of calls, and which of them explains a cost."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from profmagic._trace.ledger import Ledger
from profmagic._trace.locations import Location
from profmagic._trace.model import NONE, Floats, Ints, Mask

# A called function explains its caller's cost if it has this much of it.
_MOST = 0.6


class Sites:
    """Arrays have a value for each of the ledger's sites."""

    def __init__(self, ledger: Ledger) -> None:
        self.all, self.functions = ledger.sites, ledger.functions
        self.caller = self.column("caller")

    def __len__(self) -> int:
        return len(self.all)

    def column(self, name: str) -> Ints:
        return np.array([getattr(each, name) for each in self.all], np.int64)

    def location(self, site: int) -> Location:
        line, function = self.all[site].line, self.functions[self.all[site].function]
        row = line - function.first_line
        source = function.text[row].strip() if 0 <= row < len(function.text) else ""
        return Location(function.file, function.name, line, source)

    def chain(self, site: int) -> list[int]:
        """The site and its callers, outermost first."""
        found = []
        while site != NONE:
            found.append(site)
            site = int(self.caller[site])
        return found[::-1]

    def sums(self, site: Ints, values: NDArray[Any] | None = None) -> Floats:
        """Of the values by their site, or else how often each site occurs."""
        return np.bincount(site + 1, values, len(self) + 1)[1:].astype(np.float64)

    def with_callees(self, own: NDArray[Any]) -> Floats:
        total = [*own.tolist(), 0]
        for site in reversed(range(len(self))):
            total[self.all[site].caller] += total[site]
        return np.array(total[:-1], np.float64)

    def and_callees(self, chosen: Mask) -> Mask:
        found = [*chosen.tolist(), False]
        for row, site in enumerate(self.all):
            found[row] |= found[site.caller]
        return np.array(found[:-1], bool)

    def within(self, site: int) -> Mask:
        """The statement, the blocks inside it, and all that those call."""
        outer, line = self.all[site], self._line
        is_beside = (self.caller == outer.caller) & (self._function == outer.function)
        return self.and_callees(is_beside & (line >= outer.line) & (line <= outer.last_line))

    def loops_around(self, site: int) -> list[int]:
        """In its own function, innermost first. A loop is around itself."""
        inner = self.all[site]
        loops = (
            row
            for row, each in enumerate(self.all)
            if each.is_loop
            and (each.caller, each.function) == (inner.caller, inner.function)
            and each.line <= inner.line <= each.last_line
        )
        return sorted(loops, key=lambda row: -self.all[row].line)

    def explaining(self, own: NDArray[Any]) -> int:
        """The innermost site that has most of a cost, given each site's own part; or NONE.

        From the costliest outermost statement, this follows calls for as long as the called
        function holds most of what its caller does.
        """
        total, site = self.with_callees(own), NONE
        while len(called := np.flatnonzero((self.caller == site) & (total > 0))):
            if site != NONE and total[called].sum() < _MOST * total[site]:
                break
            site = int(called[np.argmax(total[called])])
        return site

    @cached_property
    def _line(self) -> Ints:
        return self.column("line")

    @cached_property
    def _function(self) -> Ints:
        return self.column("function")
