"""trace_view.json and msprof's timelines: Chrome events whose process says what they are.

Left out are the counters, "Overlap Analysis", which is derived from the device's tasks, and the
planes of a collective, which repeat them.
"""

from __future__ import annotations

import re
import sys
from bisect import bisect_left
from collections import defaultdict
from contextlib import suppress
from string import digits
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from profmagic._readers.ascend import vocabulary
from profmagic._readers.ascend.contents import Call, Contents, Span, Task, is_plausible
from profmagic._readers.event_stream import EventStream
from profmagic._readers.unpack import Progress, Source, Text
from profmagic._trace import wording
from profmagic._trace.model import NONE, Kind

_HOST_KINDS = {
    "cpu_op": Kind.OPERATOR,
    "python_function": Kind.PYTHON,
    "enqueue": Kind.RUNTIME,
    "dequeue": Kind.RUNTIME,
}
_RUNTIMES = frozenset({"CANN", "AscendCL", "ACL", "Runtime", "GE"})
_DEVICES = frozenset({"Ascend Hardware", "Task Scheduler"})
_FLOWS = _OPERATOR_FLOW, _LAUNCH_FLOW, _BACKWARD_FLOW = "torch_to_npu", "HostToDevice", "fwdbwd"
_MOST_NESTED_CALLS = 100
_ITERATION = re.compile(r"Iteration (\d{1,9})")

_Id = int | float | str
_Place = tuple[_Id, _Id, int]  # Process, thread and start.


class _Args(Struct, gc=False, frozen=True):
    shapes: Any = field(name="Input Dims", default=None)
    dtypes: Any = field(name="Input type", default=None)
    task_type: Any = field(name="Task Type", default=None)
    transfer_type: Any = field(name="task type", default=None)
    other_rank: Any = field(name="dst rank", default=None)
    connection: _Id | None = field(name="connection_id", default=None)
    name: Any = None
    labels: Any = None


class _Event(Struct, gc=False):
    ph: str = ""
    cat: str | None = None
    name: str = ""
    pid: _Id = ""
    tid: _Id = ""
    ts: str | int | float | None = None
    dur: str | float | None = None
    id: _Id | None = None
    args: _Args | None = None


_NO_ARGS = _Args()
_BATCH = msgspec.json.Decoder(list[_Event])


def _decode(text: bytes) -> list[_Event | None]:
    with suppress(msgspec.ValidationError):
        return [*_BATCH.decode(text)]
    events: list[_Event | None] = []
    for raw in msgspec.json.decode(text, type=list[Raw]):
        try:
            events.append(msgspec.json.decode(raw, type=_Event))
        except msgspec.ValidationError:
            events.append(None)
    return events


def _nanoseconds(microseconds: str | float | None) -> int:
    """Exactly: a float64 would round the 19 digits of a timestamp to a quarter microsecond."""
    try:
        whole, _, fraction = str(microseconds).strip().partition(".")
        return int(whole + fraction[:3].ljust(3, "0")) + (fraction[3:4] >= "5")
    except ValueError:
        return NONE


def _call_around(calls: list[tuple[str, int, int, int]], thread: str, time_ns: int) -> int:
    """`calls` are sorted, each as its thread, start, negated end and row."""
    after = bisect_left(calls, (thread, time_ns + 1))
    earlier = reversed(calls[max(after - _MOST_NESTED_CALLS, 0) : after])
    return next((row for own, _, end, row in earlier if own == thread and -end >= time_ns), NONE)


