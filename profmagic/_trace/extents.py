"""When each step's time begins and ends.

A device runs behind its host, so a step lasts from the previous step's completion to its own:
the later of its end on the host and the end of the work that it launched.
"""

from __future__ import annotations

import numpy as np

from profmagic._trace.intervals import Intervals
from profmagic._trace.model import (
    DEVICE_WORK,
    NONE,
    ON_DEVICE,
    Flag,
    Ints,
    Kind,
    Mask,
    Slices,
    Trace,
    is_any_of,
)

_LONGEST_LAUNCH_DELAY_NS = 500_000  # Work that starts later than this was in a queue.


def untimed_steps(trace: Trace) -> Mask:
    """For each step: whether some of its device work is missing, or has no true times."""
    return np.isin(np.arange(len(trace.steps)), trace.step_rows(trace.untimed))


def extents_ns(trace: Trace) -> tuple[Ints, Ints]:
    slices, steps = trace.slices, trace.steps
    rows = np.flatnonzero(slices.of_kind(*ON_DEVICE))
    step, end_ns = trace.step_rows(rows), steps.end_ns.copy()
    is_own = (step != NONE) & is_any_of(slices.kind[rows], DEVICE_WORK)
    np.maximum.at(end_ns, step[is_own], slices.end_ns[rows[is_own]])
    end_ns = np.maximum.accumulate(end_ns)
    begin_ns = np.maximum(steps.start_ns, np.append(0, end_ns)[:-1])
    # For these, the completion of the step before is not in the trace.
    opens = np.append(True, (np.diff(steps.number) != 1) | untimed_steps(trace)[:-1])
    for at in np.flatnonzero(opens[: len(steps)]):
        if len(own := rows[is_own & (step == at)]):
            begin_ns[at] = max(begin_ns[at], _free_ns(slices, own, rows[step == NONE]))
    return begin_ns, end_ns


def _free_ns(slices: Slices, own: Ints, of_no_step: Ints) -> int:
    """When the device had done the work that came before a step's `own`."""
    lane = np.bincount(slices.lane[own]).argmax()
    main = own[slices.lane[own] == lane]
    # A copy can take a while to start even on an idle device, so the first kernel must be late too.
    first = np.append(main[:1], main[slices.kind[main] == Kind.KERNEL][:1])
    asked_ns, start_ns = slices.end_ns[slices.launch[first]], slices.start_ns[first]
    waited_ns = start_ns - asked_ns - Intervals.of(slices, own).within(asked_ns, start_ns)
    is_late = waited_ns > np.maximum((start_ns - asked_ns) / 2, _LONGEST_LAUNCH_DELAY_NS)
    if np.all(is_late & (slices.launch[first] != NONE)):
        return int(start_ns[0])
    is_ahead = (slices.lane[of_no_step] == lane) & is_any_of(slices.kind[of_no_step], DEVICE_WORK)
    is_ahead |= slices.flagged(Flag.EARLIER)[of_no_step]
    earlier = of_no_step[is_ahead & (slices.start_ns[of_no_step] < start_ns[0])]
    return min(int(slices.end_ns[earlier].max(initial=0)), int(start_ns[0]))
