"""Rules about time that goes on something other than the ordinary steps."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from profmagic._analysis.detours import MOST_OCCASIONAL_SHARE, Detour
from profmagic._analysis.findings import savings
from profmagic._analysis.findings.cell.costs import WORK, Costs
from profmagic._analysis.findings.evidence import Cost, Place, place_of_site
from profmagic._trace.ledger import Activity
from profmagic._trace.model import NONE
from profmagic._trace.notes import Note

_MOST_FINDINGS = 3
_LARGE_CHORE = 0.5  # Where a step is a whole epoch, an evaluation in each is usual.
_LARGE_ROLLOUTS = 0.65  # They are part of the job, and often take as long as learning from them.
_LEAST_OWN_TURNS = 1000
_LARGE_SET_UP_NS = 10_000_000_000  # People expect to wait for a model or a data set.

_ROLLOUTS = re.compile(r"rollout|envs?\.step")
# The user's names choose the advice. The first that matches counts.
_PURPOSES = {
    "cleaning": re.compile(r"gc\.collect|empty_cache"),
    "logging": re.compile(r"(\b|_)log(ger|ging|_\w+)?(\.\w+)?\(|plot|plt\.|savefig|writer\."),
    "saving": re.compile(r"save|checkpoint|ckpt|dump"),
    "evaluation": re.compile(r"eval|valid|(\b|_)(val|test)(\b|_)|estimate_loss"),
    "rollouts": _ROLLOUTS,
}
_CHORE = re.compile(
    r"(torch\.save|\.save_pretrained|save_checkpoint|gc\.collect|plt\.(show|savefig)"
    r"|\b(evaluate|validate|estimate_loss))\("
)
_TRAINERS = {
    "transformers": re.compile(r"\.train\((resume.*)?\)"),
    "lightning": re.compile(r"trainer.*\.fit\("),
    "keras": re.compile(r"\.fit\("),
}


class _Account(NamedTuple):
    """What there is to tell of a detour."""

    detour: Detour
    cost: Cost
    when: str  # "before", "between" or "after" the steps.
    place: Place
    statement: Place | None  # Around that, if it is another line.
    purpose: str | None
    trainer: str | None


def stalls(costs: Costs) -> Iterator[Note]:
    history, has_true_steps = costs.cell.host_history, costs.cell.host_history is costs.cell.history
    for each in _accounts(costs, in_steps=True):
        rows = np.unique(np.minimum(each.detour.rows, len(history) - 1))
        numbers = history.number[rows].tolist() if history.count[rows].max() == 1 else []
        example = next((number for number in numbers if number), None)
        yield Note(
            "stalls",
            cost=each.cost,
            saving_us=costs.per_step_us(each.cost),
            place=each.place,
            statement=each.statement,
            purpose=each.purpose,
            trainer=each.trainer,
            steps=numbers or None,
            usual_us=history.usual_ns / 1000 if has_true_steps else None,
            record=example and f"{example}:{example + 1}",
        )


def chores(costs: Costs) -> Iterator[Note]:
    """Saving or evaluating in every step makes no step stand out."""
    cell, sites, ticks = costs.cell, costs.cell.sites, costs.cell.ticks
    is_chore = sites.matching(_CHORE) & cell.history.in_the_loop & ~cell.history.holds_steps
    is_chore &= sites.column("entries") > MOST_OCCASIONAL_SHARE * cell.history.steps
    if not cell.history.loops or not is_chore.any():
        return
    in_steps = cell.host_history.in_steps
    statement = int(np.argmax(sites.with_contents(ticks.by_site_ns(in_steps)) * is_chore))
    its_sites = sites.and_contents(sites.mask([statement]) & is_chore)
    blamed = in_steps & ticks.on(its_sites)
    no_rows, by_site_ns = np.empty(0, np.int64), ticks.by_site_ns(blamed)
    detour = Detour(blamed, by_site_ns, statement, Activity.OTHER, no_rows, True)
    change = savings.of_sites(costs.seen, its_sites)
    saving = costs.savings.in_every_step(detour.time_ns, blamed, change)
    if cost := costs.of(detour.time_ns, blamed, _LARGE_CHORE, saving):
        account = _account(costs, detour, cost, "between")
        yield Note(
            "stalls",
            "every-step",
            cost=cost,
            saving_us=costs.in_a_mean_step_us(cost),
            place=account.place,
            statement=account.statement,
            purpose=account.purpose,
            trainer=account.trainer,
            times=sites.all[statement].entries,
            steps=cell.history.steps,
        )


def time_outside_steps(costs: Costs) -> Iterator[Note]:
    for each in _accounts(costs, in_steps=False):
        yield Note(
            "time-outside-steps",
            cost=each.cost,
            saving_us=0,
            place=each.place,
            statement=each.statement,
            purpose=each.purpose,
            trainer=each.trainer,
            when=each.when,
            times=len(each.detour.rows) if each.detour.recurs else None,
        )


def _accounts(costs: Costs, in_steps: bool) -> Iterator[_Account]:
    ends = {0: "before", len(costs.cell.host_history): "after"}
    for detour in costs.seen.detours[:_MOST_FINDINGS]:
        when = "between" if detour.recurs else ends.get(int(detour.rows[0]), "between")
        # Step 0 may reach back over set-up.
        if (detour.is_in_steps and when == "between") != in_steps:
            continue
        if when == "after" and _was_stopped(costs):  # It is the rest of the last iteration.
            continue
        time_ns = costs.savings.added_ns(detour)
        saving = costs.savings.of_added_time(time_ns, detour.ticks)
        large_once_ns = [_LARGE_SET_UP_NS] if when == "before" and _is_calls(costs, detour) else []
        if not (cost := costs.of(time_ns, detour.ticks, WORK, saving, *large_once_ns)):
            continue
        account = _account(costs, detour, cost, when)
        if account.purpose == "rollouts":
            cost = costs.of(time_ns, detour.ticks, _LARGE_ROLLOUTS, saving, *large_once_ns) or cost
        yield account._replace(cost=cost)


def _was_stopped(costs: Costs) -> bool:
    run = costs.seen.trace.run
    return bool(run and run.options.get("stop")) and not any(
        each.id in ("short-run", "not-stopped") for each in (run.findings if run else ())
    )


def _is_calls(costs: Costs, detour: Detour) -> bool:
    """Whether it is mostly a few calls, and not a long loop of the user's own."""
    is_repeated = costs.cell.sites.column("entries") >= _LEAST_OWN_TURNS
    is_repeated &= ~costs.cell.history.in_the_loop
    return bool(detour.by_site_ns[is_repeated].sum() < detour.time_ns / 2)


