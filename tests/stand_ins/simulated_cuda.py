"""Replaces `torch.cuda` by devices that work off a queue in real time, behind their host.

`Cuda.launch(ms)` queues a kernel. Tensors stay on the CPU. The kernels and calls are added to what
torch's profiler exports, unless `Cuda.reported` changes them.
"""

import json
import os
import threading
import time
from pathlib import Path

import torch


def _now_us():
    return time.time_ns() / 1000


class Cuda:
    free_us = {}  # noqa: RUF012  # For each device in use, when its queue will be empty.
    launches, syncs, freed_events = [], [], []
    is_capturing = has_failed = False
    allocations = 0

    @staticmethod
    def reported(events):
        return events

    @classmethod
    def call(cls):
        if cls.has_failed:
            raise RuntimeError("CUDA error: device-side assert triggered")

    @classmethod
    def launch(cls, ms, index=0):
        cls.call()
        asked_us = _now_us()
        start_us = max(asked_us + 5, cls.free_us.get(index, 0))
        cls.free_us[index] = start_us + ms * 1000
        cls.launches.append((asked_us, start_us, ms * 1000, index))
        cls.allocations += 1

    @classmethod
    def synchronize(cls, index=0):
        cls.call()
        assert not cls.is_capturing
        began_us = _now_us()
        time.sleep(max(cls.free_us[index] - began_us, 0) / 1e6)
        cls.syncs.append((began_us, _now_us(), index, len(cls.launches)))


class Event:
    def __init__(self, enable_timing):
        Cuda.call()

    def record(self):
        Cuda.call()
        assert not Cuda.is_capturing
        self.at_us = max(_now_us(), Cuda.free_us[min(Cuda.free_us)])

    def query(self):
        Cuda.call()
        return self.at_us <= _now_us()

    def elapsed_time(self, later):
        assert self.query() and later.query()
        return (later.at_us - self.at_us) / 1000

    def __del__(self):
        Cuda.freed_events.append(os.getpid())


def _with_device_events(export):
    def export_all(profile, path, **options):
        export(profile, path, **options)
        trace = json.loads(Path(path).read_text())
        base_us = trace["baseTimeNanoseconds"] / 1000
        began_us = profile.kineto_results.trace_start_ns() / 1000
        host = {"cat": "cuda_runtime", "pid": os.getpid(), "tid": threading.get_native_id()}
        events = []

        def add(name, at_us, length_us, id, **place):
            span = {"ts": at_us - base_us, "dur": length_us, "args": {"correlation": id}}
            events.append({"ph": "X", "name": name, **span, **place})

        for id, (asked_us, start_us, length_us, index) in enumerate(Cuda.launches, 1):
            if asked_us >= began_us:
                add("cudaLaunchKernel", asked_us, 1, id, **host)
                add("sleep", start_us, length_us, id, cat="kernel", pid=index, tid=7)
        for from_us, until_us, *_ in Cuda.syncs:
            if from_us >= began_us:
                add("cudaDeviceSynchronize", from_us, until_us - from_us, 0, **host)
        trace["traceEvents"] += Cuda.reported(events)
        Path(path).write_text(json.dumps(trace))

    return export_all


def install():
    vars(torch.cuda).update(
        is_available=lambda: True,
        is_initialized=lambda: bool(Cuda.free_us),
        device_count=lambda: 4,
        current_device=lambda: min(Cuda.free_us),
        memory_reserved=lambda index: int(index in Cuda.free_us),
        memory_stats=lambda index: {"allocation.all.allocated": Cuda.allocations},
        memory_stats_as_nested_dict=lambda index: {},
        get_device_name=lambda index: "Stand-in",
        is_current_stream_capturing=lambda: Cuda.call() or Cuda.is_capturing,
        synchronize=Cuda.synchronize,
        Event=Event,
    )
    torch._C._cuda_hasPrimaryContext = lambda index: index in Cuda.free_us
    profile = torch.autograd.profiler.profile
    profile.export_chrome_trace = _with_device_events(profile.export_chrome_trace)
