"""Public recordings from real accelerators, against figures cross-checked with other tools."""

import json
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache
from multiprocessing import get_context

import pandas as pd
import pytest
from support import RECORDINGS, cli, finding, ids, need_packages, recording
from traces import figures

import profmagic

_LISTING = RECORDINGS / "kineto" / "expected.json"
EXPECTED = json.loads(_LISTING.read_text()) if _LISTING.exists() else {"expected.json": {}}
TRACES = [name for name in EXPECTED if not name.endswith(".pickle")]
PARTS = ["compute_us", "communication_us", "copy_us", "data_us", "host_wait_us", "other_us"]


@cache
def load(name):
    return profmagic.load(recording(name))


def close(value):
    return pytest.approx(value, abs=0.01, rel=0)


@pytest.mark.parametrize("name", TRACES)
def test_the_figures_are_exact(name):
    profile, expected = load(name), EXPECTED[name]
    summary, events, memory = profile.summary(), profile.events(), profile.memory()
    assert [
        summary[key] for key in ("operator_count", "kernel_count", "kernels_with_operator", "rank")
    ] == [expected[key] for key in ("host_ops", "kernels", "kernels_with_operator", "rank")]
    for key in ("kernel_time_us", "device_busy_us"):
        assert summary[key] == close(expected[key])
    assert [
        (each["name"], each["calls"], each["total_us"]) for each in summary["top_kernels"][:3]
    ] == [
        (each["name"], each["count"], close(each["total_us"])) for each in expected["top_kernels"]
    ]
    assert len(summary["steps"]) == expected["steps"]
    assert [(events.kind == kind).sum() for kind in ("copy", "memset")] == [
        expected["memcpys"],
        expected["memsets"],
    ]
    kernels = events[events.kind == "kernel"]
    assert kernels.launch_delay_us.count() == expected["kernels_with_launch"]
    replayed = kernels[kernels.operator == "(graph replay)"]
    assert (len(replayed), replayed.shapes.count()) == (expected["kernels_from_graphs"], 0)
    if not len(replayed):
        assert kernels.shapes.count() == expected["kernels_with_shapes"]
    assert len(memory) == expected["memory_events"]
    pools = {
        "cpu" if key.startswith("0:") else f"cuda:{key[2:]}": pool
        for key, pool in expected["memory"].items()
    }
    peaks = {device: pool["peak_total_allocated"] for device, pool in pools.items()}
    assert summary["peak_memory_bytes"] == {
        device: peak for device, peak in peaks.items() if peak is not None
    }
    for device, pool in pools.items():
        assert memory[memory.device == device].change_bytes.sum() == pool["net_bytes"]
    steps = profile.steps()
    alarms = {"kernels-missing", "device-times-damaged"} & set(ids(summary))
    if "cudagraphs" in name:  # Its driver reported one or two kernels of each graph.
        assert alarms == {"kernels-missing"}
        assert steps[PARTS].isna().all(axis=None)
        return
    assert not alarms
    assert steps[PARTS].sum(axis=1).tolist() == close(steps.duration_us.tolist())
    assert (steps[PARTS] >= 0).all(axis=None)


@pytest.mark.parametrize(
    ("name", "others_ms"),
    [("cuda_a100_train_cudagraphs_2023.json.gz", 216), ("cuda_v100_train_nccl_2022.json.gz", 117)],
)
def test_a_first_step_leaves_out_the_devices_earlier_work(name, others_ms):
    assert load(name).steps().duration_us[0] == pytest.approx(others_ms * 1000, rel=0.02)


def test_the_header_says_why_the_timeline_has_a_longer_step():
    text = repr(load("cuda_h100_qwen_infer_memory_stacks_2025.json.gz"))
    assert (
        "35.2 ms (47.2 ms on the host; earlier work held the device for the first 14.2 ms)" in text
    )


@pytest.mark.parametrize("name", TRACES)
def test_the_worked_links(name):
    events = load(name).events()
    assert EXPECTED[name]["examples"] or not EXPECTED[name]["kernels_with_operator"]
    for example in EXPECTED[name]["examples"]:
        same = events[
            (events.name == example["kernel"]) & (events.duration_us == example["kernel_dur_us"])
        ]
        if "Graph" in example["launch"]:
            assert "(graph replay)" in set(same.operator)
            continue
        starts_us = same.start_us - (float(example["kernel_ts"]) - float(example["operator_ts"]))
        operators = events[events.name == example["operator"]].start_us
        same = same[[((operators - start).abs() < 0.01).any() for start in starts_us]]
        shapes = example["input_dims"] is not None and json.dumps(example["input_dims"])
        assert (example["operator"], shapes) in set(
            zip(same.operator, same.shapes.fillna(False), strict=True)
        )


