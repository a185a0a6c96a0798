"""The rule about waiting for data, judged on the whole cell."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from profmagic._analysis.findings.cell.costs import WASTE, WORK, Costs
from profmagic._analysis.findings.evidence import main_name
from profmagic._analysis.replay import Change
from profmagic._analysis.workers import LONGEST_HANDOVER_NS
from profmagic._trace.ledger import Activity, Loader
from profmagic._trace.model import NONE, Flag, Floats
from profmagic._trace.notes import Note

_MANY_WORKERS = 8
# Collating a batch, or taking a finished one from a worker, can take this long. Beside a small
# model, that is a large share of the step and still no fault.
_LONGEST_COLLATING_NS = 3_000_000
_LONGEST_COLLATING_A_SAMPLE_NS = 60_000  # For large batches.
_QUICK_BATCHES = 0.6
_MOST_OF_THE_WAIT, _NOTABLY_OUTSIDE = 0.6, 0.1


def input_bound(costs: Costs) -> Iterator[Note]:
    cell, ticks, trace = costs.cell, costs.cell.ticks, costs.seen.trace
    loader = max(cell.history.loaders, key=lambda each: each.wait_ns, default=None)
    # Workers have to start once, whatever the user does.
    start_ns = sum(_first_start_ns(costs, each) for each in cell.history.loaders)
    waited_ns = max(cell.time_ns(Activity.DATA) - start_ns, 0)
    if sum(each.wait_ns for each in cell.history.loaders) < waited_ns / 2:
        loader = None  # It is mostly a generator's, or a function's.
    blamed = ticks.doing(Activity.DATA) & costs.repeating
    workers = loader.workers if loader else None
    starts_ns = _starts_ns(loader) if loader else 0
    restarts = loader is not None and starts_ns >= loader.wait_ns / 2 > 0
    is_quick = not restarts and _is_quick(costs, loader, waited_ns)
    bar = _QUICK_BATCHES if is_quick else WASTE if workers else WORK
    fixed_ns = starts_ns * (1 - 1 / loader.passes) if loader and restarts else waited_ns
    saving = costs.savings.in_every_step(min(fixed_ns, waited_ns), blamed, Change(data=0))
    if not (cost := costs.of(waited_ns, blamed, bar, saving)):
        return
    by_site_ns = ticks.by_site_ns(blamed)
    place = costs.place(by_site_ns)
    if loader and restarts:
        yield Note(
            "input-bound",
            "restarts",
            cost=cost,
            saving_us=costs.per_step_us(cost),
            place=place,
            passes=loader.passes,
            start_us=loader.first_wait_ns / loader.passes / 1000,
        )
        return
    pace, cores = cell.history.pace, cell.ledger.cores or _MANY_WORKERS
    is_in_steps = pace and pace.data_us * cell.history.steps >= cost.part_us / 2
    saved_share = float(saving.part_us * 1000 / waited_ns)  # A device may have work meanwhile.
    is_outside = blamed & ~cell.history.in_steps
    outside_us = min(is_outside.sum() * ticks.every_ns / 1000, cost.part_us) if pace else 0
    yield Note(
        "input-bound",
        "cell",
        outside_us=outside_us if outside_us >= _NOTABLY_OUTSIDE * cost.part_us else None,
        is_mostly_outside=bool(pace and not is_in_steps),
        cost=cost,
        saving_us=pace.data_us * saved_share if pace and is_in_steps else costs.per_step_us(cost),
        place=place,
        slice_name=main_name(trace, np.flatnonzero(trace.slices.flagged(Flag.DATA_LOADING))),
        wait_us=pace.data_us if pace and is_in_steps else None,
        step_us=pace and pace.step_us,
        workers=workers,
        more_workers=workers is not None and workers < min(cores, _MANY_WORKERS),
        cores=cores,
        is_quick=is_quick,
        is_one_line=_is_one_line_of_the_data_set(costs, loader, by_site_ns),
    )


def _is_quick(costs: Costs, loader: Loader | None, waited_ns: float) -> bool:
    history = costs.cell.history
    batch_ns, rows = waited_ns / max(history.steps, 1), 0.0
    if loader:
        batch_ns = loader.wait_ns / max(loader.batches, 1)
        rows = (history.samples or 0) / max(loader.batches, 1)
    longest_ns = LONGEST_HANDOVER_NS if loader and loader.workers else _LONGEST_COLLATING_NS
    return batch_ns * costs.share_with_a_core < max(
        longest_ns, rows * _LONGEST_COLLATING_A_SAMPLE_NS
    )


def _is_one_line_of_the_data_set(costs: Costs, loader: Loader | None, by_site_ns: Floats) -> bool:
    sites = costs.cell.sites
    if loader is None or (site := sites.explaining(by_site_ns)) == NONE:
        return False
    is_most = sites.with_callees(by_site_ns)[site] >= _MOST_OF_THE_WAIT * by_site_ns.sum()
    return bool(is_most and loader.site in sites.chain(site)[:-1])


def _first_start_ns(costs: Costs, loader: Loader) -> float:
    if not loader.workers or not loader.passes:
        return 0
    mean_ns = loader.first_wait_ns / loader.passes
    cell, ticks = costs.cell, costs.cell.ticks
    waits_ns = ticks.time_ns[ticks.doing(Activity.DATA) & (ticks.site == loader.site)]
    if not loader.are_persistent or not len(waits_ns):
        return mean_ns
    # Only the first pass starts them, so it waits far longer than the others.
    end_ns = cell.host_history.end_ns
    until_ns = end_ns[end_ns > waits_ns[0]].min(initial=cell.ledger.wall_ns)
    until_a_step_ns = (waits_ns < until_ns).sum() * ticks.every_ns
    return float(np.clip(until_a_step_ns, mean_ns, loader.first_wait_ns))


def _starts_ns(loader: Loader) -> float:
    """The wait for workers that start anew in each pass. A first batch must be made in any case."""
    if not loader.workers or loader.are_persistent or loader.passes < 2:
        return 0
    return loader.first_wait_ns - loader.passes * (loader.making_ns or 0)
