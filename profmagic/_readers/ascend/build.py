"""Makes a Trace of a recording's contents."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import replace

import numpy as np

from profmagic._readers import torch_names
from profmagic._readers.ascend import memory, vocabulary
from profmagic._readers.ascend.contents import Contents, Span, Task
from profmagic._readers.draft import Draft
from profmagic._trace.facts import MARK_PREFIX, unarmoured
from profmagic._trace.interning import follow
from profmagic._trace.intervals import Intervals
from profmagic._trace.model import HOST, NONE, Device, Flag, Kind, Lane, Thread, Trace
from profmagic._trace.nesting import nearest


def build(contents: Contents, idle_device: Device | None) -> Trace:
    """`idle_device` is listed if the contents have no kernels, and says whether that is known."""
    draft = Draft("ascend", torch_names.meaning_of)
    _settle_devices(contents)
    tasks = contents.tasks
    if all(task.kind == Kind.DEVICE_OTHER for task in tasks):
        tasks = []  # The profiler's own markers, which would pass for unclassified work.
    indexes = {task.device for task in contents.tasks} | {each.device for each in contents.levels}
    for index in sorted(each for each in indexes if each is not None):
        traced = idle_device is None or idle_device.traced
        sizes = (size for on, size in contents.process_sizes if on == index or len(indexes) == 1)
        peak = max((size for size in sizes if size > 0), default=None)
        model = contents.models.get(index)
        draft.device(Device(f"npu:{index}", model, traced=traced, process_peak_bytes=peak))
    if idle_device and not indexes:
        draft.device(idle_device)
    steps = contents.steps
    if not steps and all(task.operator == NONE for task in tasks):
        steps = _device_steps(contents)
    _keep_launches_in_their_steps(contents, steps)
    _add_tasks(draft, tasks, _add_calls(draft, contents))
    for step in steps:
        draft.step(*step)
    memory.add(draft, contents)
    trace = draft.finish()
    _inherit_from_torch_operators(trace)
    memory.find_threads(trace)
    rank, start_ns, end_ns = np.array(contents.waits_for_ranks, np.int64).reshape(-1, 3).T
    waits_ns = {
        each: Intervals.covering(start_ns[rank == each], end_ns[rank == each]).total_ns
        for each in np.unique(rank).tolist()
    }
    return replace(
        trace,
        rank=contents.rank,
        waits_for_ranks_ns=waits_ns,
        shows_waits=any(name.startswith(("AscendCL@", "Runtime@")) for name in trace.names),
        damaged=bool(contents.damage),
    )


def _settle_devices(contents: Contents) -> None:
    """Many files name no device, and torch numbers only those that it may see."""
    of_tasks = {task.device for task in contents.tasks} - {None}
    of_levels = {level.device for level in contents.levels} - {None}
    default = min((each for each in of_tasks or of_levels if each is not None), default=0)
    for task in contents.tasks:
        task.device = default if task.device is None else task.device
    is_alone = len(of_tasks) <= 1 and len(of_levels) <= 1
    contents.levels = [
        level._replace(device=default) if is_alone or level.device is None else level
        for level in contents.levels
    ]


def _device_steps(contents: Contents) -> list[Span]:
    kernels = [task for task in contents.tasks if task.kind == Kind.KERNEL]
    if contents.iterations:
        # An old export times every iteration, but has the tasks of only some.
        starts_ns = sorted(task.start_ns for task in kernels)
        return [
            span
            for span in sorted(set(contents.iterations))
            if bisect_left(starts_ns, span.start_ns) < bisect_left(starts_ns, span.end_ns)
        ]
    members = defaultdict(list)
    for task in kernels:
        if task.step is not None:
            members[task.step].append(task)
    spans: list[Span] = []
    for number, own in sorted(members.items()):
        start_ns = min(task.start_ns for task in own)
        # A step lasts from the previous one's completion, so the gap between them is its own.
        if spans and spans[-1].number == number - 1 and spans[-1].start_ns < start_ns:
            start_ns = min(start_ns, spans[-1].end_ns)
        spans.append(Span(number, start_ns, max(task.end_ns for task in own)))
    return spans


def _keep_launches_in_their_steps(contents: Contents, steps: list[Span]) -> None:
    """A launch decides the step of its work, but a queue's thread can make it a step late."""
    calls = contents.calls
    marks_ns = [call.start_ns for call in calls if call.name.startswith(MARK_PREFIX)]
    edges_ns = sorted([*marks_ns, *(time_ns for step in steps for time_ns in step[1:])])
    for task in contents.tasks:
        if steps and not contents.steps:  # These steps are spans of the device's time.
            task.launch = NONE
        elif NONE not in (task.launch, task.operator):
            times_ns = (calls[task.launch].start_ns, calls[task.operator].start_ns)
            if len({bisect_right(edges_ns, time_ns) for time_ns in times_ns}) > 1:
                task.launch = NONE


