"""Rules about how the steps' time changes over the cell."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from profmagic._analysis.findings.cell.costs import LEAST_NS, WASTE, Costs
from profmagic._analysis.findings.evidence import in_torch, place_of_site, ran_no_operator
from profmagic._analysis.history import History
from profmagic._analysis.whole_cell import recorded_steps
from profmagic._trace.ledger import Activity
from profmagic._trace.model import NONE, Floats, Ints, Mask
from profmagic._trace.notes import Note

_PARTS = 5
_LEAST_ROWS = 3  # In each part.
_LEAST_FACTOR = 1.5
_LEAST_TURNS = 10
_LEAST_SLOW_FIRST_STEP_NS = 1_000_000_000
_MOST_OVERHEAD_NS = 50_000  # That recording adds to one event.


def slowing_down(costs: Costs) -> Iterator[Note]:
    history, ticks = costs.cell.host_history, costs.cell.ticks
    if not (parts := _parts(history)):
        return
    on_the_host_ns, least_ns = _levels_ns(history, parts), costs.savings.awaited_step_ns
    level_ns = np.maximum(on_the_host_ns, least_ns)
    if not level_ns[-1] >= _LEAST_FACTOR * level_ns[0] > 0:
        return
    is_work = history.in_steps & ticks.doing(Activity.OTHER)
    for detour in costs.seen.detours:  # Unless it has become part of every step.
        is_work &= ~detour.ticks | np.isin(parts[-1], detour.rows).all()

    def in_rows(chosen: Ints) -> Mask:
        return is_work & ticks.during(history.start_ns[chosen], history.end_ns[chosen])

    early_ns, late_ns = (
        ticks.by_site_ns(in_rows(part)) / history.count[part].sum()
        for part in (parts[0], parts[-1])
    )
    added_ns = np.maximum(late_ns - early_ns, 0)
    time_ns = _added_ns(history, parts, level_ns, least_ns)
    if not _is_the_programs(
        on_the_host_ns, early_ns, late_ns, costs.seen.core_wait_ns < time_ns / 2
    ):
        return
    blamed = in_rows(np.concatenate(parts[1:])) & ticks.on(late_ns >= _LEAST_FACTOR * early_ns)
    if cost := costs.of(time_ns, blamed, WASTE, costs.savings.of_added_time(time_ns, blamed)):
        goes_on = level_ns[-1] - level_ns[-2] > 0.15 * np.ptp(level_ns)
        few = max(len(parts[0]) // 4, _LEAST_ROWS)
        first, last = parts[0][:few], parts[-1][-few:]
        yield Note(
            "slowing-down",
            "by-degrees" if goes_on else "at-once",
            cost=cost,
            saving_us=costs.per_step_us(cost),
            place=costs.place(added_ns),
            first_us=np.median(history.mean_ns[first]) / 1000,
            first_step=int(np.median(history.number[first])),
            last_us=np.median(history.mean_ns[last]) / 1000,
            last_step=int(np.median(history.number[last])),
        )


def _parts(history: History) -> list[Ints]:
    """The rows that ran undisturbed, in equal parts; none if they are too few to compare."""
    rows = np.flatnonzero(~history.is_disturbed & (history.number > 0))
    return np.array_split(rows, _PARTS) if len(rows) >= _PARTS * _LEAST_ROWS else []


def _levels_ns(history: History, parts: list[Ints]) -> Floats:
    """Other processes only ever add time, so the quicker steps of a part say most about it."""
    work_ns = _work_ns(history)
    return np.array([np.quantile(work_ns[part], 0.25) for part in parts])


def _work_ns(history: History) -> Floats:
    """Of each row's mean step. The wait for data comes in bursts, so it is left out."""
    return history.work_ns / history.count