class Timeline:
    """One timeline, which may be split into several files."""

    def __init__(self, contents: Contents, device: int | None = None) -> None:
        self._contents = contents
        self._device = device
        self._processes: dict[_Id, str] = {}
        self._labels: dict[_Id, str] = {}
        self._devices: dict[_Id, int | None] = {}
        self._threads: dict[tuple[_Id, _Id], str] = {}
        self._operators: dict[_Place, int] = {}
        self._work: dict[_Place, Task] = {}
        self._launches: dict[_Id, int] = {}
        self._launched: list[tuple[Task, _Id]] = []
        self._transfers: set[int] = set()
        self._iterations: dict[object, list[Span]] = defaultdict(list)
        self._flow_starts: dict[tuple[str, _Id | None], _Place] = {}
        self._flow_ends: list[tuple[str, _Id | None, _Place | None, _Place]] = []
        self._in_earlier_files: set[tuple[str, _Id, int, float]] = set()

    def read(self, source: Source, progress: Progress | None = None) -> None:
        stream = EventStream(Text(source, progress), _decode, ())
        # What these are depends on metadata, which can come after them.
        undecided: list[tuple[_Event, int, float]] = []
        lost = 0
        for _, batch in stream:
            for event in batch:
                lost += event is None or not self._take(event, undecided)
        for event, start_ns, duration_ns in undecided:
            # The file of each iteration repeats the host's calls.
            if (event.name, event.tid, start_ns, duration_ns) not in self._in_earlier_files:
                self._place(event, start_ns, duration_ns)
        self._in_earlier_files.update(
            (event.name, event.tid, start_ns, duration_ns)
            for event, start_ns, duration_ns in undecided
        )
        self._contents.lists_tasks |= not _DEVICES.isdisjoint(self._processes.values())
        name = source.name.rpartition("/")[2]
        if stream.truncated:
            self._contents.damage.append(f"{name} ends early.")
        if lost := lost + stream.skipped_events:
            self._contents.damage.append(f"{name} has {wording.counted(lost, 'unreadable event')}.")

    def finish(self) -> None:
        calls = self._contents.calls
        for task, connection in self._launched:
            task.launch = self._launches.get(connection, NONE)
        runtime = sorted(
            (call.thread, call.start_ns, -call.end_ns, row)
            for row, call in enumerate(calls)
            if call.kind == Kind.RUNTIME
        )
        for name, id, start, end in self._flow_ends:
            origin = start or self._flow_starts.get((name, id))
            operator = self._operators.get(origin, NONE) if origin else NONE
            work = self._work.get(end)
            if name == _OPERATOR_FLOW and work:
                work.operator = operator
            elif name == _LAUNCH_FLOW and origin and work and work.launch == NONE:
                # Level0 leaves out the launch itself, but not the call that it was made in.
                work.launch = _call_around(runtime, str(origin[1]), origin[2])
            elif name == _BACKWARD_FLOW and end in self._operators:
                calls[self._operators[end]].forward = operator
        for task in self._work.values():
            if task.kind == Kind.COPY and task.start_ns in self._transfers:
                task.kind = Kind.DEVICE_OTHER
        # Every model and device counts its own iterations. The longest are the program's.
        self._contents.iterations = max(
            [self._contents.iterations, *self._iterations.values()],
            key=lambda spans: sum(span.end_ns - span.start_ns for span in spans),
        )

    def _take(self, event: _Event, undecided: list[tuple[_Event, int, float]]) -> bool:
        """False if the event makes no sense."""
        args = event.args or _NO_ARGS
        if event.ph == "X":
            start_ns = _nanoseconds(event.ts)
            try:
                duration_ns = float("" if event.dur is None else event.dur) * 1000
            except ValueError:
                return False
            if not is_plausible(start_ns, duration_ns):
                return False
            if (kind := _HOST_KINDS.get(event.cat or "")) is not None:
                self._add_call(event, kind, start_ns, duration_ns)
            elif self._processes.get(event.pid) != "Overlap Analysis":
                undecided.append((event, start_ns, duration_ns))
        elif event.ph in ("s", "f") and event.name.startswith(_FLOWS):
            key = (sys.intern(event.name.rstrip(digits)), event.id)
            place = (event.pid, event.tid, _nanoseconds(event.ts))
            if event.ph == "s":
                self._flow_starts[key] = place
            else:  # An id is a kernel's start time, which kernels on two streams can share.
                self._flow_ends.append((*key, self._flow_starts.get(key), place))
        elif event.name == "process_name":
            self._processes[event.pid] = str(args.name)
        elif event.name == "process_labels":
            self._labels[event.pid] = str(args.labels)
        elif event.name == "thread_name":
            self._threads[event.pid, event.tid] = str(args.name)
        return True

    def _add_call(self, event: _Event, kind: Kind, start_ns: int, duration_ns: float) -> None:
        calls, args = self._contents.calls, event.args or _NO_ARGS
        end_ns = start_ns + round(duration_ns)
        call = Call(sys.intern(event.name), kind, sys.intern(str(event.tid)), start_ns, end_ns)
        if kind == Kind.OPERATOR:
            if isinstance(args.shapes, str):
                dtypes = args.dtypes if isinstance(args.dtypes, str) else None
                call.inputs = vocabulary.operator_inputs(args.shapes, dtypes)
            place = (event.pid, event.tid, start_ns)
            if place not in self._operators or end_ns <= calls[self._operators[place]].end_ns:
                self._operators[place] = len(calls)
            if step := vocabulary.STEP_NAME.fullmatch(event.name):
                self._contents.steps.append(Span(int(step[1]), start_ns, end_ns))
            if event.pid == event.tid:
                self._contents.main_thread = call.thread
        elif kind == Kind.RUNTIME and args.connection is not None:
            self._launches[args.connection] = len(calls)
        calls.append(call)

    def _place(self, event: _Event, start_ns: int, duration_ns: float) -> None:
        args, process = event.args or _NO_ARGS, self._processes.get(event.pid, "")
        thread = self._threads.get((event.pid, event.tid), "")
        lane, kind = vocabulary.stream_lane(event.tid), Kind.DEVICE_OTHER
        is_collective = process.upper() in vocabulary.COLLECTIVES
        if is_collective:
            if args.transfer_type is not None or thread.startswith("Plane"):
                self._transfers.add(start_ns)
                if vocabulary.waits_for_a_rank(event.name, args.other_rank):
                    span = Span(args.other_rank, start_ns, start_ns + round(duration_ns))
                    self._contents.waits_for_ranks.append(span)
                return
            lane, kind = thread or vocabulary.COLLECTIVE_LANE, Kind.KERNEL
        elif args.task_type is not None:
            kind = vocabulary.task_kind(str(args.task_type), event.name)
            if args.task_type == vocabulary.COLLECTIVE_TRANSFER:
                self._transfers.add(start_ns)
        elif match := _ITERATION.fullmatch(event.name):
            span = Span(int(match[1]), start_ns, start_ns + round(duration_ns))
            self._iterations[event.pid, event.tid].append(span)
            return
        elif process in _DEVICES:
            lane = thread or lane
        else:
            if process in _RUNTIMES or (not process and "@" in event.name):
                self._add_call(event, Kind.RUNTIME, start_ns, duration_ns)
            elif self._labels.get(event.pid) == "CPU":
                self._add_call(event, Kind.OTHER, start_ns, duration_ns)
            return
        if event.pid not in self._devices:
            self._devices[event.pid] = self._device_of(event.pid)
        name, device = sys.intern(event.name), self._devices[event.pid]
        task = Task(name, kind, device, sys.intern(lane), start_ns, duration_ns, is_collective)
        self._contents.tasks.append(task)
        if kind != Kind.DEVICE_OTHER:
            self._work[event.pid, event.tid, start_ns] = task
            if args.connection is not None:
                self._launched.append((task, args.connection))

    def _device_of(self, pid: _Id) -> int | None:
        if self._device is not None:
            return self._device
        if match := re.fullmatch(r"NPU[ :_]?(\d{1,4})", self._labels.get(pid, "")):
            return int(match[1])
        # Since 2024 a pid packs the host's pid, 5 bits for the lane and 5 for the device.
        if isinstance(pid, int) and pid >> 10:
            kin = [
                each
                for each, label in self._labels.items()
                if label == "NPU" and isinstance(each, int) and each >> 10 == pid >> 10
            ]
            if sum(each & 31 == pid & 31 for each in kin) > 1:
                return pid & 31
        return None
