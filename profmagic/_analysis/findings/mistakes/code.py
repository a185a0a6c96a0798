"""What the user's own code says, so that advice fits it and chance does not raise an alarm."""

from __future__ import annotations

import re
from itertools import takewhile

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings.evidence import Place, place_of, place_of_site
from profmagic._trace import scopes
from profmagic._trace.context import source_lines
from profmagic._trace.model import NONE, Ints, Kind

DIFFERENTIATES = r"backward\b|\bgrad\("
TURNS_GRADIENTS_OFF = r"no_grad|inference_mode|set_grad_enabled"

_NEARLY_ALL = 0.9
_INSIDE_A_MODEL = re.compile(r"\.(forward|call|__call__)$")
_TRANSFORMERS_CLASS = re.compile(r"LMHeadModel$|For(CausalLM|ConditionalGeneration|Seq2SeqLM)$")


def mentions(seen: Digest, pattern: str) -> bool:
    """Whether the cell, or a function of the user's that ran, has this outside its comments."""
    run = seen.trace.run
    texts = [source_lines(run.cell_source or "")] if run else []
    texts += [each.text for each in seen.cell.ledger.functions] if seen.cell else []
    return any(has(line, pattern) for text in texts for line in text)


def line_with(seen: Digest, pattern: str) -> Place | None:
    """The first statement that ran and has this."""
    if seen.cell is None:
        return None
    sites = seen.cell.sites
    found = np.flatnonzero(sites.matching(re.compile(rf"^[^#]*({pattern})")))
    return place_of_site(sites, int(found[0])) if len(found) else None


def has(line: str, pattern: str) -> bool:
    return re.search(pattern, line.partition("#")[0]) is not None


def runs_a_transformers_decoder(seen: Digest) -> bool:
    trace, slices = seen.trace, seen.trace.slices
    classes = set(slices.operation[slices.kind == Kind.MODULE].tolist()) - {NONE}
    return any(_TRANSFORMERS_CLASS.search(trace.names[each]) for each in classes)


def calls_leading_to(seen: Digest, rows: Ints) -> list[int]:
    """The sites behind most of these slices' time, outermost first, down to the model's call."""
    if seen.cell is None:
        return []
    trace, sites = seen.trace, seen.cell.sites
    innermost = trace.stays.at(scopes.middle_ns(trace, rows))
    chain = sites.chain(sites.explaining(sites.sums(innermost, trace.slices.duration_ns[rows])))
    return list(
        takewhile(
            lambda site: not _INSIDE_A_MODEL.search(sites.location(site).function or ""), chain
        )
    )


def place_of_call(seen: Digest, rows: Ints) -> Place:
    """Like `place_of`, for a mistake that lies in how a model is called and not inside it."""
    chain = calls_leading_to(seen, rows)
    return (
        place_of_site(seen.cell.sites, chain[-1])
        if seen.cell and chain
        else place_of(seen.trace, rows)
    )


def place_around(seen: Digest, rows: Ints) -> Place:
    """For a mistake that a whole function shares: the innermost call in a step that leads to
    nearly all of these slices, or else the step's statement that leads to most."""
    if seen.cell is None or not (chain := calls_leading_to(seen, rows)):
        return place_of(seen.trace, rows)
    sites = seen.cell.sites
    reached = sites.with_callees(
        sites.sums(seen.trace.stays.at(scopes.middle_ns(seen.trace, rows)))
    )
    site, *inner = [each for each in chain if not seen.cell.history.holds_steps[each]] or chain[-1:]
    whole = [each for each in inner if reached[each] >= _NEARLY_ALL * reached[chain[0]]]
    return place_of_site(sites, whole[-1] if whole else site)
