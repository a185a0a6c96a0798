"""Rules about a host that keeps its device waiting."""

from __future__ import annotations

import numpy as np

from profmagic._analysis import kinds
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
from profmagic._analysis.replay import Change
from profmagic._analysis.tables import Groups
from profmagic._trace import scopes
from profmagic._trace.extents import extents_ns
from profmagic._trace.intervals import Intervals
from profmagic._trace.meanings import Category, WorkKind
from profmagic._trace.model import DEVICE_WORK, NONE, Flag, Ints, Kind, is_any_of
from profmagic._trace.nesting import nearest_of, subtree_sums
from profmagic._trace.notes import Note
from profmagic._trace.passes import backward_passes

_LEAST_COLD_SHARE = 0.3
_LEAST_COLD_CALL_NS, _COLD_FACTOR = 5_000_000, 10
_LEAST_HOST_OPERATOR_NS = 200_000  # Shorter ones are the usual cost of dispatching.
_LAUNCH_BOUND_SHARE = 0.3
_LEAST_LAUNCHES = 30
_LONGEST_SHORT_KERNEL_NS = 20_000
_LONGEST_LAUNCH_GAP_NS = 500_000  # In a longer one the host does more than launch.
_LEAST_OPTIMIZER_KERNELS = 100  # In a step.
_LEFT_OF_A_FUSED_OPTIMIZER = 0.1  # Of the host's time in it.
_LEFT_OF_ITS_KERNELS = 0.5


def _knows_its_device(seen: Digest) -> bool:
    return bool(seen.trace.accelerators and np.nansum(seen.breakdown["compute_us"]) > 0)


def _busy(seen: Digest) -> Intervals:
    slices = seen.trace.slices
    return Intervals.of(slices, slices.of_kind(*DEVICE_WORK))


def _first_calls(seen: Digest) -> Ints:
    """The host's slices that set something up: a context, a module, memory, cuDNN's choice."""
    trace, slices, own_ns = seen.trace, seen.trace.slices, seen.costs.self_ns
    waits, is_call = scopes.waiting_calls(trace), slices.kind == Kind.RUNTIME
    is_long = (own_ns >= _LEAST_COLD_CALL_NS) & ~slices.flagged(Flag.DATA_LOADING | Flag.COMPILING)
    found = is_call & ~waits & (is_long | slices.flagged(Flag.RESERVES_MEMORY))
    for row in np.flatnonzero(is_long & seen.costs.is_call):
        alike = np.flatnonzero(slices.name == slices.name[row])
        is_first = slices.start_ns[row] == slices.start_ns[alike].min()
        found[row] = is_first and own_ns[row] > _COLD_FACTOR * np.median(own_ns[alike])
    busy_ns = _busy(seen).within(slices.start_ns[found], slices.end_ns[found])
    found[found] = busy_ns < slices.duration_ns[found] / 2
    # A convolution waits for the device only to time its candidates.
    searching = nearest_of(
        slices.parent, trace.doing(WorkKind.CONVOLUTION), np.flatnonzero(waits & is_call)
    )
    found[searching[searching != NONE]] = True
    return in_steps(seen, np.flatnonzero(found & ~slices.flagged(Flag.COMPILING)))


def cold_start(seen: Digest) -> Note | None:
    trace, scale = seen.trace, Scale(seen)
    if not _knows_its_device(seen):
        return None
    rows = _first_calls(seen)
    first = rows[seen.step_of_slice[rows] == 0]
    cold_us, all_us = (Intervals.of(trace.slices, each).total_ns / 1000 for each in (first, rows))
    recurs = all_us - cold_us > cold_us * (scale.steps - 1) / _COLD_FACTOR
    if recurs or scale.share(cold_us) < _LEAST_COLD_SHARE:
        return None
    searches = first[trace.doing(WorkKind.CONVOLUTION)[first]]  # Their kernels are trials.
    change = savings.of_spans(seen, first) | savings.of_launches(
        seen, searches, np.zeros(len(searches))
    )
    longest = first[np.argmax(trace.slices.duration_ns[first])]
    return Note(
        "cold-start",
        cold_us=cold_us,
        whole_us=scale.total_us,
        share=scale.share(cold_us),
        saving_us=savings.saved(seen, cold_us, change).part_us,
        place=place_of(trace, first),
        slice_name=main_name(trace, first),
        span_ns=(int(trace.slices.start_ns[longest]), int(trace.slices.end_ns[longest])),
        is_ours=trace.run is not None,
    )


def host_operator(seen: Digest) -> Note | None:
    trace, slices, scale, costs = seen.trace, seen.trace.slices, Scale(seen), seen.costs
    if not _knows_its_device(seen) or not slices.of_kind(Kind.RUNTIME).any():
        return None
    is_alone = costs.is_call & (costs.self_ns >= _LEAST_HOST_OPERATOR_NS) & (costs.device_ns == 0)
    if not is_alone.any():
        return None
    is_alone &= subtree_sums(slices.parent, slices.kind == Kind.RUNTIME) == 0
    is_alone &= ~slices.flagged(Flag.DATA_LOADING | Flag.COMMUNICATION)
    is_alone &= ~trace.doing(WorkKind.VALUE_READ) & (seen.category != Category.OTHER)
    is_alone[_first_calls(seen)] = False
    rows = in_steps(seen, np.flatnonzero(is_alone))
    busy_ns = _busy(seen).within(slices.start_ns[rows], slices.end_ns[rows])
    idle_ns = np.maximum(costs.self_ns[rows] - busy_ns, 0)
    is_main = slices.name[rows] == heaviest(slices.name[rows], idle_ns)
    rows, idle_us = rows[is_main], idle_ns[is_main].sum() / 1000
    if scale.share(idle_us) <= WARNING_SHARE:
        return None
    return Note(
        "host-operator",
        saving=savings.saved(seen, idle_us, savings.of_spans(seen, rows)),
        place=place_of(trace, rows),
        slice_name=main_name(trace, rows),
        idle=scale.of(idle_us),
        device=trace.accelerators[0].name.partition(":")[0],
        in_torch=in_torch(trace),
    )


