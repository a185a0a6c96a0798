"""The analyses of one trace, each worked out once and only when asked for."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from profmagic._analysis import (
    kernels,
    kinds,
    lines,
    memory,
    modules,
    operators,
    sorts,
    source,
    steps,
)
from profmagic._analysis.detours import Detour, detours
from profmagic._analysis.named_scopes import scope_table
from profmagic._analysis.phases import Phases
from profmagic._analysis.replay import Outcome, Replay, outcomes
from profmagic._analysis.steps import StepTime
from profmagic._analysis.tables import Table
from profmagic._analysis.whole_cell import WholeCell, recorded_steps
from profmagic._errors import ProfileError
from profmagic._trace.editing import cut_to
from profmagic._trace.extents import untimed_steps
from profmagic._trace.holdings import holdings
from profmagic._trace.model import Holdings, Ints, Trace
from profmagic._trace.nesting import outermost


class Digest:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace

    @property
    def is_stepped(self) -> bool:
        run = self.trace.run
        return len(self.trace.steps) > 0 and not (run and run.step_signal == "cell")

    @cached_property
    def as_steps(self) -> Trace:
        """The trace, with its whole span as one step if it has none."""
        return steps.as_one_step(self.trace)

    @cached_property
    def _as_the_hosts_steps(self) -> Trace:
        return self.trace if len(self.trace.steps) else steps.until_the_host_ends(self.as_steps)

    @cached_property
    def of_steps_alone(self) -> Digest:
        """An opened file may hold more than its steps."""
        trace = self.trace
        return self if trace.run or not len(trace.steps) else Digest(cut_to(trace, trace.steps))

    @cached_property
    def of_timed_steps(self) -> Digest | None:
        """Only the steps in which all device work has its times. None if there is no such step."""
        is_untimed = untimed_steps(self.as_steps)
        if not is_untimed.any():
            return self
        steps = self.as_steps.steps.take(np.flatnonzero(~is_untimed))
        return Digest(cut_to(self.trace, steps)) if len(steps) else None

    @cached_property
    def step_of_slice(self) -> Ints:
        """Rows of `breakdown`."""
        return self.as_steps.step_rows()

    @cached_property
    def steps(self) -> Table:
        return steps.step_table(self.trace)

    @cached_property
    def breakdown(self) -> Table:
        """The steps, or the whole trace as one step if it has none."""
        return self.steps if len(self.trace.steps) else steps.step_table(self.as_steps)

    @cached_property
    def step_time(self) -> StepTime:
        return steps.step_time(self.trace, self.steps)

    @cached_property
    def costs(self) -> operators.Costs:
        return operators.costs(self.trace)

    @cached_property
    def outermost_operator(self) -> Ints:
        """For each slice: the operator around it that the program itself called, or NONE."""
        return outermost(self.trace.slices.parent, operators.counted_operators(self.trace))

    @cached_property
    def operators(self) -> Table:
        return operators.operator_table(self.trace, self.costs, by_shape=False)

    @cached_property
    def operators_by_shape(self) -> Table:
        return operators.operator_table(self.trace, self.costs, by_shape=True)

    @cached_property
    def kernels(self) -> Table:
        return kernels.kernel_table(self.trace, self.category)

    @cached_property
    def kernels_by_shape(self) -> Table:
        return kernels.kernel_table(self.trace, self.category, by_shape=True)

    @cached_property
    def category(self) -> Ints:
        """For each slice."""
        return kinds.categories(self.trace)

    @cached_property
    def kinds(self) -> Table:
        return kinds.kind_table(self.trace, self.costs, self.category)

    @cached_property
    def utilisation(self) -> float | None:
        steps_us = float(self.breakdown["duration_us"].sum())
        return kinds.utilisation(self.trace, self.category, self.step_of_slice, steps_us)

    @cached_property
    def phases(self) -> Phases:
        return Phases(self._as_the_hosts_steps)

    @cached_property
    def replay(self) -> Replay | ProfileError:
        """Or why there is none."""
        if (timed := self.of_timed_steps or self) is not self:
            return timed.replay
        cell, trace = self.cell, self._as_the_hosts_steps
        history = cell.history if cell and len(recorded_steps(cell, trace)) else None
        pace = history.pace if history else None
        workers_us = None
        if cell and cell.workers and (pace or not self.is_stepped):
            workers_us = cell.workers.least_ns / 1000 / (cell.history.steps if pace else 1)
        try:
            return Replay(
                trace,
                self.breakdown,
                self.costs,
                self.category,
                history,
                workers_us,
                self.is_stepped,
            )
        except ProfileError as refusal:
            return refusal.with_traceback(None)

    @property
    def has_unknown_limits(self) -> bool:
        """Whether a loader's workers, or a rank with other work, could set the pace after a fix."""
        workers = self.cell and self.cell.workers
        return bool(workers and not workers.is_known) or self.trace.is_noted("straggler")

    @cached_property
    def outcomes(self) -> list[Outcome]:
        return outcomes(self.replay) if isinstance(self.replay, Replay) else []

    @property
    def ranks_by_device_time(self) -> bool:
        """Not if the device waits for the host for longer than it computes."""
        waited_us, busy_us = (np.nansum(self.breakdown[k]) for k in ("host_wait_us", "compute_us"))
        return len(self.kernels["name"]) > 0 and not waited_us > busy_us

    @cached_property
    def curves(self) -> list[memory.Curve]:
        return memory.curves(self.trace)

    @cached_property
    def peak_bytes(self) -> dict[str, int]:
        return memory.peak_bytes(self.trace, self.curves)

    @cached_property
    def holdings(self) -> Holdings:
        trace = self.trace
        if trace.holdings is not None:
            return trace.holdings
        return holdings(trace, np.zeros(len(trace.memory), np.int8), [[]])

    @cached_property
    def at_peak(self) -> dict[str, Table]:
        """By device."""
        return {
            curve.device: memory.live_at_peak(self.trace, self.holdings, curve)
            for curve in self.curves
        }

    @cached_property
    def at_peak_by_innermost_line(self) -> dict[str, Table]:
        sites = self.cell.sites if self.cell else None
        return {
            curve.device: memory.live_at_peak(self.trace, self.holdings, curve, sites)
            for curve in self.curves
        }

    @cached_property
    def lines(self) -> Table:
        return lines.line_table(self.trace, next(iter(self.curves), None))

    @cached_property
    def cell(self) -> WholeCell | None:
        """None for a file from elsewhere, and for a run without a ledger."""
        return WholeCell(self.trace.ledger) if self.trace.ledger else None

    @property
    def core_wait_ns(self) -> float:
        """How long the cell waited for a core, as far as the system tells."""
        run, ledger = self.trace.run, self.trace.ledger
        return (run.core_wait_share or 0) * ledger.wall_ns if run and ledger else 0

    @cached_property
    def detours(self) -> list[Detour]:
        return detours(self.cell, self.core_wait_ns) if self.cell else []

    @cached_property
    def by_site(self) -> Table:
        """What each of the ledger's sites caused in the window."""
        return source.site_table(self.trace, self.cell, next(iter(self.curves), None))

    @cached_property
    def source(self) -> Table:
        return source.source_table(self.cell, self.by_site)

    @cached_property
    def modules(self) -> Table:
        if any(each.scope for each in self.trace.inputs):
            return scope_table(self.trace)
        return modules.module_table(self.trace, self.module_calls)

    @cached_property
    def module_calls(self) -> Table:
        return modules.call_table(self.trace, next(iter(self.curves), None))

    @cached_property
    def sorts(self) -> sorts.Sorts:
        return sorts.sorts(self.trace, self.costs)
