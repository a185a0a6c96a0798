"""Slices grouped into sorts: those that are alike in everything but their times."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from profmagic._analysis.kernels import launch_delays_us, owners
from profmagic._analysis.operators import Costs, signatures
from profmagic._analysis.tables import Groups
from profmagic._trace.model import DEVICE_WORK, NONE, Floats, Ints, Trace

SUMS = ("calls", "total_ns", "self_ns", "self_device_ns", "device_ns", "delay_ns", "delays")


@dataclass(frozen=True)
class Sorts:
    groups: Groups
    signature: Ints  # For each slice, into `shapes`.
    shapes: list[tuple[str, str | None]]
    owner: Ints  # For each slice; see kernels.owners.
    # What each slice adds to the tables.
    calls: Ints
    total_ns: Ints
    self_ns: Ints
    self_device_ns: Ints
    device_ns: Ints
    delay_ns: Floats  # From a kernel's launch to its start.
    delays: Ints  # 1 where that is known.

    def sums(self, rows: Ints) -> dict[str, Floats]:
        """By sort, over the given slices."""
        some = Groups(self.groups.first, self.groups.of_row[rows])
        return {name: some.sum(getattr(self, name)[rows]) for name in SUMS}


def sorts(trace: Trace, costs: Costs) -> Sorts:
    slices = trace.slices
    signature, shapes = signatures(trace)
    is_work = slices.of_kind(*DEVICE_WORK)
    owner = np.where(is_work, owners(trace, np.arange(len(slices))), NONE)
    counts = (costs.is_call | is_work).astype(np.int8)
    keys = (slices.name, slices.kind, slices.flags, counts, signature, slices.config, owner)
    delay_us = launch_delays_us(trace, np.arange(len(slices)))
    return Sorts(
        Groups.by(*keys, costs.is_untimed),
        signature,
        shapes,
        owner,
        counts,
        slices.duration_ns,
        costs.self_ns,
        costs.self_device_ns,
        costs.device_ns,
        np.nan_to_num(delay_us) * 1000,
        (~np.isnan(delay_us)).astype(np.int8),
    )
