"""The host's threads: the user's ranges, XLA's own, launch calls, and on a CPU the operators."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from profmagic._readers.draft import Draft
from profmagic._readers.kineto.vocabulary import flags_of
from profmagic._readers.xla import planes, tensorflow
from profmagic._readers.xla.planes import Event, Line, whole
from profmagic._readers.xla.programs import Programs
from profmagic._trace.facts import WAIT
from profmagic._trace.interning import Interner
from profmagic._trace.model import HOST, NONE, Flag, Inputs, Kind, Lane, Thread

WAITING = "Waiting for the step's work"

_NOISE = "ThreadpoolListener::"
_END = "end: "
_RUN_WAIT = "ThunkExecutor::Execute (wait for completion)"
_CALL = "PjitFunction("
_MEMORY = ("MemoryAllocation", "MemoryDeallocation")
_COMPILING = re.compile(
    r"(backend_compile\w*|lower_sharding_computation|lower_parallel_callable|XlaCompile"
    r"|\w*(Client|Compiler)::Compile\w*|PJRT_Client_Compile)$"
)
# Nothing tells a user's range from one of XLA's but its name, its thread and what it lies in.
_INTERNAL = re.compile(
    r"(\[\d+\] )?([A-Z]\w+|tpu|xla)::|Wait for \w+ holds|PJRT_|DevicePut|shard_args|ArrayImpl\."
    r"|ExecuteReplicated\.|ParseArguments|np\.asarray\(jax|trace_to_jaxpr|Batched[A-Z]|batched_"
)
# TensorFlow and older JAX name a launch after its kernel.
_NO_KERNEL = re.compile(r"(cu|cuda|hip)[A-Z]|Mem[a-z]+|Copy|DoEnqueueProgram|Generic|UnifiedMemory")
_WORKER = re.compile(r"tf_|py_xla_|pjrt|tfrt|switchto|EventFD|Host Threads|futex|xla-")
_POOL = Lane("XLA's thread pool", "thread", HOST, Thread("", "pool"))
_NO_FLAGS = Flag(0)


class Launch(NamedTuple):
    row: int
    thread: str
    start_ns: int


class Host:
    """Adds threads to a draft, and keeps what the devices' events refer to."""

    def __init__(self, draft: Draft, programs: Programs) -> None:
        self._draft, self._programs = draft, programs
        self._numbers: dict[str, Interner[str]] = defaultdict(Interner)
        self._numbered: list[tuple[int, Event, int]] = []  # Step number, range and lane.
        self._unended: list[tuple[Event, int]] = []  # Operators with lanes; end markers with NONE.
        self._marks_ends = False  # Older versions do not.
        self._run_ends_ns: dict[tuple[object, object], int] = {}
        self.launches: dict[int, Launch] = {}  # By correlation id.
        self.enqueued: dict[tuple[int | None, int | None], int] = {}  # By run and TPU.
        self.program_starts_ns: dict[str, list[int]] = defaultdict(list)  # By thread.
        self.memory: list[tuple[Event, int]] = []  # With the lane.
        self.handed_off: list[tuple[int, int]] = []  # When operators ran on beyond their slices.
        self.launched_kernels = self.is_tensorflow = False

    @property
    def has_steps(self) -> bool:
        return bool(self._numbered)

    def add_thread(self, line: Line) -> None:
        events = planes.outer_first(line.events())
        title = line.name.rpartition("/")[0] or line.name or "Thread"
        number = self._numbers[title][line.id]
        title = f"{title} #{number + 1}" if number else title
        lane = self._draft.lane(Lane(title, "thread", HOST, Thread("", line.id)))
        python = self._draft.lane(Lane(f"{title}, Python", "python", HOST, Thread("", line.id)))
        is_worker = _WORKER.match(line.name) is not None
        around: list[tuple[Event, Kind]] = []
        unended: dict[int, Event] = {}  # By the operator's identity.
        waited_until_ns = -planes.LONGEST_PS
        for event in events:
            start_ns, end_ns, name, stats = event
            if name.startswith(_NOISE) or end_ns <= waited_until_ns:
                continue
            if name == WAIT:  # What lies inside is profmagic's doing.
                self._draft.add(WAITING, Kind.OTHER, lane, start_ns, end_ns)
                waited_until_ns = end_ns
                continue
            if name.startswith("$"):
                self._draft.add(name[1:], Kind.PYTHON, python, start_ns, end_ns)
                continue
            if name in _MEMORY:
                self.memory.append((event, lane))
                continue
            while around and (around[-1][0].end_ns < end_ns or around[-1][0].end_ns <= start_ns):
                around.pop()
            parent, parent_kind = around[-1] if around else (None, None)
            if name == _RUN_WAIT and "run_id" in stats:
                self._run_ends_ns[_run(event)] = end_ns
            if name.startswith(_END):
                self._marks_ends = True
                if parent and _END + parent.name == name and unended.pop(id(parent), None):
                    self._add_operator(parent, lane)
                else:
                    self._unended.append((event, NONE))
                continue
            kind = _kind(event, is_worker or (parent is not None and _is_xla(parent, parent_kind)))
            # XLA's ranges inside an operator are its work, and would count against its self time.
            if kind == Kind.OTHER and parent_kind == Kind.OPERATOR:
                continue
            if parent and parent.name == name and name.startswith(_CALL):
                continue  # Every call is written twice.
            around.append((event, kind))
            if kind == Kind.OPERATOR:
                unended[id(event)] = event
            elif stats and (step := planes.step_number(stats)) is not None:
                self._numbered.append((step, event, lane))
            else:
                self._add_range(event, kind, lane, line.id)
        self._unended += [(event, lane) for event in unended.values()]

    def finish(self) -> None:
        self._add_steps()
        self._add_unended()

    def _add_operator(self, event: Event, lane: int, flags: Flag = _NO_FLAGS) -> Inputs | None:
        if "hlo_op" not in event.stats and (own := tensorflow.operator_in(event)):
            span = event.start_ns, event.end_ns
            self._draft.add(
                own.type, Kind.OPERATOR, lane, *span, flags=own.flags, inputs=own.inputs
            )
            self.is_tensorflow = True
            return own.inputs
        operation = self._programs.operation(event.stats, str(event.stats["hlo_op"]))
        self._draft.add(
            event.name,
            Kind.OPERATOR,
            lane,
            event.start_ns,
            event.end_ns,
            flags=flags | Flag.COMMUNICATION if operation.is_collective else flags,
            inputs=operation.inputs,
        )
        return operation.inputs

    def _add_range(self, event: Event, kind: Kind, lane: int, thread: str) -> None:
        start_ns, end_ns, name, stats = event
        flags = _flags(kind, name)
        row = self._draft.add(name, kind, lane, start_ns, end_ns, flags=flags)
        self.is_tensorflow = self.is_tensorflow or tensorflow.EXECUTOR.match(name) is not None
        if name.endswith(":XLA GPU module"):
            self.program_starts_ns[thread].append(start_ns)
        elif kind != Kind.RUNTIME:
            return
        elif (correlation := whole(stats, "correlation_id")) is not None:
            self.launches[correlation] = Launch(row, thread, start_ns)
            self.launched_kernels |= Flag.LAUNCHES in flags
        elif (run := whole(stats, "run_id")) is not None:
            self.enqueued[run, whole(stats, "device_ordinal")] = row

    def _add_steps(self) -> None:
        step_name = planes.name_of_steps(event.name for _, event, _ in self._numbered)
        for number, event, lane in sorted(self._numbered, key=lambda each: each[1].start_ns):
            if planes.without_number(event.name) != step_name:
                self._draft.add(event.name, Kind.LABEL, lane, event.start_ns, event.end_ns)
            else:
                self._draft.step(number, event.start_ns, event.end_ns)

    def _add_unended(self) -> None:
        """An operator that passes its work to the thread pool is timed only until it has done so.

        The marker of its end is an upper bound: it can wait for the operators that follow. On a
        busy machine it can come after the operator's next call has begun, or after the recording.
        """
        running: dict[str, deque[tuple[Event, int]]] = defaultdict(deque)
        for event, lane in sorted(self._unended, key=lambda each: each[0].start_ns):
            if lane != NONE:
                running[event.name].append((event, lane))
            elif begun := running[event.name.removeprefix(_END)]:
                operator, lane = begun.popleft()
                end_ns = min(event.start_ns, self._run_ends_ns.get(_run(operator), event.start_ns))
                self._add_continued(operator, lane, end_ns)
        for operator, lane in chain(*running.values()):
            end_ns = self._run_ends_ns.get(_run(operator), operator.end_ns)
            self._add_continued(operator, lane, end_ns if self._marks_ends else operator.end_ns)

    def _add_continued(self, operator: Event, lane: int, end_ns: int) -> None:
        goes_on = operator.end_ns < end_ns
        inputs = self._add_operator(operator, lane, Flag.CLIPPED if goes_on else _NO_FLAGS)
        if goes_on:
            span, name = (operator.end_ns, end_ns), f"{operator.name}, continued"
            pool = self._draft.lane(_POOL)
            self._draft.add(name, Kind.OTHER, pool, *span, operation=operator.name, inputs=inputs)
            self.handed_off.append(span)


