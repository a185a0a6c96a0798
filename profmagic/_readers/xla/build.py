"""From a profile's planes to a Trace."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace

from profmagic._readers.draft import Draft
from profmagic._readers.xla import notes, tensorflow
from profmagic._readers.xla.gpu import add_gpu, step_spans
from profmagic._readers.xla.host import Host
from profmagic._readers.xla.planes import Event, Plane, Space, Stats, whole
from profmagic._readers.xla.programs import Programs
from profmagic._readers.xla.tpu import add_tpu
from profmagic._trace.meanings import Meaning, WorkKind
from profmagic._trace.model import HOST, NONE, ON_DEVICE, Device, Trace

_DEVICE_PLANE = re.compile(r"/device:(GPU|TPU):(0|[1-9]\d{0,5})\b")
_FAMILIES = {"GPU": "cuda", "TPU": "tpu"}
_MAIN_THREAD = re.compile(r"i?python|main")
_GPU_ALLOCATOR = re.compile(r"GPU_(?:[a-z]+_)?(\d{1,6})(_|$)|gpu_async_(\d{1,6})$")
# JAX compiles each of its own functions, and names the call after it.
_CALLS = {
    WorkKind.EAGER_PRODUCT: re.compile(
        r"PjitFunction\((matmul|dot|dot_general|tensordot|_?einsum|conv_general_dilated)\)"
    ),
    WorkKind.EAGER_CALL: re.compile(
        r"PjitFunction\(_?(add|add_any|sub|subtract|mul|multiply|div|true_divide|neg|negative"
        r"|integer_pow|pow|power|square|r?sqrt|abs|exp|log|log1p|sin|cos|tanh|logistic|sigmoid"
        r"|relu|silu|softplus|(log_)?softmax|max|min|maximum|minimum|clip|where|select_n|mean"
        r"|var|std|norm|reduce_(sum|max|min))\)"
    ),
    WorkKind.DISPATCH: re.compile("ParseArguments"),
}


def build(space: Space) -> Trace:
    draft, programs = Draft("xla", _meaning_of), Programs(space.programs)
    host, on_devices = Host(draft, programs), []
    for plane in space.planes:
        if match := _DEVICE_PLANE.search(plane.name):
            on_devices.append((f"{_FAMILIES[match[1]]}:{match[2]}", plane))
            continue
        # The thread that runs the user's code comes first.
        for line in sorted(plane.lines, key=lambda line: not _MAIN_THREAD.match(line.name)):
            host.add_thread(line)
    host.finish()

    used = {device for device, plane in on_devices if plane.lines}
    pools = {_device_of(event.stats) for event, _ in host.memory} - {HOST}
    described = dict(reversed(on_devices))
    for name in sorted(used | pools, key=lambda name: (len(name), name)):
        draft.device(_device(name, described.get(name)))
    for device, plane in on_devices:
        if device not in used:
            continue
        if device.startswith("tpu"):
            add_tpu(draft, plane, device, host, programs)
        else:
            add_gpu(draft, plane, device, host, programs, is_alone=len(used) == 1)
    if not host.has_steps:
        gpus = (plane for device, plane in on_devices if device.startswith("cuda"))
        _add_steps(draft, [span for plane in gpus for span in step_spans(plane, host)])
    _add_memory(draft, host.memory, space)

    trace = _with_true_devices(draft.finish(), host)
    trace = replace(trace, origin_ns=trace.origin_ns + space.epoch_ns, shows_waits=False)
    return trace.with_notes(*notes.about(trace, space, host))


def _add_steps(draft: Draft, spans: list[tuple[int, int, int]]) -> None:
    """The time between two steps belongs to the second, or a wait for data would be in neither."""
    ends_ns: dict[int, int] = {}
    for number, start_ns, end_ns in sorted(spans, key=lambda span: span[1]):
        draft.step(number, min(start_ns, ends_ns.get(number - 1, start_ns)), end_ns)
        ends_ns[number] = end_ns


def _meaning_of(name: str) -> Meaning:
    """An operation is named after its opcode, as in `dot.3`."""
    for work, pattern in _CALLS.items():
        if pattern.fullmatch(name):
            return Meaning(work)
    if name.startswith("dot"):
        return Meaning(WorkKind.MATMUL)
    if name.startswith("convolution"):
        return Meaning(WorkKind.CONVOLUTION)
    return tensorflow.meaning_of(name) or Meaning()


def _device(name: str, plane: Plane | None) -> Device:
    stats = plane.stats if plane else {}
    vendor = str(stats.get("device_vendor", ""))
    model = stats.get("gpu_device_name") or stats.get("device_type_string")
    major, minor = whole(stats, "compute_cap_major"), whole(stats, "compute_cap_minor")
    return Device(
        name,
        str(model) if model else f"{vendor} GPU" if vendor else None,
        whole(stats, "memory_size") or None,
        compute_capability=(major, minor or 0) if major and vendor.lower() == "nvidia" else None,
    )


def _with_true_devices(trace: Trace, host: Host) -> Trace:
    """Without the devices that nothing used, and with those that worked unseen marked so."""
    active = {lane.device for lane in trace.lanes} | {HOST}
    active |= {trace.devices[index].name for index in set(trace.memory.device.tolist())}
    devices = [device for device in trace.devices if device.name in active]
    moved_to = trace.memory.device.copy()
    for index, device in enumerate(devices):
        moved_to[trace.memory.device == trace.devices.index(device)] = index
    if not trace.slices.of_kind(*ON_DEVICE).any():
        if len(devices) == 1 and (host.enqueued or host.launched_kernels):
            devices.append(Device("tpu" if host.enqueued else "cuda"))
        devices[1:] = [device._replace(traced=False) for device in devices[1:]]
    return replace(trace, devices=devices, memory=replace(trace.memory, device=moved_to))


def _device_of(stats: Stats) -> str:
    if (index := whole(stats, "index_on_host")) is not None:
        return f"tpu:{index}"
    match = _GPU_ALLOCATOR.match(str(stats.get("allocator_name")))
    return f"cuda:{int(match[1] or match[3])}" if match else HOST


def _add_memory(draft: Draft, events: list[tuple[Event, int]], space: Space) -> None:
    # A device can have several allocators.
    levels: dict[str, dict[object, int]] = defaultdict(dict)
    sizes: dict[tuple[str, int | None], int] = {}
    for (time_ns, _, name, stats), lane in sorted(events, key=lambda each: each[0].start_ns):
        device, allocator = _device_of(stats), stats.get("allocator_name")
        level, address = whole(stats, "bytes_allocated"), whole(stats, "addr")
        if level is None:
            space.lost_events += 1
            continue
        # A TPU's frees do not say how large the block was.
        size = whole(stats, "allocation_bytes") or sizes.get((device, address))
        size = size or abs(level - levels[device].get(allocator, level))
        levels[device][allocator], sizes[device, address] = level, size
        draft.memory_event(
            time_ns,
            device,
            size if name == "MemoryAllocation" else -size,
            lane=lane,
            address=NONE if address is None else address,
            allocated_bytes=sum(levels[device].values()),
        )