def _added_ns(history: History, parts: list[Ints], level_ns: Floats, least_ns: float) -> float:
    """Beyond the pace at the very start, by a line through the parts' levels."""
    work_ns, last = _work_ns(history), parts[-1][-_LEAST_ROWS:]
    start_ns = max(work_ns[1 : parts[0][-1] + 1].min(), least_ns)
    steps = [0, *(history.number[part[len(part) // 4]] for part in parts), history.steps]
    line_ns = [start_ns, *level_ns, max(work_ns[last].min(), level_ns[-1])]
    return float(((np.interp(history.number, steps, line_ns) - start_ns) * history.count).sum())


def _is_the_programs(level_ns: Floats, early_ns: Floats, late_ns: Floats, had_cores: bool) -> bool:
    """A machine that gets busy slows the steps too, but at once and on all lines alike."""
    rises = np.sort(np.diff(level_ns)) / np.ptp(level_ns)
    is_steady, is_gradual = rises[0] >= 0.04, rises[0] >= -0.1 and rises[-2] >= 0.15
    lead = _lead(early_ns, late_ns)
    return bool(
        (is_steady and (had_cores or level_ns[-1] >= 3 * level_ns[0]))
        or (is_gradual and lead >= 2.5)
        or (had_cores and lead >= 5)
    )


def _lead(early_ns: Floats, late_ns: Floats) -> float:
    """How many times more the lines that added most have grown than the other lines."""
    added_ns = np.maximum(late_ns - early_ns, 0)
    has_grown = added_ns >= added_ns.max(initial=0) / 3
    if early_ns[~has_grown].sum() <= 0.2 * early_ns.sum():
        return 1
    grown = late_ns[has_grown].sum() / max(early_ns[has_grown].sum(), 1)
    return float(grown / max(late_ns[~has_grown].sum() / early_ns[~has_grown].sum(), 1))


def slow_first_step(costs: Costs) -> Iterator[Note]:
    history, ticks, seen = costs.cell.host_history, costs.cell.ticks, costs.seen
    if not len(history) or not seen.is_stepped or 0 in seen.trace.steps.number:
        return
    is_step = history.in_steps | ticks.doing(Activity.COMPILING)
    is_step &= (ticks.time_ns >= history.start_ns[0]) & (ticks.time_ns < history.end_ns[-1])
    for detour in seen.detours:
        is_step &= ~detour.ticks
    is_first = is_step & (ticks.time_ns < history.end_ns[0])
    first_ns, whole_ns = is_first.sum() * ticks.every_ns, is_step.sum() * ticks.every_ns
    if first_ns >= max(whole_ns / 2, _LEAST_SLOW_FIRST_STEP_NS):
        compiling_ns = (is_first & ticks.doing(Activity.COMPILING)).sum() * ticks.every_ns
        yield Note(
            "slow-first-step",
            place=costs.place(ticks.by_site_ns(is_first)),
            first_us=first_ns / 1000,
            whole_us=whole_ns / 1000,
            compiling_us=compiling_ns / 1000 or None,
        )


def steps_not_typical(costs: Costs) -> Iterator[Note]:
    history, seen, wanted = costs.cell.history, costs.seen, len(costs.seen.trace.steps)
    is_recorded = history.rows_of(recorded_steps(costs.cell, seen.trace))
    work_ns = _work_ns(history)
    if not is_recorded.any() or not (parts := _parts(history)):
        return
    # The typical step is one of those in which the cell spends its time.
    level_ns = np.sort(_levels_ns(history, parts))
    typical_ns = level_ns[np.searchsorted(np.cumsum(level_ns), level_ns.sum() / 2)]
    recorded_ns = float(np.median(work_ns[is_recorded]))
    if typical_ns > recorded_ns:
        beyond_ns = (np.maximum(level_ns - recorded_ns, 0).mean()) * history.steps
        differs = typical_ns >= _LEAST_FACTOR * recorded_ns
    else:
        overhead_ns = _MOST_OVERHEAD_NS * len(seen.trace.slices) / wanted
        least_ns = work_ns[is_recorded].min() - overhead_ns
        beyond_ns, differs = (least_ns - typical_ns) * wanted, least_ns >= 3 * typical_ns
    if not differs or beyond_ns < LEAST_NS + seen.core_wait_ns:
        return
    rows = np.concatenate(parts)
    distance_ns = np.convolve(np.abs(work_ns[rows] - typical_ns), np.ones(wanted), "valid")
    first = history.number[rows[np.argmin(distance_ns) if len(rows) >= wanted else 0]]
    yield Note(
        "steps-not-typical",
        recorded=seen.trace.steps.number.tolist(),
        recorded_us=recorded_ns / 1000,
        typical_us=typical_ns / 1000,
        record=f"{first}:{first + wanted}",
    )


def no_steps(costs: Costs) -> Iterator[Note]:
    """JAX has no models or optimizers, so its loops are seen only at the cell's top level."""
    cell, trace, sites = costs.cell, costs.seen.trace, costs.cell.sites
    run = trace.run
    if len(cell.history) or in_torch(trace) or ran_no_operator(trace) or not run:
        return
    if run.options.get("step_on") != "auto" or "short-run" in (each.id for each in run.findings):
        return
    # A loop's line runs once more than its body, to find that it has ended.
    turns = np.array([(each.calls or 0) - each.entries for each in sites.all], np.int64)
    total_ns = sites.with_contents(sites.column("self_ns"))
    is_main = (sites.column("is_loop") > 0) & (sites.caller != NONE) & (total_ns >= cell.own_ns / 2)
    if (turns * is_main).max(initial=0) >= _LEAST_TURNS:
        site = int(np.argmax(turns * is_main))
        yield Note(
            "no-steps",
            place=place_of_site(sites, site),
            turns=turns[site],
            loop_us=total_ns[site] / 1000,
            cell_us=cell.own_ns / 1000,
        )
