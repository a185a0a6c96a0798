"""The rule about JAX code that runs one operation at a time."""

from __future__ import annotations

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings import savings
from profmagic._analysis.findings.evidence import WARNING_SHARE, Scale, in_steps, main_name
from profmagic._analysis.findings.mistakes import code, operators
from profmagic._trace.intervals import Intervals
from profmagic._trace.meanings import WorkKind
from profmagic._trace.model import NONE, Flag, Ints, Kind, Mask
from profmagic._trace.notes import Note

# In a step. A jitted step may have a little arithmetic around it, but no matrix product.
_LEAST_CALLS = 20
_LEAST_CALLS_WITH_A_PRODUCT = 5
_DISPATCHES_IF_TRANSFORMED = 3  # A plain call has one, or two if the function has side effects.
_LONGEST_TRACING_GAP_NS = 1_000_000  # In a longer one the host does more than JAX's own work.


def not_jitted(seen: Digest) -> Note | None:
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    if not seen.is_stepped:  # What runs once is not worth compiling.
        return None
    is_eager = trace.doing(WorkKind.EAGER_CALL, WorkKind.EAGER_PRODUCT)
    dispatching = slices.parent[trace.doing(WorkKind.DISPATCH)]
    is_transformed = (
        np.bincount(dispatching[dispatching != NONE], minlength=len(slices))
        >= _DISPATCHES_IF_TRANSFORMED
    )
    eager, transformed = _in_most_steps(seen, is_eager), _in_most_steps(seen, is_transformed)
    has_product = trace.doing(WorkKind.EAGER_PRODUCT)[eager].any()
    least = _LEAST_CALLS_WITH_A_PRODUCT if has_product else _LEAST_CALLS
    is_unjitted = len(eager) >= least * scale.steps
    if not is_unjitted and not len(transformed):
        return None
    calls = np.union1d(eager, transformed)
    host = _with_short_gaps(Intervals.of(slices, calls))
    is_work = slices.of_kind(Kind.OPERATOR, Kind.KERNEL)
    is_work |= slices.of_kind(Kind.OTHER) & (slices.operation != NONE)
    work = Intervals.of(slices, in_steps(seen, np.flatnonzero(is_work)))
    other = Intervals.of(slices, slices.flagged(Flag.COMPILING | Flag.DATA_LOADING))
    exposed_us = operators.us_outside(host, work | other)
    if scale.share(exposed_us) <= WARNING_SHARE:
        return None
    # Compiling single operations together also fuses them, which at best leaves the products.
    has_flops = np.array([each.flops is not None for each in trace.inputs] + [False])[slices.inputs]
    is_product = has_flops | trace.doing(WorkKind.MATMUL, WorkKind.CONVOLUTION)
    stays = Intervals.of(slices, is_work & is_product) if is_unjitted else work
    saving_us = operators.us_outside(
        operators.on_their_lines(seen, calls) | host | work, stays | other
    )
    return Note(
        "not-jitted",
        "eager" if is_unjitted else "transformed",
        saving=savings.less_for_the_host(seen, min(saving_us, scale.total_us)),
        place=code.place_around(seen, calls),
        slice_name=main_name(trace, calls),
        calls=scale.count(len(eager)),
        dispatching=scale.of(exposed_us),
        is_transformed=len(transformed) > 0,
        uses_jit=code.mentions(seen, r"jit\b"),
    )


def _in_most_steps(seen: Digest, wanted: Mask) -> Ints:
    """The calls outside any compiling, or none if they do not recur."""
    slices = seen.trace.slices
    rows = in_steps(seen, np.flatnonzero(wanted & ~slices.flagged(Flag.COMPILING)))
    compiles = seen.breakdown["compile_us"] > 0  # A function is traced before it is compiled.
    rows = rows[~compiles[seen.step_of_slice[rows]]]
    return rows if len(np.unique(seen.step_of_slice[rows])) > len(compiles) / 2 else rows[:0]


def _with_short_gaps(calls: Intervals) -> Intervals:
    start_ns, end_ns = calls.end_ns[:-1], calls.start_ns[1:]
    is_short = end_ns - start_ns < _LONGEST_TRACING_GAP_NS
    return calls | Intervals(start_ns[is_short], end_ns[is_short])
