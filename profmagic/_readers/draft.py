"""The one builder of a Trace. A reader gives it events in any order, singly or as whole columns."""

from __future__ import annotations

from array import array
from collections.abc import Callable
from dataclasses import fields, replace

import numpy as np

from profmagic._readers import soundness
from profmagic._readers.kinds import category_of
from profmagic._readers.torch_names import ELEMENT_TYPES
from profmagic._trace.columns import keep_rows
from profmagic._trace.facts import MARK_PREFIX, unarmoured
from profmagic._trace.interning import Interner, follow
from profmagic._trace.locations import Location
from profmagic._trace.meanings import Meaning
from profmagic._trace.model import (
    HOST,
    NONE,
    ON_DEVICE,
    Device,
    Flag,
    Inputs,
    Ints,
    Kind,
    Lane,
    LaunchConfig,
    Memory,
    Refusal,
    Slices,
    Steps,
    Trace,
)
from profmagic._trace.nesting import enclosing, nested, nesting_order

Table = dict[str, Ints]
"""Equally long columns, by name."""

_GIVEN = ("name", "kind", "lane", "start_ns", "end_ns", "flags", "inputs", "config", "size_bytes")
_LINKS = tuple(each for each in Slices.ROW_LINKS if each != "parent")
_COLUMNS = (*_GIVEN, "operation", *_LINKS)
_UNLINKED = (NONE,) * len(_LINKS)
_ROLES = ("lines", "modules", "thread", "python", "stream")
_NO_FLAGS = Flag(0)


