"""A GPU's plane: a line for each stream."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, groupby
from typing import NamedTuple

from profmagic._readers.draft import Draft
from profmagic._readers.kineto.vocabulary import flags_of
from profmagic._readers.xla import tensorflow
from profmagic._readers.xla.host import Host, Launch
from profmagic._readers.xla.planes import Event, Plane, step_number, whole
from profmagic._readers.xla.programs import COPY, Operation, Programs
from profmagic._trace.model import NONE, Flag, Inputs, Kind, Lane, LaunchConfig

_MAIN_SHARE = 0.8  # Of an operation's time, for one kernel to be the one that did its work.
_LIBRARY_COLLECTIVE = re.compile(r"nccl|rccl|msccl|nvshmem", re.IGNORECASE)
_TO_HOST = re.compile(r"D2H|DtoH|DeviceToHost")


class _Kernel(NamedTuple):
    event: Event
    lane: int
    launch: Launch | None
    operation: Operation | None


def add_gpu(
    draft: Draft, plane: Plane, device: str, host: Host, programs: Programs, is_alone: bool
) -> None:
    kernels = []
    for line in plane.lines:
        lane = draft.lane(Lane(line.name.replace("Stream #", "Stream "), "stream", device))
        for event in line.events():
            correlation = whole(event.stats, "correlation_id")
            launch = None if correlation is None else host.launches.get(correlation)
            # XProf's tools add lines that sum up the streams.
            kind = _kind(event, line.name) if line.name.startswith("Stream") else Kind.DEVICE_OTHER
            if kind == Kind.KERNEL:
                kernels.append(_Kernel(event, lane, launch, _operation(event, programs)))
            else:
                _add_other(draft, event, kind, lane, launch)
    kernels.sort(key=lambda each: (each.launch or each.event).start_ns)
    # A kernel that has lost its operation's name must not split that operation's call in two.
    named = [each for each in kernels if each.operation]
    workers = _workers(named)
    for call in chain(_calls(named, host, is_alone), ([k] for k in kernels if not k.operation)):
        worker = workers.get(call[0].operation)
        # A kernel that repeats is either one call in pieces or several calls.
        is_once = sum(each.event.name == worker for each in call) == 1
        for event, lane, launch, operation in call:
            row = draft.add(
                event.name,
                Kind.KERNEL,
                lane,
                event.start_ns,
                event.end_ns,
                flags=_flags(event.name, bool(operation and operation.is_collective)),
                inputs=_inputs(operation, with_work=is_once and event.name == worker),
                config=_config(str(event.stats.get("kernel_details"))),
                operation=operation.name if operation else None,
            )
            draft.link(row, launch=launch.row if launch else NONE)


def step_spans(plane: Plane, host: Host) -> list[tuple[int, int, int]]:
    """The steps that TensorFlow marks on a device, each from the launch of its first work."""
    streams = (line for line in plane.lines if line.name.startswith("Stream"))
    events = [each for line in plane.lines if line.name == "Steps" for each in line.events()]
    launched_ns = {
        each.start_ns: launch.start_ns
        for line in (streams if events else ())
        for each in line.events()
        if (launch := host.launches.get(whole(each.stats, "correlation_id") or NONE))
    }
    return [
        (number, min(each.start_ns, launched_ns.get(each.start_ns, each.start_ns)), each.end_ns)
        for each in events
        if (number := step_number(each.stats)) is not None
    ]


def _kind(event: Event, line: str) -> Kind:
    if "kernel_details" in event.stats:
        return Kind.KERNEL
    if "memset_details" in event.stats or event.name.startswith("Memset"):
        return Kind.MEMSET
    if "memcpy_details" in event.stats or event.name.startswith(("Memcpy", "Copy")):
        return Kind.COPY
    # TensorFlow's JSON has no details.
    is_launched = "Compute" in line and "correlation_id" in event.stats
    return Kind.KERNEL if is_launched else Kind.DEVICE_OTHER


def _add_other(draft: Draft, event: Event, kind: Kind, lane: int, launch: Launch | None) -> None:
    start_ns, end_ns, name, stats = event
    details = str(stats.get("memcpy_details") or stats.get("memset_details"))
    size = re.search(r"\b(?:size|num_bytes):([1-9]\d{0,17})\b", details)
    flags = Flag.TO_HOST if kind == Kind.COPY and _TO_HOST.search(name) else Flag(0)
    row = draft.add(
        name,
        kind,
        lane,
        start_ns,
        end_ns,
        flags=flags | Flag.PAGEABLE if "kind_src:pageable" in details else flags,
        size_bytes=int(size[1]) if size else NONE,
        operation=str(stats["hlo_op"]) if stats.get("hlo_op") else None,
    )
    draft.link(row, launch=launch.row if launch else NONE)


def _operation(event: Event, programs: Programs) -> Operation | None:
    name = str(event.stats.get("hlo_op") or "")
    if not name and (own_type := tensorflow.operator_behind(event.stats)):
        return Operation(own_type.type, "", own_type.inputs)
    if not name.startswith("command_buffer"):
        return programs.operation(event.stats, name) if name else None
    # A whole captured graph is given as the operation. Its inputs are not this kernel's.
    own = programs.operation(event.stats, event.name.removesuffix(".kd"))
    return own if own.opcode else Operation(name, "", None)


def _calls(kernels: list[_Kernel], host: Host, is_alone: bool) -> Iterator[list[_Kernel]]:
    """The kernels of each run of an operation: neighbours, within one run of a program."""
    # ROCm numbers the launching threads in its own way. With one GPU, any thread will do.
    any_thread = sorted(chain(*host.program_starts_ns.values())) if is_alone else []

    def call(kernel: _Kernel) -> object:
        stats, launch, run = kernel.event.stats, kernel.launch, None
        if launch:
            run = bisect_right(
                host.program_starts_ns.get(launch.thread, any_thread), launch.start_ns
            )
        return kernel.operation, stats.get("program_id"), stats.get("scope_range_id"), run

    return (list(group) for _, group in groupby(kernels, call))


def _workers(kernels: list[_Kernel]) -> dict[Operation | None, str]:
    """The kernel that does each operation's work. Where two share it, the split is unknown."""
    times_ns: dict[Operation | None, Counter[str]] = defaultdict(Counter)
    for event, _, _, operation in kernels:
        times_ns[operation][event.name] += event.end_ns - event.start_ns
    return {
        operation: name
        for operation, each in times_ns.items()
        for name, time_ns in each.most_common(1)
        if time_ns >= _MAIN_SHARE * each.total()
    }


