"""Accelerators, with a simulated device in place of `torch.cuda`. `gpu/` has a real one's checks."""

import json
from pathlib import Path

import pytest
import torch
from support import ROOT, finding, ids, numbers

SIMULATED = f"""
sys.path.append({str(ROOT / "tests" / "stand_ins")!r})
from simulated_cuda import Cuda, install
install()
"""
HIDDEN_LOADING = """
    def batches(count):
        for n in range(count):
            time.sleep(0.02)
            yield n
    for n in batches(16):
        work(n); Cuda.launch(80)
"""


@pytest.fixture
def cuda(own_kernel):
    if torch.cuda.is_available():
        pytest.skip("there is a real device")
    own_kernel.run(SIMULATED)
    return own_kernel


def test_only_devices_in_use_are_synchronised_and_only_where_recording_or_the_cell_ends(cuda):
    summary = cuda.profile("""
        for n in range(20):
            work(n); Cuda.launch(50, 1); n > 3 and Cuda.launch(1, 3)
    """)
    after_step_6, at_the_end = 7 + 3, 20 + 16
    assert [tuple(each[2:]) for each in cuda.value("Cuda.syncs")] == [
        (index, launches) for launches in (after_step_6, at_the_end) for index in (1, 3)
    ]
    assert summary["devices"] == ["cpu", "cuda:1", "cuda:3"]
    assert summary["unrecorded_step_time_us"] == pytest.approx(50_000, abs=1)


@pytest.mark.parametrize("options", ["", "--steps 8:12"])
def test_loading_that_the_device_hides_is_no_wait(cuda, options):
    cuda.run("Cuda.launch(0)")
    summary = cuda.profile(HIDDEN_LOADING, options)
    steps = cuda.value("p.steps().to_dict('list')")
    assert steps["duration_us"] == pytest.approx([80_000] * len(steps["step"]), abs=5)
    assert sum(steps["data_us"]) == 0
    assert "input-bound" not in ids(summary)
    assert summary["cell"]["mean_step_us"] == pytest.approx(80_000, abs=5)
    # Waiting for the program's own work is not the profiler's cost.
    account = cuda.value("p.account().set_index('part').total_us.to_dict()")
    assert summary["cell"]["wall_us"] - account["recording"] > 0.95 * 16 * 80_000


def test_the_work_of_earlier_steps_is_drawn_and_not_counted(cuda):
    summary = cuda.profile("for n in range(9):\n    work(n); Cuda.launch(80)")
    assert (summary["kernel_count"], summary["kernel_time_us"]) == (5, pytest.approx(400_000))
    kinds = cuda.value("p.events().query('name == \"sleep\"').kind.tolist()")
    assert kinds == ["device_other"] * 2 + ["kernel"] * 5


def test_a_loop_that_ends_inside_the_window_is_timed_by_the_device(cuda):
    cuda.run("Cuda.launch(0)")
    summary = cuda.profile("for n in range(6):\n    work(n); Cuda.launch(80)")
    assert summary["cell"]["mean_step_us"] == pytest.approx(80_000, rel=0.05)


def test_a_cell_lasts_until_its_device_has_done(cuda):
    summary = cuda.profile("work(0); Cuda.launch(500)")
    account = cuda.value("p.account().set_index('part').total_us.to_dict()")
    assert account["before"] > 450_000
    assert cuda.value("p.steps().host_us[0]") < summary["steps"][0]["duration_us"] / 2


def test_a_pause_for_the_budget_does_not_overlap_the_devices_work(cuda):
    cell = """
        held = []
        for n in range(20):
            work(0); Cuda.launch(30)
            until = time.perf_counter() + 0.01
            while time.perf_counter() < until and n < 12:
                held.append(bytes(range(256)) * 20)
    """
    summary = cuda.profile(cell, "--step-on cell --budget 20")
    assert len(json.loads((Path(summary["path"]) / "run.json").read_text())["files"]) > 1
    assert summary["device_busy_us"] == pytest.approx(600_000, abs=20)
    assert "cudaDeviceSynchronize" not in cuda.value("p.events().name.tolist()")


