"""XLA's profiles: public recordings, fresh ones from JAX, and made-up ones for the corners."""

import gzip
import json
import os
import re
import subprocess
import sys
import zipfile
from dataclasses import replace

import pytest
from profiles import check_views, close, ranking
from support import RECORDINGS, finding, ids, need_packages, numbers, recording
from xplanes import event, program, xplane

import profmagic
from profmagic import ProfileError
from profmagic._readers import xla
from profmagic._readers.unpack import Source
from profmagic._readers.xla import notes
from profmagic._readers.xla.schema import parsed
from profmagic._trace.model import Steps

_LISTING = RECORDINGS / "xla" / "expected.json"
EXPECTED = json.loads(_LISTING.read_text()) if _LISTING.exists() else {"expected.json": {}}
ON_CPU = {"JAX_PLATFORMS": "cpu", "PJRT_DEVICE": "CPU", "TPU_SKIP_MDS_QUERY": "1"}


@pytest.fixture(autouse=True)
def _protobuf():
    need_packages("google", "google.protobuf")


@pytest.fixture
def load(tmp_path):
    def load_bytes(data):
        (tmp_path / "any.name").write_bytes(data)
        return profmagic.load(tmp_path / "any.name")

    return load_bytes


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | ON_CPU, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def operator(name, start_us, duration_us):
    return event(name, start_us, duration_us, hlo_op=name)


def on_host(*events, **other_threads):
    return xplane({"/host:CPU": {"python": events, **other_threads}})


@pytest.mark.parametrize("name", EXPECTED)
def test_the_figures_are_exact(name, tmp_path):
    profile, expected = profmagic.load(recording(name, "xla")), EXPECTED[name]
    summary, events = profile.summary(), profile.events()
    assert (summary["source"], summary["status"]) == ("xla", "complete")
    assert numbers(summary) == expected["steps"]
    busy = {lane.split()[0] for lane in events[events.kind.isin(["kernel", "copy"])].lane}
    assert busy == {each[8:].lower().replace("gpu", "cuda") for each in expected["devices"]}
    assert summary["kernel_count"] == expected["kernel_count"]
    total_us = expected.get("device_duration_total_us", expected["kernel_total_us"])
    assert summary["kernel_time_us"] == close(total_us)
    kernels = events[events.kind == "kernel"]
    if busy:
        assert summary["kernels_with_operator"] == expected["op_count"]
        assert kernels.launch_delay_us.count() == len(kernels)
    else:
        assert summary["operator_count"] == expected["op_count"]
        assert profile.operators().total_us.sum() == close(expected["op_total_us"])
    top = expected.get("top_by_device_duration", expected["top"])
    assert ranking(summary["top_kernels" if busy else "top_operators"]) == ranking(top, 0.05)
    assert (events.kind == "copy").sum() == expected["copy_count"]
    assert len(profile.memory()) == expected["memory_events"]
    assert summary["peak_memory_bytes"] == {
        f"{'cuda' if 'GPU' in pool else 'tpu'}:{re.search(r'[0-9]+', pool)[0]}": peak
        for pool, peak in expected["peak_bytes"].items()
    }
    assert set(ids(summary, "warning", "error")) <= {"compile-in-window"}
    assert ("xplane.pb" in json.dumps(summary["findings"])) == name.endswith(".json.gz")
    check_views(profile, tmp_path)


def test_a_convolution_on_a_gpu_has_its_flops_once():
    kernels = profmagic.load(recording("mi300_conv_8gpu.xplane.pb", "xla")).kernels(by_shape=True)
    own = kernels[kernels.operator == "cudnn-conv.1"]
    assert set(own.shapes) == {"[[1, 16, 32, 60, 104], [5120, 16, 1, 2, 2]]"}
    # Its windows do not overlap, so each input meets each of the 5,120 filters once.
    assert own.flops.dropna().tolist() == [40 * 2 * (16 * 32 * 60 * 104) * 5120]


@pytest.mark.parametrize("form", ["xplane.pb", "trace.json.gz"])
def test_a_tpu_has_shapes_flops_collectives_and_one_clock(form):
    profile = profmagic.load(recording(f"tpu_v6e_host_offload.{form}", "xla"))
    summary, row = profile.summary(), profile.kernels(by_shape=True).set_index("name")
    row = row.loc["broadcast_add_fusion"]
    assert (row.shapes, row["dtypes"]) == ("[[5, 1024, 1024, 256]]", '["float"]')
    assert row.flops == 400 * 5 * 1024 * 1024 * 256
    assert summary["communication_count"] == 12
    assert summary["device_busy_us"] == summary["kernel_time_us"]  # Nothing overlaps.
    assert "jax_explain_cache_misses" in finding(summary, "compile-in-window")
    assert "96%" in finding(summary, "copies-as-kernels")


