"""Reads a run's ledger, and checks that its parts fit each other."""

from __future__ import annotations

import msgspec

from profmagic._readers.limits import Unreadable
from profmagic._readers.unpack import Source, Text
from profmagic._trace.ledger import NO_SITE, Ledger


def read(source: Source) -> Ledger:
    try:
        ledger = msgspec.json.decode(b"".join(Text(source)), type=Ledger)
        _check(ledger)
    except (msgspec.DecodeError, ValueError) as error:
        raise Unreadable(f"is damaged ({error}), so only the recorded steps are known.") from None
    return ledger


def _check(ledger: Ledger) -> None:
    ticks, steps = ledger.ticks, ledger.steps
    for row, site in enumerate(ledger.sites):
        if not (NO_SITE <= site.caller < row and 0 <= site.function < len(ledger.functions)):
            raise ValueError("a line has no caller or function")
    named = {*ticks.sites, *(steps.sites if steps else ())}
    named |= {each.site for each in ledger.loaders} | {each.site for each in ledger.compilations}
    if not all(NO_SITE <= each < len(ledger.sites) for each in named):
        raise ValueError("a line is missing")
    if ticks.every_ns < 1 or len(ticks.sites) != len(ticks.activities):
        raise ValueError("its ticks do not match")
    if (
        max([sum(ledger.activity_ns.values()), *(each.time_ns for each in ledger.load)])
        > ledger.wall_ns
    ):
        raise ValueError("a time is longer than the cell")
    if steps and not (steps.rows and all(row.count > 0 for row in steps.rows)):
        raise ValueError("a row holds no step")
