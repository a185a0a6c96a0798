"""From Paddle's events, which come in no order of time, to a Trace."""

from __future__ import annotations

import json
import re
import sys
from functools import lru_cache
from typing import Any, NamedTuple

from profmagic._readers.draft import Draft
from profmagic._readers.kineto.vocabulary import flags_of
from profmagic._readers.paddle import events
from profmagic._readers.paddle.events import Event
from profmagic._readers.paddle.shapes import inputs_of
from profmagic._trace.facts import MARK_PREFIX
from profmagic._trace.meanings import Meaning, WorkKind
from profmagic._trace.model import (
    DEVICE_WORK,
    HOST,
    NONE,
    Device,
    Flag,
    Inputs,
    Kind,
    Lane,
    LaunchConfig,
    Thread,
    Trace,
)

# Every other category is one of Paddle's internal ranges, UserDefined included.
_KINDS = {
    "Operator": Kind.OPERATOR,
    "Forward": Kind.MODULE,
    "PythonUserDefined": Kind.LABEL,
    "PythonOp": Kind.LABEL,
    "Backward": Kind.LABEL,
    "Optimization": Kind.LABEL,
    "Dataloader": Kind.LABEL,
    "Communication": Kind.LABEL,
    "CudaRuntime": Kind.RUNTIME,
    "Kernel": Kind.KERNEL,
    "Memcpy": Kind.COPY,
    "Memset": Kind.MEMSET,
}
_PHASES = {
    "Backward": Flag.BACKWARD,
    "Optimization": Flag.OPTIMIZER,
    "Dataloader": Flag.DATA_LOADING,
    "Communication": Flag.COMMUNICATION,
}
_LOADERS = {
    "_DataLoaderIterSingleProcess": WorkKind.LOADING,
    "_DataLoaderIterMultiProcess": WorkKind.LOADING_FROM_WORKERS,
}
_STEP_NAME = re.compile(r"ProfileStep#(\d{1,15})")
_GRADIENT = re.compile(r"GradNode|_grad$")
_ACCELERATOR = re.compile(r"Place\((\w+):(\d+)\)")
_THREAD_TITLE = re.compile(r"thread \d+:(.+)\((?:Python|C\+\+)\)")


class _Range(NamedTuple):
    rough_ns: int
    exact_ns: int | None
    duration_ns: int
    category: str
    name: str
    thread: Thread  # For device work, the device and the stream.
    correlation: int
    inputs: Inputs | None
    config: LaunchConfig | None
    size_bytes: int