class Draft:
    """Times are nanoseconds on the recorder's clock.

    It takes profmagic's marks out, sets the origin, orders the lanes and drops the empty ones,
    sorts and nests the slices, gives device work its operator, and checks that work's times.
    """

    def __init__(
        self, source: str, meaning_of: Callable[[str], Meaning] = lambda _: Meaning()
    ) -> None:
        """`meaning_of` is asked once for each distinct name."""
        self._source, self._meaning_of = source, meaning_of
        self.names = Interner[str]()
        self.inputs = Interner[Inputs]()
        self.configs = Interner[LaunchConfig]()
        self.locations = Interner[Location]()
        self.refusals: list[Refusal] = []
        # Once finished: the row that each slice was given as, and where each lane ended up.
        self.order: Ints = np.empty(0, np.int32)
        self.lane_moved_to: Ints = np.empty(0, np.int32)
        self._lanes = Interner[Lane]()
        self._devices = {HOST: Device(HOST)}
        self._slices, self._memory = array("q"), array("q")
        self._steps: list[tuple[int, int, int]] = []

    def device(self, device: Device) -> None:
        self._devices[device.name] = device

    def device_number(self, name: str) -> int:
        self._devices.setdefault(name, Device(name))
        return list(self._devices).index(name)

    def lane(self, lane: Lane) -> int:
        self._devices.setdefault(lane.device, Device(lane.device))
        return self._lanes[lane]

    def add(
        self,
        name: str,
        kind: Kind,
        lane: int,
        start_ns: int,
        end_ns: int,
        *,
        flags: Flag = _NO_FLAGS,
        inputs: Inputs | None = None,
        config: LaunchConfig | None = None,
        size_bytes: int = NONE,
        operation: str | None = None,
    ) -> int:
        """Returns the slice's row, for `link`."""
        self._slices.extend(
            (
                *(self.names[name], kind, lane, start_ns, max(start_ns, end_ns), flags),
                NONE if inputs is None else self.inputs[inputs],
                NONE if config is None else self.configs[config],
                size_bytes,
                NONE if operation is None else self.names[operation],
                *_UNLINKED,
            )
        )
        return len(self._slices) // len(_COLUMNS) - 1

    def link(self, row: int, **targets: int) -> None:
        """By the names of `Slices.ROW_LINKS`.

        Device work that is given no `operator` gets the innermost one around its `launch`.
        """
        for name, target in targets.items():
            self._slices[row * len(_COLUMNS) + _COLUMNS.index(name)] = target

    def step(self, number: int, start_ns: int, end_ns: int) -> None:
        self._steps.append((number, start_ns, end_ns))

    def memory_event(
        self,
        time_ns: int,
        device: str,
        change_bytes: int,
        *,
        lane: int = NONE,
        address: int = NONE,
        allocated_bytes: int = NONE,
        reserved_bytes: int = NONE,
    ) -> None:
        number = self.device_number(device)
        self._memory.extend(
            (time_ns, number, lane, change_bytes, address, allocated_bytes, reserved_bytes)
        )

    def finish(self) -> Trace:
        """The Trace of what was added singly."""
        memory = _table(self._memory, tuple(each.name for each in fields(Memory)))
        return self.finish_with(_table(self._slices, _COLUMNS), memory)

    def finish_with(self, columns: Table, memory: Table) -> Trace:
        """The Trace of whole columns of Slices and of Memory. Both tables are used up.

        Their indexes refer to this draft's tables, lanes and devices. A slice whose lane is NONE
        is left out, and a column of Slices that is not given is blank.
        """
        steps = Steps.of(_each_once(self._steps))
        if "launch" in columns:  # Before the origin is set, which a false time would move.
            working = {lane.device for lane in self._lanes} - {HOST}
            soundness.drop_impossible_times(columns, list(self.names), working == {"cuda:0"})
        starts = (columns["start_ns"], memory["time_ns"], steps.start_ns)
        origin_ns = min((int(each.min()) for each in starts if len(each)), default=0)
        for times_ns in (*starts, columns["end_ns"], steps.end_ns):
            times_ns -= origin_ns
        marks = self._take_marks(columns)
        lanes = self._order_lanes(columns, memory)
        order = nesting_order(columns["lane"], columns["start_ns"], columns["end_ns"])
        self.order = order[np.count_nonzero(columns["lane"] == NONE) :]
        keep_rows(columns, self.order, _LINKS)
        keep_rows(memory, np.argsort(memory["time_ns"], kind="stable"))

        slices = nested(Slices.of(len(self.order), **columns))
        columns.clear()
        _attach_device_work(slices)
        soundness.flag_lost_work(slices, list(self.names))
        names = Interner[str]()
        renamed = names.column(map(unarmoured, self.names))
        return Trace(
            source=self._source,
            origin_ns=origin_ns,
            slices=replace(
                slices, name=renamed[slices.name], operation=follow(renamed, slices.operation)
            ),
            memory=Memory(**memory),
            steps=steps,
            names=list(names),
            meanings=self._meanings(slices),
            element_types=ELEMENT_TYPES,
            locations=list(self.locations),
            inputs=list(self.inputs),
            configs=list(self.configs),
            lanes=lanes,
            devices=list(self._devices.values()),
            marks=marks,
            refusals=tuple(
                each._replace(time_ns=each.time_ns - origin_ns) for each in self.refusals
            ),
        )

    def _meanings(self, slices: Slices) -> dict[str, Meaning]:
        is_work = np.zeros(len(self.names) + 1, bool)
        is_work[slices.name[slices.of_kind(Kind.OPERATOR, Kind.KERNEL)]] = True
        is_work[slices.operation] = True
        found = {}
        for name, has_a_kind in zip(map(unarmoured, self.names), is_work.tolist(), strict=False):
            meaning = self._meaning_of(name)
            found[name] = meaning._replace(category=category_of(name)) if has_a_kind else meaning
        return found

    def _take_marks(self, columns: Table) -> dict[str, int]:
        """Returns the marks' times, and leaves their slices without a lane."""
        names = list(self.names)
        is_mark = np.array([name.startswith(MARK_PREFIX) for name in names], bool)
        rows = np.flatnonzero(is_mark[columns["name"]])
        columns["lane"][rows] = NONE
        return {
            names[columns["name"][row]].removeprefix(MARK_PREFIX): int(columns["start_ns"][row])
            for row in rows
            if columns["kind"][row] not in ON_DEVICE
        }

    def _order_lanes(self, columns: Table, memory: Table) -> list[Lane]:
        """Threads, each below its lines and modules; then Python's frames; then streams.

        Beyond that, they stay in the order in which they were declared.
        """
        lanes = list(self._lanes)
        threads = Interner[object]()
        thread_of = threads.column(lane.thread for lane in lanes)

        def place(at: int) -> tuple[int, ...]:
            role = _ROLES.index(lanes[at].role)
            return (role, at) if role > _ROLES.index("thread") else (0, thread_of[at], role, at)

        used = sorted(np.flatnonzero(np.bincount(columns["lane"] + 1)[1:]).tolist(), key=place)
        self.lane_moved_to = np.full(len(lanes), NONE, np.int32)
        self.lane_moved_to[used] = np.arange(len(used))
        for table in (columns, memory):
            table["lane"] = follow(self.lane_moved_to, table["lane"])
        return [lanes[at] for at in used]


def _table(values: array[int], names: tuple[str, ...]) -> Table:
    rows = np.frombuffer(values, np.int64).reshape(-1, len(names))
    return {name: rows[:, at].copy() for at, name in enumerate(names)}


def _each_once(steps: list[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
    """One step may be marked on several threads. A number that comes back later is a new step."""
    kept: list[tuple[int, int, int]] = []
    for number, start_ns, end_ns in sorted(steps, key=lambda step: step[1]):
        if not (kept and kept[-1][0] == number and start_ns < kept[-1][2]):
            kept.append((number, start_ns, end_ns))
    return kept


def _attach_device_work(slices: Slices) -> None:
    work = np.flatnonzero((slices.launch != NONE) & (slices.operator == NONE))
    launch = slices.launch[work]
    slices.operator[work] = enclosing(
        slices,
        slices.kind == Kind.OPERATOR,
        slices.lane[launch],
        slices.start_ns[launch],
        slices.end_ns[launch],
    )
    # The operator around a graph's launch has the whole graph's inputs, not each kernel's.
    bare = (slices.operator != NONE) & (slices.inputs == NONE) & ~slices.flagged(Flag.GRAPH)
    slices.inputs[bare] = slices.inputs[slices.operator[bare]]
