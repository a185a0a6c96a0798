"""Rules about the user's own Python."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from profmagic._analysis import plain_python
from profmagic._analysis.findings import recording, savings
from profmagic._analysis.findings.cell.costs import LEAST_NS, WORK, Costs
from profmagic._analysis.findings.evidence import ran_no_operator
from profmagic._trace.ledger import Activity
from profmagic._trace.notes import Note

_COMPREHENSION = re.compile(r"^.+\bfor\b.*\bin\b")
_LEAST_CALLS = 3  # A line that calls a library once or twice is set-up.
_NOTABLE_ESTIMATED_SHARE = 0.1


def python_bound(costs: Costs) -> Iterator[Note]:
    cell, seen, sites, ticks = costs.cell, costs.seen, costs.cell.sites, costs.cell.ticks
    # TensorFlow's operators are not recorded, and would pass for Python.
    if not len(sites) or (
        seen.trace.run and any(each.id == "no-operators" for each in seen.trace.run.findings)
    ):
        return
    has_framework = not ran_no_operator(seen.trace) or seen.is_stepped
    is_hot, is_comprehension = plain_python.in_hot_loops(cell), sites.matching(_COMPREHENSION)
    is_plain = plain_python.without_framework(seen.trace, cell) | (not has_framework)
    is_repeated = (sites.column("entries") >= _LEAST_CALLS) | is_comprehension
    is_own = ~ticks.doing(Activity.DATA, Activity.COMPILING, Activity.RECORDING) & ~cell.importing
    share = plain_python.share_in(cell, is_own) * (is_hot | (is_plain & is_repeated))
    own_ns = sites.column("self_ns") * share
    busy_ns = np.maximum(own_ns - sites.column("idle_ns") * share, 0)

    # Scattered trifles are no one thing to change, so only the costliest statement counts.
    statement = sites.outermost(~cell.history.holds_steps)
    by_statement_ns = sites.sums(statement, busy_ns)
    busy_ns *= statement == np.argmax(by_statement_ns)
    blamed = is_own & ticks.on(busy_ns > 0)
    # What the cell waited for a core, its busy lines waited.
    time_ns = min(busy_ns.sum() / costs.share_with_a_core, own_ns[busy_ns > 0].sum())
    if time_ns <= 0:
        return
    saving = costs.savings.in_every_step(time_ns, blamed, savings.of_sites(seen, busy_ns > 0))
    if not (cost := costs.of(time_ns, blamed, WORK, saving)):
        return
    site = sites.explaining(busy_ns)
    yield Note(
        "python-bound",
        cost=cost,
        saving_us=costs.in_a_mean_step_us(cost),
        place=costs.place(busy_ns),
        runs=sites.all[site].calls,
        is_loop=is_hot[site] or is_comprehension[site],
        has_operators=has_framework
        and is_hot[site]
        and seen.by_site["operator_us"][site] > 0
        and not is_plain[site],
        has_framework=has_framework,
    )
    if not has_framework and seen.trace.is_noted("no-operators"):  # The reader suspects a fault.
        yield recording.only_lines(cell)


def lines_incomplete(costs: Costs) -> Iterator[Note]:
    cell = costs.cell
    estimated_ns = cell.sites.column("estimated_ns").astype(np.float64)
    if estimated_ns.sum() >= max(_NOTABLE_ESTIMATED_SHARE * cell.own_ns, LEAST_NS):
        place, estimated_us = costs.place(estimated_ns), estimated_ns.sum() / 1000
        yield Note("lines-incomplete", "estimated", place=place, estimated_us=estimated_us)
    if not cell.ledger.follows_functions:
        yield Note("lines-incomplete", "functions")
