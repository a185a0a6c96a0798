"""The rule about code that is compiled again and again."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from profmagic._analysis.findings.cell.costs import WASTE, Costs
from profmagic._trace import wording
from profmagic._trace.ledger import Activity, Compilation
from profmagic._trace.notes import Note

# A second shape, an evaluation and a short last batch each compile once more, and that is all.
_LEAST_LATER_STEPS = 4
_LEAST_REPEATS_WITHOUT_STEPS = 7  # Set-up may compile an initialiser for each layer.

# What changes, by the compiler's reason. The first that matches counts.
_CHANGES = {"shape": r"size mismatch|\.size\(\)", "number": r"^(?!len\()\S+ == -?\d"}


def recompiling(costs: Costs) -> Iterator[Note]:
    cell, ticks = costs.cell, costs.cell.ticks
    by_function: dict[tuple[str | None, int], list[Compilation]] = defaultdict(list)
    for each in cell.ledger.compilations:
        by_function[each.name, each.site].append(each)
    repeats = [group[1:] for group in by_function.values() if _keeps_compiling(costs, group[1:])]
    if not repeats:
        return
    again = sorted((each for group in repeats for each in group), key=lambda each: each.start_ns)
    site, start_ns, duration_ns = np.array(
        [(each.site, each.start_ns, each.duration_ns) for each in again], np.int64
    ).T
    # The ledger lists only so many. Those that came later are repeats too.
    listed_until_ns = max(each.start_ns + each.duration_ns for each in cell.ledger.compilations)
    is_unlisted = ticks.doing(Activity.COMPILING) & (ticks.time_ns > listed_until_ns)
    blamed = ticks.during(start_ns, np.maximum.accumulate(start_ns + duration_ns)) | is_unlisted
    time_ns = duration_ns.sum() + is_unlisted.sum() * ticks.every_ns
    time_ns = min(time_ns, cell.time_ns(Activity.COMPILING))
    if not (cost := costs.of(time_ns, blamed, WASTE, costs.savings.of_added_time(time_ns, blamed))):
        return
    main = max(repeats, key=lambda group: sum(each.duration_ns for each in group))
    reason = next((each.reason for each in reversed(main) if each.reason), None)
    yield Note(
        "recompiling",
        cost=cost,
        saving_us=costs.per_step_us(cost),
        place=costs.place(cell.sites.sums(site, duration_ns)),
        name=main[0].name,
        times=len(main) + 1,
        is_at_least=is_unlisted.any(),
        others=len(repeats) - 1,
        reason=reason and wording.clipped(" ".join(reason.split()), 200).rstrip("."),
        changes=next((key for key in _CHANGES if re.search(_CHANGES[key], reason or "")), None),
        framework=main[0].framework,
    )


def _keeps_compiling(costs: Costs, repeats: list[Compilation]) -> bool:
    history = costs.cell.host_history
    if not len(history):
        return len(repeats) >= _LEAST_REPEATS_WITHOUT_STEPS
    rows = np.searchsorted(history.end_ns, [each.start_ns for each in repeats], side="right")
    rows = rows[rows < len(history)]
    numbers, counts = np.unique(rows, return_counts=True)
    later = np.minimum(counts, history.count[numbers] - (numbers == 0))
    return bool(later.sum() >= _LEAST_LATER_STEPS)
