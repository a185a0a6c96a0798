"""The host's and the device's time by phase of a step. Work has the phase of its launch."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from profmagic._analysis.lines import causes, device_share_unknown, launched_work, sums_by
from profmagic._analysis.operators import counted_operators
from profmagic._analysis.tables import Groups, Table
from profmagic._trace import scopes
from profmagic._trace.intervals import Intervals
from profmagic._trace.meanings import WorkKind
from profmagic._trace.model import DEVICE_WORK, NONE, Flag, Ints, Kind, Trace
from profmagic._trace.passes import backward_passes, closures

NAMES = ("data", "forward", "backward", "optimizer", "other")
# Each instant goes to the first that claims it. A closure runs its passes inside the optimizer.
_CLAIMS = ("data", "backward", "forward", "optimizer")


class Phases:
    def __init__(self, trace: Trace) -> None:
        """The trace has steps."""
        self._trace, slices = trace, trace.slices
        stepping = Intervals.of(slices, slices.flagged(Flag.OPTIMIZER))
        self._spans = {
            "data": Intervals.of(slices, slices.flagged(Flag.DATA_LOADING)),
            "backward": backward_passes(slices),
            "optimizer": stepping.without(closures(slices)),
        }
        self._spans["forward"] = self._forward()

    @property
    def are_known(self) -> bool:
        """Not if most work is in graphs or compiled code outside them, which can hold any."""
        trace, slices = self._trace, self._trace.slices
        work = np.flatnonzero(slices.of_kind(*DEVICE_WORK))
        graphs = work[slices.flagged(Flag.GRAPH)[work]]
        unplaced = graphs[self.of(causes(trace, graphs)) == NAMES.index("other")]
        is_hidden = slices.duration_ns[unplaced].sum() > slices.duration_ns[work].sum() / 2
        compiled = Intervals.of(slices, trace.doing(WorkKind.COMPILED))
        for each in self._spans.values():
            compiled = compiled.without(each)
        edges_ns = trace.steps.start_ns, trace.steps.end_ns
        is_hidden |= compiled.within(*edges_ns).sum() > np.diff(edges_ns, axis=0).sum() / 2
        return self._spans["forward"].total_ns > 0 and not is_hidden

    def of(self, rows: Ints) -> Ints:
        """For the host's slices: their places in NAMES, or NONE outside the steps."""
        time_ns = scopes.middle_ns(self._trace, rows)
        inside = [self._spans[each].within(time_ns, time_ns + 1) > 0 for each in _CLAIMS]
        found = np.select(inside, list(map(NAMES.index, _CLAIMS)), NAMES.index("other"))
        return np.where((rows == NONE) | (self._trace.step_rows(rows) == NONE), NONE, found)

    @cached_property
    def table(self) -> Table:
        trace, steps = self._trace, self._trace.steps
        if not self.are_known:
            return {"phase": np.empty(0, object), "host_us": np.empty(0), "device_us": np.empty(0)}
        claimed = Intervals.of(trace.slices, trace.slices.flagged(Flag.COMPILING))
        before_ns, host_ns = claimed.within(steps.start_ns, steps.end_ns).sum(), {}
        for name in _CLAIMS:
            claimed = claimed | self._spans[name]
            claimed_ns = claimed.within(steps.start_ns, steps.end_ns).sum()
            host_ns[name], before_ns = claimed_ns - before_ns, claimed_ns
        host_ns["other"] = (steps.end_ns - steps.start_ns).sum() - before_ns
        cause, work_ns = launched_work(trace)
        phase = self.of(cause)
        return {
            "phase": np.array(NAMES, object),
            "host_us": np.array([host_ns[each] for each in NAMES]) / 1000,
            "device_us": sums_by(phase, work_ns, len(NAMES)) / 1000 + device_share_unknown(trace),
        }

    def _forward(self) -> Intervals:
        """The modules' calls, and the operators that autograd noted, such as the loss."""
        trace, slices = self._trace, self._trace.slices
        is_free = counted_operators(trace) & ~slices.flagged(Flag.BACKWARD | Flag.DATA_LOADING)
        is_free &= self._spans["optimizer"].within(slices.start_ns, slices.end_ns) == 0
        is_product = trace.doing(WorkKind.MATMUL, WorkKind.CONVOLUTION, WorkKind.ATTENTION)
        has_backward = self._spans["backward"].total_ns > 0
        is_noted = slices.flagged(Flag.BUILDS_GRAPH) & is_free
        is_noted[slices.forward[slices.forward != NONE]] = True
        if (modules := slices.kind == Kind.MODULE).any():
            # A call of `model.forward` is no module's call, and without gradients is not noted.
            is_noted |= is_product & is_free & (not has_backward)
            return Intervals.of(slices, modules | is_noted)
        if not trace.framework or not has_backward:
            return Intervals.of(slices, modules)
        # Without modules, all that lies between those operators and the products of one pass.
        rows = np.flatnonzero(is_noted | (is_product & is_free))
        rows = rows[np.argsort(slices.start_ns[rows], kind="stable")]
        start_ns, ended = slices.start_ns[rows], self._spans["backward"] | self._spans["data"]
        passes = Groups.by(np.searchsorted(ended.end_ns, start_ns), trace.steps.at(start_ns))
        end_ns = np.zeros(len(passes.first), np.int64)
        np.maximum.at(end_ns, passes.of_row, slices.end_ns[rows])
        return Intervals.covering(start_ns[passes.first], end_ns)