def _add_calls(draft: Draft, contents: Contents) -> list[int]:
    """Returns the slice of each call, and then NONE, so that NONE looks up itself."""
    threads = sorted(
        {call.thread for call in contents.calls},
        key=lambda thread: (thread != contents.main_thread, len(thread), thread),
    )
    lanes = {}
    for thread in threads:
        name = "Main thread" if thread == contents.main_thread else f"Thread {thread}"
        lanes[thread, False] = draft.lane(Lane(name, "thread", HOST, Thread("", thread)))
        lanes[thread, True] = draft.lane(
            Lane(f"{name}, Python", "python", HOST, Thread("", thread))
        )
    rows = []
    for call in contents.calls:
        # torch_npu files every range as an operator. Ours can be told by their names.
        kind = call.kind if unarmoured(call.name) == call.name else Kind.LABEL
        lane, flags = (
            lanes[call.thread, kind == Kind.PYTHON],
            vocabulary.host_flags(kind, call.name),
        )
        span = (call.start_ns, call.end_ns)
        rows.append(draft.add(call.name, kind, lane, *span, flags=flags, inputs=call.inputs))
    for row, call in zip(rows, contents.calls, strict=True):
        if call.forward != NONE:
            draft.link(row, forward=rows[call.forward])
    return [*rows, NONE]


def _add_tasks(draft: Draft, tasks: list[Task], calls: list[int]) -> None:
    places = sorted(
        {(task.device or 0, task.lane) for task in tasks},
        key=lambda place: (place[0], not place[1].startswith("Stream"), len(place[1]), place[1]),
    )
    lanes = {place: draft.lane(Lane(place[1], "stream", f"npu:{place[0]}")) for place in places}
    # Durations are rounded with a carry, since their fractions are biased and would add up.
    carried_ns: dict[tuple[Kind, bool], float] = defaultdict(float)
    for task in tasks:
        exact_ns = task.duration_ns + carried_ns[task.kind, task.is_collective]
        duration_ns = max(round(exact_ns), 0)
        carried_ns[task.kind, task.is_collective] = exact_ns - duration_ns
        row = draft.add(
            task.name,
            task.kind,
            lanes[task.device or 0, task.lane],
            task.start_ns,
            task.start_ns + duration_ns,
            flags=Flag.COMMUNICATION
            if task.is_collective or vocabulary.EXPERT_EXCHANGE.search(task.name)
            else Flag(0),
            inputs=task.inputs,
            operation=task.operator_type if task.operator == NONE else None,
        )
        if task.kind != Kind.DEVICE_OTHER:
            draft.link(row, launch=calls[task.launch], operator=calls[task.operator])


def _inherit_from_torch_operators(trace: Trace) -> None:
    """Work is launched by a wrapper such as aclnnMm, which has no shapes; aten::mm around it has.

    The wrapper keeps the device time, as in torch_npu's own tables. The work is shown under the
    name of the operator around it, and with that one's shapes if it has none of its own.
    """
    slices = trace.slices
    operators = (slices.kind == Kind.OPERATOR) & ~slices.flagged(Flag.FRAMING)
    has_sizes = [any(map(str.isdigit, each.shapes)) for each in trace.inputs]
    is_torch = np.array(["::" in name for name in trace.names], bool)[slices.name]
    shaped, named = (
        follow(nearest(slices.parent, operators & wanted), slices.operator)
        for wanted in (np.array([*has_sizes, False])[slices.inputs], is_torch)
    )
    is_own = np.array([*(each.of_kernel for each in trace.inputs), False])[slices.inputs]
    borrows = (shaped != NONE) & ~is_own
    slices.inputs[borrows] = slices.inputs[shaped[borrows]]
    owner = np.where(borrows, shaped, named)
    slices.operation[owner != NONE] = slices.name[owner[owner != NONE]]
