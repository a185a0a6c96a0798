"""Without a device, a change is plain arithmetic."""

from __future__ import annotations

import numpy as np

from profmagic._analysis.operators import Costs
from profmagic._analysis.replay.change import Change
from profmagic._trace import scopes
from profmagic._trace.intervals import Intervals
from profmagic._trace.model import NONE, Flag, Kind, Trace


class CpuReplay:
    def __init__(self, trace: Trace, costs: Costs) -> None:
        slices = trace.slices
        self._count, self._steps = len(slices), trace.steps
        self.syncs = np.empty(0, np.int64)
        self._loading = Intervals.of(slices, slices.flagged(Flag.DATA_LOADING))
        self._compiling = Intervals.of(slices, slices.flagged(Flag.COMPILING))
        is_beside, is_in_a_step = scopes.beside_the_program(trace), trace.step_rows() != NONE
        is_counted = self._loading.within(slices.start_ns, slices.end_ns) < slices.duration_ns
        self._rows = np.flatnonzero(costs.is_call & is_in_a_step & (is_counted | is_beside))
        goes_on = is_beside & slices.of_kind(Kind.OTHER) & (slices.operation != NONE)
        computing = Intervals.of(slices, self._rows) | Intervals.of(slices, goes_on)
        beside = Intervals.of(slices, is_beside & (costs.is_call | goes_on))
        # These hold the host up.
        self._operators = computing.without(self._loading | self._compiling).without(
            scopes.while_lines_go_on(trace, beside)
        )
        self._collectives = np.flatnonzero(slices.flagged(Flag.COMMUNICATION))
        self._exchanging = Intervals.of(slices, self._collectives).without(
            computing | self._loading | self._compiling
        )
        spans = trace.steps.start_ns, trace.steps.end_ns
        alone_ns = self._operators.within(*spans).sum()
        busy_ns = (self._operators | beside.without(self._compiling)).within(*spans).sum()
        host_ns = (spans[1] - spans[0] - self._compiling.within(*spans)).sum() - alone_ns
        self._overlap = (busy_ns - alone_ns) / max(min(busy_ns, host_ns), 1)
        # What lies in an operator counts with it, and operators on several threads share the time.
        own_ns = costs.self_ns[self._rows]
        most = np.inf if goes_on.any() else 1  # They went on in a thread pool.
        self._own_ns = own_ns * min(busy_ns / max(own_ns.sum(), 1), most)
        self._rest_ns = busy_ns - self._own_ns.sum()

    def step_ns(self, change: Change) -> float:
        edges_ns = np.concatenate([self._steps.start_ns, self._steps.end_ns])
        left_out = self._compiling | self._operators | self._exchanging
        start_ns, end_ns = change.host_clock(self._loading, left_out, edges_ns).reshape(2, -1)
        factors = change.factors(self._count)
        computing_ns = self._own_ns @ factors[self._rows] + self._rest_ns
        both_ns = (end_ns - start_ns).sum(), computing_ns * change.left_of(self._operators)
        step_ns = sum(both_ns) - (1 - (1 - change.overlap) * (1 - self._overlap)) * min(both_ns)
        if len(self._collectives):
            exchanging_ns = self._exchanging.within(self._steps.start_ns, self._steps.end_ns).sum()
            factor = max(factors[self._collectives], key=lambda each: abs(each - 1))
            step_ns += exchanging_ns * factor * change.left_of(self._exchanging)
        return float(step_ns / len(self._steps))

    def waited_ns(self, change: Change, spans: Intervals) -> float:
        """There is no device to wait for."""
        return 0
