"""The user's statements as a tree of calls and loops, and which of them explains a cost."""

from __future__ import annotations

import re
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
    """Arrays have a value for each of the ledger's sites.

    A statement *contains* itself, the statements that it calls and, if it is a loop, its body.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self.all, self.functions = ledger, ledger.sites, ledger.functions
        self.caller = self.column("caller")

    def __len__(self) -> int:
        return len(self.all)

    def column(self, name: str) -> Ints:
        return np.array([getattr(each, name) for each in self.all], np.int64)

    def mask(self, sites: list[int] | Ints) -> Mask:
        return np.isin(np.arange(len(self)), sites)

    def location(self, site: int) -> Location:
        its, function = self.all[site], self.functions[self.all[site].function]
        return Location(function.file, function.name, its.line, self._ledger.source_of(its))

    def matching(self, pattern: re.Pattern[str]) -> Mask:
        """By the text of their first line."""
        return np.array([bool(pattern.search(each)) for each in self._sources], bool)

    def chain(self, site: int) -> list[int]:
        """The site and its callers, outermost first."""
        return _path(site, self.caller)[::-1]

    def around(self, site: int) -> list[int]:
        """The statements that contain this one, innermost first."""
        return _path(site, self._parent)

    def sums(self, site: Ints, values: NDArray[Any] | None = None) -> Floats:
        """Of the values by their site, or else how often each site occurs."""
        return np.bincount(site + 1, values, len(self) + 1)[1:].astype(np.float64)

    def with_callees(self, own: NDArray[Any]) -> Floats:
        return self._summed(own, self.caller)

    def with_contents(self, own: NDArray[Any]) -> Floats:
        return self._summed(own, self._parent)

    def and_callees(self, chosen: Mask) -> Mask:
        return np.asarray(self._first(chosen, self.caller) != NONE)

    def and_contents(self, chosen: Mask) -> Mask:
        return np.asarray(self.outermost(chosen) != NONE)

    def outermost(self, chosen: Mask) -> Ints:
        """For each site, the outermost of the chosen statements that contain it, or NONE."""
        return self._first(chosen, self._parent)

    def explaining(self, own: NDArray[Any], without: Mask | None = None) -> int:
        """The innermost site that has most of a cost, given each site's own part; or NONE.

        From the costliest outermost statement, this follows calls for as long as the called
        function holds most of what its caller does. It follows no call into `without`.
        """
        total, site = self.with_callees(own), NONE
        if without is not None:
            total[without & (self.caller != NONE)] = 0
        while len(called := np.flatnonzero((self.caller == site) & (total > 0))):
            if site != NONE and total[called].sum() < _MOST * total[site]:
                break
            site = int(called[np.argmax(total[called])])
        return site

    def _summed(self, own: NDArray[Any], parent: Ints) -> Floats:
        total, above = [*own.tolist(), 0], parent.tolist()
        for site in reversed(self._outer_first):
            total[above[site]] += total[site]
        return np.array(total[:-1], np.float64)

    def _first(self, chosen: Mask, parent: Ints) -> Ints:
        found, above = [NONE] * (len(self) + 1), parent.tolist()
        for site in self._outer_first:
            outer = found[above[site]]
            found[site] = site if outer == NONE and chosen[site] else outer
        return np.array(found[:-1], np.int64)

    @cached_property
    def _sources(self) -> list[str]:
        return [self.location(site).source for site in range(len(self))]

    @cached_property
    def _outer_first(self) -> list[int]:
        order = np.lexsort((self.column("line"), self.column("function"), self.caller))
        return [*order.tolist()]

    @cached_property
    def _parent(self) -> Ints:
        """The innermost loop around each site in its own function, or else its caller."""
        parent, loops = self.caller.copy(), list[int]()
        for site in self._outer_first:
            inner = self.all[site]
            while loops and not (
                (outer := self.all[loops[-1]]).last_line >= inner.line
                and (outer.caller, outer.function) == (inner.caller, inner.function)
            ):
                loops.pop()
            parent[site] = loops[-1] if loops else inner.caller
            loops += [site] if inner.is_loop else []
        return parent


def _path(site: int, parent: Ints) -> list[int]:
    found = []
    while site != NONE:
        found.append(site)
        site = int(parent[site])
    return found
