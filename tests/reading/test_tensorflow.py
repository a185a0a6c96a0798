"""TensorFlow's profiles from GPUs, in both forms."""

import json

import pytest
from profiles import check_views
from support import finding, ids, need_packages, recording

import profmagic


def test_a_real_profile_of_several_gpus(tmp_path):
    need_packages("google.protobuf")
    profile = profmagic.load(recording("bert_multi_gpu.xplane.pb", "tensorflow"))
    summary, events = profile.summary(), profile.events()
    assert [summary[f"{each}_count"] for each in ("operator", "kernel")] == [4779, 1330]
    assert events.groupby("kind").shapes.count()[["operator", "kernel"]].tolist() == [2224, 1330]
    assert (summary["kernels_with_operator"], round(summary["kernel_time_us"])) == (1330, 29_691)
    # Each from the launch of its first kernel.
    assert profile.steps().duration_us.tolist() == pytest.approx([19_865, 21_310], rel=0.005)
    assert next(iter(summary["peak_memory_bytes"].items())) == ("cuda:6", 6_210_111_488)
    assert "5.78 GiB (on cuda:6" in repr(profile)
    assert not {"kernels-missing", "device-times-damaged", "no-operators"} & set(ids(summary))
    check_views(profile, tmp_path)


def grouped_json(path, gpus=1, without=()):
    """Three steps of 10 ms. Each waits 4 ms for its batch, and then runs two kernels of 3 ms."""
    events = []

    def track(pid, tid, plane, line):
        events.append({"ph": "M", "pid": pid, "name": "process_name", "args": {"name": plane}})
        events.append(
            {"ph": "M", "pid": pid, "tid": tid, "name": "thread_name", "args": {"name": line}}
        )
        return lambda name, ts, dur, **args: events.append(
            {"ph": "X", "pid": pid, "tid": tid, "name": name, "ts": ts, "dur": dur, "args": args}
        )

    loader = track(501, 99, "/host:CPU", "tf_data_iterator_get_next/99")
    for gpu in range(gpus):
        host = track(501, gpu, "/host:CPU", f"tf_Compute/{gpu}")
        stream, summed, steps = (
            track(gpu + 1, tid, f"/device:GPU:{gpu}", line)
            for tid, line in enumerate(["Stream #7(Compute)", "TensorFlow Ops", "Steps"])
        )
        for step in range(3):
            at = step * 10_000
            loader("IteratorGetNextOp::DoCompute", at, 3900)
            steps(f"train {step}", at + 4000, 6000, step_name=f"train {step}")
            for index in range(2):
                name, id = f"model/dense_{index}/MatMul:MatMul", 100 * gpu + 2 * step + index + 1
                asked, began = at + 3950 + index * 100, at + 4000 + index * 3000
                host(name, asked, 40, is_eager="0", shape="(half[8,16];half[16,4])")
                host("volta_h884gemm", asked + 10, 10, correlation_id=str(id))
                if id not in without:
                    stream(
                        "volta_h884gemm",
                        began,
                        3000,
                        correlation_id=str(id),
                        annotation=name,
                        is_eager="0",
                    )
                    summed(name, began, 3000)
    path.write_text(json.dumps({"metadata": {"highres-ticks": True}, "traceEvents": events}))
    return path


@pytest.mark.parametrize("gpus", [1, 2])
def test_the_json_form(tmp_path, gpus):
    profile = profmagic.load(grouped_json(tmp_path / "host.trace.json", gpus))
    summary, steps = profile.summary(), profile.steps()
    counts = [summary[key] for key in ("operator_count", "kernel_count", "kernels_with_operator")]
    assert (counts, summary["kernel_time_us"]) == ([6 * gpus] * 3, 18_000 * gpus)
    assert steps.step.tolist() == [0, 1, 2]
    assert (
        steps[["duration_us", "compute_us", "data_us"]][1:].values.tolist()
        == [[10_000, 6000, 3900]] * 2
    )
    (kernel,) = profile.kernels(by_shape=True)[["operator", "shapes", "dtypes"]].values.tolist()
    assert kernel == ["MatMul", "[[8, 16], [16, 4]]", '["c10::Half", "c10::Half"]']
    assert ids(summary, "warning") == ["input-bound"]
    assert "torch" not in str(summary["findings"]).lower()


def test_a_lost_kernel_is_found(tmp_path):
    profile = profmagic.load(grouped_json(tmp_path / "host.trace.json", without=[4]))
    assert "1 of 6 launches" in finding(profile.summary(), "kernels-missing")
