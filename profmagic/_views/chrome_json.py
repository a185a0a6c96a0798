"""A Trace as Chrome JSON, for Perfetto. It uses Kineto's words, so it also opens here again."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from profmagic._trace.model import DEVICE_WORK, NONE, Flag, Kind, Trace
from profmagic._views.rows import lay_out

_HOST_PID = 1000
_STEPS_TID = 0
_CATEGORIES = {
    Kind.OPERATOR: "cpu_op",
    Kind.LABEL: "user_annotation",
    Kind.PYTHON: "python_function",
    Kind.RUNTIME: "cuda_runtime",
    Kind.KERNEL: "kernel",
    Kind.COPY: "gpu_memcpy",
    Kind.MEMSET: "gpu_memset",
    Kind.LINE: "cell_line",
}
_DEVICE_TYPES = {"cpu": 0, "cuda": 1, "xla": 9, "xpu": 12, "mps": 13, "hpu": 15, "mtia": 19}
_OTHER_DEVICE_TYPE = 20


def chrome_json(trace: Trace) -> Iterator[str]:
    header: dict[str, Any] = {
        "exportedBy": "profmagic",
        "displayTimeUnit": "ms",
        "deviceProperties": [
            {"id": _index(each.name), "name": each.model}
            for each in trace.accelerators
            if each.model
        ],
    }
    if trace.accelerators:
        header["deviceFamily"] = trace.accelerators[0].name.partition(":")[0]
    if trace.device_work_unknown:
        header["untracedDevices"] = [each.name for each in trace.accelerators if not each.traced]
    if trace.rank is not None:
        header["distributedInfo"] = {"rank": trace.rank}
    yield json.dumps(header)[:-1] + ', "traceEvents": [\n'
    yield json.dumps(_named("process_name", _HOST_PID, 0, "Host"))
    for events in (_steps(trace), _slices(trace), _memory(trace)):
        yield from (f",\n{json.dumps(event)}" for event in events)
    yield "\n]}\n"


def _index(device: str) -> int:
    number = device.partition(":")[2]
    return int(number) if number.isdecimal() else 0


def _named(what: str, pid: int, tid: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": what, "pid": pid, "tid": tid, "args": {"name": name}}


def _span(
    category: str, name: str, track: tuple[int, int], start_ns: int, end_ns: int
) -> dict[str, Any]:
    times = {"ts": start_ns / 1000, "dur": (end_ns - start_ns) / 1000}
    return {"ph": "X", "cat": category, "name": name, "pid": track[0], "tid": track[1], **times}


def _steps(trace: Trace) -> Iterator[dict[str, Any]]:
    steps = trace.steps
    yield _named("thread_name", _HOST_PID, _STEPS_TID, "Steps")
    for number, *span in zip(
        steps.number.tolist(), steps.start_ns.tolist(), steps.end_ns.tolist(), strict=True
    ):
        yield _span("user_annotation", f"ProfilerStep#{number}", (_HOST_PID, _STEPS_TID), *span)


def _slices(trace: Trace) -> Iterator[dict[str, Any]]:
    slices, rows = trace.slices, lay_out(trace)
    # Perfetto drops slices that overlap on a track, so each row of a stream gets its own.
    tracks = [
        (_index(trace.lanes[lane].device), row + 1)
        if trace.lanes[lane].role == "stream"
        else (_HOST_PID, lane + 1)
        for row, lane in enumerate(rows.lane.tolist())
    ]
    for track, lane in dict(zip(tracks, rows.lane.tolist(), strict=True)).items():
        yield _named("thread_name", track[0], track[1], trace.lanes[lane].name)
    for device in trace.accelerators:
        yield _named("process_name", _index(device.name), 0, device.name)
    inputs = [
        {
            key: json.loads(text)
            for key, text in (
                ("Input Dims", each.shapes),
                ("Input type", each.dtypes),
                ("Concrete Inputs", each.scalars),
            )
            if text
        }
        for each in trace.inputs
    ]
    configs = [
        {
            key: json.loads(text)
            for key, text in (("grid", each.grid), ("block", each.block))
            if text
        }
        | ({"est. achieved occupancy %": each.occupancy_percent} if each.occupancy_percent else {})
        for each in trace.configs
    ]
    inputs.append({})
    configs.append({})

    def flow(category: str, id: int, source: int, target: int) -> Iterator[dict[str, Any]]:
        for phase, row in (("s", source), ("f", target)):
            pid, tid = tracks[rows.of_slice[row]]
            place = {"pid": pid, "tid": tid, "ts": int(slices.start_ns[row]) / 1000, "bp": "e"}
            yield {"ph": phase, "cat": category, "name": category, "id": id, **place}

    for row in range(len(slices)):
        kind, launch = Kind(slices.kind[row]), int(slices.launch[row])
        args = inputs[slices.inputs[row]] | configs[slices.config[row]]
        if kind == Kind.RUNTIME or launch != NONE:
            args["correlation"] = row if launch == NONE else launch
        if kind == Kind.OPERATOR or slices.operator[row] != NONE:
            args["External id"] = len(slices) + (
                row if kind == Kind.OPERATOR else int(slices.operator[row])
            )
        if kind == Kind.KERNEL and slices.flags[row] & Flag.COMMUNICATION.value:
            args["Collective name"] = "collective"
        if kind in DEVICE_WORK and slices.flags[row] & Flag.UNTIMED.value:
            args["finished"] = False
        if slices.size_bytes[row] != NONE:
            args["bytes"] = int(slices.size_bytes[row])
        name, span = (
            trace.names[slices.name[row]],
            (int(slices.start_ns[row]), int(slices.end_ns[row])),
        )
        category = _CATEGORIES.get(kind, kind.name.lower())
        yield _span(category, name, tracks[rows.of_slice[row]], *span) | {"args": args}
        if launch != NONE:
            yield from flow("ac2g", row, launch, row)
        if slices.forward[row] != NONE:
            yield from flow("fwdbwd", row, int(slices.forward[row]), row)


def _memory(trace: Trace) -> Iterator[dict[str, Any]]:
    memory = trace.memory
    columns = (memory.time_ns, memory.device, memory.lane, memory.change_bytes, memory.address)
    totals = np.stack([memory.allocated_bytes, memory.reserved_bytes], axis=1).tolist()
    for time_ns, index, lane, change, address, both in zip(
        *(each.tolist() for each in columns), totals, strict=True
    ):
        device, place = (
            trace.devices[index].name,
            {"pid": _HOST_PID, "tid": lane + 1, "ts": time_ns / 1000},
        )
        known = {
            key: value
            for key, value in zip(("Total Allocated", "Total Reserved"), both, strict=True)
            if value != NONE
        }
        args = {
            "Device Type": _DEVICE_TYPES.get(device.partition(":")[0], _OTHER_DEVICE_TYPE),
            "Device Id": _index(device) if index else -1,
            "Bytes": change,
            "Addr": address,
        }
        yield {
            "ph": "i",
            "s": "t",
            "cat": "cpu_instant_event",
            "name": "[memory]",
            **place,
            "args": args | known,
        }
        if known:
            yield {"ph": "C", "name": f"Memory on {device}", **place, "args": known}
