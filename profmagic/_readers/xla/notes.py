"""What an XLA profile lacks or hides, in words that fit JAX and torch_xla."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from profmagic._readers.xla.host import WAITING
from profmagic._readers.xla.planes import Space
from profmagic._trace import wording
from profmagic._trace.facts import Finding
from profmagic._trace.intervals import Intervals
from profmagic._trace.model import DEVICE_WORK, NONE, Flag, Kind, Trace

# The exporter keeps a million events (five, in some versions), and then drops some more.
_NEAR_THE_CAP = 950_000
_NOTABLE_SHARE = 0.1
_COPY = re.compile(r"copy(-start|-done)?(\.\d+)*$|__amd_rocclr_copyBuffer")
_OPEN_XPLANE = "Open the *.xplane.pb file that was written beside this one, or their folder."
_GET_PROTOBUF = "Run `pip install protobuf` and record again: the full form needs it."
_WAIT = "jax.block_until_ready() on the results (in torch_xla, torch_xla.sync(wait=True))"


def about(trace: Trace, space: Space, handed_off: list[tuple[int, int]]) -> Iterator[Finding]:
    found = (
        _no_operators(trace),
        _no_device_activity(trace),
        _no_shapes(trace, space),
        _no_memory(trace, space),
        _capped(trace, space),
        _complaints(space),
        _compiled(trace),
        _not_awaited(trace),
        _awaited(trace),
        _copies_as_kernels(trace),
        _handed_off(trace, handed_off, trace.origin_ns - space.epoch_ns),
    )
    return filter(None, found)


def _for_the_xplane(trace: Trace) -> str:
    return _GET_PROTOBUF if trace.marks else _OPEN_XPLANE


def _no_operators(trace: Trace) -> Finding | None:
    if trace.slices.of_kind(Kind.OPERATOR, *DEVICE_WORK).any():
        return None
    return Finding(
        "no-operators",
        "warning",
        "No operators were recorded",
        "No XLA operation ran while recording. A call returns before its work is done, and "
        "stopping the profiler does not wait for it. Plain Python and NumPy are not XLA.",
        f"Profile the cell that runs the model, and end it with {_WAIT}.",
    )


def _no_device_activity(trace: Trace) -> Finding | None:
    unseen = ", ".join(device.name for device in trace.accelerators if not device.traced)
    if not unseen:
        return None
    return Finding(
        "no-device-activity",
        "warning",
        f"Work on {unseen} was not recorded",
        "The program used the device, but the profile holds none of its work, so device times are "
        "unknown. Likely causes: recording stopped before the work ran, the file is cut off, or "
        "the tracing library (CUPTI, ROCm's or libtpu) is missing or held by another profiler.",
        f"Call {_WAIT} before recording stops. Close other profilers and restart the kernel.",
    )


def _no_shapes(trace: Trace, space: Space) -> Finding | None:
    slices = trace.slices
    operations = slices.of_kind(Kind.OPERATOR) | (slices.operation != NONE)
    if not operations.any() or np.any(slices.inputs[operations] != NONE):
        return None
    cause, fix = (
        ("the JSON form leaves out", _for_the_xplane(trace))
        if space.is_json
        else ("this file lacks", "Record with enable_hlo_proto on, and without --no-shapes.")
    )
    evidence = f"Shapes and FLOPs come from the compiled programs, which {cause}."
    return Finding("no-shapes", "info", "Shapes were not recorded", evidence, fix)


def _no_memory(trace: Trace, space: Space) -> Finding | None:
    if space.is_json:
        return Finding(
            "no-memory",
            "info",
            "This is the JSON form of the profile, which has less in it",
            "It leaves out memory, asynchronous operations, and all shapes but a TPU's.",
            _for_the_xplane(trace),
        )
    if len(trace.memory) or trace.accelerators or not trace.slices.of_kind(Kind.OPERATOR).any():
        return None
    return Finding(
        "no-memory",
        "info",
        "XLA records no memory on a CPU",
        "Its profiler follows the allocators of GPUs and TPUs only.",
        "jax.jit(f).lower(*args).compile().memory_analysis() gives a function's needs.",
    )


def _capped(trace: Trace, space: Space) -> Finding | None:
    if space.event_count < _NEAR_THE_CAP or space.truncated:
        return None
    return Finding(
        "trace-truncated",
        "warning",
        "The trace may be incomplete",
        f"It has {space.event_count:,} events. The JSON form keeps only the earliest million (in "
        "some versions, five million) and does not say when it has dropped the rest.",
        _for_the_xplane(trace),
    )


def _complaints(space: Space) -> Finding | None:
    if not space.complaints:
        return None
    return Finding(
        "collection-cut-short",
        "warning",
        "The profiler reported a problem, so events may be missing",
        f"It said: {' '.join(dict.fromkeys(space.complaints))[:500]}",
        "If it dropped events, record fewer steps.",
    )


def _compiled(trace: Trace) -> Finding | None:
    compiling = Intervals.of(trace.slices, trace.slices.flagged(Flag.COMPILING))
    if not compiling.total_ns:
        return None
    steps, span_ns = trace.steps, None
    if trace.marks:
        # Our own run is later cut down to its steps, which changes the amount and the place.
        edges_ns = np.sort(list(trace.marks.values()))
        if len(edges_ns) > 1 and not compiling.within(edges_ns[:1], edges_ns[-1:])[0]:
            return None
        opening = "XLA compiled a function"
    else:
        numbers = steps.number[compiling.within(steps.start_ns, steps.end_ns) > 0].tolist()
        opening = f"Compiling took {wording.duration(compiling.total_ns / 1000)}"
        opening += f" in {wording.step_numbers(numbers)}" if numbers else ""
        span_ns = int(compiling.start_ns[0]), int(compiling.end_ns[0])
    return Finding(
        "compile-in-window",
        "warning",
        "Code was compiled while recording",
        f"{opening}. That time is left out of the step figures; tracing in Python is not.",
        "Run it once before recording, or record later steps. Each new shape compiles again: "
        "jax.config.update('jax_explain_cache_misses', True) says why (in torch_xla, "
        "PT_XLA_DEBUG_LEVEL=2).",
        span_ns=span_ns,
    )


def _not_awaited(trace: Trace) -> Finding | None:
    """Work that names its launch extends its step. Any other is simply missing from it."""
    slices, steps = trace.slices, trace.steps
    work = slices.of_kind(Kind.OPERATOR, *DEVICE_WORK)
    if not len(steps) or trace.marks or np.any(slices.launch[work] != NONE):
        return None
    busy = Intervals.of(slices, work & (slices.start_ns >= steps.start_ns[0]))
    outside_ns = busy.total_ns - int(busy.within(steps.start_ns, steps.end_ns).sum())
    if outside_ns <= busy.total_ns / 2:
        return None
    return Finding(
        "work-outside-steps",
        "warning",
        "Step times leave out most of the work",
        f"{wording.duration(outside_ns / 1000)} of work ran between or after the steps. A call "
        "returns before its work is done, so a step that does not wait times only the asking.",
        f"End each step with {_WAIT}, or record with %%profile.",
    )


def _awaited(trace: Trace) -> Finding | None:
    if WAITING not in trace.names or not trace.slices.of_kind(Kind.OPERATOR, *DEVICE_WORK).any():
        return None
    return Finding(
        "steps-awaited",
        "info",
        "Each recorded step waited for its work",
        "A call returns before its work is done, so profmagic waited at each step's end. That "
        "wait is in the step's time but in no line's or label's. Steps then cannot overlap: "
        "unrecorded, the host prepares the next one meanwhile, which can hide data loading.",
        f"For the speed with overlap, time the whole loop and end it with {_WAIT}.",
        slice_name=WAITING,
    )


def _copies_as_kernels(trace: Trace) -> Finding | None:
    slices = trace.slices
    kernels = slices.of_kind(Kind.KERNEL)
    is_copy = np.array([_COPY.match(name) is not None for name in trace.names], bool)[slices.name]
    duration_ns = slices.duration_ns
    share = duration_ns[kernels & is_copy].sum() / max(duration_ns[kernels].sum(), 1)
    if share < _NOTABLE_SHARE:
        return None
    return Finding(
        "copies-as-kernels",
        "info",
        "Part of what counts as compute is copying",
        f"{'Nearly all' if share > 0.99 else f'{share:.0%}'} of the kernel time is in operations "
        "that copy, or wait for a copy, such as copy-done. XLA lists them among the kernels.",
        "Look for offloading to the host, resharding and changes of layout.",
    )


def _handed_off(trace: Trace, spans: list[tuple[int, int]], origin_ns: int) -> Finding | None:
    if not spans:
        return None
    timed = Intervals.of(trace.slices, trace.slices.of_kind(Kind.OPERATOR))
    start_ns, end_ns = np.array(spans, np.int64).T - origin_ns
    total_ns = (timed | Intervals.covering(start_ns, end_ns)).total_ns
    share = 1 - timed.total_ns / max(total_ns, 1)
    if share < _NOTABLE_SHARE:
        return None
    return Finding(
        "operators-timed-in-part",
        "info",
        "Some operators ran for longer than their times say",
        "XLA times an operator only until it has passed its work to the thread pool. Up to "
        f"{share:.0%} of the computing happened after that, in no operator's own time. "
        "Those operators' times are too short to rank them by or to give a true FLOP/s. "
        "Step times are unaffected.",
        'The lane "XLA\'s thread pool" shows which operators went on, and for how long at most.',
    )
