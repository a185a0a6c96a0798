"""Rules about tokens that go through a model for nothing: old ones, and padding."""

from __future__ import annotations

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings.evidence import WARNING_SHARE, Scale, main_name
from profmagic._analysis.findings.mistakes import code, operators
from profmagic._analysis.findings.mistakes.operators import Shapes
from profmagic._analysis.tables import Groups
from profmagic._trace.meanings import Meaning, WorkKind
from profmagic._trace.model import NONE, Ints
from profmagic._trace.notes import Note

_LEAST_PASSES = 4  # Each one token longer than the last.
_CACHE_OFF = r"use_cache\s*=\s*False"
_PADS_FULLY = r"padding\s*=\s*.max_length"
_MOSTLY = 0.5


def no_kv_cache(seen: Digest) -> Note | None:
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    products = operators.forward_products(seen)
    is_trained = operators.around(seen, slices.forward[slices.forward != NONE])
    products = products[~is_trained[seen.outermost_operator[products]]]
    length = operators.from_shapes(trace, products, _self_attention_length)
    attention, length = products[length != NONE], length[length != NONE]
    opens = np.flatnonzero(np.diff(length, prepend=NONE) != 0)  # Each pass's first layer.
    grows = np.diff(length[opens]) == 1
    runs = np.diff(np.flatnonzero(np.concatenate([[True], ~grows, [True]])))
    if not len(length) or runs.max() < _LEAST_PASSES or grows.mean() <= _MOSTLY:
        return None
    # A pass is taken to begin at its first attention, which leaves out little of the first.
    called = operators.called_by_the_program(seen)
    called = called[~slices.flagged(operators.NOT_FORWARD)[called] & ~is_trained[called]]
    which = np.searchsorted(slices.start_ns[attention[opens]], slices.end_ns[called], "right") - 1
    which = np.maximum(which, 0)
    tokens = length[opens][which]
    # What has the same shapes at every length, such as choosing the token, stays as it is.
    sorts = Groups.by(slices.name[called], slices.inputs[called])
    lengths_of_sort = np.bincount(sorts.of_row[Groups.by(sorts.of_row, tokens).first])
    repeats = lengths_of_sort[sorts.of_row] <= len(np.unique(tokens)) / 2
    saving = operators.saved(seen, called[repeats], (1 - 1 / tokens)[repeats])
    spans_steps = runs.max() >= scale.steps and len(opens) <= scale.steps + 1
    switch = code.line_with(seen, _CACHE_OFF)
    note = Note(
        "no-kv-cache",
        saving=saving,
        saving_us=saving.part_us,
        place=switch or code.place_of_call(seen, attention),
        slice_name=main_name(trace, attention),
        shortest=int(length.min()),
        longest=int(length.max()),
        is_switched_off=code.mentions(seen, _CACHE_OFF),
        in_transformers=code.runs_a_transformers_decoder(seen),
        calls_generate=code.mentions(seen, r"\.generate\("),
    )
    if not (seen.cell and seen.cell.history.steps and spans_steps):
        return note
    # Later steps are longer than the recorded ones. With a cache, all would cost about the same.
    history = seen.cell.history
    cached_ns = min(history.mean_ns.min(), saving.step_us * 1000) * (1 - saving.fraction)
    return note.with_values(
        cell_saving_us=float(history.duration_ns.sum() - cached_ns * history.steps) / 1000
    )


def _self_attention_length(meaning: Meaning, shapes: Shapes) -> int:
    """The number of tokens, if each attends to all of them."""
    if meaning.work == WorkKind.ATTENTION:
        queries, keys = shapes[0][-2], shapes[1][-2]
    elif meaning.work == WorkKind.MATMUL and len(shapes[0]) == 3:  # Weights times values.
        queries, keys = shapes[0][1:]
    else:
        return NONE
    return int(keys) if queries == keys else NONE


def mostly_padding(seen: Digest) -> Note | None:
    trace = seen.trace
    masks = [each for each in trace.padding if 0 < each.tokens <= each.rows * each.length]
    if not masks:
        return None
    positions = sum(each.rows * each.length for each in masks)
    real = sum(each.tokens for each in masks) / positions
    trimmed = sum(each.rows * each.longest for each in masks) / positions
    if real >= _MOSTLY:
        return None
    padded = {(each.rows, each.length) for each in masks}
    rows, power = _working_on(seen, padded)
    # A model that trims or packs its sequences first multiplies no padding.
    products = rows[operators.around(seen, operators.forward_products(seen))[rows]]
    if not len(products):
        return None
    saving = operators.saved(seen, rows, 1 - real**power)
    if saving.fraction <= WARNING_SHARE:
        return None
    return Note(
        "mostly-padding",
        "too-long" if trimmed <= _MOSTLY else "uneven",
        saving=saving,
        saving_us=saving.part_us,
        place=code.line_with(seen, _PADS_FULLY) or code.place_of_call(seen, products),
        slice_name=main_name(trace, rows),
        share=1 - real,
        length=max(each.length for each in masks),
        usual=real * positions / sum(each.rows for each in masks),
        longest=max(each.longest for each in masks),
    )


def _working_on(seen: Digest, padded: set[tuple[int, int]]) -> tuple[Ints, Ints]:
    """The operators that work on such batches, and the power by which their cost follows the
    length."""
    trace, slices = seen.trace, seen.trace.slices

    def power(meaning: Meaning, shapes: Shapes) -> int:
        tensors = [
            shape
            for shape in shapes
            for rows, length in padded
            if shape[:1] == [rows * length] or (length in shape and rows in shape)
        ]
        is_square = any(shape[-2:] == [length, length] for shape in shapes for _, length in padded)
        return 2 if is_square or meaning.work == WorkKind.ATTENTION else min(len(tensors), 1)

    calls = np.flatnonzero(seen.costs.is_call)
    around = np.zeros(len(slices) + 1, np.int64)
    np.maximum.at(
        around, seen.outermost_operator[calls], operators.from_shapes(trace, calls, power)
    )
    rows = operators.called_by_the_program(seen)
    rows = rows[around[rows] > 0]
    return rows, around[rows]
