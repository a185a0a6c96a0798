"""Lost and impossible device times are named and left unknown. Sound ones raise no alarm."""

import numpy as np
import pytest
from support import finding, ids
from traces import allocation, launched, operator, span, write

import profmagic

ALARMS = {"kernels-missing", "device-times-damaged"}
ZERO_US = 1_700_000_000_000_000
T4 = {"id": 0, "name": "Tesla T4", "computeMajor": 7, "computeMinor": 5, "warpSize": 32}


def busy_steps(name="gemm", dtype="c10::Half", call="cudaLaunchKernel", lag_us=0):
    """Four steps of 8 ms, each with eight kernels of 900 µs."""
    events = []
    for index in range(32):
        at = ZERO_US + index * 1000
        if index % 8 == 0:
            events.append(span("user_annotation", f"ProfilerStep#{index // 8}", at, 8000))
        inputs = {"Input Dims": [[512, 512]] * 2, "Input type": [dtype] * 2}
        events.append(operator("aten::mm" if index % 2 else "aten::bmm", at, 40, **inputs))
        events += launched(name, index + 1, at + 10, at + 30 + lag_us, 900, call)
    return events


def kernels_in(events):
    return [each for each in events if each["cat"] == "kernel"]


def sync(at_us, name="cudaDeviceSynchronize"):
    return span("cuda_runtime", name, ZERO_US + at_us, 10)


@pytest.fixture
def load(tmp_path):
    def load(events, **header):
        return profmagic.load(write(tmp_path / "trace.json", events, **header))

    return load


def unknown_steps(profile):
    steps = profile.steps()
    return steps.step[steps.compute_us.isna()].tolist()


@pytest.mark.parametrize(
    "damage",
    [
        lambda kernel: {"ts": 0, "dur": 0},
        lambda kernel: {"ts": 0, "dur": kernel["ts"] + 900},
        lambda kernel: {"ts": 2**64 / 1000},
        lambda kernel: {"dur": 3_000_000},
        lambda kernel: {"ts": kernel["ts"] - 4_000_000},
        lambda kernel: {"ts": kernel["ts"] - 3000},
        lambda kernel: {"ts": kernel["ts"] + 4_000_000},
    ],
    ids=["no_times", "no_start", "wrapped", "long", "far_too_early", "early", "late"],
)
def test_a_kernel_with_impossible_times_is_unknown_and_spoils_nothing_else(load, tmp_path, damage):
    events = busy_steps()
    kernel = kernels_in(events)[11]
    kernel |= damage(kernel)
    opened = load(events)
    for profile in (opened, profmagic.load(opened.export(tmp_path / "exported.json"))):
        summary, steps = profile.summary(), profile.steps()
        assert ids(summary, "warning") == ["device-times-damaged"]
        assert "1 of 32" in finding(summary, "device-times-damaged")
        assert (summary["status"], summary["kernel_count"]) == ("complete", 32)
        assert summary["kernel_time_us"] == 31 * 900
        assert (steps.duration_us.tolist(), unknown_steps(profile)) == ([8000] * 4, [1])
        assert steps.compute_us.dropna().tolist() == [7200] * 3
        device_us = profile.operators().set_index("name").device_us
        assert np.isnan(device_us["aten::mm"]) and device_us["aten::bmm"] == 16 * 900
        kernels = profile.kernels()
        assert (kernels.calls.tolist(), kernels.total_us.isna().tolist()) == (
            [31, 1],
            [False, True],
        )
        assert profile.events().start_us.max() < 32_000
        assert profile.events().duration_us.isna().sum() == 1
        assert "computes for 90% of the time in steps 0, 2–3" in repr(profile)


def test_the_last_kernel_cannot_outlast_a_synchronisation_of_its_device(load):
    events = busy_steps()
    kernels_in(events)[-1]["dur"] = 50_000
    assert unknown_steps(load(events)) == []
    assert unknown_steps(load([*events, sync(32_000, "cudaStreamSynchronize")])) == []
    assert unknown_steps(load([*events, sync(32_000)])) == [3]
    for kernel in kernels_in(events):
        kernel["pid"] = 1  # The call may have been for another device.
    assert unknown_steps(load([*events, sync(32_000)])) == []


@pytest.mark.parametrize(
    "call", ["cudaLaunchKernel", "cuLaunchKernelEx", "hipExtModuleLaunchKernel", "cudaGraphLaunch"]
)
def test_lost_kernels_are_not_idle_time(load, call):
    events = busy_steps(call=call)
    lost = kernels_in(events)[3:16]
    profile = load([each for each in events if each not in lost])
    assert ids(profile.summary(), "warning") == ["kernels-missing"]
    assert "13 of 32 launches" in finding(profile.summary(), "kernels-missing")
    assert unknown_steps(profile) == [0, 1]
    assert profile.operators().device_us.isna().all()


