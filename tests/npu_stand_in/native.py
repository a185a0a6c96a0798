"""What torch_npu's real Python profiler needs of native code, on a machine without CANN.

The ranges are real: torch's own profiler hears them, through the same callbacks as torch_npu's
would. The device is made up. Each matrix product runs one kernel, and holds a block meanwhile.
"""

import enum
import json
import os
import struct
import sys
import threading
import time
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace

import torch

MIB = 2**20
PROF = "PROF_000001_20250101120000000_STANDIN"
_PRODUCTS = {"aten::mm": 0, "aten::addmm": 1}  # Where their matrices begin.
_NPU = 20

# What tests read and set.
state = SimpleNamespace(available=True, fault=None, paths=[], config=None, live=None)


class ProfilerActivity(enum.Enum):
    CPU = 0
    NPU = 1


class Event:
    def __init__(self, enable_timing=False):
        self.at_s = None

    def record(self):
        self.at_s = time.perf_counter()

    def query(self):
        return True

    def elapsed_time(self, later):
        return (later.at_s - self.at_s) * 1000

    wait = synchronize = query


def _init(path, activities):
    state.paths.append(path)


def _start(config, activities):
    if state.fault == "start":
        raise RuntimeError("aclprofStart returned 500005")
    assert not torch.autograd._profiler_enabled(), "two profilers at once"
    state.config = config
    state.live = torch.autograd.profiler.profile(use_kineto=True, record_shapes=config.shapes)
    state.live.__enter__()


def _stop():
    live, state.live = state.live, None
    stopped_ns = time.time_ns()
    live.__exit__(None, None, None)
    # As in torch_npu, a range that is still open is lost.
    events = [each for each in live.kineto_results.events() if each.end_ns() < stopped_ns]
    products = [each for each in events if each.name() in _PRODUCTS]
    boot_ns = (time.time_ns() - time.monotonic_ns()) // 1000 * 1000
    files = {"FRAMEWORK/torch.op_range": b"".join(_range(each, boot_ns) for each in events)}
    if state.config.memory:
        files["FRAMEWORK/torch.memory_usage"] = b"".join(_block(each, boot_ns) for each in products)
    if state.fault != "collect":
        began = {"collectionTimeBegin": str(boot_ns // 1000), "clockMonotonicRaw": "0"}
        launches = [
            (each.start_ns() + 100, each.shapes()[_PRODUCTS[each.name()] :][:2])
            for each in products
        ]
        work = {"level": state.config.level, "fault": state.fault, "launches": launches}
        files |= {
            f"{PROF}/host/start_info": json.dumps(began).encode(),
            f"{PROF}/host/end_info": b"{}",
            f"{PROF}/device_0/data/stars_soc.data.0.slice_0": json.dumps(work).encode(),
        }
    for name, content in files.items():
        path = Path(state.config.path, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def _field(tag, value):
    return struct.pack("<HI", tag, len(value)) + value


def _range(event, boot_ns):
    thread = threading.get_native_id()
    times = (event.start_ns() - boot_ns, event.end_ns() - boot_ns, event.sequence_nr())
    record = struct.pack("<3q4QB?", *times, os.getpid(), thread, thread, 0, event.scope(), False)
    record += _field(2, event.name().encode())
    if event.shapes():
        shapes = ";".join(",".join(map(str, each)) for each in event.shapes())
        record += _field(3, ";".join(event.dtypes()).encode()) + _field(4, shapes.encode())
    return _field(1, record)


def _block(event, boot_ns):
    """One MiB on top of four. A block is freed in two stages."""
    taken_ns, freed_ns = event.start_ns() + 50 - boot_ns, event.end_ns() - 50 - boot_ns
    records = b""
    for stage, (time_ns, change, total) in enumerate(
        [(taken_ns, MIB, 5 * MIB), (freed_ns, -MIB, 4 * MIB), (freed_ns + 1, -MIB, 4 * MIB)]
    ):
        sizes = (4096, time_ns, change, total, 8 * MIB, total, 0)
        owner = (threading.get_native_id(), os.getpid())
        records += _field(3, struct.pack("<7q2b3B2Q", *sizes, _NPU, 0, 0, stage, 0, *owner))
    return records


def _config(path, shapes, memory, stack, flops, modules, experimental):
    return SimpleNamespace(path=path, shapes=shapes, memory=memory, level=experimental.trace_level)


def _module(name, path=None, **members):
    module = sys.modules[f"torch_npu.{name}"] = ModuleType(f"torch_npu.{name}")
    vars(module).update(members, __path__=[str(path)] if path else [])
    parent, _, own = module.__name__.rpartition(".")
    setattr(sys.modules[parent], own, module)
    return module


def install(wheel):
    """Runs as torch_npu's __init__. Of the wheel, only the profiler and its helpers are loaded."""
    package, real = sys.modules["torch_npu"], Path(wheel, "torch_npu")
    package.__path__, package.__version__ = [str(real)], Path(wheel).name
    _module("_C")
    _module(
        "_C._profiler",
        ProfilerActivity=ProfilerActivity,
        NpuProfilerConfig=_config,
        _ExperimentalConfig=SimpleNamespace,
        _supported_npu_activities=lambda: set(ProfilerActivity),
        _init_profiler=_init,
        _warmup_profiler=lambda *_: None,
        _start_profiler=_start,
        _stop_profiler=_stop,
        _finalize_profiler=lambda: None,
        _get_syscnt_enable=lambda: False,
        _get_monotonic=time.monotonic_ns,
        _get_freq=None,
        _get_syscnt=None,
        _get_host_uid=None,
        _enable_profiler_in_child_thread=None,
        _disable_profiler_in_child_thread=None,
    )
    torch.npu = _module(
        "npu",
        Event=Event,
        _lazy_init=lambda: None,
        is_available=lambda: state.available,
        is_initialized=lambda: state.available,
        device_count=lambda: int(state.available),
        current_device=lambda: 0,
        current_stream=lambda: None,
        get_device_name=lambda index: "Stand-in",
        memory_reserved=lambda index: 8 * MIB,
        memory_stats=lambda index: {"allocation.all.allocated": time.monotonic_ns()},
        synchronize=lambda device=None: None,
    )
    _module("npu.mstx", mstx=None, range_start=lambda *_: 0)
    _module("utils", real / "utils", _should_print_warning=lambda: True)
    _module("utils.utils", _is_interactive_command_line=lambda: True)
    _module("utils.collect_env", get_cann_version=str, get_torch_npu_version=str)
    _module("_init")
    _module("_init.common")
    _module("_init.common.warning_utils", _should_print_warning=lambda: True)
    import_module("torch_npu.profiler")
