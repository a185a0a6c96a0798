"""Arithmetic and memory traffic, worked out from shapes.

A multiply-add is two operations, and biases and softmax are left out, as in
`torch.utils.flop_counter`. Only the operator that does the work has a figure, not the wrappers
around it, so figures can be summed. Bytes are the least possible: each tensor moved once.
An operator that failed has no figure.
"""

from __future__ import annotations

import json
from math import prod
from typing import Any, NamedTuple

import numpy as np

from profmagic._analysis.tables import Groups, Table
from profmagic._trace.interning import follow
from profmagic._trace.meanings import Meaning, WorkKind
from profmagic._trace.model import NONE, Flag, Floats, Ints, Kind, Mask, Trace
from profmagic._trace.nesting import nearest, nearest_of

_Shapes = list[list[int]]
_Cost = tuple[int, int]  # Operations and elements.


class Work(NamedTuple):
    """For every slice; NaN where unknown."""

    flops: Floats
    moved_bytes: Floats


def _cost(meaning: Meaning, shapes: _Shapes, scalars: list[str]) -> _Cost:
    operands, scalars = shapes[meaning.first_operand :], scalars[meaning.first_operand :]
    if meaning.work == WorkKind.MATMUL:
        return _product(*operands[:2])
    if meaning.work == WorkKind.ATTENTION:
        return _attention(operands, meaning.is_backward)
    if meaning.work == WorkKind.RECURRENT:
        return _recurrent(operands, scalars, meaning.is_backward)
    if meaning.is_backward:
        return _convolution_backward(shapes[0], operands, scalars)
    return _convolution(operands, scalars)


def _product(left: list[int], right: list[int]) -> _Cost:
    if left[-1] != right[-2] or left[:-2] != right[:-2]:
        raise ValueError  # As the operator did.
    output = prod(left[:-1]) * right[-1]
    return 2 * output * left[-1], prod(left) + prod(right) + output