def test_a_step_does_not_absorb_lost_work_of_the_one_before(load):
    events = busy_steps(lag_us=5000)
    lost = kernels_in(events)[8:16]
    steps = load([each for each in events if each not in lost]).steps()
    assert steps.duration_us[2:].tolist() == [7900, 8000]


def test_findings_rest_on_the_steps_that_are_whole(load):
    events = busy_steps(dtype="float")
    lost = kernels_in(events)[:24]
    summary = load([each for each in events if each not in lost], deviceProperties=[T4]).summary()
    assert "7.20 ms of a mean recorded step of 8.00 ms" in finding(summary, "fp32-matmul")


def test_launches_that_need_no_kernel_of_their_own_raise_no_alarm(load):
    events = busy_steps()
    inner = span("cuda_driver", "cuLaunchKernel", ZERO_US + 10.5, 1, correlation=900)
    captured = [
        span("cuda_runtime", name, ZERO_US + 100 + at * 20, 5, correlation=901 + at)
        for at, name in enumerate(
            ["cudaStreamBeginCapture", "cudaLaunchKernel", "cudaStreamEndCapture"]
        )
    ]
    callback = span("cuda_runtime", "cudaLaunchHostFunc", ZERO_US + 300, 5, correlation=910)
    assert not ALARMS & set(ids(load([*events, inner, *captured, callback]).summary()))


@pytest.mark.parametrize(("length_us", "unknown"), [(900, []), (20, [0, 1, 2, 3])])
def test_graphs_that_report_a_few_of_their_kernels(load, length_us, unknown):
    events = busy_steps(call="cudaGraphLaunch", lag_us=3000)
    for kernel in kernels_in(events):
        kernel["dur"] = length_us
    assert unknown_steps(load(events)) == unknown


def test_graphs_that_wait_for_their_host_are_whole(load):
    events = busy_steps(call="cudaGraphLaunch")
    for kernel in kernels_in(events):
        kernel["dur"] = 20
    assert unknown_steps(load(events)) == []


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_first_step_begins_when_the_device_has_done_its_earlier_work(load, is_recorded):
    earlier = span("kernel", "gemm", ZERO_US, 4930, pid=0, tid=7, correlation=999)
    prefetch = launched("copy_in", 998, ZERO_US + 1, ZERO_US + 20, 100, stream=9)
    profile = load([*busy_steps(lag_us=5000), *prefetch, *[earlier] * is_recorded])
    assert profile.steps().duration_us.tolist() == [7900, 8000, 8000, 8000]


@pytest.mark.parametrize(
    ("name", "share"),
    [
        ("void deep_ep::intranode::combine<__nv_bfloat16, 8, 768>(int*)", 1),
        ("_ZN7deep_ep12internode_ll8dispatchILb1EEEvPv", 1),
        ("void deep_ep::layout::get_dispatch_layout<256, 32, 8>(long const*)", 0),
        ("void flash::FlashAttnFwdCombine<float>(Params)", 0),
    ],
)
def test_exchanges_between_experts_are_communication(load, name, share):
    assert load(busy_steps(name)).summary()["communication_time_us"] == share * 32 * 900


def test_the_names_of_cudnn_9_are_known(load):
    kernels = load(busy_steps("_5x_cudnn_volta_scudnn_128x64_relu_interior_nn_v1")).kernels()
    assert kernels.tensor_cores.tolist() == [False]


def test_under_graphs_the_peak_is_what_is_reserved(load):
    held = allocation(ZERO_US + 5, 512, 4096, 64)
    assert load([*busy_steps(), held]).summary()["peak_memory_bytes"] == {"cuda:0": 4096}
    profile = load([*busy_steps(call="cudaGraphLaunch"), held])
    assert profile.summary()["peak_memory_bytes"] == {"cuda:0": 2**30}
    assert "1.00 GiB (reserved on cuda:0)" in repr(profile)
    assert "pool" in finding(profile.summary(), "graph-memory")


def test_the_header_has_the_highest_peak_of_several_devices(load):
    first, second = (allocation(ZERO_US + 5, 512, total, 64) for total in (2**20, 2**22))
    second["args"]["Device Id"] = 1
    assert "4.00 MiB (on cuda:1, the highest of 2 devices)" in repr(
        load([*busy_steps(), first, second])
    )
