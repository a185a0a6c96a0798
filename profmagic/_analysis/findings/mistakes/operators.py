"""What these rules ask of operators: their shapes, their nesting and what they cost."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings import savings
from profmagic._analysis.findings.evidence import Share, in_steps
from profmagic._analysis.tables import Groups
from profmagic._trace import scopes
from profmagic._trace.intervals import Intervals
from profmagic._trace.meanings import Meaning
from profmagic._trace.model import NONE, Flag, Floats, Ints, Mask, Trace
from profmagic._trace.nesting import nearest_of

Shapes = list[list[int]]

# An optimizer's step is not among these: under Lightning, it holds the forward pass.
NOT_FORWARD = Flag.BACKWARD | Flag.DATA_LOADING | Flag.COMPILING


def called_by_the_program(seen: Digest) -> Ints:
    """The steps' outermost operators."""
    around = seen.outermost_operator
    return in_steps(seen, np.flatnonzero(around == np.arange(len(around))))


def forward_products(seen: Digest) -> Ints:
    """The forward passes' matrix products, convolutions and attention that have shapes, by time."""
    trace, slices = seen.trace, seen.trace.slices
    found = trace.meaning_is(lambda meaning: meaning.first_operand is not None)
    found &= seen.costs.is_call & (slices.inputs != NONE) & ~slices.flagged(NOT_FORWARD)
    # One may be carried out as others, which are not the model's.
    rows = np.flatnonzero(found)
    rows = in_steps(seen, rows[nearest_of(slices.parent, found, slices.parent[rows]) == NONE])
    return rows[np.argsort(slices.start_ns[rows], kind="stable")]


def from_shapes(trace: Trace, rows: Ints, read: Callable[[Meaning, Shapes], int]) -> Ints:
    """A number for each slice, from its operands' shapes; NONE where they are not as expected."""
    slices = trace.slices
    groups = Groups.by(slices.name[rows], slices.inputs[rows])
    found = np.full(len(groups.first), NONE)
    for group, row in enumerate(rows[groups.first].tolist()):
        meaning = trace.meaning(trace.names[slices.name[row]])
        if slices.inputs[row] != NONE:
            with suppress(ArithmeticError, LookupError, TypeError, ValueError):
                shapes = json.loads(trace.inputs[slices.inputs[row]].shapes)
                found[group] = read(meaning, shapes[meaning.first_operand :])
    return found[groups.of_row]


def on_their_lines(seen: Digest, rows: Ints) -> Intervals:
    """The steps' time on the user's lines that ran these slices. Without a ledger, all of it."""
    trace, steps = seen.trace, seen.as_steps.steps
    edges_ns = np.unique(np.concatenate([trace.stays.since_ns, steps.start_ns, steps.end_ns]))
    start_ns, end_ns = edges_ns[:-1], edges_ns[1:]
    sites = trace.stays.at(scopes.middle_ns(trace, rows))
    kept = np.isin(trace.stays.at(start_ns), sites) & (steps.at(start_ns) != NONE)
    return Intervals.covering(start_ns[kept], end_ns[kept])


def us_outside(these: Intervals, those: Intervals) -> float:
    return ((these | those).total_ns - those.total_ns) / 1000


def cost_ns(seen: Digest, rows: Ints) -> Ints:
    """With all inside them: on an accelerator their kernels' time, and else their own."""
    trace = seen.trace
    return (seen.costs.device_ns if trace.accelerators else trace.slices.duration_ns)[rows]


def saved(seen: Digest, rows: Ints, shares: Floats, with_calls: bool = False) -> Share:
    """If these shares of the operators' work went, and `with_calls` of the host's time in them."""
    change = savings.of_launches(seen, rows, 1 - shares)
    if with_calls and len(rows) and seen.trace.accelerators:
        change |= savings.of_spans(seen, rows, 1 - float(shares.mean()))
    return savings.saved(seen, (cost_ns(seen, rows) * shares).sum() / 1000, change)


def around(seen: Digest, rows: Ints) -> Mask:
    """For each slice: whether it is the outermost operator around any of these."""
    found = np.zeros(len(seen.trace.slices) + 1, bool)
    found[seen.outermost_operator[rows]] = True
    return found[:-1]
