"""A TPU's plane. Its lines all cover the same time, so only "XLA Ops" counts as work."""

from __future__ import annotations

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from profmagic._readers.draft import Draft
from profmagic._readers.xla import planes, shapes
from profmagic._readers.xla.host import Host
from profmagic._readers.xla.named_scopes import scope_in
from profmagic._readers.xla.planes import Event, Plane, Stats, nanoseconds, whole
from profmagic._readers.xla.programs import COLLECTIVE, CONTROL_FLOW, COPY, Programs
from profmagic._trace.facts import FENCE
from profmagic._trace.model import NONE, Flag, Inputs, Kind, Lane

_OPERATIONS, _PROGRAMS = "XLA Ops", "XLA Modules"


class _Facts(NamedTuple):
    is_control_flow: bool
    flags: Flag
    inputs: Inputs | None


def add_tpu(draft: Draft, plane: Plane, device: str, host: Host, programs: Programs) -> None:
    lines = [(line.name, line.events()) for line in plane.lines]
    clock = _Clock([event for name, events in lines if name == _OPERATIONS for event in events])
    lines = [(name, planes.outer_first(clock.corrected(events))) for name, events in lines]
    runs = [event for name, events in lines if name == _PROGRAMS for event in events]
    run_starts_ns, ordinal = [run.start_ns for run in runs], int(device.partition(":")[2])
    known: dict[object, _Facts] = {}

    def launch_of(event: Event) -> int:
        middle_ns = (event.start_ns + event.end_ns) // 2
        index = bisect_right(run_starts_ns, middle_ns) - 1
        if index < 0 or runs[index].end_ns < middle_ns:
            return NONE
        return host.enqueued.get((whole(runs[index].stats, "run_id"), ordinal), NONE)

    # A SparseCore has a plane of its own, named after its TPU's.
    core = plane.name.partition(f"TPU:{ordinal}")[2].strip()
    for title, events in lines:
        lane = draft.lane(Lane(f"{core} {title}".strip(), "stream", device))
        for index, event in enumerate(events):
            start_ns, end_ns, name, stats = event
            if name.startswith(FENCE):
                continue
            facts = None
            if title == _OPERATIONS:
                key = name, stats.get("long_name"), stats.get("program_id")
                facts = known.get(key) or known.setdefault(key, _facts(name, stats, programs))
                encloses = index + 1 < len(events) and events[index + 1].start_ns < end_ns - 1
                facts = None if facts.is_control_flow and encloses else facts
            if facts is None:
                row = draft.add(name, Kind.DEVICE_OTHER, lane, start_ns, end_ns)
            else:
                row = draft.add(
                    name,
                    Kind.KERNEL,
                    lane,
                    start_ns,
                    end_ns,
                    flags=facts.flags,
                    inputs=facts.inputs,
                    operation=name,
                )
            draft.link(row, launch=launch_of(event))


def _facts(name: str, stats: Stats, programs: Programs) -> _Facts:
    opcode, operands = shapes.of_text(str(stats.get("long_name", name)))
    inputs = None if operands is None else shapes.as_inputs(operands)
    if inputs is None:
        operation = programs.operation(stats, name)
        opcode, inputs = opcode or operation.opcode, operation.inputs
    category = str(stats.get("hlo_category", ""))
    opcode = opcode or category or name.partition(".")[0]
    if inputs is not None:
        # `flops` is scaled by the precision's cost, where `model_flops` is the plain count.
        flops = whole(stats, "model_flops") or whole(stats, "flops")
        flops = whole(stats, "model_flops") if flops is None else flops
        # The compiler cannot see into a custom call, and counts a loop's body once.
        if opcode in CONTROL_FLOW or (opcode == "custom-call" and not flops):
            flops = None
        moved = None if flops is None else whole(stats, "bytes_accessed")
        scope = inputs.scope or scope_in(str(stats.get("tf_op", "")))
        inputs = inputs._replace(of_kernel=True, flops=flops, moved_bytes=moved, scope=scope)
    is_collective = any(COLLECTIVE.match(each) for each in (opcode, category))
    flags = Flag.COMMUNICATION if is_collective else Flag.COPIES if COPY.match(name) else Flag(0)
    return _Facts(opcode in CONTROL_FLOW, flags, inputs)


class _Clock:
    """The device's own clock, set to the host's.

    The profiler converts each time by itself, and errs by up to 200 ms, mostly by being late.
    Its durations would rank the operations wrongly, and its starts would make them overlap.
    """

    def __init__(self, operations: list[Event]) -> None:
        pairs = [
            pair
            for event in operations
            if (own := _own_span_ns(event))
            for pair in zip((event.start_ns, event.end_ns), own, strict=True)
        ]
        self._given_ns, own_ns = np.array(sorted(pairs), np.int64).reshape(-1, 2).T
        self._shift_ns = int(np.percentile(self._given_ns - own_ns, 25)) if pairs else 0
        self._errors_ns = self._given_ns - own_ns - self._shift_ns

    def corrected(self, events: list[Event]) -> list[Event]:
        if not len(self._given_ns) or not events:
            return events
        # An event without times of the device's own moves with the operations around it.
        spans = np.array([event[:2] for event in events], np.int64)
        spans -= np.interp(spans, self._given_ns, self._errors_ns).astype(np.int64)
        moved = []
        for event, (start_ns, end_ns) in zip(events, spans.tolist(), strict=True):
            if own := _own_span_ns(event):
                start_ns, end_ns = own[0] + self._shift_ns, own[1] + self._shift_ns
            moved.append(Event(start_ns, end_ns, event.name, event.stats))
        return moved


def _own_span_ns(event: Event) -> tuple[int, int] | None:
    start_ps = whole(event.stats, "device_offset_ps")
    duration_ps = whole(event.stats, "device_duration_ps")
    if start_ps is None or duration_ps is None:
        return None
    return nanoseconds(start_ps), nanoseconds(start_ps + duration_ps)
