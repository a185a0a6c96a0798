"""PaddlePaddle's traces: recorded ones, and small made-up ones for the corners."""

import gzip
import json
from dataclasses import replace

import pytest
from profiles import check_views, close, ranking
from support import RECORDINGS, finding, ids, numbers, recording

import profmagic
from profmagic import ProfileError
from profmagic._readers import paddle
from profmagic._readers.unpack import Source
from profmagic._trace.facts import armoured
from profmagic._trace.model import Flag, Steps

_LISTING = RECORDINGS / "paddle" / "expected.json"
EXPECTED = json.loads(_LISTING.read_text()) if _LISTING.exists() else {"expected.json": {}}
ZERO_NS = 1_750_000_000_000_000_700


def span(name, category, start_us, duration_us, *, pid=9, tid=None, **args):
    side = "C++" if category in ("Operator", "OperatorInner", "CudaRuntime") else "Python"
    return {
        "name": f"{name}[{duration_us:.3f} us]",
        "pid": pid,
        "tid": f"9({side})" if tid is None else tid,
        "ts": (ZERO_NS + round(start_us * 1000)) // 1000,
        "dur": duration_us,
        "ph": "X",
        "cat": category,
        "args": {"start_time": f"{start_us:.3f} us", **args},
    }


def step(number, start_us, duration_us):
    return span(f"ProfileStep#{number}", "ProfileStep", start_us, duration_us)


def allocation(place, total):
    args = {"place": place, "addr": "4096", "increase_bytes": 64, "current_allocated": total}
    where = {"pid": 9, "tid": "9(C++)", "ts": ZERO_NS // 1000 + 20}
    return {"name": "[memory]", **where, "ph": "i", "cat": "Allocate", "args": args}


def text_of(*events):
    return json.dumps({"schemaVersion": "1.0.2", "span_index": "0", "traceEvents": [*events, {}]})


@pytest.fixture
def saved(tmp_path):
    def save(*events):
        path = tmp_path / "any.name"
        path.write_text(events[0] if events and isinstance(events[0], str) else text_of(*events))
        return path

    return save


@pytest.mark.parametrize("name", EXPECTED)
def test_the_figures_are_exact(name, tmp_path):
    profile, expected = profmagic.load(recording(name, "paddle")), EXPECTED[name]
    summary, events = profile.summary(), profile.events()
    assert (summary["source"], summary["status"]) == ("paddle", "complete")
    about_the_file = [each["id"] for each in summary["findings"] if each["saving_us"] is None]
    assert about_the_file == ["no-shapes"] + ["trace-repaired"] * (not expected["valid_json"])
    assert numbers(summary) == expected["steps"]
    assert summary["operator_count"] == expected["op_count"]
    assert profile.operators().total_us.sum() == close(expected["op_total_us"])
    assert ranking(summary["top_operators"]) == ranking(expected["top_ops"], 0.01)
    assert summary["kernel_count"] == summary["kernels_with_operator"] == expected["kernel_count"]
    assert summary["kernel_time_us"] == close(expected["kernel_total_us"])
    assert ranking(summary["top_kernels"]) == ranking(expected["top_kernels"], 0.01)
    assert events.kind.isin(["copy", "memset"]).sum() == expected["copy_count"]
    assert len(profile.memory()) == expected["memory_events"]
    assert summary["peak_memory_bytes"] == {
        place[6:-1].replace("gpu", "cuda"): peak for place, peak in expected["peak_bytes"].items()
    }
    assert set(expected["annotations"]) <= set(events[events.kind == "label"].name)
    check_views(profile, tmp_path)


def test_the_protobuf_form_is_refused_and_passed_over(tmp_path):
    refused = recording("cpu_train_3.3.1.paddle_trace.pb", "paddle")
    with pytest.raises(ProfileError, match=r"PaddlePaddle profile in its protobuf form.*json"):
        profmagic.load(refused)
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(text_of(step(1, 0, 5)).encode()))
    (tmp_path / "b.pb").write_bytes(refused.read_bytes())
    assert profmagic.load(tmp_path).path.name == "a.json.gz"


def test_layers_are_named_by_their_paths(saved):
    layers = [
        ("Linear", 20, 5),
        ("Net", 0, 50),
        ("Block", 10.9, 14.1),
        ("ReLU", 25, 5),
        ("Loss", 50, 5),
    ]
    events = profmagic.load(saved(*(span(n, "Forward", *t) for n, *t in layers))).events()
    assert events[events.kind == "module"].name.tolist() == [
        "Net",
        "Net.Block",
        "Net.Block.Linear",
        "Net.ReLU",
        "Loss",
    ]