class Builder:
    def __init__(self) -> None:
        self.unusable_events = 0
        self._draft = Draft("paddle", _meaning_of)
        self._clock = events.Clock()
        self._ranges: list[_Range] = []
        self._memory: list[tuple[int, str, Thread, int, int, int, int]] = []
        self._titles: dict[Thread, str] = {}
        self._lanes: dict[tuple[Thread, Kind], int] = {}
        self._family = "cuda"

    @property
    def is_empty(self) -> bool:
        return not self._ranges and not self._memory

    def add(self, event: Event | None) -> None:
        if event is None or (not event.ph and (event.name or event.cat)):
            self.unusable_events += 1
        elif event.ph == "X":
            self._add_range(event)
        elif event.cat in ("Allocate", "Free"):
            self._add_memory(event)
        elif event.name == "thread_name" and (
            title := _THREAD_TITLE.fullmatch(str(event.args.name))
        ):
            self._titles[event.thread] = title[1]

    def _add_range(self, event: Event) -> None:
        if not event.ts or event.dur is None or not event.cat:
            self.unusable_events += 1
            return
        args, exact_ns = event.args, event.exact_ns
        self._clock.learn(event, exact_ns)
        inputs = config = None
        if event.cat == "Operator":
            inputs = inputs_of(bytes(args.input_shapes), bytes(args.input_dtypes))
        elif args.grid and args.block:
            config = _config(args.grid, args.block, args.occupancy)
        self._ranges.append(
            _Range(
                event.rough_ns,
                exact_ns,
                round(event.dur * 1000),
                sys.intern(event.cat),
                sys.intern(event.title),
                event.thread,
                args.correlation,
                inputs,
                config,
                max(args.copied, NONE),
            )
        )

    def _add_memory(self, event: Event) -> None:
        args = event.args
        if not event.ts or args.increase_bytes is None or not args.place:
            self.unusable_events += 1
            return
        # Pinned memory has no number, and is counted with the host's.
        device, reserved = HOST, NONE  # The host's reserved total is below its allocated one.
        if place := _ACCELERATOR.fullmatch(args.place):
            self._family = "cuda" if place[1] == "gpu" else place[1]
            device, reserved = f"{self._family}:{place[2]}", max(args.current_reserved, NONE)
        self._memory.append(
            (
                event.rough_ns + 500,  # The middle of its microsecond.
                device,
                event.thread,
                args.increase_bytes,
                args.addr if 0 <= args.addr < 2**63 else NONE,
                max(args.current_allocated, NONE),
                reserved,
            )
        )

    def finish(self, header: dict[str, Any], is_whole: bool) -> Trace:
        zero_ns = self._clock.zero_ns()
        timed = [
            (events.start_ns(each.rough_ns, each.exact_ns, zero_ns), each) for each in self._ranges
        ]
        timed.sort(key=lambda pair: (pair[0], -pair[1].duration_ns))
        self._declare_devices(header)
        self._add_slices(timed)
        self._add_steps(timed, is_whole)
        for time_ns, device, thread, change, address, allocated, reserved in self._memory:
            self._draft.memory_event(
                time_ns,
                device,
                change,
                lane=self._lane(thread, Kind.OPERATOR),
                address=address,
                allocated_bytes=allocated,
                reserved_bytes=reserved,
            )
        return self._draft.finish()

    def _declare_devices(self, header: dict[str, Any]) -> None:
        work = (each for each in self._ranges if _KINDS.get(each.category) in DEVICE_WORK)
        traced = {self._device(each.thread) for each in work}
        used = traced | {device for _, device, *_ in self._memory} - {HOST}
        if not used and any(
            each.category == "CudaRuntime" and "Launch" in each.name for each in self._ranges
        ):
            used = {self._family}
        listed = header.get("deviceProperties")
        properties = {
            f"{self._family}:{each.get('id')}": each
            for each in (listed if isinstance(listed, list) else [])
            if isinstance(each, dict)
        }
        for name in sorted(used, key=lambda name: (len(name), name)):
            model, size = map(properties.get(name, {}).get, ("name", "totalGlobalMem"))
            model, size = model if type(model) is str else None, size if type(size) is int else None
            self._draft.device(Device(name, model or None, size, traced=bool(traced)))

    def _add_slices(self, timed: list[tuple[int, _Range]]) -> None:
        launches: dict[int, int] = {}
        work: list[tuple[int, int]] = []
        open_layers: dict[Thread, list[tuple[int, str]]] = {}  # Their ends and paths.
        for start_ns, each in timed:
            if each.category == events.STEP and _STEP_NAME.fullmatch(each.name):
                continue
            kind, name = _KINDS.get(each.category, Kind.OTHER), each.name
            end_ns = start_ns + each.duration_ns
            if kind == Kind.MODULE:
                around = open_layers.setdefault(each.thread, [])
                while around and around[-1][0] <= start_ns:
                    around.pop()
                name = f"{around[-1][1]}.{name}" if around else name
                around.append((end_ns, name))
            row = self._draft.add(
                name,
                kind,
                self._lane(each.thread, kind),
                start_ns,
                end_ns,
                flags=_flags(each.category, each.name),
                inputs=each.inputs,
                config=each.config,
                size_bytes=each.size_bytes,
            )
            if each.correlation != NONE and kind == Kind.RUNTIME:
                launches[each.correlation] = row
            elif kind in DEVICE_WORK:
                work.append((row, each.correlation))
        for row, correlation in work:
            self._draft.link(row, launch=launches.get(correlation, NONE))

    def _add_steps(self, timed: list[tuple[int, _Range]], is_whole: bool) -> None:
        steps = [
            (int(match[1]), start_ns, start_ns + each.duration_ns)
            for start_ns, each in timed
            if each.category == events.STEP and (match := _STEP_NAME.fullmatch(each.name))
        ]
        # A stop keeps the step that the last step() opened. Our own steps are all meant.
        is_ours = any(each.name.startswith(MARK_PREFIX) for each in self._ranges)
        if steps and is_whole and not is_ours:
            last_ns = max((ns for ns, each in timed if each.category == "Operator"), default=0)
            if last_ns < steps[-1][1]:
                steps.pop()
        for step in steps:
            self._draft.step(*step)

    def _device(self, stream: Thread) -> str:
        return f"{self._family}:{stream.process}"

    def _lane(self, thread: Thread, kind: Kind) -> int:
        if (thread, kind) not in self._lanes:
            self._lanes[thread, kind] = self._draft.lane(self._new_lane(thread, kind))
        return self._lanes[thread, kind]

    def _new_lane(self, thread: Thread, kind: Kind) -> Lane:
        pid, tid = thread
        if kind in DEVICE_WORK:
            return Lane(f"Stream {tid}", "stream", self._device(thread))
        name = "Main thread" if pid == tid else f"{self._titles.get(thread, 'Thread')} {tid}"
        if kind == Kind.MODULE:
            return Lane(f"{name}, layers", "modules", HOST, thread)
        # Nested in an operator, its own parts would leave it next to no self time.
        if kind == Kind.OTHER:
            return Lane(f"{name}, Paddle's internals", "python", HOST, thread)
        return Lane(name, "thread", HOST, thread)


def _meaning_of(name: str) -> Meaning:
    return Meaning(_LOADERS.get(name, WorkKind.OTHER))


@lru_cache(4096)
def _config(grid: tuple[int, ...], block: tuple[int, ...], occupancy: float | None) -> LaunchConfig:
    # An occupancy of 0 means that it was not worked out.
    percent = occupancy if occupancy and 0 < occupancy <= 100 else None
    return LaunchConfig(json.dumps(grid), json.dumps(block), percent)


@lru_cache(4096)
def _flags(category: str, name: str) -> Flag:
    kind = _KINDS.get(category)
    if kind in (Kind.KERNEL, Kind.RUNTIME):
        return flags_of(kind, name)  # These names are CUDA's, whichever framework calls it.
    if kind == Kind.COPY and "DtoH" in name:
        return Flag.TO_HOST
    if kind == Kind.OPERATOR and _GRADIENT.search(name):
        return Flag.BACKWARD
    return _PHASES.get(category, Flag(0))
