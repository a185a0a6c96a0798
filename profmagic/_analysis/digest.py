"""The analyses of one trace, each worked out once and only when asked for."""

from __future__ import annotations

from functools import cached_property

from profmagic._analysis import kernels, memory, operators, sorts, steps
from profmagic._analysis.steps import StepTime
from profmagic._analysis.tables import Table
from profmagic._trace.model import Trace


class Digest:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace

    @cached_property
    def steps(self) -> Table:
        return steps.step_table(self.trace)

    @cached_property
    def breakdown(self) -> Table:
        """The steps, or the whole trace as one step if it has none."""
        return (
            self.steps if len(self.trace.steps) else steps.step_table(steps.as_one_step(self.trace))
        )

    @cached_property
    def step_time(self) -> StepTime:
        return steps.step_time(self.trace, self.steps)

    @cached_property
    def costs(self) -> operators.Costs:
        return operators.costs(self.trace)

    @cached_property
    def operators(self) -> Table:
        return operators.operator_table(self.trace, self.costs, by_shape=False)

    @cached_property
    def operators_by_shape(self) -> Table:
        return operators.operator_table(self.trace, self.costs, by_shape=True)

    @cached_property
    def kernels(self) -> Table:
        return kernels.kernel_table(self.trace)

    @cached_property
    def kernels_by_shape(self) -> Table:
        return kernels.kernel_table(self.trace, by_shape=True)

    @cached_property
    def curves(self) -> list[memory.Curve]:
        return memory.curves(self.trace)

    @cached_property
    def sorts(self) -> sorts.Sorts:
        return sorts.sorts(self.trace, self.costs)