def launch_bound(seen: Digest) -> Note | None:
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    kernels = in_steps(
        seen, np.flatnonzero((slices.kind == Kind.KERNEL) & ~slices.flagged(Flag.GRAPH))
    )
    if not scale.steps or len(kernels) < _LEAST_LAUNCHES * scale.steps:
        return None
    busy = _busy(seen)
    gap_start_ns, gap_end_ns = busy.end_ns[:-1], busy.start_ns[1:]
    is_short = gap_end_ns - gap_start_ns < _LONGEST_LAUNCH_GAP_NS
    gaps = Intervals(gap_start_ns[is_short], gap_end_ns[is_short])
    gaps_us = gaps.within(*extents_ns(seen.as_steps)).sum() / 1000
    idle_us = min(float(seen.breakdown["host_wait_us"].sum()), gaps_us)
    is_corrected = False
    if (time := seen.step_time).unrecorded_us and time.recorded_us and time.unrecorded_count >= 3:
        idle_us -= max(time.recorded_us - time.unrecorded_us, 0) * scale.steps
        is_corrected = True
    usual_ns = float(np.median(slices.duration_ns[kernels]))
    # A file without steps may begin with seconds of setting up.
    span_us = scale.total_us if seen.is_stepped else (busy.end_ns[-1] - busy.start_ns[0]) / 1000
    if is_corrected and time.unrecorded_us and time.recorded_us:
        span_us *= min(time.unrecorded_us / time.recorded_us, 1)
    if not idle_us >= _LAUNCH_BOUND_SHARE * span_us > 0 or usual_ns > _LONGEST_SHORT_KERNEL_NS:
        return None
    spans = seen.as_steps.steps
    launching = Intervals(spans.start_ns, spans.end_ns).without(
        Intervals.of(slices, _first_calls(seen))
        | Intervals.of(slices, slices.flagged(Flag.DATA_LOADING))
    )
    return Note(
        "launch-bound",
        saving=savings.saved(seen, idle_us, Change(spans=((launching, 0),))),
        idle=scale.of(idle_us),
        place=place_of(trace, kernels),
        launches=scale.count(len(kernels)),
        usual_us=usual_ns / 1000,
        has_stacks=not is_corrected and slices.of_kind(Kind.PYTHON).any(),
        is_compiled=is_compiled(trace),
        in_torch=in_torch(trace),
    )


def per_tensor_optimizer(seen: Digest) -> Note | None:
    trace, slices = seen.trace, seen.trace.slices
    kernels = in_steps(seen, np.flatnonzero(slices.kind == Kind.KERNEL))
    caller = slices.operator[kernels]
    flags = np.append(slices.flags, 0)[caller]
    is_its = flags & (Flag.OPTIMIZER | Flag.BACKWARD | Flag.BUILDS_GRAPH) == Flag.OPTIMIZER
    is_its &= nearest_of(slices.parent, trace.doing(WorkKind.MANY_TENSORS), caller) == NONE
    is_its &= (
        ~is_any_of(seen.category[kernels], kinds.ARITHMETIC) & ~slices.flagged(Flag.GRAPH)[kernels]
    )
    kernels, caller = kernels[is_its], caller[is_its]
    # Only the stretches between its own launches, since a closure runs in there too.
    passes = np.searchsorted(backward_passes(slices).end_ns, slices.start_ns[caller])
    calls = Groups.by(passes, seen.step_of_slice[caller])
    if not in_torch(trace) or len(kernels) < _LEAST_OPTIMIZER_KERNELS * max(len(calls.first), 1):
        return None
    start_ns, end_ns = np.full(len(calls.first), 2**62), np.zeros(len(calls.first), np.int64)
    np.minimum.at(start_ns, calls.of_row, slices.start_ns[caller])
    np.maximum.at(end_ns, calls.of_row, slices.end_ns[caller])
    stepping = Intervals.covering(start_ns, end_ns)
    host_us, device_us = stepping.total_ns / 1000, slices.duration_ns[kernels].sum() / 1000
    change = Change(spans=((stepping, _LEFT_OF_A_FUSED_OPTIMIZER),))
    return Note(
        "per-tensor-optimizer",
        saving=savings.saved(
            seen, max(host_us, device_us), change | savings.of_work(kernels, _LEFT_OF_ITS_KERNELS)
        ),
        place=place_of(trace, kernels),
        slice_name=main_name(trace, caller),
        kernels=round(len(kernels) / len(calls.first)),
        host_us=host_us / len(calls.first),
        device_us=device_us / len(calls.first),
    )
