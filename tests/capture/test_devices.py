"""Accelerators. Without a GPU, `torch.cuda` is replaced by a stand-in that logs its calls."""

import pytest
import torch
from support import finding, ids, numbers

STAND_IN = """
class Cuda:
    log, used, capturing, allocations, clock_ms = [], set(), False, 0, 0
    def use(index):
        Cuda.used.add(index); Cuda.allocations += 1; Cuda.clock_ms += 7
class Event:
    def __init__(self, enable_timing): pass
    def record(self): self.at = Cuda.clock_ms
    def query(self): return True
    def elapsed_time(self, later): return later.at - self.at
vars(torch.cuda).update(
    is_available=lambda: True, is_initialized=lambda: bool(Cuda.used), device_count=lambda: 4,
    current_device=lambda: min(Cuda.used), memory_reserved=lambda index: int(index in Cuda.used),
    memory_stats=lambda index: {"allocation.all.allocated": Cuda.allocations},
    get_device_name=lambda index: "Stand-in", Event=Event,
    is_current_stream_capturing=lambda: Cuda.capturing,
    synchronize=lambda index=None: Cuda.log.append((index, globals().get("n"), Cuda.capturing)),
)
torch._C._cuda_hasPrimaryContext = lambda index: index in Cuda.used
"""


@pytest.fixture
def cuda(own_kernel):
    if torch.cuda.is_available():
        pytest.skip("there is a real device")
    own_kernel.run(STAND_IN)
    return own_kernel


def test_only_devices_in_use_are_synchronised_and_only_at_the_edges(cuda):
    summary = cuda.profile("for n in range(20):\n    work(n); Cuda.use(1); n > 3 and Cuda.use(3)")
    assert [(index, n) for index, n, _ in cuda.value("Cuda.log")] == [(1, 1), (1, 6), (3, 6)]
    assert summary["devices"] == ["cpu", "cuda:1", "cuda:3"]
    assert summary["unrecorded_step_time_us"] == 14_000


def test_an_untraced_device_reads_not_recorded(cuda):
    summary = cuda.profile("for n in range(9):\n    work(n); Cuda.use(0)")
    assert "CUPTI" in finding(summary, "no-device-activity")
    assert [summary[key] for key in ("kernel_count", "kernel_time_us", "device_busy_us")] == [
        None
    ] * 3
    assert cuda.value(
        "bool(p.steps().compute_us.isna().all() & p.operators().device_us.isna().all())"
    )
    assert "not recorded" in cuda.value("repr(p)")


def test_a_device_that_the_cell_leaves_alone_is_not_named(cuda):
    cuda.run("Cuda.use(0)")
    summary = cuda.profile("for n in range(9): work(0)")
    assert (summary["devices"], summary["kernel_count"], ids(summary)) == (["cpu"], 0, [])


def test_nothing_is_switched_during_graph_capture(cuda):
    summary = cuda.profile("""
        Cuda.use(0); Cuda.capturing = True
        live = []
        for n in range(20):
            model(batch(500)); profmagic.step(); live.append(torch.autograd._profiler_enabled())
        Cuda.capturing = False
        for n in range(9):
            work(n)
    """)
    assert not any(capturing for *_, capturing in cuda.value("Cuda.log"))
    assert cuda.value("all(live)")
    assert numbers(summary) == cuda.value("iterations(p)") == [2, 3, 4, 5, 6]


def test_mps_gives_host_times_and_says_so(own_kernel):
    own_kernel.run("""
        syncs = []
        torch.backends.mps.is_available = lambda: True
        torch.mps.current_allocated_memory = lambda: 1
        torch.mps.synchronize = lambda: syncs.append(1)
    """)
    summary = own_kernel.profile("for n in range(9): work(n)", "--device mps")
    assert "Host times only" in finding(summary, "no-device-activity")
    assert (summary["devices"], summary["device_busy_us"]) == (["cpu", "mps:0"], None)
    assert own_kernel.value("len(syncs)") == 3