class TestFreshFromJax:
    SCRIPT = """
import sys, jax, jax.numpy as jnp
from jax import lax
from jax.profiler import StepTraceAnnotation, TraceAnnotation
product = jax.jit(lambda a, b: jnp.einsum("bij,bjk->bik", a, b))
convolve = jax.jit(lambda x, w: lax.conv_general_dilated(x, w, (2, 1), ((1, 2), (0, 1)), (1, 2), (2, 1)))
loop = jax.jit(lambda c, w: lax.scan(lambda c, _: (c @ w, None), c, None, length=3)[0])
calls = [
    (product, jnp.ones((3, 40, 50)), jnp.ones((3, 50, 60))),
    (convolve, jnp.ones((2, 3, 17, 19)), jnp.ones((5, 3, 3, 2))),
    (loop, jnp.ones((70, 128)), jnp.ones((128, 128))),
]
jax.block_until_ready(calls)
options = jax.profiler.ProfileOptions()
options.python_tracer_level = 0
jax.profiler.start_trace(sys.argv[1], profiler_options=options)
for step in range(2):
    with TraceAnnotation(f"profmagic::mark#{step}"):
        pass
    with StepTraceAnnotation("train", step_num=step), TraceAnnotation("profmagic::text#c3a9"):
        with TraceAnnotation("mine"):
            jax.block_until_ready([f(*arguments) for f, *arguments in calls])
jax.profiler.stop_trace()
print(convolve.lower(*calls[1][1:]).compile().cost_analysis()["flops"])
"""

    @pytest.fixture(scope="class")
    @classmethod
    def recorded(cls, tmp_path_factory):
        need_packages("jax")
        folder = tmp_path_factory.mktemp("jax")
        return folder, float(python(cls.SCRIPT, folder))

    def test_a_log_folder_opens_its_xplane_with_true_flops(self, recorded):
        folder, convolution_flops = recorded
        profile = profmagic.load(folder)
        summary, events = profile.summary(), profile.events()
        assert (profile.path.suffix, summary["other_traces"]) == (".pb", [])
        assert sorted(profile.operators(by_shape=True).flops.dropna() / 2) == sorted(
            [2 * 3 * 40 * 50 * 60, convolution_flops, 3 * 2 * 70 * 128 * 128]
        )
        labels = events[(events.kind == "label") & ~events.name.str.startswith("PjitFunction")]
        assert labels.name.tolist() == ["é", "mine"] * 2
        assert [each > 0 for each in profile.steps().compile_us] == [True, False]
        assert {"compile-in-window", "no-memory"} <= set(ids(summary))

    def test_a_clean_copy_has_our_steps_and_no_host_name(self, recorded, tmp_path):
        source = Source(next(recorded[0].rglob("*.xplane.pb")))
        trace = xla.read(source)
        with (copy := tmp_path / "copy.xplane.pb").open("wb") as target:
            steps = Steps.of([(7, trace.marks["0"], trace.marks["1"])])
            xla.write_clean_copy(source, target, replace(trace, steps=steps))
        names = [parsed("Space", path.read_bytes()).hostnames for path in (source.file, copy)]
        assert list(map(len, names)) == [1, 0]
        again = xla.read(Source(copy))
        assert again.steps.number.tolist() == [7]
        assert [again.steps.start_ns[0], again.steps.end_ns[0]] == list(again.marks.values())
        assert again.origin_ns + again.marks["1"] == trace.origin_ns + trace.marks["1"]
        tables = [profmagic.load(path).operators(by_shape=True) for path in (source.file, copy)]
        assert tables[0].equals(tables[1])


