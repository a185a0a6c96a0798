"""An evaluation loop that leaves gradients on, beside steps that train.

The recorded steps do not hold it, so this goes by the code, and only where that leaves no doubt.
"""

from __future__ import annotations

import re
from itertools import pairwise, takewhile

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings.evidence import WARNING_SHARE, place_of_site
from profmagic._analysis.findings.mistakes import code
from profmagic._analysis.sites import Sites
from profmagic._trace.model import Flag
from profmagic._trace.notes import Note

_TO_EVALUATION = re.compile(r"([\w.]+)\.eval\(\)")
# A decorator may turn gradients off under any name.
_MAY_TURN_THEM_OFF = rf"{code.TURNS_GRADIENTS_OFF}|requires_grad|freeze|^\s*@"


def with_gradients(seen: Digest) -> Note | None:
    if seen.cell is None or not seen.trace.slices.flagged(Flag.BACKWARD).any():
        return None
    if code.mentions(seen, "set_grad_enabled"):  # It lasts beyond the function that calls it.
        return None
    sites = seen.cell.sites
    total_ns = sites.with_callees(sites.column("self_ns"))
    calls = [
        call
        for site in range(len(sites))
        if (switch := _TO_EVALUATION.match(sites.location(site).source))
        and code.mentions(seen, rf"\b{re.escape(switch[1])}\.train\(")
        for call in _calls_after(sites, site, switch[1])
    ]
    spent_ns = total_ns[list(set(calls))].sum()
    if spent_ns <= WARNING_SHARE * seen.cell.own_ns:
        return None
    return Note(
        "needless-gradients",
        "evaluation",
        place=place_of_site(sites, max(calls, key=lambda call: total_ns[call])),
        spent_us=spent_ns / 1000,
        share=spent_ns / seen.cell.own_ns,
    )


def _calls_after(sites: Sites, switch: int, model: str) -> list[int]:
    """The calls of a model in a loop after `model.eval()`, if nothing there needs gradients and
    nothing on the way there turns them off."""
    at, name = sites.all[switch], re.escape(model)
    if _may_be_off(sites, switch):
        return []
    function = sites.functions[at.function]
    rest = function.text[at.line - function.first_line :]
    lines = list(takewhile(lambda line: not code.has(line, rf"\b{name}\.train\("), rest))
    # What is yielded, or passed to a step, may be differentiated elsewhere.
    if any(code.has(line, rf"{code.DIFFERENTIATES}|\byield\b|\.step\(") for line in lines):
        return []
    return [
        site
        for site, each in enumerate(sites.all)
        if (each.caller, each.function) == (at.caller, at.function)
        and at.line < each.line < at.line + len(lines)
        and code.has(sites.location(site).source, rf"(?<![\w.]){name}\(")
        and sites.around(site)[1:] != sites.around(switch)[1:]
    ]


def _may_be_off(sites: Sites, site: int) -> bool:
    """Whether gradients may have been turned off on the way, as a library does for a callback."""
    chain = sites.chain(site)
    functions = [sites.functions[sites.all[each].function] for each in chain]
    if any(code.has(line, _MAY_TURN_THEM_OFF) for each in functions for line in each.text):
        return True
    return not all(
        code.has(caller.source, rf"\b{re.escape(str(called.function).split('.')[-1])}\(")
        for caller, called in pairwise(map(sites.location, chain))
    )
