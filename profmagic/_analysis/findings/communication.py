"""The rule about collectives that hold a step up."""

from __future__ import annotations

import json
from contextlib import suppress
from math import prod

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings import savings
from profmagic._analysis.findings.evidence import (
    WARNING_SHARE,
    Scale,
    in_steps,
    in_torch,
    main_name,
    place_of,
)
from profmagic._analysis.tables import Groups
from profmagic._trace.intervals import Intervals
from profmagic._trace.meanings import WorkKind
from profmagic._trace.model import NONE, Flag, Floats, Inputs, Ints, Kind, Trace
from profmagic._trace.notes import Note

# Gigabit Ethernet, for a collective that sends its data twice.
_SLOWEST_NS_PER_BYTE, _LONGEST_LATENCY_NS = 16, 300_000


def collectives(seen: Digest) -> Ints:
    """Those of the steps. On an accelerator they are its kernels."""
    slices = seen.trace.slices
    talking = slices.flagged(Flag.COMMUNICATION)
    if seen.trace.accelerators:
        talking &= slices.kind == Kind.KERNEL
    return in_steps(seen, np.flatnonzero(talking))


def exposed_communication(seen: Digest) -> Note | None:
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    exposed_us = float(seen.breakdown["communication_us"].sum())
    if not scale.share(exposed_us) > WARNING_SHARE:
        return None
    rows = collectives(seen)
    all_ns = Intervals.of(slices, rows).total_ns
    rank, waited_ns = max(
        trace.waits_for_ranks_ns.items(), key=lambda each: each[1], default=(None, 0)
    )
    if waited_ns < all_ns / 2:
        rank, waited_ns = None, _waited_ns(trace, rows).sum() if trace.accelerators else 0
    is_waiting = waited_ns >= all_ns / 2
    trains = bool(slices.flagged(Flag.BACKWARD).any())
    broadcasting = Intervals.of(slices, rows[trace.doing(WorkKind.BROADCAST)[rows]])
    waiting = min(waited_ns / max(all_ns, 1), 1)
    gone = waiting if is_waiting else 1
    return Note(
        "exposed-communication",
        "late-rank" if is_waiting else "",
        saving=savings.saved(seen, exposed_us * gone, savings.of_collectives(seen, rows, 1 - gone)),
        place=place_of(trace, rows),
        slice_name=main_name(trace, rows),
        exposed=scale.of(exposed_us),
        waiting=waiting,
        rank=rank,
        trains=trains,
        broadcasts=trains and broadcasting.total_ns >= all_ns / 2,
        in_32_bits=trace.have_type(rows, "float32").any(),
        in_torch=in_torch(trace),
    )


def _waited_ns(trace: Trace, rows: Ints) -> Floats:
    """What moving their data cannot explain: not by the slowest network, nor by the quickest
    collective of the same size."""
    slices = trace.slices
    inputs, duration_ns = slices.inputs[rows], slices.duration_ns[rows]
    alike = Groups.by(slices.name[rows], inputs)
    quickest_ns = np.full(len(alike.first), np.inf)
    np.minimum.at(quickest_ns, alike.of_row, duration_ns)
    size = np.array(
        [
            _bytes(trace, trace.inputs[each]) if each != NONE else np.nan
            for each in inputs[alike.first]
        ]
    )
    needed_ns = np.minimum(quickest_ns, size * _SLOWEST_NS_PER_BYTE + _LONGEST_LATENCY_NS)
    return np.asarray(np.fmax(duration_ns - needed_ns[alike.of_row], 0))


def _bytes(trace: Trace, inputs: Inputs) -> float:
    """Of the first tensor."""
    with suppress(LookupError, TypeError):
        sizes, dtype = json.loads(inputs.shapes)[0], json.loads(inputs.dtypes or "[]")[0]
        return float(prod(sizes) * trace.element_types[dtype].size_bytes)
    return np.nan
