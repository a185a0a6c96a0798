"""Predictions, against a machine that is really run again with the change."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ledgers import Cell
from machine import Machine, lasting_step_us
from msgspec import structs
from support import finding, recording
from traces import span, write

import profmagic

SLOW_LOADER = "cuda_v100_resnet50_train_2021-06_slow_loader.json.gz"
TWIN = "cuda_v100_resnet50_train_2021-06_memory_stacks.json.gz"


def training(loading_us=0, launching_us=50, product_us=2000, reads=False, reducing_us=0):
    def step(machine):
        machine.load(loading_us)
        machine.copy(1500)
        for layer in range(12):
            machine.host(launching_us)
            machine.product(product_us)
            machine.pointwise(400)
            if reducing_us and layer % 4 == 3:
                machine.all_reduce(reducing_us)
        machine.product(product_us, after=9)
        if reads:
            machine.read()

    return step


PROGRAMS = {
    "the device sets the pace": training(),
    "the host does": training(launching_us=4000),
    "the loader does": training(loading_us=60_000),
    "they take turns": training(loading_us=15_000, launching_us=1000, reads=True),
    "collectives set the pace": training(reducing_us=15_000, reads=True),
}
CHANGES = [
    {},
    {"data": 0},
    {"host": 0},
    {"host": 2},
    {"matmul": 0.5},
    {"matmul": 3},
    {"elementwise": 0, "copy": 0},
    {"communication": 0.5},
    {"data": 0, "matmul": 0.5},
    {"host": 0.5, "matmul": 0.25},
]


@pytest.mark.parametrize("step", PROGRAMS.values(), ids=PROGRAMS)
def test_a_prediction_is_the_step_of_the_changed_program(tmp_path, step):
    profile = Machine().run(step, 10).profile(tmp_path)
    predicted = [profile.what_if(**change) for change in CHANGES]
    really = [lasting_step_us(step, **change) for change in CHANGES]
    assert predicted == pytest.approx(really, rel=0.05)


def test_where_streams_may_wait_for_each_other_it_promises_no_more_than_is_gained(tmp_path):
    step = training(reducing_us=5000, reads=True)
    profile = Machine().run(step).profile(tmp_path)
    for change in CHANGES:
        assert 0.999 < profile.what_if(**change) / lasting_step_us(step, **change) < 1.15


@given(
    st.builds(
        training,
        st.integers(0, 50_000),
        st.integers(0, 4000),
        st.integers(100, 4000),
        st.booleans(),
    ),
    st.fixed_dictionaries({name: st.sampled_from([0, 0.5, 1, 2]) for name in ("data", "host")}),
    st.sampled_from([0.25, 1, 2]),
)
def test_so_it_is_for_any_mix_on_one_stream(tmp_path_factory, step, change, matmul):
    profile = Machine().run(step, 20).profile(tmp_path_factory.mktemp("trace"))
    assert profile.what_if() == pytest.approx(profile.steps().duration_us.mean(), rel=0.01)
    really_us = lasting_step_us(step, matmul=matmul, **change)
    assert profile.what_if(matmul=matmul, **change) == pytest.approx(really_us, rel=0.06)


def saving_us(profile, id):
    return next(each.saving_us for each in profile.findings if each.id == id)


def preparing_before(step):
    def with_preparing(machine):
        machine.host(10_000)
        step(machine)

    return with_preparing


def logging_after(step):
    def with_logging(machine):
        step(machine)
        machine.host(10_000)

    return with_logging


@pytest.mark.parametrize(
    ("id", "before", "after"),
    [
        ("input-bound", training(15_000, reads=True), training(reads=True)),
        ("input-bound", training(60_000), training()),
        ("host-sync", logging_after(training(reads=True)), logging_after(training())),
        ("host-sync", preparing_before(training(reads=True)), preparing_before(training())),
    ],
)
@pytest.mark.parametrize("steps", [1, 2, 5])
def test_a_saving_is_what_the_fix_gains(tmp_path, id, before, after, steps):
    gain_us = lasting_step_us(before) - lasting_step_us(after)
    profile = Machine().run(before, steps).profile(tmp_path)
    assert saving_us(profile, id) == pytest.approx(gain_us, rel=0.05)


def test_work_that_is_done_only_once_cannot_hide_its_own_beginning(tmp_path):
    """In a loop without the read, the device's work would pass beside the next step's host."""
    machine = Machine()
    with machine.operator("aten::add"):
        machine.host(400_000)
    machine.product(400_000)
    machine.read()
    assert re.search(r"No syncs +800 ms \(no gain\)", repr(machine.profile(tmp_path)))


@pytest.mark.parametrize(
    ("name", "share"),
    [
        (SLOW_LOADER, 0.01),
        (TWIN, 0.01),
        ("cuda_h100_qwen_infer_memory_stacks_2025.json.gz", 0.01),
        ("cuda_resnet50_train_2021-01_oldest.json.gz", 0.01),
        ("cuda_v100_train_nccl_2022.json.gz", 0.05),
        ("cuda_a100_ddp_train_nccl_args_2024.json.gz", 0.05),
        ("cuda_dlrm_8ranks_2023", 0.05),
        ("rocm_mi300x_resnet_ddp_train_stacks_2026.json.gz", 0.05),
    ],
)
def test_unchanged_it_gives_back_the_recorded_step(name, share):
    profile = profmagic.load(recording(name))
    steps_us = profile.steps().duration_us
    if not len(steps_us):
        steps_us = profile._report.digest.breakdown["duration_us"]
    assert profile.what_if() == pytest.approx(steps_us.mean(), rel=share)


def test_the_slow_loader_predicts_its_twin_and_which_fix_pays_later():
    profile = profmagic.load(recording(SLOW_LOADER))
    twin_us = profmagic.load(recording(TWIN)).summary()["step_time_us"]
    assert profile.what_if(data=0) == pytest.approx(twin_us, rel=0.1)
    quicker = {"matmul": 0.5, "convolution": 0.5}
    assert profile.what_if() - profile.what_if(**quicker) < 0.02 * profile.what_if()
    assert profile.what_if(data=0) - profile.what_if(data=0, **quicker) > 10_000
    assert saving_us(profile, "fp32-matmul") < 0.03 * profile.what_if()
    assert "would still wait for its data" in finding(profile.summary(), "fp32-matmul")


def test_a_wait_that_the_trace_lacks_is_said_and_nothing_is_predicted(tmp_path):
    machine = Machine().run(training(launching_us=4000), warm_up=0)
    for index, kernel in enumerate(each for each in machine.events if each["cat"] == "kernel"):
        kernel["ts"] += 800 * index  # As if another process shared the device.
    for copy in [each for each in machine.events if each["cat"] == "gpu_memcpy"]:
        machine.events = [e for e in machine.events if e["args"] != copy["args"]]
    profile = machine.profile(tmp_path)
    with pytest.raises(profmagic.ProfileError, match="waits for something that the trace lacks"):
        profile.what_if(data=0)
    assert "cannot be replayed" in repr(profile)


@pytest.mark.parametrize(
    ("name", "family", "reason"),
    [
        ("pt_2023_kernels_only", "ascend", "when the device's work was launched"),
        ("cuda_a100_train_cudagraphs_2023.json.gz", "kineto", "missing or damaged"),
        ("mi300_conv_8gpu.xplane.pb", "xla", "the host's waits"),
    ],
)
def test_a_recording_that_cannot_be_replayed_says_why(name, family, reason):
    with pytest.raises(profmagic.ProfileError, match=reason):
        profmagic.load(recording(name, family)).what_if()


@pytest.mark.parametrize(
    "factors", [{"gemm": 1}, {"data": -1}, {"host": np.nan}, {"host": np.inf}, {"data": "0"}]
)
def test_a_wrong_factor_is_named(tmp_path, factors):
    with pytest.raises(profmagic.ProfileError, match=next(iter(factors))):
        Machine().run(training()).profile(tmp_path).what_if(**factors)


def test_on_a_cpu_it_is_arithmetic(tmp_path):
    events = []
    for at in range(1000, 4000, 1000):
        events += [
            span("user_annotation", f"ProfilerStep#{at}", at, 1000),
            span("user_annotation", "enumerate(DataLoader)#_Iter.__next__", at, 200),
            span("cpu_op", "aten::mul", at + 50, 100),  # This belongs to the loader.
            span("cpu_op", "aten::mm", at + 250, 400),
            span("cpu_op", "aten::mul", at + 700, 100),
        ]
    profile = profmagic.load(write(tmp_path / "t.json", events, deviceProperties=[]))
    changes = [{}, {"data": 0}, {"matmul": 0.5}, {"elementwise": 0}, {"host": 0}]
    assert [profile.what_if(**each) for each in changes] == pytest.approx(
        [1000, 800, 800, 900, 700]
    )


def acted_out(folder, fetch_ms, work_ms=lambda n: 10, host_clock="true"):
    cell = Cell("for x in batches():\n    learn(x)")
    for n in cell.loop(1, 67):
        cell.fetch(1, fetch_ms(n), "python")
        cell.run(2, work_ms(n))
        cell.step(by_a_statement=False)
    return cell.profile(folder, steps=structs.replace(cell.ledger().steps, host_clock=host_clock))


def panel_ms(profile):
    """They are exact to a tick of the ledger."""
    rows = re.findall(r"^  (\w[\w, ]+?)  +([\d.]+) ms", repr(profile).split("What if")[1], re.M)
    return {label: pytest.approx(float(ms), rel=0.015) for label, ms in rows}


def test_the_panel_holds_the_stalls_of_a_loader_that_the_recorded_steps_missed(tmp_path):
    panel = panel_ms(acted_out(tmp_path, lambda n: 200 * (n % 10 == 9)))
    assert (panel["Unchanged, without the profiler"], panel["No loader"]) == (30, 10)
    assert panel["Products twice as fast"] == 25


@pytest.mark.parametrize(("later_ms", "faster_ms"), [(8, 4), (200, 100)])
def test_the_panel_begins_with_the_pace_of_the_loop(tmp_path, later_ms, faster_ms):
    panel = panel_ms(acted_out(tmp_path, lambda n: 0, lambda n: 10 if 1 < n < 7 else later_ms))
    assert panel["Unchanged, without the profiler"] == later_ms
    assert panel["Products twice as fast"] == faster_ms


def test_loading_that_runs_beside_the_work_on_a_cpu_saves_nothing(tmp_path):
    """Only the recorded steps waited for their work before they fetched."""
    serial = acted_out(tmp_path / "serial", lambda n: 20, lambda n: 40)
    ahead = acted_out(tmp_path / "a", lambda n: 20, lambda n: 40 if n < 7 else 20, "awaited")
    assert (panel_ms(serial)["No loader"], panel_ms(ahead)["No loader"]) == (40, 40)
    assert panel_ms(ahead)["Unchanged, without the profiler"] == 40
    assert [each.id for each in serial.findings] == ["input-bound"]
    assert "input-bound" not in [each.id for each in ahead.findings]


def test_a_loop_that_waits_for_every_second_step_overlaps_in_part(tmp_path):
    panel = panel_ms(acted_out(tmp_path, lambda n: 20, lambda n: 40 if n < 7 else 30, "awaited"))
    assert (panel["No loader"], panel["Products twice as fast"]) == (40, 30)
