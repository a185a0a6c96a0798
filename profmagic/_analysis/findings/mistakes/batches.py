"""The rule about a data set that goes through the model a few samples at a time."""

from __future__ import annotations

import numpy as np

from profmagic._analysis import flops
from profmagic._analysis.digest import Digest
from profmagic._analysis.findings.evidence import Scale, main_name
from profmagic._analysis.findings.mistakes import code, loops, operators
from profmagic._analysis.findings.mistakes.operators import Shapes
from profmagic._trace.intervals import Intervals
from profmagic._trace.meanings import Meaning, WorkKind
from profmagic._trace.model import NONE, Flag, Ints, Kind
from profmagic._trace.notes import Note

_LARGEST_SMALL_BATCH = 4
_BETTER_BATCH = 64
_LEAST_STEPS = 50  # In the cell. With fewer there is hardly one better batch to fill.
_LEAST_OPERATOR_SHARE = 0.2
_LEAST_SHARED_SHARE = 0.5  # Of a step: what a larger batch would do once for all its samples.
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
    loading = Intervals.of(slices, slices.flagged(Flag.DATA_LOADING))
    computing = Intervals.of(slices, called) | Intervals.of(slices, slices.kind == Kind.KERNEL)
    # Samples must be loaded whatever the batch, and lines without operators have another cause.
    shared_us = operators.us_outside(operators.on_their_lines(seen, called) | computing, loading)
    if scale.share(operators.us_outside(computing, loading)) < _LEAST_OPERATOR_SHARE:
        return None
    if scale.share(shared_us) < _LEAST_SHARED_SHARE:
        return None
    has_loader = trace.doing(WorkKind.LOADING, WorkKind.LOADING_FROM_WORKERS).any()
    loop = loops.loop_around(seen, products)
    # In a rollout, or in sampling, each input follows from the last output.
    if loop and loops.needs_the_turn_before(loop.node):
        return None
    if not (has_loader or (loop and loops.takes_items(loop.node))):
        return None
    return Note(
        "small-batch",
        saving=scale.of(min(shared_us, scale.total_us) * (1 - batch / _BETTER_BATCH)),
        place=loop.place if loop else code.place_of_call(seen, products),
        slice_name=main_name(trace, products),
        batch=batch,
        better=_BETTER_BATCH,
        calls=scale.count(len(called)),
        has_loader=has_loader,
        trains=slices.flagged(Flag.BACKWARD).any(),
    )


def _small_batch_size(seen: Digest, products: Ints) -> int | None:
    """None if the batch is not small, or if a larger one would not be cheaper for each sample."""
    trace = seen.trace
    # As the program passed them, since a layer flattens its input before it multiplies.
    layers = operators.outermost(trace)[products]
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
