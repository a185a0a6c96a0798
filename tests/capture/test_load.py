"""Load and memory over time. NVIDIA's libraries and the devices are stand-ins."""

import ctypes
import mmap
import subprocess
import sys
import time
from itertools import count, pairwise
from types import SimpleNamespace

import psutil
import pytest
import torch

from profmagic._capture.backends.pytorch.devices import TorchDevices
from profmagic._capture.process import load
from profmagic._capture.process.cpu import CpuClock
from profmagic._capture.process.load import LoadLog

BUSY = "import time\nwhile time.process_time() < 0.3: pass\nprint(flush=True); input()"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's children cheaply")
def test_a_childs_time_counts_while_it_lives_and_only_once():
    clock = CpuClock()
    before_s = clock.seconds() - time.process_time()
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-Sc", BUSY], **pipes) as child:
        child.stdout.readline()
        assert 0.29 < clock.seconds() - time.process_time() - before_s < 0.45
        child.communicate(b"\n")
    assert 0.29 < clock.seconds() - time.process_time() - before_s < 0.45


def test_memory_is_what_is_resident():
    log = LoadLog(lambda: None)
    with mmap.mmap(-1, 10**9):
        assert log.process_bytes() == pytest.approx(psutil.Process().memory_info().rss, rel=0.05)


def test_readings_are_thinned_evenly_and_keep_their_means(monkeypatch):
    """A reading every quarter of a second, of which every fourth finds one core busy."""
    times, reads = count(0, 250_000_000), count()
    monkeypatch.setattr(load, "perf_counter_ns", lambda: next(times))
    monkeypatch.setattr(CpuClock, "seconds", lambda _: next(reads) // 4 / 4)
    log = LoadLog(lambda: None)
    for _ in range(10_000):
        log.read()
    spans = [end - start for start, end in pairwise([0, *(each.time_ns for each in log.readings)])]
    assert 500 < len(spans) <= 2000
    assert (sum(spans), max(spans) <= 5e9) == (2500e9, True)
    busy_ns = sum(span * each.cpu_cores for span, each in zip(spans, log.readings, strict=True))
    assert busy_ns == pytest.approx(625e9)


@pytest.fixture
def nvidia(monkeypatch):
    """Three GPUs, of which CUDA shows the last two in reverse."""
    state = SimpleNamespace(contexts=set(), users=0, percent={b"A": 99, b"B": 70, b"C": 20})

    def put(pointer, value):
        pointer[0] = value
        return 0

    def address(buffer, _, device):
        buffer.value = (b"C", b"B")[device]
        return 0

    def rates(handle):
        if handle not in state.percent:
            raise LookupError
        return SimpleNamespace(gpu=state.percent[handle])

    driver = SimpleNamespace(
        cuDeviceGetCount=lambda count: put(count, 2),
        cuDeviceGet=put,
        cuDevicePrimaryCtxGetState=lambda device, _, active: put(active, device in state.contexts),
        cuDeviceGetPCIBusId=address,
    )
    nvml = SimpleNamespace(
        NVMLError=LookupError,
        nvmlInit=lambda: setattr(state, "users", state.users + 1),
        nvmlShutdown=lambda: setattr(state, "users", state.users - 1),
        nvmlDeviceGetHandleByPciBusId=bytes,
        nvmlDeviceGetUtilizationRates=rates,
    )
    monkeypatch.setattr(ctypes, "CDLL", lambda _: driver)
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    return state


def share_now(log):
    log.read()
    return log.readings[-1].gpu_share


def test_only_the_gpu_in_use_is_read(nvidia):
    log = LoadLog(lambda: len(nvidia.contexts) or None)
    assert (share_now(log), nvidia.users) == (None, 0)
    nvidia.contexts.add(0)
    assert share_now(log) == 0.2
    nvidia.percent.clear()  # It does not tell.
    assert share_now(log) is None
    log.close()
    assert nvidia.users == 0


def test_without_nvidias_package_the_share_is_unknown(nvidia, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    nvidia.contexts.add(0)
    assert share_now(LoadLog(lambda: 1)) is None


def test_allocated_memory_is_unknown_until_a_device_is_used(monkeypatch):
    held = {}
    stand_ins = {
        "is_available": lambda: True,
        "is_initialized": lambda: bool(held),
        "device_count": lambda: 3,
        "memory_stats_as_nested_dict": lambda index: {
            "allocated_bytes": {"all": {"current": held.get(index, 0), "peak": int(index in held)}}
        },
    }
    for name, function in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, function)
    devices = TorchDevices("cuda")
    assert devices.allocated_bytes() is None
    held.update({0: 100, 2: 20})
    assert devices.allocated_bytes() == 120
    held.update({0: 0, 2: 0})
    assert devices.allocated_bytes() == 0
