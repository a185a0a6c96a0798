"""What an XLA profile lacks or hides."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from profmagic._readers.xla.host import WAITING, Host
from profmagic._readers.xla.planes import Space
from profmagic._trace.intervals import Intervals
from profmagic._trace.model import DEVICE_WORK, NONE, Flag, Kind, Trace
from profmagic._trace.notes import Note

# The exporter keeps a million events (five, in some versions), and then drops some more.
_NEAR_THE_CAP = 950_000
_NOTABLE_SHARE = 0.1


def about(trace: Trace, space: Space, host: Host) -> Iterator[Note]:
    is_tf = host.is_tensorflow
    found = (
        _no_operators(trace, is_tf),
        _no_device_activity(trace, is_tf),
        _no_shapes(trace, space, is_tf),
        _no_memory(trace, space, is_tf),
        _capped(trace, space),
        _complaints(space),
        _compiled(trace, is_tf),
        _not_awaited(trace),
        _awaited(trace),
        _copies_as_kernels(trace),
        _handed_off(trace, host.handed_off, trace.origin_ns - space.epoch_ns),
    )
    return filter(None, found)


def _no_operators(trace: Trace, is_tf: bool) -> Note | None:
    if trace.slices.of_kind(Kind.OPERATOR, *DEVICE_WORK).any():
        return None
    return Note("no-operators", "xla", is_tf=is_tf)


def _no_device_activity(trace: Trace, is_tf: bool) -> Note | None:
    unseen = [device.name for device in trace.accelerators if not device.traced]
    return Note("no-device-activity", "xla", devices=unseen, is_tf=is_tf) if unseen else None


def _no_shapes(trace: Trace, space: Space, is_tf: bool) -> Note | None:
    slices = trace.slices
    operations = slices.of_kind(Kind.OPERATOR) | (slices.operation != NONE)
    if not operations.any() or np.any(slices.inputs[operations] != NONE):
        return None
    if is_tf:
        return Note("no-shapes", "tensorflow")
    return Note("no-shapes", "xla-json" if space.is_json else "xla", is_ours=bool(trace.marks))


def _no_memory(trace: Trace, space: Space, is_tf: bool) -> Note | None:
    if space.is_json:
        return Note("no-memory", "xla-json", is_ours=bool(trace.marks), is_tf=is_tf)
    if len(trace.memory) or trace.accelerators or not trace.slices.of_kind(Kind.OPERATOR).any():
        return None
    return None if is_tf else Note("no-memory", "xla-cpu")


def _capped(trace: Trace, space: Space) -> Note | None:
    if space.event_count < _NEAR_THE_CAP or space.truncated:
        return None
    return Note("trace-truncated", "xla-json", events=space.event_count, is_ours=bool(trace.marks))


def _complaints(space: Space) -> Note | None:
    if not space.complaints:
        return None
    return Note("collection-cut-short", "xla", log=" ".join(dict.fromkeys(space.complaints)))


def _compiled(trace: Trace, is_tf: bool) -> Note | None:
    compiling = Intervals.of(trace.slices, trace.slices.flagged(Flag.COMPILING))
    if not compiling.total_ns:
        return None
    steps = trace.steps
    if trace.marks:
        # Our own run is later cut down to its steps, which changes the amount and the place.
        edges_ns = np.sort(list(trace.marks.values()))
        if len(edges_ns) > 1 and not compiling.within(edges_ns[:1], edges_ns[-1:])[0]:
            return None
        return Note("compile-in-window", "xla", took_us=None, steps=None, is_tf=is_tf)
    return Note(
        "compile-in-window",
        "xla",
        took_us=compiling.total_ns / 1000,
        is_tf=is_tf,
        steps=steps.number[compiling.within(steps.start_ns, steps.end_ns) > 0].tolist(),
        span_ns=(int(compiling.start_ns[0]), int(compiling.end_ns[0])),
    )


def _not_awaited(trace: Trace) -> Note | None:
    """Work that names its launch extends its step. Any other is simply missing from it."""
    slices, steps = trace.slices, trace.steps
    work = slices.of_kind(Kind.OPERATOR, *DEVICE_WORK)
    if not len(steps) or trace.marks or np.any(slices.launch[work] != NONE):
        return None
    busy = Intervals.of(slices, work & (slices.start_ns >= steps.start_ns[0]))
    outside_ns = busy.total_ns - int(busy.within(steps.start_ns, steps.end_ns).sum())
    if outside_ns <= busy.total_ns / 2:
        return None
    return Note("work-outside-steps", outside_us=outside_ns / 1000)


def _awaited(trace: Trace) -> Note | None:
    if WAITING not in trace.names or not trace.slices.of_kind(Kind.OPERATOR, *DEVICE_WORK).any():
        return None
    return Note("steps-awaited", slice_name=WAITING)


def _copies_as_kernels(trace: Trace) -> Note | None:
    slices = trace.slices
    kernels = slices.of_kind(Kind.KERNEL)
    duration_ns = slices.duration_ns
    share = duration_ns[slices.flagged(Flag.COPIES)].sum() / max(duration_ns[kernels].sum(), 1)
    if share < _NOTABLE_SHARE:
        return None
    return Note("copies-as-kernels", share=share, nearly_all=share > 0.99)


def _handed_off(trace: Trace, spans: list[tuple[int, int]], origin_ns: int) -> Note | None:
    if not spans:
        return None
    timed = Intervals.of(trace.slices, trace.slices.of_kind(Kind.OPERATOR))
    start_ns, end_ns = np.array(spans, np.int64).T - origin_ns
    total_ns = (timed | Intervals.covering(start_ns, end_ns)).total_ns
    share = 1 - timed.total_ns / max(total_ns, 1)
    if share < _NOTABLE_SHARE:
        return None
    return Note("operators-timed-in-part", share=share)
