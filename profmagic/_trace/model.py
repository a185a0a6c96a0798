"""A trace as NumPy columns. Times are int64 nanoseconds from `Trace.origin_ns`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum, IntFlag
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from profmagic._trace.columns import NONE as NONE
from profmagic._trace.columns import Columns
from profmagic._trace.columns import Floats as Floats
from profmagic._trace.columns import Ints as Ints
from profmagic._trace.columns import Mask as Mask
from profmagic._trace.context import Padding
from profmagic._trace.facts import RunFacts
from profmagic._trace.ledger import Ledger
from profmagic._trace.locations import Location
from profmagic._trace.meanings import Category, ElementType, Meaning, WorkKind
from profmagic._trace.notes import Note

HOST = "cpu"


class Kind(IntEnum):
    OPERATOR = 0
    LABEL = 1  # A named range around work: the user's, or a framework's.
    PYTHON = 2
    RUNTIME = 3  # A call into the device's API, such as a launch.
    KERNEL = 4
    COPY = 5
    MEMSET = 6
    DEVICE_OTHER = 7  # On a device lane, but not known to be work.
    OTHER = 8
    LINE = 9  # One run of a statement of the cell, on a lane of its own.
    MODULE = 10  # One forward call of a layer, named by its path, on a lane of its own.


DEVICE_WORK = (Kind.KERNEL, Kind.COPY, Kind.MEMSET)
ON_DEVICE = (*DEVICE_WORK, Kind.DEVICE_OTHER)


def is_any_of(column: Ints, members: Iterable[IntEnum]) -> Mask:
    """Several times as quick as `np.isin`."""
    found = np.zeros(len(column), bool)
    for each in members:
        found |= column == int(each)  # NumPy would widen the column for an enum.
    return found


class Flag(IntFlag):
    COMMUNICATION = 1
    DATA_LOADING = 2
    COMPILING = 4
    WAITS_FOR_DEVICE = 8
    GRAPH = 16  # Launches a captured graph, or was replayed from one.
    TENSOR_CORES = 32
    CLIPPED = 64  # Began before the recording or ended after it.
    FRAMING = 128  # Filed as an operator by its profiler, but only a range around work.
    STEP = 256
    NO_TENSOR_CORES = 512  # With neither this nor TENSOR_CORES, it is unknown.
    BACKWARD = 1024  # Part of a backward pass.
    OPTIMIZER = 2048  # Part of an optimizer's step.
    PAGEABLE = 4096  # A copy from host memory that is not pinned.
    TO_HOST = 8192  # A copy from the device to the host.
    RESERVES_MEMORY = 16384  # The allocator asks the device for memory, or gives some back.
    FLOAT32 = 32768  # A kernel whose name says that it computes in float32.
    BUILDS_GRAPH = 65536  # A forward operator that autograd noted for a backward pass.
    UNTIMED = 131072  # Device work without true times, or a call whose device work is missing.
    EARLIER = 262144  # Device work that was launched before the steps, and is not counted.
    COPIES = 524288  # A kernel that only copies, or waits for a copy.
    LAUNCHES = 1048576  # A call that always launches a kernel, or a graph of them.
    WITHIN_DEVICE = 2097152  # A copy from one place on a device to another.


class Purpose(IntEnum):
    """What a block of memory is for."""

    PARAMETERS = 0
    GRADIENTS = 1
    OPTIMIZER = 2
    ACTIVATIONS = 3
    OTHER = 4


class Thread(NamedTuple):
    """A host thread, by the ids that its profiler gave."""

    process: str  # Empty where the format does not say.
    id: str


class Lane(NamedTuple):
    name: str
    role: Literal["lines", "modules", "thread", "python", "stream"]
    device: str
    thread: Thread | None = None  # A host thread can have several lanes. A stream has none.


class Scope(NamedTuple):
    """The named part of a model that a compiled operation comes from."""

    path: str
    is_backward: bool


_NO_MEANING = Meaning()


class Inputs(NamedTuple):
    """An operator's arguments, as JSON text with one entry per argument."""

    shapes: str
    dtypes: str | None
    scalars: str | None = None  # Kept only where the work depends on them, as for a stride.
    of_kernel: bool = False  # Recorded with the kernel itself, not taken from its operator.
    flops: float | None = None  # Where the recording states them, or all that they follow from.
    moved_bytes: float | None = None
    scope: Scope | None = None
    category: Category = Category.OTHER  # Of a fusion, whose name does not say what is in it.


class LaunchConfig(NamedTuple):
    grid: str | None
    block: str | None
    occupancy_percent: float | None


class Device(NamedTuple):
    name: str
    model: str | None = None
    capacity_bytes: int | None = None
    traced: bool = True  # False: the program used it, but its work was not recorded.
    compute_capability: tuple[int, int] | None = None
    process_peak_bytes: int | None = None  # Sampled, with all that is outside the allocator.
    reserved_bytes: int | None = None  # By the allocator, when a run's recording stopped.


class Refusal(NamedTuple):
    """An allocation that failed."""

    time_ns: int
    device: str
    asked_bytes: int
    allocated_bytes: int  # At that moment, or NONE.
    operator: str | None = None
    shapes: str | None = None
    module: str | None = None
    held_bytes: tuple[int, ...] = ()  # As in Holdings.