class TestGpu:
    def profile(self, load, kernels, hlo, runs=()):
        """`kernels` are names and durations. Each is launched 100 µs after the one before."""
        own = {"hlo_op": "call", "hlo_module": "f", "program_id": 3, "kernel_details": "grid:2,1,1"}
        stream = [
            event(n, 100 * at + 5, us, correlation_id=at, **own)
            for at, (n, us) in enumerate(kernels)
        ]
        host = [
            event("cuLaunchKernel", 100 * at + 1, 2, correlation_id=at)
            for at in range(len(kernels))
        ]
        host += [event("f:XLA GPU module", 100 * at, 10) for at in runs]
        planes = {"/host:CPU": {"python": host}, "/device:GPU:0": {"Stream #1": stream}}
        return load(xplane(planes, {"f(3)": hlo}))

    @pytest.mark.parametrize(
        ("kernels", "runs", "calls"),
        [
            ([("main", 90), ("reduce", 5)], [0], 1),
            ([("main", 90), ("main", 90)], [0, 1], 2),
            ([("main", 90), ("main", 90)], [0], 0),
            ([("main", 50), ("other", 40)], [0], 0),
        ],
    )
    def test_flops_are_counted_once_a_call_or_not_at_all(self, load, kernels, runs, calls):
        config = {"dot_dimension_numbers": {"lhs_contracting_dimensions": ["1"]}}
        config = json.dumps({"gemm_backend_config": config}).encode()
        hlo = program(
            "call", [[8, 32], [32, 4]], [8, 4], target=b"__cublas$gemm", backend_config=config
        )
        table = self.profile(load, kernels, hlo, runs).kernels(by_shape=True)
        assert set(table.shapes) == {"[[8, 32], [32, 4]]"}
        assert table.flops.dropna().tolist() == [calls * 2 * 8 * 32 * 4] * bool(calls)

    @pytest.mark.parametrize(
        ("target", "order"),
        [("Forward", "dwo"), ("BackwardInput", "owd"), ("BackwardFilter", "dow")],
    )
    def test_a_convolution_costs_the_same_in_each_direction(self, load, target, order):
        *operands, result = (
            {"d": [2, 3, 9], "w": [5, 3, 3], "o": [2, 5, 4]}[each] for each in order
        )
        axes = {
            "input_feature": 1,
            "output_feature": 1,
            "input_spatial": [2],
            "output_spatial": [2],
        }
        fields = {"window": {"axes": [{"size": 3, "stride": 2}]}, "convolution": axes}
        hlo = program("call", operands, result, target=f"__cudnn$conv{target}".encode(), **fields)
        table = self.profile(load, [("main", 9)], hlo).kernels(by_shape=True)
        assert table.flops.tolist() == [2 * (2 * 5 * 4) * (3 * 3)]

    def test_a_program_that_is_damaged_costs_only_the_shapes(self, load):
        summary = self.profile(load, [("ncclDevKernel_AllReduce", 9)], b"\x0a\x7f").summary()
        assert (summary["communication_time_us"], summary["kernels_with_operator"]) == (9, 1)
        assert "no-shapes" in ids(summary)

    def test_one_that_was_not_traced_is_not_called_idle(self, load):
        memory = {"allocator_name": "GPU_1_bfc", "bytes_allocated": 512, "allocation_bytes": 256}
        host = {"python": [event("MemoryAllocation", 1, 0, **memory), event("mine", 0, 5)]}
        planes = {"/host:CPU": host, "/device:GPU:0": {"Stream #1": []}, "/device:GPU:1": {}}
        summary = load(xplane(planes, errors=[b"CUPTI failed"])).summary()
        assert (summary["devices"], summary["kernel_count"]) == (["cpu", "cuda:1"], None)
        assert summary["peak_memory_bytes"] == {"cuda:1": 512}
        assert "no-device-activity" in ids(summary)
        assert "CUPTI failed" in finding(summary, "collection-cut-short")


def test_a_loop_on_a_tpu_is_not_counted_with_its_body(load):
    def operation(name, text, *times, **stats):
        return event(name, *times, long_name=f"%{name} = {text}", **stats)

    body = "bf16[8,4]{1,0:T(8,128)(2,1)} fusion(bf16[8,2]{1,0:T(8,128)(2,1)S(1)} %a, /*index=1*/s32[] %b), kind=kOutput"
    operations = [
        operation(
            "while.1", "(s32[], f32[8]{0}) while((s32[], f32[8]{0}) %t), body=%b", 0, 30, flops=5
        ),
        operation("fusion.2", body, 1, 10, flops=128),
        operation("fusion.2", body, 15, 10, flops=128),
        operation("pallas", "f32[8]{0} custom-call(f32[8]{0} %x)", 40, 3, flops=0),
        operation("negate", "f32[8]{0} negate(%x)", 50, 2, flops=8),
    ]
    profile = load(
        xplane({"/device:TPU:0": {"XLA Ops": operations, "XLA Modules": [event("f", 0, 60)]}})
    )
    table = profile.kernels(by_shape=True).fillna({"flops": -1, "shapes": ""})
    assert table[["name", "total_us", "shapes", "flops"]].values.tolist() == [
        ["fusion.2", 20, "[[8, 2], []]", 256],
        ["pallas", 3, "[[8]]", -1],
        ["negate", 2, "", -1],
    ]
    assert profile.summary()["device_busy_us"] == 25


