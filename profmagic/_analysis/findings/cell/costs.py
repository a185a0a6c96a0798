"""What the rules about the whole cell share: when a cost is worth a finding, and a warning."""

from __future__ import annotations

from functools import cached_property

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings.cell.savings import CellSavings
from profmagic._analysis.findings.evidence import Cost, Place, Share, place_of_site
from profmagic._analysis.whole_cell import WholeCell
from profmagic._trace.ledger import Activity
from profmagic._trace.model import Floats, Mask

# The shares at which a cost that recurs is a warning.
WASTE = 0.2  # Of time that nobody wants spent, such as waiting for data.
WORK = 0.3  # Of work that may be meant, such as a validation pass.

LEAST_NS = 200_000_000
"""Less is not worth the user's time, and other processes can cause as much."""

# A run of a few steps, as with `--stop`, has no time to gather that much.
_LEAST_IN_A_STEP_NS, _FEWEST_STEPS = 10_000_000, 5

_NOTABLE_SHARE = 0.1
_LEAST_ONE_OFF_SHARE = 0.25
_LARGE_ONE_OFF_SHARE = 0.5
_LARGE_ONE_OFF_NS = 1_000_000_000


class Costs:
    """A short run often stands for a long one. So a cost that recurs is weighed against the part
    of the cell that repeats, and only one that does not against all of it."""

    def __init__(self, seen: Digest, cell: WholeCell) -> None:
        self.seen, self.cell, self.savings = seen, cell, CellSavings(seen, cell)

    def of(
        self,
        time_ns: float,
        blamed: Mask,
        bar: float,
        saving: Share,
        large_once_ns: float = _LARGE_ONE_OFF_NS,
    ) -> Cost | None:
        """None if it is too small to mention. `blamed` has the ticks that it was spent in."""
        cell, every_ns, least_ns = self.cell, self.cell.ticks.every_ns, LEAST_NS
        saving_ns = saving.part_us * 1000
        if (blamed & self.repeating).sum() >= blamed.sum() / 2:
            compiling = cell.ticks.doing(Activity.COMPILING)
            whole_ns = ((self.repeating & ~compiling) | blamed).sum() * every_ns
            least, is_large = _NOTABLE_SHARE, saving_ns >= bar * whole_ns
            if cell.history.steps >= _FEWEST_STEPS:
                least_ns = min(cell.history.steps * _LEAST_IN_A_STEP_NS, LEAST_NS)
        else:
            whole_ns = cell.own_ns - cell.importing.sum() * every_ns
            least = _LEAST_ONE_OFF_SHARE
            is_large = saving_ns >= max(_LARGE_ONE_OFF_SHARE * whole_ns, large_once_ns)
        if max(saving_ns, (saving.later_us or 0) * 1000) < max(least * whole_ns, least_ns):
            return None
        time_us = float(min(time_ns, cell.own_ns)) / 1000
        return Cost(time_us, cell.own_ns / 1000, saving, bool(is_large), blamed)

    @cached_property
    def repeating(self) -> Mask:
        """For each tick: whether a longer run would have more like it."""
        ticks, history = self.cell.ticks, self.cell.host_history
        found = ~self.cell.importing
        if len(history):
            first_ns = history.end_ns[0] - history.usual_ns * history.count[0]
            found &= (ticks.time_ns >= first_ns) & (ticks.time_ns < history.end_ns[-1])
        for detour in self.seen.detours:
            found[detour.ticks] = detour.recurs
        return found & ~ticks.doing(Activity.RECORDING)

    @property
    def repeating_ns(self) -> float:
        """Without compiling."""
        ticks = self.cell.ticks
        return float((self.repeating & ~ticks.doing(Activity.COMPILING)).sum() * ticks.every_ns)

    @property
    def share_with_a_core(self) -> float:
        """Of the cell's time. In the rest, other processes had the core that it wanted."""
        return max(1 - self.seen.core_wait_ns / max(self.cell.ledger.wall_ns, 1), 0.2)

    def per_step_us(self, cost: Cost) -> float:
        return cost.saving.part_us / max(self.cell.history.steps, 1)

    def in_a_mean_step_us(self, cost: Cost) -> float:
        """For work that each step does. This goes by the steps that the step time does."""
        history, ticks = self.cell.history, self.cell.ticks
        if history.pace is None:
            return self.per_step_us(cost)
        rows = history.counts_for_pace
        is_counted = history.in_steps & ticks.during(history.start_ns[rows], history.end_ns[rows])
        in_a_step = (cost.blamed & is_counted).sum() / history.pace.steps
        in_a_step += (cost.blamed & ~history.in_steps).sum() / history.steps
        return float(cost.saving.part_us * in_a_step / max(cost.blamed.sum(), 1))

    def place(self, by_site_ns: Floats, without: Mask | None = None) -> Place:
        return place_of_site(self.cell.sites, self.cell.sites.explaining(by_site_ns, without))