@dataclass(frozen=True)
class Slices(Columns):
    """Everything with a duration. In a Trace they are sorted by lane, then start, outer first."""

    ROW_LINKS = ("parent", "launch", "operator", "forward")

    start_ns: Ints
    end_ns: Ints
    name: Ints  # Into Trace.names.
    kind: Ints
    flags: Ints
    lane: Ints  # Into Trace.lanes.
    inputs: Ints  # Into Trace.inputs. Device work without its own carries its operator's.
    config: Ints  # Into Trace.configs.
    size_bytes: Ints  # Of a copy or memset.
    # Into Trace.names: a module's class, or the operator that work belongs to and has no link to.
    operation: Ints
    location: Ints  # Into Trace.locations: the place in the code that a line's slice stands for.
    parent: Ints  # The innermost slice around this one on the same host lane.
    launch: Ints  # For device work: the call that launched it.
    operator: Ints  # For device work: the operator that made that call.
    forward: Ints  # For a backward operator: the forward operator that it undoes.

    @classmethod
    def of(cls, count: int, **columns: Ints) -> Slices:
        """Slices from the columns that are known; the rest are blank."""
        wide = {"start_ns": np.int64, "end_ns": np.int64, "size_bytes": np.int64}
        types = {**wide, "kind": np.int8, "flags": np.int32}
        made = {}
        for each in fields(cls):
            dtype = types.get(each.name, np.int32)
            if each.name in columns:
                made[each.name] = columns[each.name].astype(dtype, copy=False)
            else:
                made[each.name] = np.full(count, 0 if each.name == "flags" else NONE, dtype)
        return cls(**made)

    @property
    def duration_ns(self) -> Ints:
        return self.end_ns - self.start_ns

    @property
    def are_operations(self) -> Mask:
        """Host operators, and the kernels that stand for one where a compiler left none."""
        found: Mask = self.of_kind(Kind.KERNEL) & (self.operation != NONE)
        return found | self.of_kind(Kind.OPERATOR)

    def of_kind(self, *kinds: Kind) -> Mask:
        return is_any_of(self.kind, kinds)

    def flagged(self, flag: Flag) -> Mask:
        return (self.flags & int(flag)).astype(bool)


@dataclass(frozen=True)
class Memory(Columns):
    """Allocations and frees, sorted by time."""

    time_ns: Ints
    device: Ints  # Into Trace.devices.
    lane: Ints  # Of the thread that asked.
    change_bytes: Ints  # Negative for a free.
    address: Ints
    allocated_bytes: Ints  # The device's total afterwards, or NONE.
    reserved_bytes: Ints

    @classmethod
    def empty(cls) -> Memory:
        return cls(*(np.empty(0, np.int64) for _ in fields(cls)))


@dataclass(frozen=True)
class Holdings(Columns):
    """A row for each of Memory's. NONE is unknown."""

    purpose: Ints  # Of an allocation.
    held_bytes: Ints  # The device's totals afterwards, with a column per Purpose before OTHER.
    location: Ints  # Into Trace.locations: the line that allocated, where no slice tells.

    @classmethod
    def unknown(cls, count: int) -> Holdings:
        return cls(
            np.full(count, NONE), np.full((count, Purpose.OTHER), NONE), np.full(count, NONE)
        )


@dataclass(frozen=True)
class Steps(Columns):
    """The host's span of each step, sorted by time and not overlapping."""

    number: Ints
    start_ns: Ints
    end_ns: Ints

    @classmethod
    def of(cls, spans: list[tuple[int, int, int]]) -> Steps:
        number, start_ns, end_ns = np.array(spans, np.int64).reshape(-1, 3).T
        order = np.argsort(start_ns, kind="stable")
        number, start_ns, end_ns = number[order], start_ns[order], end_ns[order]
        end_ns[:-1] = np.minimum(end_ns[:-1], start_ns[1:])
        return cls(number, start_ns, end_ns)

    def at(self, time_ns: Ints) -> Ints:
        """The row of the step that holds each time, or NONE."""
        if not len(self):
            return np.full(len(time_ns), NONE)
        row = np.searchsorted(self.start_ns, time_ns, side="right") - 1
        return np.where((row >= 0) & (time_ns < self.end_ns[row]), row, NONE)


@dataclass(frozen=True)
class Stays(Columns):
    """The innermost line of the user's, from each instant to the next. Sorted by time."""

    since_ns: Ints
    site: Ints  # Into Ledger.sites, or NONE.

    @classmethod
    def empty(cls) -> Stays:
        return cls(np.empty(0, np.int64), np.empty(0, np.int64))

    def at(self, time_ns: Ints) -> Ints:
        """The site at each time, or NONE."""
        return np.append(NONE, self.site)[np.searchsorted(self.since_ns, time_ns, side="right")]


class Outline(NamedTuple):
    """Of a JSON file with a list of events, so that it can be copied without parsing it again."""

    header: dict[str, Any]  # All but that list.
    batches: list[range] | None  # Where whole events lie, in bytes. None if any had to be mended.


