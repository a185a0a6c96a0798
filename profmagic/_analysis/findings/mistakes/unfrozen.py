"""Layers that were left out of the optimizer, but not frozen.

A trace does not name tensors, so this matches gradients to updates by their sizes.
"""

from __future__ import annotations

import json
import re
from math import prod

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings.evidence import WARNING_SHARE, Scale, in_steps, main_name
from profmagic._analysis.findings.mistakes import code, operators
from profmagic._trace.intervals import Intervals
from profmagic._trace.meanings import WorkKind
from profmagic._trace.model import NONE, Flag, Inputs, Ints, Mask, Trace
from profmagic._trace.notes import Note

_SHAPE = re.compile(r"\[[\d, ]+\]")


def never_applied(seen: Digest) -> Note | None:
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    sums = in_steps(seen, np.flatnonzero(trace.doing(WorkKind.ACCUMULATION)))
    size = operators.from_shapes(trace, sums, lambda _, shapes: prod(shapes[0]))
    if not len(sums) or np.any(size == NONE):
        return None
    called = operators.called_by_the_program(seen)
    nodes = called[slices.flagged(Flag.BACKWARD)[called]]
    updated = _updated_sizes(trace, _updates(trace, called, nodes))
    is_applied = np.isin(size, updated)
    if not 0 < size[is_applied].sum() < size.sum() / 2:
        return None
    # An optimizer that joins parameters into one has a size that is no parameter's.
    if max(updated) > size[is_applied].max() or not _are_idle_layers(seen, sums, size, ~is_applied):
        return None
    needed, needed_until_ns = sums[is_applied], np.zeros(scale.steps, np.int64)
    np.maximum.at(needed_until_ns, seen.step_of_slice[needed], slices.end_ns[needed])
    # Frozen layers ahead of all trained ones need no backward pass. Others still need half of it.
    is_past = slices.start_ns[nodes] > needed_until_ns[seen.step_of_slice[nodes]]
    saving = operators.saved(seen, nodes, np.where(is_past, 1, 0.5), with_calls=True)
    if saving.fraction <= WARNING_SHARE:
        return None
    return Note(
        "needless-gradients",
        "never-applied",
        saving=saving,
        place=code.place_of_call(seen, nodes),
        slice_name=main_name(trace, nodes),
        share=1 - size[is_applied].sum() / size.sum(),
    )


def _updates(trace: Trace, called: Ints, nodes: Ints) -> Ints:
    """An optimizer's step may first run a closure, which ends with the backward pass."""
    slices = trace.slices
    is_stepping = slices.flagged(Flag.OPTIMIZER)
    rows, stepping = called[is_stepping[called]], Intervals.of(slices, is_stepping)
    start_ns = slices.start_ns[rows]
    end_ns = stepping.end_ns[np.searchsorted(stepping.start_ns, start_ns, side="right") - 1]
    return np.compress(Intervals.of(slices, nodes).within(start_ns, end_ns) == 0, rows)


def _inputs_of(trace: Trace, rows: Ints) -> list[Inputs]:
    return [trace.inputs[each] for each in set(trace.slices.inputs[rows].tolist()) - {NONE}]


def _updated_sizes(trace: Trace, updates: Ints) -> list[int]:
    """Empty if any is unknown: torch leaves out the shapes of a long list of tensors."""
    inputs = _inputs_of(trace, updates)
    lists = (each for each in inputs if (each.dtypes or "").startswith('["TensorList"'))
    if any(each.shapes.startswith("[[]") for each in lists):
        return []
    shapes = (shape for each in inputs for shape in _SHAPE.findall(each.shapes))
    return [prod(json.loads(shape)) for shape in shapes]


def _are_idle_layers(seen: Digest, sums: Ints, size: Ints, is_left_out: Mask) -> bool:
    """Not an input whose gradient is wanted, and not parameters that are updated by hand."""
    trace, slices, step = seen.trace, seen.trace.slices, seen.step_of_slice[sums]
    if len(np.unique(size[is_left_out & (step == step[0])])) < 2:
        return False
    largest = sums[np.argmax(size * is_left_out)]
    shape = next(iter(_SHAPE.findall(trace.inputs[slices.inputs[largest]].shapes)), "[]")
    called = operators.called_by_the_program(seen)
    others = called[~slices.flagged(Flag.BACKWARD)[called]]
    # An update takes two tensors of that shape: the parameter, and its change.
    return not any(each.shapes.count(shape) > 1 for each in _inputs_of(trace, others))
