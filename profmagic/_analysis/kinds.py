"""Time by kind of work: that of kernels, or on a CPU the operators' own."""

from __future__ import annotations

import numpy as np

from profmagic._analysis import device_peaks, flops
from profmagic._analysis.operators import Costs, counted_operators
from profmagic._analysis.tables import Groups, Table, largest_first, texts
from profmagic._trace.interning import follow
from profmagic._trace.meanings import Category
from profmagic._trace.model import NONE, Flag, Floats, Ints, Kind, Mask, Trace, is_any_of
from profmagic._trace.nesting import nearest_of

NAMES = [each.name.lower() for each in Category]
ARITHMETIC = (Category.MATMUL, Category.CONVOLUTION, Category.ATTENTION, Category.RECURRENT)

_LEAST_KNOWN_SHARE = 0.9


def categories(trace: Trace) -> Ints:
    """For each slice. A kernel is of its operator's kind, and failing that of its name's."""
    slices = trace.slices
    by_name = np.array([trace.meaning(name).category for name in trace.names], np.int8)
    found = by_name[slices.name]
    kernels = np.flatnonzero(slices.kind == Kind.KERNEL)
    owner = follow(slices.name, slices.operator[kernels])
    owner = np.where(slices.flagged(Flag.GRAPH)[kernels], NONE, owner)
    owner = np.where(slices.operation[kernels] == NONE, owner, slices.operation[kernels])
    of_owner = np.append(by_name, Category.OTHER)[owner]
    # A library rearranges its operands with kernels of their own.
    rearranges = is_any_of(of_owner, ARITHMETIC) & (found[kernels] == Category.LAYOUT)
    found[kernels] = np.where((of_owner == Category.OTHER) | rearranges, found[kernels], of_owner)
    stated = np.array([each.category for each in trace.inputs] + [Category.OTHER])[slices.inputs]
    np.copyto(found, stated, where=stated != Category.OTHER, casting="unsafe")
    found[slices.flagged(Flag.COMMUNICATION)] = Category.COMMUNICATION
    return found


def work(trace: Trace, costs: Costs) -> tuple[Ints, Floats]:
    """The slices that count, and their times."""
    if trace.accelerators:
        rows = np.flatnonzero(trace.slices.kind == Kind.KERNEL)
        return rows, trace.slices.duration_ns[rows] / 1000
    rows = np.flatnonzero(costs.is_call)
    return rows, costs.self_ns[rows] / 1000


def _flops_behind(trace: Trace, rows: Ints, category: Ints) -> tuple[Floats, Mask]:
    """For these slices: FLOPs, each call's at one of them; and whether their call's are known."""
    slices = trace.slices
    of_operator = flops.of_operators(trace, counted_operators(trace)).flops
    is_kernel = slices.kind[rows] == Kind.KERNEL
    inner = np.where(is_kernel, slices.operator[rows], rows)
    call = nearest_of(slices.parent, of_operator > 0, inner)
    call[slices.flagged(Flag.GRAPH)[rows] | ~is_any_of(category, ARITHMETIC)] = NONE
    found = np.full(len(rows), np.nan)
    firsts = Groups.by(call).first
    found[firsts] = np.append(of_operator, np.nan)[call[firsts]]
    stated = flops.stated_by_kernels(trace)[rows]
    is_stated = ~np.isnan(stated) & (call == NONE)
    return np.where(is_stated, stated, found), (call != NONE) | is_stated


def kind_table(trace: Trace, costs: Costs, category: Ints) -> Table:
    """A kind has FLOPs if they are known for nearly all of its time."""
    rows, time_us = work(trace, costs)
    groups = Groups.by(category[rows])
    counts, is_known = _flops_behind(trace, rows, category[rows])
    total_us = groups.sum(time_us)
    has_flops = groups.sum(time_us * is_known) >= _LEAST_KNOWN_SHARE * total_us
    table: Table = {
        "kind": texts(NAMES, category[rows[groups.first]]),
        "calls": groups.count(),
        "total_us": total_us,
        "flops": np.where(has_flops, groups.sum_of_known(counts), np.nan),
    }
    return largest_first(table, "total_us")


def without_flops(trace: Trace, costs: Costs, category: Ints) -> dict[str, float]:
    """The time of the products, convolutions and the like whose FLOPs are unknown, by kind."""
    rows, time_us = work(trace, costs)
    _, is_known = _flops_behind(trace, rows, category[rows])
    left_us = np.bincount(category[rows], time_us * ~is_known, len(NAMES))
    return {NAMES[each]: float(left_us[each]) for each in ARITHMETIC if left_us[each]}


def utilisation(trace: Trace, category: Ints, step_of_slice: Ints, steps_us: float) -> float | None:
    """The steps' FLOP/s as a share of the device's peak, for the types that they computed in."""
    slices = trace.slices
    rows = np.flatnonzero(
        (slices.kind == Kind.KERNEL) & is_any_of(category, ARITHMETIC) & (step_of_slice != NONE)
    )
    working = {trace.lanes[lane].device for lane in np.unique(slices.lane[rows])}
    peaks = {device_peaks.peak_of(each) for each in trace.accelerators if each.name in working}
    if len(peaks) != 1 or (peak := peaks.pop()) is None or len(trace.untimed) or not steps_us:
        return None
    counts, is_known = _flops_behind(trace, rows, category[rows])
    has_units = slices.flagged(Flag.TENSOR_CORES)[rows]
    teraflops = np.select(
        [
            trace.have_type(rows, "float16", "bfloat16"),
            trace.have_type(rows, "float32") & has_units,
            trace.have_type(rows, "float32"),
        ],
        [peak.half, peak.tf32 or peak.float32, peak.float32],
        np.nan,
    )
    if "bfloat16" not in device_peaks.fast_types(trace.accelerators[0]):
        teraflops[trace.have_type(rows, "bfloat16")] = peak.float32
    is_known &= ~np.isnan(teraflops)
    time_ns = slices.duration_ns[rows]
    if time_ns[is_known].sum() < _LEAST_KNOWN_SHARE * time_ns.sum():
        return None
    # Each product is held against the highest peak that most of the time ran at.
    usual = Groups.by(np.nan_to_num(teraflops).astype(np.int64))
    main = teraflops[usual.first[np.argmax(usual.sum(time_ns * is_known))]]
    at_best_us = np.nansum(counts / np.fmax(teraflops, main)) / 1e6
    return float(at_best_us / steps_us / len(working))