def _inputs(operation: Operation | None, with_work: bool) -> Inputs | None:
    if operation is None or operation.inputs is None:
        return None
    inputs = operation.inputs._replace(of_kernel=True)
    return inputs if with_work else inputs._replace(flops=None, moved_bytes=None)


@lru_cache(4096)
def _flags(name: str, is_collective: bool) -> Flag:
    # XLA names a kernel after what it fuses, so "reduce_scatter_fusion" need be no collective.
    flags = flags_of(Kind.KERNEL, name) & ~Flag.COMMUNICATION
    flags |= Flag.COPIES if COPY.match(name) else Flag(0)
    return flags | Flag.COMMUNICATION if is_collective or _LIBRARY_COLLECTIVE.match(name) else flags


@lru_cache(4096)
def _config(details: str) -> LaunchConfig:
    def sizes(key: str) -> str | None:
        found = re.search(rf"\b{key}:(\d{{1,18}}),(\d{{1,18}}),(\d{{1,18}})", details)
        return str([int(each) for each in found.groups()]) if found else None

    # An occupancy of 0 means that it was not worked out.
    occupancy = re.search(r"\bocc_pct:(\d{1,3}(\.\d+)?)", details)
    percent = float(occupancy[1]) if occupancy else 0
    return LaunchConfig(sizes("grid"), sizes("block"), percent or None)
