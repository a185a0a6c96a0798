"""Rules about kernels that only move data which need not be moved."""

from __future__ import annotations

import json
from math import prod

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings import savings
from profmagic._analysis.findings.evidence import (
    WARNING_SHARE,
    Scale,
    heaviest,
    in_steps,
    in_torch,
    is_compiled,
    main_name,
    place_of,
)
from profmagic._analysis.tables import Groups
from profmagic._trace import scopes
from profmagic._trace.interning import follow
from profmagic._trace.meanings import Category
from profmagic._trace.model import NONE, Flag, Ints, Kind, Trace, is_any_of
from profmagic._trace.notes import Note

_FUSABLE = (Category.ELEMENTWISE, Category.REDUCTION, Category.LAYOUT)
_SHORTEST_CHAIN = 3
_LEAST_CHAIN_SHARE = 0.2  # Of the kernels' time.
_LEAST_CONVERTING_SHARE = 0.05


def fusable_chains(seen: Digest) -> Note | None:
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    if not in_torch(trace) or is_compiled(trace) or not _is_on_cuda(trace):
        return None
    kernels = in_steps(seen, np.flatnonzero(slices.kind == Kind.KERNEL))
    operator, duration_ns = slices.operator[kernels], slices.duration_ns[kernels]
    size = _elements(trace)[slices.inputs[kernels]]
    is_link = is_any_of(seen.category[kernels], _FUSABLE) & (size > 1)
    is_link &= ~np.append(slices.flagged(Flag.OPTIMIZER | Flag.DATA_LOADING), True)[operator]
    is_link &= is_any_of(np.append(seen.category, NONE)[operator], _FUSABLE)
    # A reduction's result, or a half of a tensor, still belongs to the tensor before it.
    is_akin = np.maximum(size[1:], size[:-1]) % np.maximum(np.minimum(size[1:], size[:-1]), 1) == 0
    goes_on = is_link[1:] & is_link[:-1] & is_akin & (np.diff(slices.lane[kernels]) == 0)
    chains = Groups.by(np.cumsum(np.append(True, ~goes_on))[: len(kernels)])
    length = chains.count()[chains.of_row]
    is_chained = is_link & (length >= _SHORTEST_CHAIN)
    chained_ns = duration_ns[is_chained].sum()
    if not chained_ns >= _LEAST_CHAIN_SHARE * duration_ns.sum() > 0:
        return None
    # Fused, a chain moves its data once, as its longest kernel does now, and is launched once.
    longest_ns = np.maximum.reduceat(duration_ns, chains.first)
    left = (longest_ns / np.maximum(chains.sum(duration_ns), 1))[chains.of_row][is_chained]
    rows = kernels[is_chained]
    change = savings.of_work(rows, left)
    change |= savings.of_spans(seen, operator[is_chained], float((1 / length[is_chained]).mean()))
    module = scopes.module_of(trace, operator[is_chained])
    kind = heaviest(follow(slices.operation, module), duration_ns[is_chained])
    return Note(
        "fusable-chains",
        saving=savings.saved(seen, (duration_ns[is_chained] * (1 - left)).sum() / 1000, change),
        place=place_of(trace, rows),
        slice_name=main_name(trace, rows),
        spent=scale.of(chained_ns / 1000),
        chains=scale.count(len(np.unique(chains.of_row[is_chained]))),
        kernels=scale.count(len(rows)),
        module=None if kind == NONE else trace.names[kind],
    )


def _elements(trace: Trace) -> Ints:
    """Of the largest tensor in each of the trace's inputs, and last for none."""

    def most(value: object) -> int:
        if not isinstance(value, list) or not value:
            return 0
        return (
            min(prod(value), 2**62)
            if all(type(each) is int for each in value)
            else max(map(most, value))
        )

    return np.array([most(json.loads(each.shapes)) for each in trace.inputs] + [0], np.int64)


def _is_on_cuda(trace: Trace) -> bool:
    return any(each.name.startswith("cuda") for each in trace.accelerators)


def layout_conversions(seen: Digest) -> Note | None:
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    kernels = in_steps(seen, np.flatnonzero(slices.kind == Kind.KERNEL))
    for_a_convolution = (
        np.append(seen.category, NONE)[slices.operator[kernels]] == Category.CONVOLUTION
    )
    rows = kernels[for_a_convolution & (seen.category[kernels] == Category.LAYOUT)]
    spent_ns = slices.duration_ns[rows].sum()
    if not in_torch(trace) or not _is_on_cuda(trace):
        return None
    computing = kernels[~slices.flagged(Flag.COMMUNICATION)[kernels]]
    if not spent_ns >= _LEAST_CONVERTING_SHARE * slices.duration_ns[computing].sum() > 0:
        return None
    return Note(
        "layout-conversions",
        saving=savings.saved(seen, spent_ns / 1000, savings.of_work(rows)),
        place=place_of(trace, rows),
        slice_name=main_name(trace, rows),
        spent=scale.of(spent_ns / 1000),
        kernels=scale.count(len(rows)),
    )


def graph_copies(seen: Digest) -> Note | None:
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    is_replayed = slices.flagged(Flag.GRAPH)
    rows = in_steps(seen, np.flatnonzero(slices.flagged(Flag.WITHIN_DEVICE) & ~is_replayed))
    spent_us = slices.duration_ns[rows].sum() / 1000
    if not is_replayed.any() or scale.share(spent_us) <= WARNING_SHARE:
        return None
    return Note(
        "graph-copies",
        saving=savings.saved(seen, spent_us, savings.of_work(rows)),
        place=place_of(trace, rows),
        slice_name=main_name(trace, rows),
        spent=scale.of(spent_us),
        copies=scale.count(len(rows)),
    )
