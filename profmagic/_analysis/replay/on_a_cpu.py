"""Without a device, a change is plain arithmetic."""

from __future__ import annotations

import numpy as np

from profmagic._analysis.operators import Costs
from profmagic._analysis.replay.change import Change
from profmagic._trace.intervals import Intervals
from profmagic._trace.model import NONE, Flag, Trace


class CpuReplay:
    def __init__(self, trace: Trace, costs: Costs) -> None:
        slices = trace.slices
        self._count, self._steps = len(slices), trace.steps
        self.syncs = np.empty(0, np.int64)
        self._loading = Intervals.of(slices, slices.flagged(Flag.DATA_LOADING))
        self._compiling = Intervals.of(slices, slices.flagged(Flag.COMPILING))
        is_counted = costs.is_call & (trace.step_rows() != NONE)
        is_counted &= self._loading.within(slices.start_ns, slices.end_ns) < slices.duration_ns
        self._rows = np.flatnonzero(is_counted)
        self._computing = Intervals.of(slices, self._rows)
        # What lies in an operator counts with it, and operators on several threads share the time.
        own_ns = costs.self_ns[self._rows]
        outside = self._loading | self._compiling
        spans = trace.steps.start_ns, trace.steps.end_ns
        busy_ns = ((self._computing | outside).within(*spans) - outside.within(*spans)).sum()
        self._own_ns = own_ns * min(busy_ns / max(own_ns.sum(), 1), 1)
        self._rest_ns = busy_ns - self._own_ns.sum()

    def step_ns(self, change: Change) -> float:
        edges_ns = np.concatenate([self._steps.start_ns, self._steps.end_ns])
        operators = self._computing.without(self._loading | self._compiling)
        clock_ns = change.host_clock(self._loading, self._compiling | operators, edges_ns)
        start_ns, end_ns = clock_ns.reshape(2, -1)
        computing_ns = self._own_ns @ change.factors(self._count)[self._rows] + self._rest_ns
        computing_ns *= change.left_of(operators)
        both_ns = (end_ns - start_ns).sum(), computing_ns
        return float((sum(both_ns) - change.overlap * min(both_ns)) / len(self._steps))

    def waited_ns(self, change: Change, spans: Intervals) -> float:
        """There is no device to wait for."""
        return 0
