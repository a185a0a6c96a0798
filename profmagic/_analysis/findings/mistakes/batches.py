"""The rule about a data set that goes through the model a few samples at a time."""

from __future__ import annotations

import numpy as np

from profmagic._analysis import flops
from profmagic._analysis.digest import Digest
from profmagic._analysis.findings import savings
from profmagic._analysis.findings.evidence import Scale, has_a_loader, main_name
from profmagic._analysis.findings.mistakes import code, loops, operators
from profmagic._analysis.findings.mistakes.operators import Shapes
from profmagic._analysis.replay import Change
from profmagic._trace import scopes
from profmagic._trace.intervals import Intervals
from profmagic._trace.meanings import Meaning, WorkKind
from profmagic._trace.model import NONE, Flag, Ints, Kind
from profmagic._trace.notes import Note

_LARGEST_SMALL_BATCH = 4
_BETTER_BATCH = 64
_LEAST_STEPS = 50  # In the cell. With fewer there is hardly one better batch to fill.
_LEAST_OPERATOR_SHARE = 0.2
_LEAST_SHARED_SHARE = 0.5
# With more arithmetic than this for each operator, one image or sequence is work enough.
_MOST_FLOPS_ON_A_CPU = 1e6
_MOST_FLOPS_ON_AN_ACCELERATOR = 1e8


def small_batch(seen: Digest) -> Note | None:
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    if not seen.is_stepped or (seen.cell and seen.cell.history.steps < _LEAST_STEPS):
        return None
    products = operators.forward_products(seen)
    if (batch := _small_batch_size(seen, products)) is None:
        return None
    called = operators.called_by_the_program(seen)
    shared = _shared_by_a_batch(seen, called)
    if shared < _LEAST_SHARED_SHARE or _operator_share(seen, called) < _LEAST_OPERATOR_SHARE:
        return None
    has_loader = has_a_loader(trace)
    loop = loops.loop_around(seen, products)
    # In a rollout, or in sampling, each input follows from the last output.
    if loop and loops.needs_the_turn_before(loop.node):
        return None
    if not (has_loader or (loop and loops.takes_items(loop.node))):
        return None
    setting = code.line_with(seen, rf"batch_size\s*=\s*{batch}\b") if has_loader else None
    gone_us = scale.total_us * shared * (1 - batch / _BETTER_BATCH)
    left = max(1 - gone_us / max(scale.total_us - np.nansum(seen.breakdown["data_us"]), 1), 0)
    change = Change(host=left) | savings.of_work(np.arange(len(slices)), left)
    return Note(
        "small-batch",
        saving=savings.saved(seen, gone_us, change),
        place=setting or (loop.place if loop else code.place_of_call(seen, products)),
        slice_name=main_name(trace, products),
        batch=batch,
        better=_BETTER_BATCH,
        calls=scale.count(len(called)),
        has_loader=has_loader,
        trains=slices.flagged(Flag.BACKWARD).any(),
    )


def _shared_by_a_batch(seen: Digest, called: Ints) -> float:
    """The share of a step that a larger batch could do once for all its samples.

    Samples must be loaded whatever the batch, and a line without operators has another cause.
    """
    trace = seen.trace
    share = 1 - Scale(seen).share(float(np.nansum(seen.breakdown["data_us"])))
    if seen.cell is None:
        return share
    # By the whole cell, since recording slows a line with operators more than one without.
    sites, stays = seen.cell.sites, trace.stays
    working = sites.mask(stays.at(scopes.middle_ns(trace, called)))
    in_a_step = working | sites.mask(stays.site[trace.steps.at(stays.since_ns) != NONE])
    self_ns = sites.column("self_ns")
    return min(share, float(self_ns[working].sum() / max(self_ns[in_a_step].sum(), 1)))


def _operator_share(seen: Digest, called: Ints) -> float:
    """Of the step as it runs unrecorded, where that is known."""
    slices, scale = seen.trace.slices, Scale(seen)
    called = called[~slices.flagged(Flag.DATA_LOADING)[called]]
    computing = Intervals.of(slices, called) | Intervals.of(slices, slices.kind == Kind.KERNEL)
    spent = scale.of(computing.total_ns / 1000)
    usual_us = seen.cell.history.usual_ns / 1000 if seen.cell else 0
    return max(spent.fraction, spent.part_us / usual_us if usual_us else 0)


def _small_batch_size(seen: Digest, products: Ints) -> int | None:
    """None if the batch is not small, or if a larger one would not be cheaper for each sample."""
    trace = seen.trace
    # As the program passed them, since a layer flattens its input before it multiplies.
    layers = seen.outermost_operator[products]
    sizes = operators.from_shapes(trace, layers, lambda _, shapes: [*shapes[0][:-1], 1][0])
    if not len(sizes) or operators.from_shapes(trace, products, _has_one_query).any():
        return None
    # A matrix's rows are samples only if a sample is one vector.
    has_positions = operators.from_shapes(trace, layers, lambda _, shapes: len(shapes[0])) > 2
    batch = int(sizes[has_positions].max() if has_positions.any() else sizes.max())
    history = seen.cell.history if seen.cell else None
    fetched = history.samples / history.steps if history and history.samples else batch
    if np.any(sizes == NONE) or not 0 < max(batch, fetched) <= _LARGEST_SMALL_BATCH:
        return None
    if has_positions.any():
        work = np.nansum(flops.of_operators(trace, seen.costs.is_call).flops)
        most = _MOST_FLOPS_ON_AN_ACCELERATOR if trace.accelerators else _MOST_FLOPS_ON_A_CPU
        if work > most * len(operators.called_by_the_program(seen)):
            return None
    return batch


def _has_one_query(meaning: Meaning, shapes: Shapes) -> bool:
    """Attention from a single token is how text is generated."""
    return meaning.work != WorkKind.CONVOLUTION and len(shapes[0]) > 2 and shapes[0][-2] == 1