def test_phases_reach_the_operators_inside_them_by_exact_times(saved):
    # By whole microseconds, the first operator would end after its phase.
    path = saved(
        span("Optimization Step", "Optimization", 0.2, 9.9),
        span("sgd_ dygraph", "Operator", 5.3, 4.7),
        span("sgd_ kernel launch", "OperatorInner", 6, 3),
        span("Gradient Backward", "Backward", 20, 10),
        span("scale dygraph", "Operator", 21, 2),
        span("loader", "Dataloader", 30, 10),
        step(0, 0, 40),
    )
    trace = paddle.read(Source(path))
    flags = {trace.names[n]: f for n, f in zip(trace.slices.name, trace.slices.flags, strict=True)}
    assert (flags["sgd_ dygraph"], flags["scale dygraph"]) == (Flag.OPTIMIZER, Flag.BACKWARD)
    profile = profmagic.load(path)
    assert profile.steps().data_us.tolist() == [10]
    assert profile.operators().self_us.tolist() == [4.7, 2]


def test_a_final_step_without_operators_is_dropped(saved):
    work = span("relu dygraph", "Operator", 12, 1)
    path = saved(step(2, 0, 10), step(3, 10, 10), step(4, 20, 1), work)
    assert numbers(profmagic.load(path).summary()) == [2, 3]
    summary = profmagic.load(saved(step(3, 0, 10))).summary()
    assert "no Paddle operator" in finding(summary, "no-operators")


def test_shapes_reach_the_kernel_where_paddle_has_them(saved):
    shapes = {"input_shapes": {"x": [[8, 32]], "y": [[32, 1]]}}
    shapes["input_dtypes"] = {"x": ["FLOAT32"], "y": ["BF16"]}
    link = {"correlation id": 4}
    profile = profmagic.load(
        saved(
            span("gemm[2]", "Kernel", 50, 7, pid=1, tid=7, **link),
            span("cudaLaunchKernel", "CudaRuntime", 2, 1, **link),
            span("matmul dygraph", "Operator", 1, 5, **shapes),
        )
    )
    row = profile.kernels(by_shape=True).iloc[0]
    assert [row[key] for key in ("name", "operator", "shapes", "dtypes")] == [
        "gemm[2]",
        "matmul dygraph",
        "[[8, 32], [32, 1]]",
        '["float", "c10::BFloat16"]',
    ]
    assert (profile.summary()["devices"], ids(profile.summary())) == (["cpu", "cuda:1"], [])


def test_a_gpu_that_was_not_traced_is_not_called_idle(saved):
    path = saved(span("relu dygraph", "Operator", 1, 50), allocation("Place(gpu:0)", 640))
    summary = profmagic.load(path).summary()
    assert (summary["kernel_count"], summary["peak_memory_bytes"]) == (None, {"cuda:0": 640})
    assert "no-device-activity" in ids(summary)


def test_damage_is_reported(saved):
    operators = [span("relu dygraph", "Operator", 10 * n, 5) for n in range(4)]
    text = text_of(*operators)
    for broken in (text[:-40], text.replace('"dur": 5', '"dur": "soon"', 1)):
        summary = profmagic.load(saved(broken)).summary()
        assert (summary["status"], summary["operator_count"]) == ("partial", 3)
        assert "trace-truncated" in ids(summary, "warning")
    with pytest.raises(ProfileError, match="cut off before its first event"):
        profmagic.load(saved(text[:90]))


def test_a_clean_copy_is_valid_and_has_our_steps(saved, tmp_path):
    text = text_of(
        step(0, 0, 90),
        span("profmagic::mark#0", "PythonUserDefined", 1.25, 0.5),
        span(armoured('é "x"'), "PythonUserDefined", 2, 30),
        span("say QUOTE", "PythonUserDefined", 3, 20),
        span("relu dygraph", "Operator", 4.111, 19),
        allocation("Place(cpu)", 640),
        span("profmagic::mark#1", "PythonUserDefined", 40.875, 0.5),
    )
    source = Source(saved(text.replace("QUOTE", '"hi"')))
    trace = paddle.read(source)
    assert trace.marks["1"] - trace.marks["0"] == 39_625
    with (copy := tmp_path / "copy.json").open("wb") as target:
        steps = Steps.of([(7, trace.marks["0"], trace.marks["1"])])
        paddle.write_clean_copy(source, target, replace(trace, steps=steps))
    assert json.loads(copy.read_text())["span_index"] == "0"
    again, profile = paddle.read(Source(copy)), profmagic.load(copy)
    assert again.origin_ns + again.marks["1"] == trace.origin_ns + trace.marks["1"]
    assert profile.summary()["steps"] == [{"step": 7, "duration_us": 39.625}]
    assert profile.events().name.tolist() == ['é "x"', 'say "hi"', "relu dygraph"]
    assert profile.summary()["peak_memory_bytes"] == {"cpu": 640}
