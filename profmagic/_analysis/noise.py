"""Whether noise could explain the difference between two recordings' step times."""

from __future__ import annotations

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.tables import records
from profmagic._trace.model import Floats

BUSY_SHARE = 0.15
"""A process that waited for a core this much of the time shared its machine."""

COSTLY_OPTIONS = ("shapes", "memory", "stack")

_LEAST_STEPS = 3
# Two runs differ by more than the steps within each do, as the machine's load and clocks drift.
_MARGIN_ON_A_DEVICE, _MARGIN_ON_A_CPU = 1.05, 1.1
_MARGIN_FOR_THE_SAME_OPERATORS, _MARGIN_FOR_THE_SAME_CELL = 1.2, 1.6
_MARGIN_FOR_FEW_STEPS = 1.5
_LEAST_COLD_START_US, _MARGIN_FOR_A_COLD_START = 50_000, 2.5
_LEAST_AGREEMENT = 0.7


def doubt(
    slow: Digest, quick: Digest, slow_us: Floats, quick_us: Floats, ratio: float
) -> str | None:
    """Why `ratio`, which is at least 1, is no verdict; None if it is one."""
    on_device = bool(slow.trace.accelerators and quick.trace.accelerators)
    margin = _MARGIN_ON_A_DEVICE if on_device else _MARGIN_ON_A_CPU
    if ratio < margin:
        return "that is within the usual noise between two runs"
    same_operators = _work(slow) == _work(quick)
    same_cell = same_operators and _code(slow) == _code(quick)
    if same_cell and core_wait_share(slow) >= BUSY_SHARE:
        return "they are the same cell with the same operators, and the machine was busy"
    if min(len(slow_us), len(quick_us)) < _LEAST_STEPS:
        is_large = slow_us.min() - quick_us.max() >= _LEAST_COLD_START_US
        clear = (
            is_large and ratio >= _MARGIN_FOR_A_COLD_START
            if same_cell
            else ratio >= _MARGIN_FOR_FEW_STEPS
        )
        return None if clear else "there are too few steps to tell that from noise or a cold start"
    if same_operators and not on_device:
        margin = _MARGIN_FOR_THE_SAME_CELL if same_cell else _MARGIN_FOR_THE_SAME_OPERATORS
    if ratio < margin:
        return "they ran the same operators on the same shapes, and a CPU's speed varies that much"
    recorded_us = [each.breakdown["duration_us"].min(initial=np.inf) for each in (slow, quick)]
    if same_operators and recorded_us[0] < recorded_us[1] and _cost_alike(slow, quick):
        return "the recorded steps moved the other way"
    agreement = np.searchsorted(np.sort(quick_us), slow_us).mean() / len(quick_us)
    # Noise only ever adds time, so the quickest steps must differ too.
    floors_differ = np.quantile(slow_us, 0.1) >= np.quantile(quick_us, 0.1) * margin
    return None if floors_differ and agreement >= _LEAST_AGREEMENT else "their step times overlap"


def core_wait_share(digest: Digest) -> float:
    return (digest.trace.run and digest.trace.run.core_wait_share) or 0


def _cost_alike(first: Digest, second: Digest) -> bool:
    """Whether recording them added about the same."""
    runs = first.trace.run, second.trace.run
    switches = [run and [run.options.get(each) for each in COSTLY_OPTIONS] for run in runs]
    return switches[0] == switches[1]


def _work(digest: Digest) -> object:
    steps = max(len(digest.trace.steps), 1)
    rows = (
        row
        for table in (digest.operators_by_shape, digest.kernels_by_shape)
        for row in records(table, "name", "shapes", "dtypes", "calls")
    )
    return {(row["name"], row["shapes"], row["dtypes"], row["calls"] / steps) for row in rows}


def _code(digest: Digest) -> object:
    run = digest.trace.run
    return run and (run.cell_source, run.versions), digest.trace.accelerators