@pytest.mark.parametrize(
    ("name", "step_us", "data_us"),
    [("slow_loader", 177_592, 59_262), ("memory_stacks", 141_068, 1_186)],
)
def test_the_step_breakdown_agrees_with_tensorboard(name, step_us, data_us):
    steps = load(f"cuda_v100_resnet50_train_2021-06_{name}.json.gz").steps()
    assert [steps.duration_us.mean(), steps.data_us.mean()] == pytest.approx(
        [step_us, data_us], abs=1
    )


def test_kernels_belong_to_the_step_that_launched_them():
    kernels = (
        load("rocm_mi300x_resnet_ddp_train_stacks_2026.json.gz").events().query("kind == 'kernel'")
    )
    assert kernels.step.value_counts().to_dict() == {15: 746, 16: 746, 17: 746}
    assert set(kernels[kernels.step.isna()].operator) == {"(launched before the recording)"}


def test_forward_and_backward_are_linked():
    events = load("cuda_a100_ddp_train_nccl_args_2024.json.gz").events()
    assert set(events[events.name == "ConvolutionBackward0"].forward) == {"aten::convolution"}


def test_kernels_have_their_launch_figures():
    kernels = load("cuda_h100_qwen_infer_memory_stacks_2025.json.gz").kernels()
    assert kernels.short_name.str.len().max() <= 96 < kernels.name.str.len().max()
    flash = kernels[kernels.short_name == "flash_fwd_kernel"].iloc[0]
    assert (flash.block, flash.occupancy_percent, flash.tensor_cores) == ("[128, 1, 1]", 13, True)
    assert kernels[kernels.name.str.startswith("sm90_xmma")].occupancy_percent.isna().all()


def test_an_unfamiliar_accelerator_is_shown_and_not_called_idle():
    profile = load("mtia_inference_2026.json.gz")
    counts = profile.events().query("kind == 'device_other'").name.value_counts().to_dict()
    assert counts == EXPECTED["mtia_inference_2026.json.gz"]["mtia_device_events"]
    assert "does not mean that it was idle" in finding(profile.summary(), "no-device-activity")


@pytest.mark.parametrize(
    "name",
    ["cuda_b200_llm_serving_2026.json.gz", "rocm_mi300x_norms_train_memory_stacks_2026.json.gz"],
)
def test_exported_json_opens_with_the_same_figures(name, tmp_path):
    exported = load(name).export(tmp_path / "out.json.gz")
    assert figures(profmagic.load(exported)) == figures(load(name))


class TestRanks:
    @pytest.fixture
    def folder(self):
        return recording("cuda_dlrm_8ranks_2023")

    def test_a_folder_opens_at_its_lowest_rank_and_names_the_straggler(self, folder):
        summary = json.loads(cli("summary", folder, "--json").stdout)
        assert (summary["rank"], summary["kernel_time_us"]) == (0, 6832)
        assert "wait for rank 7" in finding(summary, "straggler")
        assert profmagic.load(folder, rank=3).summary()["kernel_time_us"] == 11014
        assert "straggler" not in ids(profmagic.load(next(folder.iterdir())).summary())
        with pytest.raises(profmagic.ProfileError, match=r"no rank 8.*\[0, 1"):
            profmagic.load(folder, rank=8)

    def test_any_executor_gives_the_same_rows(self, folder):
        rows = profmagic.ranks(folder)
        assert rows["rank"].tolist() == list(range(8))
        parts = rows[["compute_us", "communication_us", "copy_us", "idle_us"]]
        assert parts.sum(axis=1).tolist() == close(rows.step_us.tolist())
        for executor in (ThreadPoolExecutor(2), ProcessPoolExecutor(2, get_context("spawn"))):
            with executor:
                pd.testing.assert_frame_equal(profmagic.ranks(folder, executor), rows)

    def test_on_a_dask_cluster(self, folder):
        need_packages("distributed")
        from distributed import Client, LocalCluster

        settings = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(**settings) as cluster, Client(cluster) as client:
            rows = profmagic.ranks(folder, client.get_executor())
        pd.testing.assert_frame_equal(rows, profmagic.ranks(folder))