def _run(event: Event) -> tuple[object, object]:
    """One call of a program on one device."""
    return event.stats.get("run_id"), event.stats.get("device_ordinal")


def _is_xla(event: Event, kind: Kind | None) -> bool:
    return kind != Kind.LABEL or event.name.startswith(_CALL)


def _kind(event: Event, within_xla: bool) -> Kind:
    if "correlation_id" in event.stats or event.name == "DoEnqueueProgram":
        return Kind.RUNTIME
    if "hlo_op" in event.stats or tensorflow.operator_in(event):
        return Kind.OPERATOR
    return _kind_by_name(event.name, within_xla)


@lru_cache(4096)
def _kind_by_name(name: str, within_xla: bool) -> Kind:
    if name.startswith((_CALL, "profmagic::")):
        return Kind.LABEL
    return Kind.OTHER if within_xla or _INTERNAL.match(name) else Kind.LABEL


@lru_cache(4096)
def _flags(kind: Kind, name: str) -> Flag:
    if kind == Kind.RUNTIME:
        return flags_of(kind, name) if _NO_KERNEL.match(name) else Flag.LAUNCHES
    if tensorflow.LOADING.match(name):
        return Flag.DATA_LOADING
    return Flag.COMPILING if _COMPILING.match(name) else _NO_FLAGS