def _account(costs: Costs, detour: Detour, cost: Cost, when: str) -> _Account:
    cell, sites = costs.cell, costs.cell.sites
    # An evaluation is not explained by a line of the model, which the steps run too.
    function = sites.column("function")
    in_steps = cell.ticks.by_site_ns(cell.host_history.in_steps & ~detour.ticks)
    is_shared = np.isin(function, function[(in_steps > 0) & ~cell.history.holds_steps])
    is_shared &= ~np.isin(function, function[cell.history.holds_steps])
    is_shared[sites.around(detour.statement)] = False
    is_known = detour.statement != NONE or detour.activity != Activity.OTHER
    site = sites.explaining(detour.by_site_ns, is_shared if is_known else None)

    around = sites.around(site)
    own = [each for each in around if not cell.history.holds_steps[each]]
    text = " ".join(f"{each.function} {each.source}" for each in map(sites.location, own)).lower()
    named = detour.activity.name.lower() if detour.activity != Activity.OTHER else None
    # The costliest line of a rollout may be the policy's, which says nothing of it.
    inside = sites.and_contents(sites.mask([detour.statement]))
    rolls_out = "rollouts" if (inside & sites.matching(_ROLLOUTS)).any() else None
    callers = [each for each in around if each in cell.history.loops]
    call = sites.location(callers[0]).source.lower() if callers else ""
    place, statement = place_of_site(sites, site), place_of_site(sites, detour.statement)
    # By text, since a lambda is another function on the same line.
    is_elsewhere = statement.where and (
        not place.where or statement.where.source != place.where.source
    )
    return _Account(
        detour,
        cost,
        when,
        place,
        statement if is_elsewhere else None,
        named or _first_match(_PURPOSES, text) or rolls_out,
        _first_match(_TRAINERS, call),
    )


def _first_match(patterns: dict[str, re.Pattern[str]], text: str) -> str | None:
    return next((name for name, pattern in patterns.items() if pattern.search(text)), None)
