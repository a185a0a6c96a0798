"""What the rules about the whole cell share: when a cost is worth a finding, and a warning."""

from __future__ import annotations

from functools import cached_property

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings.evidence import Cost, Place, place_of_site
from profmagic._analysis.whole_cell import WholeCell
from profmagic._trace.intervals import Intervals
from profmagic._trace.ledger import Activity
from profmagic._trace.model import DEVICE_WORK, Floats, Mask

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
        self.seen, self.cell = seen, cell

    def of(
        self, time_ns: float, blamed: Mask, bar: float, large_once_ns: float = _LARGE_ONE_OFF_NS
    ) -> Cost | None:
        """None if it is too small to mention. `blamed` has the ticks that it was spent in."""
        cell, every_ns, least_ns = self.cell, self.cell.ticks.every_ns, LEAST_NS
        if (blamed & self.repeating).sum() >= blamed.sum() / 2:
            compiling = cell.ticks.doing(Activity.COMPILING)
            whole_ns = ((self.repeating & ~compiling) | blamed).sum() * every_ns
            least, is_large = _NOTABLE_SHARE, time_ns >= bar * whole_ns
            if cell.history.steps >= _FEWEST_STEPS:
                least_ns = min(cell.history.steps * _LEAST_IN_A_STEP_NS, LEAST_NS)
        else:
            whole_ns = cell.own_ns - cell.importing.sum() * every_ns
            least = _LEAST_ONE_OFF_SHARE
            is_large = time_ns >= max(_LARGE_ONE_OFF_SHARE * whole_ns, large_once_ns)
        if time_ns < max(least * whole_ns, least_ns):
            return None
        return Cost(
            float(min(time_ns, cell.own_ns)) / 1000, cell.own_ns / 1000, bool(is_large), blamed
        )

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
        return cost.part_us / max(self.cell.history.steps, 1)

    def place(self, by_site_ns: Floats, without: Mask | None = None) -> Place:
        return place_of_site(self.cell.sites, self.cell.sites.explaining(by_site_ns, without))

    def beyond_the_device_ns(self, blamed: Mask) -> float:
        """The most that less work on the host could save: in steps, only what the device idles."""
        cell = self.cell
        on_a_device = bool(self.seen.trace.accelerators)
        if not (self.awaited_step_ns or (on_a_device and self.seen.is_stepped)):
            return cell.own_ns
        outside_ns = (blamed & ~cell.history.in_steps).sum() * cell.ticks.every_ns
        if self.seen.of_timed_steps is None:
            return float(outside_ns)
        trace = self.seen.of_timed_steps.trace
        busy_ns = Intervals.of(trace.slices, trace.slices.of_kind(*DEVICE_WORK)).total_ns
        if not on_a_device:  # Other threads compute, as under XLA.
            busy_ns = self.seen.breakdown["compute_us"].sum() * 1000
        needed_ns = busy_ns / len(trace.steps) * cell.history.steps
        return float(max(cell.history.duration_ns.sum() - needed_ns, 0) + outside_ns)

    def beyond_the_steps_ns(self) -> float:
        """The most that the cell could save outside its steps.

        Where the host runs ahead of a device, any line may be the one that waits for their work.
        """
        cell, step_ns = self.cell, self.awaited_step_ns
        if self.seen.trace.accelerators and not step_ns:
            step_ns = cell.history.usual_ns
        return cell.own_ns - cell.time_ns(Activity.COMPILING) - step_ns * cell.history.steps

    @property
    def awaited_step_ns(self) -> float:
        """The quickest recorded step if only those were waited for, and else 0."""
        if self.cell.host_history is self.cell.history or not self.seen.is_stepped:
            return 0
        return float(self.seen.steps["duration_us"].min()) * 1000
