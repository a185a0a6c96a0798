"""How much slower the machine itself was in one run than in another.

Operators that both ran on the same shapes are the control. They show the machine's speed in the
recorded steps, and the lines that both ran show how that changed in the steps that are compared.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from profmagic._analysis.comparison import conditions
from profmagic._analysis.comparison.timing import UNMEASURED, Timing
from profmagic._analysis.digest import Digest
from profmagic._analysis.tables import records
from profmagic._trace.ledger import Activity

# A few large operators can also be quicker through a setting, such as the number of threads.
_MOST_BEYOND_THE_OTHERS = 0.2
# Two threads that share a core, and its caches, may each run half as fast.
_MOST_FROM_SHARING = 2


def drifts(a: Timing, b: Timing) -> list[float]:
    """B's slowness over A's, by each way that there is to tell. Empty unless both are runs of
    ours under the same conditions: between others, the machine may be the very question."""
    if not conditions.are_alike(a.seen, b.seen):
        return []
    waits = [conditions.core_wait_share(each.seen) for each in (a, b)]
    is_busy = max(waits) >= conditions.BUSY_SHARE
    is_cold = a.is_timed_once or b.is_timed_once
    control = _of_operators(a.seen, b.seen, takes_all=is_busy or is_cold)
    found = [] if control is None else [control * _since_the_window(a, b)]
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


def _since_the_window(a: Timing, b: Timing) -> float:
    """By the middle line, since one that grows or stalls says nothing about the machine."""
    if not a.is_unrecorded or not (a.seen.cell and b.seen.cell) or a.seen.ranks_by_device_time:
        return 1
    first, second = _lines(a), _lines(b)
    both = np.array([(*first[key], *second[key]) for key in first if key in second])
    if not len(both):
        return 1
    a_recorded, a_later, b_recorded, b_later = both.T
    ratios = b_later / b_recorded * a_recorded / a_later
    order = np.argsort(ratios)
    below = np.cumsum(np.minimum(a_recorded, b_recorded)[order])
    return float(ratios[order][np.searchsorted(below, below[-1] / 2)])


def _lines(timing: Timing) -> dict[str, list[float]]:
    """Each one's time in a recorded step and in a compared one."""
    cell = timing.seen.cell
    assert cell
    is_work = cell.ticks.doing(Activity.OTHER)
    times_us = [timing.in_steps_us(rows, is_work) for rows in (timing.recorded_rows, timing.rows)]
    found: dict[str, list[float]] = defaultdict(lambda: [0, 0])
    for site in np.flatnonzero(times_us[0] * times_us[1]).tolist():
        for at, each in enumerate(times_us):
            found[cell.sites.location(site).source][at] += each[site]
    return found