def test_no_event_is_ever_freed(cuda):
    """A forked worker that frees one aborts."""
    for _ in range(2):
        cuda.profile("for n in range(600):\n    train_step(0); Cuda.launch(0.01)")
    assert cuda.value("[__import__('gc').collect(), Cuda.freed_events][1]") == []
    made = "sum(type(each) is torch.cuda.Event for each in __import__('gc').get_objects())"
    assert 0 < cuda.value(made) < 600


@pytest.mark.parametrize("step", [4, 12])
def test_the_program_is_the_first_to_hear_of_a_device_fault(cuda, step):
    cell = f"for n in range(20):\n    Cuda.launch(1); train_step(n); Cuda.has_failed = n == {step}"
    reply = cuda.attempt(f"%%profile -o p --quiet\n{cell}")
    assert (reply.error, cuda.value("n")) == ("RuntimeError", step + 1)
    assert "_capture" not in reply.traceback
    summary = cuda.value("p.summary()")
    assert (summary["status"], numbers(summary)[:3]) == ("error", [2, 3, 4])
    assert "recording-failed" not in ids(summary)


def test_the_threads_of_data_parallel_are_said_to_be_unrecorded(kernel):
    kernel.run("""
        def replica(): work(0)
        replica.__module__ = nn.parallel.parallel_apply.__module__
    """)
    summary = kernel.profile("""
        for n in range(9):
            (thread := threading.Thread(target=replica)).start(); thread.join(); train_step(n)
    """)
    assert "nn.DataParallel" in finding(summary, "unrecorded-work")


def test_a_trace_that_lost_launches_too_is_found_out_by_the_ledger(cuda):
    cuda.run("Cuda.launch(0); Cuda.reported = lambda events: events[4:6]")  # Step 2's alone.
    summary = cuda.profile("for n in range(9):\n    work(n); Cuda.launch(100)")
    assert "took 500 ms by that clock" in finding(summary, "device-times-damaged")
    assert cuda.value("bool(p.steps().compute_us.isna().all())")
    assert summary["cell"]["mean_step_us"] == pytest.approx(100_000, rel=0.01)


def test_an_untraced_device_reads_not_recorded(cuda):
    cuda.run("Cuda.reported = lambda events: []")
    summary = cuda.profile("for n in range(9):\n    work(n); Cuda.launch(1)")
    assert "CUPTI" in finding(summary, "no-device-activity")
    assert [summary[key] for key in ("kernel_count", "kernel_time_us", "device_busy_us")] == [
        None
    ] * 3
    assert cuda.value(
        "bool(p.steps().compute_us.isna().all() & p.operators().device_us.isna().all())"
    )
    assert "not recorded" in cuda.value("repr(p)")


def test_a_device_that_the_cell_leaves_alone_is_not_named(cuda):
    cuda.run("Cuda.launch(0)")
    summary = cuda.profile("for n in range(9): work(0)")
    assert (summary["devices"], summary["kernel_count"], ids(summary)) == (["cpu"], 0, [])


def test_nothing_is_switched_during_graph_capture(cuda):
    summary = cuda.profile("""
        Cuda.launch(0); Cuda.is_capturing = True
        live = []
        for n in range(20):
            model(batch(500)); profmagic.step(); live.append(torch.autograd._profiler_enabled())
        Cuda.is_capturing = False
        for n in range(9):
            work(n)
    """)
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


def test_a_loop_of_kernels_that_no_operator_launches(cuda):
    cuda.run("Cuda.launch(0)")
    summary = cuda.profile("for n in range(20):\n    Cuda.launch(10)")
    assert (summary["cell"]["steps"], summary["kernel_count"]) == (20, 5)
    assert summary["cell"]["mean_step_us"] == pytest.approx(10_000, abs=5)


def test_an_allocator_that_reports_nothing_is_said(cuda):
    cuda.run("Cuda.launch(0)")
    cell = "for n in range(9):\n    work(n); Cuda.launch(1)"
    assert "cudaMallocAsync" in finding(cuda.profile(cell), "no-memory")
    assert "no-memory" not in ids(cuda.profile(cell, "--no-memory"))