def test_what_profmagic_does_to_wait_is_not_the_programs_work(load):
    waiting = [event("profmagic::wait", 5, 20), event("tpu::System::Execute", 6, 1)]
    programs = [event("f(1)", 2, 10), event("profmagic_fence(2)", 13, 1)]
    on_tpu = {"XLA Ops": [event("negate", 2, 10)], "XLA Modules": programs}
    profile = load(xplane({"/host:CPU": {"python": waiting}, "/device:TPU:0": on_tpu}))
    assert set(profile.events().name) == {"f(1)", "negate", "Waiting for the step's work"}


def test_an_operator_that_goes_on_in_the_thread_pool_is_pointed_out(load):
    whole = [operator("add", 0, 10), event("end: add", 9, 1)]
    assert "operators-timed-in-part" not in ids(load(on_host(*whole)).summary())
    profile = load(on_host(*whole, operator("dot", 10, 10), tf_pool=[event("end: dot", 100, 1)]))
    assert "80%" in finding(profile.summary(), "operators-timed-in-part")
    assert profile.events().name.tolist() == ["add", "dot", "dot, continued"]


@pytest.mark.parametrize(
    ("markers_us", "run_ids", "expected_us"),
    [
        ([120, 190], False, [110, 80]),  # The first comes after the second call has begun.
        ([120, 190], True, [85, 80]),
        ([90], True, [80, 85]),  # The second comes after the recording.
        ([], True, []),  # This version marks no ends, so any operator may have ended at once.
    ],
)
def test_a_late_marker_ends_its_own_call(load, markers_us, run_ids, expected_us):
    calls = []
    for n in range(2):
        run = {"run_id": n + 1} if run_ids else {}
        calls += [
            event("dot", 100 * n, 10, hlo_op="dot", **run),
            event("ThunkExecutor::Execute (wait for completion)", 100 * n + 11, 84, **run),
        ]
    markers = [event("end: dot", each, 1) for each in markers_us]
    events = load(on_host(tf_client=calls, tf_pool=markers)).events()
    assert events.query("name == 'dot, continued'").duration_us.tolist() == expected_us


def test_steps_that_do_not_wait_are_pointed_out(load):
    steps = [event("train", 10 * n, 5, step_num=n) for n in range(2)]
    epoch = event("epoch", 0, 20, step_num=9)
    summary = load(on_host(epoch, *steps, tf_pool=[operator("dot", 12, 500)])).summary()
    assert numbers(summary) == [0, 1]
    assert "block_until_ready" in finding(summary, "work-outside-steps")
    assert "block_until_ready" in finding(load(on_host(*steps)).summary(), "no-operators")


def test_packed_xplanes_open(load, tmp_path):
    data = on_host(operator("dot", 0, 7))
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as archive:
        archive.writestr("plugins/profile/1/h.xplane.pb", data)
    for profile in (load(gzip.compress(data)), profmagic.load(tmp_path / "logs.zip")):
        assert profile.operators().total_us.tolist() == [7]


def test_a_damaged_xplane_is_refused_or_marked(load):
    with pytest.raises(ProfileError, match=r"xplane\) that is cut off or damaged"):
        load(on_host(operator("dot", 0, 7))[:-25])
    summary = load(on_host(operator("dot", 0, 7), operator("add", 9, -1))).summary()
    assert (summary["status"], summary["operator_count"]) == ("partial", 1)


def test_the_json_form_says_when_it_may_be_or_is_cut(load, monkeypatch):
    events = [{"ph": "M", "pid": 701, "name": "process_name", "args": {"name": "/host:CPU"}}]
    dot = {"ph": "X", "pid": 701, "tid": 1, "dur": 1, "name": "dot", "args": {"hlo_op": "dot"}}
    text = json.dumps({"traceEvents": [*events, *(dot | {"ts": n} for n in range(3)), {}]}).encode()
    assert ids(load(text).summary(), "warning") == []
    summary = load(text[:-20]).summary()
    assert (summary["status"], summary["operator_count"]) == ("partial", 2)
    monkeypatch.setattr(notes, "_NEAR_THE_CAP", 3)
    assert "earliest million" in finding(load(text).summary(), "trace-truncated")


def test_opening_imports_no_framework_and_says_when_protobuf_is_missing(tmp_path):
    (path := tmp_path / "h.xplane.pb").write_bytes(on_host(operator("dot", 0, 7)))
    script = """
import sys, profmagic
sys.modules["google.protobuf"] = None
try:
    profmagic.load(sys.argv[1])
except profmagic.ProfileError as error:
    print(error)
del sys.modules["google.protobuf"]
assert profmagic.load(sys.argv[1]).summary()["operator_count"] == 1
assert not {"jax", "jaxlib", "torch", "paddle", "tensorflow"} & set(sys.modules)
"""
    assert re.search(r"pip install protobuf.*trace\.json\.gz", python(script, path))