def _convolution(shapes: _Shapes, scalars: list[str]) -> _Cost:
    data, weight = shapes[0], shapes[1]
    stride, padding, dilation, transposed, extra, groups = (
        json.loads(text.lower()) for text in scalars[3:9]
    )
    sizes = []
    for axis, (size, kernel) in enumerate(zip(data[2:], weight[2:], strict=True)):
        step, pad, spread, more = (
            each[axis % len(each)] for each in (stride, padding, dilation, extra)
        )
        reach = spread * (kernel - 1) + 1 - 2 * pad
        sizes.append((size - 1) * step + reach + more if transposed else (size - reach) // step + 1)
    if data[1] != (weight[0] if transposed else weight[1] * groups) or min(sizes) < 1:
        raise ValueError
    output = data[0] * (weight[1] * groups if transposed else weight[0]) * prod(sizes)
    positions = data[0] * prod(data[2:] if transposed else sizes)
    return 2 * positions * prod(weight), prod(data) + prod(weight) + output


def _convolution_backward(gradient: list[int], shapes: _Shapes, scalars: list[str]) -> _Cost:
    data, weight = shapes[:2]
    for_data, for_weight, _ = json.loads(scalars[9].lower())
    slides_over = data if json.loads(scalars[6].lower()) else gradient
    one_pass = 2 * data[0] * prod(slides_over[2:]) * prod(weight)
    passes = for_data + for_weight
    return one_pass * passes, prod(gradient) + passes * (prod(data) + prod(weight))


def _attention(shapes: _Shapes, is_backward: bool) -> _Cost:
    query, key, value = shapes[:3]
    scores = prod(query[:-1]) * key[-2]
    elements = prod(query) + prod(key) + prod(value) + prod(query[:-1]) * value[-1]
    if is_backward:  # The scores are computed again.
        return 2 * scores * (3 * query[-1] + 2 * value[-1]), 2 * elements
    return 2 * scores * (query[-1] + value[-1]), elements


def _recurrent(shapes: list[Any], scalars: list[str], is_backward: bool) -> _Cost:
    """Each position meets every weight matrix once. A GPU's library gets all layers in a list."""
    data, is_listed = shapes[0], isinstance(shapes[1][0], list)
    weights = sum(prod(each) for each in (shapes[1] if is_listed else shapes[1:3]) if each[1:])
    for_weights = is_backward and (not is_listed or json.loads(scalars[-1].lower())[3])
    passes = 1 + for_weights
    return passes * 2 * prod(data[:-1]) * weights, passes * (prod(data) + weights)


def _work(trace: Trace, row: int) -> tuple[float, float]:
    meaning = trace.meaning(trace.names[trace.slices.name[row]])
    inputs = trace.inputs[trace.slices.inputs[row]]
    if inputs.flops is not None:
        return inputs.flops, np.nan if inputs.moved_bytes is None else inputs.moved_bytes
    try:
        scalars = json.loads(inputs.scalars or "[]")
        operations, elements = _cost(meaning, json.loads(inputs.shapes), scalars)
        dtypes = json.loads(inputs.dtypes or "[]")[meaning.first_operand :]
        element = trace.element_types.get(dtypes[0]) if dtypes else None
        other = trace.element_types.get(dtypes[1]) if dtypes else None
        if element and other and element.size_bytes != other.size_bytes:
            raise ValueError  # It refuses operands of two types.
        return float(operations), float(elements) * (element.size_bytes if element else np.nan)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return np.nan, np.nan  # Older traces lack the scalars, and shapes can be missing.


def _stated(trace: Trace) -> Floats:
    """Operations and bytes for each of the trace's inputs, and last for none."""
    stated = [(each.flops, each.moved_bytes) for each in trace.inputs]
    return np.array([*stated, (None, None)], float)


def of_operators(trace: Trace, among: Mask) -> Work:
    slices = trace.slices
    has_formula = trace.meaning_is(lambda meaning: meaning.first_operand is not None)
    has_formula |= ~np.isnan(_stated(trace)[slices.inputs, 0])
    has_formula &= among & (slices.inputs != NONE)
    # A batched product may be carried out as plain ones, which must not count again.
    outer = np.full(len(slices), NONE)
    outer[has_formula] = nearest_of(slices.parent, has_formula, slices.parent[has_formula])
    is_repeat = has_formula & (follow(slices.name, outer) == slices.name)
    has_formula &= outer == NONE
    rows = np.flatnonzero(has_formula)
    groups = Groups.by(slices.name[rows], slices.inputs[rows])
    each = [_work(trace, row) for row in rows[groups.first]]
    work = np.full((len(slices), 2), np.nan)
    work[rows] = np.array(each).reshape(-1, 2)[groups.of_row]
    work[_ran_out_of_memory(trace, rows)] = np.nan
    work[is_repeat] = 0  # A dispatch mode runs the same operator again inside itself.
    return Work(work[:, 0], work[:, 1])


def _ran_out_of_memory(trace: Trace, rows: Ints) -> Ints:
    refused_ns = np.sort([each.time_ns for each in trace.refusals])
    spans_ns = trace.slices.start_ns[rows], trace.slices.end_ns[rows]
    return rows[np.searchsorted(refused_ns, spans_ns[0]) < np.searchsorted(refused_ns, spans_ns[1])]


def stated_by_kernels(trace: Trace) -> Floats:
    """For each slice: the FLOPs that were recorded with a kernel itself."""
    is_own = np.array([each.of_kernel for each in trace.inputs] + [False])
    return np.where(is_own, _stated(trace)[:, 0], np.nan)[trace.slices.inputs]


def of_convolution_back_ends(trace: Trace, work: Work) -> Floats:
    """A convolution's FLOPs for the inner operator that has its time, to give that a rate too."""
    slices = trace.slices
    outer = nearest(slices.parent, ~np.isnan(work.flops))
    is_all_of_it = slices.duration_ns >= follow(slices.duration_ns, outer) / 2
    is_all_of_it &= trace.doing(WorkKind.CONVOLUTION)
    return np.where(is_all_of_it, np.append(work.flops, np.nan)[outer], np.nan)


def rate(flops: Floats, time_us: Floats) -> Floats:
    return flops / np.where(time_us > 0, time_us / 1e6, np.nan)


def of_kernels(trace: Trace, operators: Mask) -> Work:
    """An operator's figures go to its kernel, or to the one that takes most of its device time."""
    slices, of_operator = trace.slices, of_operators(trace, operators)
    kernels = np.flatnonzero((slices.kind == Kind.KERNEL) & ~slices.flagged(Flag.GRAPH))
    owner = nearest_of(slices.parent, ~np.isnan(of_operator.flops), slices.operator[kernels])
    kernels, owner = kernels[owner != NONE], owner[owner != NONE]
    duration_ns = slices.duration_ns[kernels]
    groups = Groups.by(owner)
    # Where two large kernels share the work, as in a convolution's backward pass, how it is
    # split is unknown.
    is_main = duration_ns >= 0.8 * np.maximum(groups.sum(duration_ns), 1)[groups.of_row]
    work = Work(np.full(len(slices), np.nan), np.full(len(slices), np.nan))
    for own, operator in zip(work, of_operator, strict=True):
        own[kernels[is_main]] = operator[owner[is_main]]
    # A kernel's own figures count before its operator's.
    is_own = np.array([each.of_kernel for each in trace.inputs] + [False])[slices.inputs]
    for own, stated in zip(work, _stated(trace)[slices.inputs].T, strict=True):
        np.copyto(own, stated, where=is_own & ~np.isnan(stated))
    return work


def columns(groups: Groups, flops: Floats, moved_bytes: Floats, time_us: Floats) -> Table:
    """Sums, which are unknown if any call's figure is."""
    total = groups.sum(flops)
    return {
        "flops": total,
        "bytes": groups.sum(moved_bytes),
        "flops_per_s": rate(total, time_us),
    }
