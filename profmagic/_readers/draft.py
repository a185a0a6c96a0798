"""Collects a recording's events one by one, in any order, and makes a Trace of them."""

from __future__ import annotations

from array import array
from dataclasses import fields, replace

import numpy as np

from profmagic._trace.facts import MARK_PREFIX, unarmoured
from profmagic._trace.interning import Interner, follow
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
    Slices,
    Steps,
    Trace,
)
from profmagic._trace.nesting import enclosing, nested, nesting_order

_GIVEN = ("name", "kind", "lane", "start_ns", "end_ns", "flags", "inputs", "config", "size_bytes")
_LATER = ("operation", "launch", "operator", "forward")
_ROLES = ("modules", "thread", "python", "stream")
_NO_FLAGS = Flag(0)


class Draft:
    """Times are nanoseconds on the recorder's clock. Lanes that stay empty are dropped."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._names, self._lanes = Interner[str](), Interner[Lane]()
        self._inputs, self._configs = Interner[Inputs](), Interner[LaunchConfig]()
        self._devices = {HOST: Device(HOST)}
        self._slices, self._memory = array("q"), array("q")
        self._steps: list[tuple[int, int, int]] = []
        self._marks: dict[str, int] = {}

    def device(self, device: Device) -> None:
        self._devices[device.name] = device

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
        """Returns the slice's number for `link`; NONE for one of profmagic's own marks."""
        if name.startswith(MARK_PREFIX):
            if kind not in ON_DEVICE:
                self._marks[name.removeprefix(MARK_PREFIX)] = start_ns
            return NONE
        self._slices.extend(
            (
                *(self._names[unarmoured(name)], kind, lane, start_ns, max(start_ns, end_ns)),
                flags,
                NONE if inputs is None else self._inputs[inputs],
                NONE if config is None else self._configs[config],
                size_bytes,
                NONE if operation is None else self._names[operation],
                *(NONE, NONE, NONE),
            )
        )
        return len(self._slices) // len(_GIVEN + _LATER) - 1

    def link(
        self, row: int, *, launch: int = NONE, operator: int = NONE, forward: int = NONE
    ) -> None:
        """Without an operator, device work gets the innermost one around its launch."""
        if row != NONE:
            end = (row + 1) * len(_GIVEN + _LATER)
            self._slices[end - 3 : end] = array("q", (launch, operator, forward))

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
        self._devices.setdefault(device, Device(device))
        index = list(self._devices).index(device)
        self._memory.extend(
            (time_ns, index, lane, change_bytes, address, allocated_bytes, reserved_bytes)
        )

    def finish(self) -> Trace:
        columns = _columns(self._slices, _GIVEN + _LATER)
        events = _columns(self._memory, tuple(each.name for each in fields(Memory)))
        steps = Steps.of(self._steps)
        starts = (columns["start_ns"], events["time_ns"], steps.start_ns)
        origin_ns = min((int(each.min()) for each in starts if len(each)), default=0)
        lanes, moved_to = self._used_lanes(columns["lane"])
        for table, times in ((columns, ("start_ns", "end_ns")), (events, ("time_ns",))):
            table["lane"] = follow(moved_to, table["lane"])
            table.update({key: table[key] - origin_ns for key in times})
        slices = Slices.of(len(columns["name"]), **columns)
        slices = nested(slices.take(nesting_order(slices.lane, slices.start_ns, slices.end_ns)))
        _attach_device_work(slices)
        return Trace(
            source=self._source,
            origin_ns=origin_ns,
            slices=slices,
            memory=Memory(**events).take(np.argsort(events["time_ns"], kind="stable")),
            steps=replace(
                steps, start_ns=steps.start_ns - origin_ns, end_ns=steps.end_ns - origin_ns
            ),
            names=list(self._names),
            inputs=list(self._inputs),
            configs=list(self._configs),
            lanes=lanes,
            devices=list(self._devices.values()),
            marks={name: time_ns - origin_ns for name, time_ns in self._marks.items()},
        )

    def _used_lanes(self, of_slices: Ints) -> tuple[list[Lane], Ints]:
        """By role, and within a role as they were declared."""
        lanes = list(self._lanes)
        used = sorted(np.unique(of_slices).tolist(), key=lambda at: _ROLES.index(lanes[at].role))
        moved_to = np.full(len(lanes), NONE)
        moved_to[used] = np.arange(len(used))
        return [lanes[at] for at in used], moved_to


def _columns(values: array[int], names: tuple[str, ...]) -> dict[str, Ints]:
    return dict(
        zip(names, np.array(values, np.int64).reshape(-1, len(names)).T.copy(), strict=True)
    )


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
    bare = (slices.operator != NONE) & (slices.inputs == NONE) & ~slices.flagged(Flag.GRAPH)
    slices.inputs[bare] = slices.inputs[slices.operator[bare]]
