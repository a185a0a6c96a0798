"""How much slower the machine itself was in one run than in another.

Operators that both ran on the same shapes are the control. They show the machine's speed in the
recorded steps, and the lines that both ran show how that changed in the steps that are compared.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from profmagic._analysis.comparison import conditions
from profmagic._analysis.comparison.timing import UNMEASURED, Timing
from profmagic._analysis.digest import Digest
from profmagic._analysis.tables import records
from profmagic._trace import scopes
from profmagic._trace.ledger import Activity
from profmagic._trace.model import NONE

# A few large operators can also be quicker through a setting, such as the number of threads.
_MOST_BEYOND_THE_OTHERS = 0.2
# Two threads that share a core, and its caches, may each run half as fast.
_MOST_FROM_SHARING = 2
_MOST_OVERHEAD = 0.7  # Of a recorded line.


def drifts(a: Timing, b: Timing) -> list[float]:
    """B's slowness over A's, by each way that there is to tell. Empty unless both are runs of
    ours under the same conditions: between others, the machine may be the very question."""
    if not conditions.are_alike(a.seen, b.seen):
        return []
    waits = [conditions.core_wait_share(each.seen) for each in (a, b)]
    is_busy = max(waits) >= conditions.BUSY_SHARE
    is_cold = a.is_timed_once or b.is_timed_once
    control = _of_operators(a.seen, b.seen, takes_all=is_busy or is_cold)
    found = [] if control is None else [control * _since_the_window(a, b, control)]
    # A busy machine keeps a process waiting for a core, and slows that core as well. The waits
    # are known. They fall on a few operators, and so spoil the measure of the core's speed.
    waiting = (1 - waits[0]) / (1 - waits[1]) if is_busy else 1
    if is_busy or (control is None and not a.seen.trace.accelerators):
        sharing = float(np.clip(waiting, 1 / _MOST_FROM_SHARING, _MOST_FROM_SHARING))
        found += [waiting * min(sharing, 1) / UNMEASURED, waiting * max(sharing, 1) * UNMEASURED]
    return found


def _of_operators(a: Digest, b: Digest, takes_all: bool) -> float | None:
    """`takes_all`: waiting for a core, or a first call, slows some operators and not others."""
    on_device = a.ranks_by_device_time and b.ranks_by_device_time
    first, second = (_calls(each, on_device) for each in (a, b))
    both = np.array([(*first[key], *second[key]) for key in first if key in second])
    if not len(both):
        return None
    a_calls, a_us, b_calls, b_us = both.T
    calls = np.minimum(a_calls, b_calls)
    overall = np.log((calls * b_us / b_calls).sum() / (calls * a_us / a_calls).sum())
    usual = np.median(np.log(b_us / b_calls * a_calls / a_us))
    share = min(
        us.sum() / sum(each[1] for each in side.values())
        for us, side in ((a_us, first), (b_us, second))
    )
    most = np.inf if takes_all else _MOST_BEYOND_THE_OTHERS
    return float(np.exp(usual + np.clip(share * (overall - usual), -most, most)))


def _calls(seen: Digest, on_device: bool) -> dict[object, tuple[int, float]]:
    table = seen.kernels_by_shape if on_device else seen.operators_by_shape
    time = "total_us" if on_device else "self_us"
    return {
        (row["name"], row["shapes"], row["dtypes"]): (row["calls"], row[time])
        for row in records(table, "name", "shapes", "dtypes", "calls", time)
        # The time of a fetch or a label is that of the program, not of the machine.
        if row["shapes"] and row[time]
    }


def _since_the_window(a: Timing, b: Timing, control: float) -> float:
    """By the middle line, since one that grows or stalls says nothing about the machine."""
    if not a.is_unrecorded or not (a.seen.cell and b.seen.cell) or a.seen.ranks_by_device_time:
        return 1
    first, second = _lines(a), _lines(b)
    pairs = [(first[key], second[key]) for key in first if key in second]
    if not pairs:
        return 1
    ratios = np.array([_since_on_a_line(*each, control) for each in pairs])
    order = np.argsort(ratios)
    below = np.cumsum(np.array([min(each.recorded_us for each in both) for both in pairs])[order])
    return float(ratios[order][np.searchsorted(below, below[-1] / 2)])


@dataclass
class _Line:
    """Its figures are for one step."""

    recorded_us: float = 0
    later_us: float = 0
    operators: float = 0
    shapes: set[str] = field(default_factory=set)


def _since_on_a_line(a: _Line, b: _Line, control: float) -> float:
    """The profiler costs the same for each operator, and so takes more of a line whose operators
    are smaller. There, its share is taken to be what the line gained after the window."""
    changes = np.array([each.later_us / each.recorded_us for each in (a, b)])
    if a.shapes != b.shapes:
        rates = np.array([a.operators / a.recorded_us, b.operators / b.recorded_us * control])
        overhead = np.clip(1 - changes[rates.argmax()], 0, _MOST_OVERHEAD)
        changes /= 1 - overhead * rates / rates.max()
    return float(changes[1] / changes[0])


def _lines(timing: Timing) -> dict[object, _Line]:
    """By the names of the operators that each runs, whatever was edited, or else by its text."""
    seen, cell, trace = timing.seen, timing.seen.cell, timing.seen.trace
    assert cell
    is_work, rows = cell.ticks.doing(Activity.OTHER), np.flatnonzero(seen.costs.is_call)
    recorded_us, later_us = (
        timing.in_steps_us(each, is_work) for each in (timing.recorded_rows, timing.ordinary_rows)
    )
    sites = trace.stays.at(scopes.middle_ns(trace, rows))
    found: dict[object, _Line] = defaultdict(_Line)
    for site in np.flatnonzero(recorded_us * later_us).tolist():
        its = rows[sites == site]
        names = frozenset(trace.names[each] for each in np.unique(trace.slices.name[its]))
        line = found[names or cell.sites.location(site).source]
        line.recorded_us += recorded_us[site]
        line.later_us += later_us[site]
        line.operators += len(its) / len(trace.steps)
        inputs = np.setdiff1d(trace.slices.inputs[its], NONE)
        line.shapes |= {trace.inputs[each].shapes for each in inputs}
    return found