@dataclass(frozen=True)
class Trace:
    source: str  # The format that it was read from, such as "kineto".
    origin_ns: int  # The recorder's clock at time 0.
    slices: Slices
    memory: Memory
    steps: Steps
    names: list[str]
    meanings: dict[str, Meaning]  # By name. Ask `meaning`, since a name may be missing.
    element_types: dict[str, ElementType]  # By their spelling in Inputs.dtypes.
    locations: list[Location]
    inputs: list[Inputs]
    configs: list[LaunchConfig]
    lanes: list[Lane]
    devices: list[Device]  # The host comes first.
    marks: dict[str, int] = field(default_factory=dict)  # The times of profmagic's own marks.
    holdings: Holdings | None = None  # Where the reader knows more than the events tell.
    # For each slice of a file that may be continued: the number that ties a forward operator to
    # its backward one.
    sequence: Ints | None = None
    refusals: tuple[Refusal, ...] = ()
    rank: int | None = None
    # How long collectives waited for each other rank, where the format tells.
    waits_for_ranks_ns: dict[int, int] = field(default_factory=dict)
    shows_waits: bool = True  # Whether the calls in which the host waits for a device are in it.
    damaged: bool = False
    outline: Outline | None = None
    notes: tuple[Note, ...] = ()  # What reading it brought to light. `run` has the recorder's.
    run: RunFacts | None = None  # Present if profmagic recorded it.
    ledger: Ledger | None = None  # Present if it recorded the cell to its end.
    stays: Stays = field(default_factory=Stays.empty)
    padding: tuple[Padding, ...] = ()  # Of the steps' batches, where the host held their masks.

    def with_notes(self, *notes: Note) -> Trace:
        return replace(self, notes=(*self.notes, *notes))

    def is_noted(self, *ids: str) -> bool:
        """Whether the reader or the recorder has said one of these."""
        stored = self.run.findings if self.run else []
        return any(each.id in ids for each in self.notes) or any(each.id in ids for each in stored)

    @cached_property
    def framework(self) -> str | None:
        """Whose operators these are, whichever profiler recorded them."""
        return next((each.framework for each in self.meanings.values() if each.framework), None)

    def meaning(self, name: str) -> Meaning:
        return self.meanings.get(name, _NO_MEANING)

    def meaning_is(self, test: Callable[[Meaning], bool]) -> Mask:
        """For each slice."""
        distinct, of_slice = self._distinct_meanings
        fits = np.array([test(each) for each in distinct], bool)
        return fits.take(of_slice) if fits.any() else np.zeros(len(of_slice), bool)

    @cached_property
    def _distinct_meanings(self) -> tuple[list[Meaning], Ints]:
        """And each slice's place among them."""
        places: dict[Meaning, int] = {}
        of_name = [places.setdefault(self.meaning(name), len(places)) for name in self.names]
        return list(places), np.array(of_name, np.intp).take(self.slices.name)

    @property
    def are_products(self) -> Mask:
        """The slices with a model's heavy arithmetic. A fusion's is stated with its inputs."""
        fused = (Category.MATMUL, Category.CONVOLUTION, Category.ATTENTION)
        is_fused = np.array([each.category in fused for each in self.inputs] + [False])
        is_named = self.doing(WorkKind.MATMUL, WorkKind.CONVOLUTION, WorkKind.ATTENTION)
        return np.asarray(is_named | is_fused[self.slices.inputs])

    def doing(self, *kinds: WorkKind) -> Mask:
        return self.meaning_is(lambda meaning: meaning.work in kinds)

    def have_type(self, rows: Ints, *dtypes: str) -> Mask:
        """By the type of each slice's first tensor."""
        types = (re.findall(r'"([^"]+)"', each.dtypes or "") for each in self.inputs)
        known = self.element_types
        fits = [next((known[t].name for t in each if t in known), None) in dtypes for each in types]
        return np.array([*fits, False]).take(np.append(self.slices.inputs, NONE)[rows])

    @property
    def accelerators(self) -> list[Device]:
        return self.devices[1:]

    @property
    def device_work_unknown(self) -> bool:
        """Whether an accelerator worked unseen, so that device totals would be false."""
        return any(not device.traced for device in self.accelerators)

    @property
    def untimed(self) -> Ints:
        """The rows that stand for device work of unknown length."""
        return np.flatnonzero(self.slices.flagged(Flag.UNTIMED))

    def step_rows(self, rows: Ints | slice = slice(None)) -> Ints:
        """These slices' rows in `steps`. Device work belongs to the step that launched it."""
        return self._step_of_slice[rows]

    @cached_property
    def _step_of_slice(self) -> Ints:
        slices, step = self.slices, self.steps.at(self.slices.start_ns)
        cause = np.where(slices.launch == NONE, slices.operator, slices.launch)
        if np.any(cause != NONE):  # Else the format does not say what launched what.
            work = np.flatnonzero(slices.of_kind(*ON_DEVICE))
            step[work] = np.where(cause[work] == NONE, NONE, step[cause[work]])
        step.flags.writeable = False
        return step
