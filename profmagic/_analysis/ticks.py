"""Which line was running, and what a library was doing, in any spans of the cell."""

from __future__ import annotations

import numpy as np

from profmagic._analysis.sites import Sites
from profmagic._trace.ledger import Activity, Ledger
from profmagic._trace.model import Floats, Ints, Mask


class Ticks:
    """Arrays have a value for each tick. A time that comes from them is exact to a tick."""

    def __init__(self, ledger: Ledger, sites: Sites) -> None:
        self.every_ns, self._sites = ledger.ticks.every_ns, sites
        self.site = np.array(ledger.ticks.sites, np.int64)
        self._activity = np.array(ledger.ticks.activities, np.int8)
        self.time_ns = np.arange(len(self.site)) * self.every_ns

    def doing(self, *activities: Activity) -> Mask:
        return np.isin(self._activity, activities)

    def on(self, sites: Mask) -> Mask:
        return np.append(sites, False)[self.site]

    def during(self, start_ns: Ints, end_ns: Ints) -> Mask:
        """The spans are sorted, and do not overlap."""
        began = np.searchsorted(start_ns, self.time_ns, side="right")
        return np.asarray(began > np.searchsorted(end_ns, self.time_ns, side="right"))

    def by_span_ns(self, chosen: Mask, start_ns: Ints, end_ns: Ints) -> Ints:
        time_ns = self.time_ns[chosen]
        counts = np.searchsorted(time_ns, end_ns) - np.searchsorted(time_ns, start_ns)
        return counts * self.every_ns

    def by_site_ns(self, chosen: Mask) -> Floats:
        """Each site's own time among the chosen ticks, without profmagic's."""
        return self._sites.sums(self.site[chosen & ~self.doing(Activity.RECORDING)]) * self.every_ns
