"""What memory is for, and allocator snapshots."""

import json
import os
import pickle
import re
from textwrap import indent

import pytest
from support import finding, ids, recording

import profmagic

MLP = """
model = nn.Sequential(nn.Linear(100, 300), nn.ReLU(), nn.Linear(300, 10))
opt, x = torch.optim.Adam(model.parameters()), torch.ones(500, 100)
"""
MODEL_BYTES = 4 * (100 * 300 + 300 + 300 * 10 + 10)
PARTS = [
    f"{each}_bytes" for each in ("parameters", "gradients", "optimizer", "activations", "other")
]
LOOPS = {
    "zero last": "for n in range(9):\n    model(x).sum().backward()\n    opt.step(); opt.zero_grad()",
    "zero first": "for n in range(9):\n    opt.zero_grad()\n    model(x).sum().backward(); opt.step()",
    "kept": "for n in range(9):\n    model(x).sum().backward()\n    opt.step(); opt.zero_grad(False)",
    "accumulated": "for n in range(18):\n    model(x).sum().backward()\n    if n % 2: opt.step(); opt.zero_grad()",
}


@pytest.mark.parametrize("options", ["", "--skip-first 5 --active 2"], ids=["early", "late"])
@pytest.mark.parametrize("cell", LOOPS.values(), ids=LOOPS)
def test_the_parts_equal_the_sizes_worked_out_from_the_model(kernel, cell, options):
    kernel.run(MLP + "idle = nn.Linear(999, 999)")
    kernel.profile(cell, options)
    most = kernel.value(f"p.memory()[{PARTS}].max().tolist()")
    assert most[:3] == [MODEL_BYTES, MODEL_BYTES, 2 * MODEL_BYTES]
    assert 500 * 300 * 4 <= most[3] <= 2 * 500 * 300 * 4 + 500 * 10 * 4
    assert most[4] > 999 * 999 * 4
    assert kernel.value(f"p.memory()[{PARTS}].sum(axis=1).equals(p.memory().allocated_bytes)")


def test_three_identical_cells_report_the_same_peak(kernel):
    peaks = [kernel.profile(MLP + LOOPS["zero first"])["peak_memory_bytes"] for _ in range(3)]
    assert peaks[0] == peaks[1] == peaks[2]
    assert peaks[0]["cpu"] > 4 * MODEL_BYTES


@pytest.mark.parametrize(
    "work", ["torch.vmap(torch.cos)(x * 2)", "(x * 2).to_sparse_csr() @ x.T"], ids=["vmap", "csr"]
)
def test_what_the_profiler_keeps_is_not_called_the_cells_leak(kernel, work):
    kernel.run(
        f"import warnings\nx = torch.ones(256, 256)\nwith warnings.catch_warnings(record=True): {work}"
    )
    cell = f"for n in range(9):\n    {work}\n    n += 1"
    kept, plain = kernel.profile(cell), kernel.profile(cell, "--no-shapes")
    assert "memory-inflated" in ids(kept)
    assert "memory-growth" not in ids(kept)
    assert not {"memory-inflated", "memory-growth"} & set(ids(plain))
    said = float(re.search(r"held ([\d.]+) MiB", finding(kept, "memory-inflated"))[1]) * 2**20
    excess = kept["peak_memory_bytes"]["cpu"] - plain["peak_memory_bytes"]["cpu"]
    assert said / 2 < excess <= said * 1.01


def test_what_is_live_at_the_peak_has_its_line_and_module(kernel):
    kernel.run(MLP)
    summary = kernel.profile("""
        for n in range(9):
            out = model(x)
            big = torch.ones(1000, 1000)
            del big
            out.sum().backward(); opt.step(); opt.zero_grad()
    """)
    rows = json.loads(kernel.value("p.memory_at_peak().to_json(orient='records')"))
    assert sum(row["bytes"] for row in rows) == summary["peak_memory_bytes"]["cpu"]
    seen = {(row["purpose"], row["line"], row["module"], row["bytes"]) for row in rows}
    assert ("other", 3, None, 4_000_000) in seen
    assert ("activations", 2, "model.1", 500 * 300 * 4) in seen
    assert ("optimizer", None, None, 2 * MODEL_BYTES) in seen


@pytest.mark.parametrize(
    ("cell", "peak", "last"),
    [
        ("old = old * 2", 80, 40),
        ("new = old[:2_500_000] * 2\ndel old", 50, 10),
        ("new = old[:2_500_000] * 2", 50, 50),
        ("del old\nnew = torch.ones(2_500_000)", 40, 10),
        ("view = old[:5]; del old\nnew = torch.ones(2_500_000)\ndel view", 50, 10),
    ],
)
def test_an_older_tensor_counts_until_the_cell_frees_it(kernel, cell, peak, last):
    kernel.run("old = new = None")
    others = kernel.profile("torch.ones(1);")["peak_memory_bytes"]["cpu"]
    kernel.run("old = torch.ones(10_000_000)")
    summary = kernel.profile(cell)
    levels = [
        summary["peak_memory_bytes"]["cpu"],
        kernel.value("int(p.memory().allocated_bytes.iloc[-1])"),
    ]
    assert levels == pytest.approx([others + peak * 1e6, others + last * 1e6], abs=100)
    assert kernel.value("int(p.memory_at_peak().bytes.sum())") == levels[0]
    assert kernel.value("profmagic.load(p.path).memory().equals(p.memory())")


@pytest.mark.parametrize("options", ["--step-on cell", "--active 50"])
def test_a_model_that_is_gone_when_recording_stops_still_had_its_parameters(kernel, options):
    kernel.run("def main():" + indent(MLP + LOOPS["zero last"], "    "))
    kernel.profile("main()\n__import__('gc').collect();", options)
    most = kernel.value(f"p.memory()[{PARTS}].max().tolist()")
    assert most[:3] == [MODEL_BYTES, MODEL_BYTES, 2 * MODEL_BYTES]


def test_an_older_model_has_parameters_until_the_cell_deletes_it(kernel):
    kernel.run(MLP + "del opt")
    kernel.profile("model(x)\ndel model\ntorch.ones(1);")
    assert kernel.value("p.memory().parameters_bytes.iloc[[0, -1]].tolist()") == [MODEL_BYTES, 0]


def test_an_opened_trace_does_not_pretend_to_know_its_parameters():
    profile = profmagic.load(recording("cuda_h100_qwen_infer_memory_stacks_2025.json.gz"))
    memory = profile.memory().query("device == 'cuda:0'")
    assert memory.parameters_bytes.isna().all()
    assert (memory.activations_bytes + memory.other_bytes == memory.allocated_bytes).all()
    assert profile.memory_at_peak().module.notna().any()


def test_a_real_snapshot_matches_its_figures():
    path = recording("cuda_memory_snapshot_transformer_train.pickle")
    expected = json.loads(recording("expected.json").read_text())[path.name]
    profile = profmagic.load(path)
    memory, start = profile.memory(), expected["requested_bytes"] - expected["history_net_bytes"]
    assert len(memory) == expected["actions"]["alloc"] + expected["actions"]["free_completed"]
    assert memory.allocated_bytes.iloc[-1] == expected["requested_bytes"]
    assert memory.reserved_bytes.iloc[-1] == expected["reserved_bytes"]
    peak = start + expected["history_peak_bytes"]
    assert profile.summary()["peak_memory_bytes"] == {"cuda:0": peak}
    assert profile.memory_at_peak().bytes.sum() == peak
    assert profile.memory_at_peak().source.str.match(r"\w+\.py:\d+ in \w+").any()
    assert profile.summary()["kernel_count"] is None
    assert ids(profile.summary()) == ["no-operators"]
    assert "memory snapshot" in profile._repr_html_()


def snapshot(*history):
    block = {"size": 512, "requested_size": 400, "state": "active_allocated"}
    return {"segments": [{"total_size": 2048, "blocks": [block]}], "device_traces": [list(history)]}


def test_a_snapshot_tells_of_its_failed_allocation(tmp_path):
    history = [{"action": "alloc", "size": 400, "addr": 8}, {"action": "oom", "size": 2**30}]
    (tmp_path / "oom").write_bytes(pickle.dumps(snapshot(*history)))
    summary = profmagic.load(tmp_path / "oom").summary()
    assert "1.00 GiB failed. Tensors held 400 B" in finding(summary, "out-of-memory")
    assert "no times" in finding(summary, "no-operators")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_snapshot_runs_no_code(tmp_path, protocol):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "bad.pickle").write_bytes(pickle.dumps(snapshot(Maker()), protocol))
    with pytest.raises(profmagic.ProfileError, match=r"mkdir.*refused"):
        profmagic.load(tmp_path / "bad.pickle")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pickle.dumps(snapshot())[:-20], "cut off"),
        (pickle.dumps({"segments": 3}), "no whole memory snapshot"),
        (pickle.dumps({"weights": [1]}), "no CUDA memory snapshot"),
    ],
    ids=["cut", "wrong", "other"],
)
def test_other_pickles_are_named(tmp_path, data, cause):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(profmagic.ProfileError, match=cause):
        profmagic.load(tmp_path / "file")


def test_a_tensor_made_again_from_the_same_array_counts_once(kernel):
    kernel.run("import numpy; array = numpy.zeros(10**6, 'f4'); tensor = torch.from_numpy(array)")
    before = kernel.profile("work(0);")["peak_memory_bytes"]
    again = kernel.profile("work(0)\ntensor = torch.from_numpy(array)")["peak_memory_bytes"]
    kernel.run("del tensor")
    assert again == before


def test_overlapping_views_of_an_array_count_once(kernel):
    kernel.run("import numpy; array = numpy.zeros(10**6, 'f4'); views = [torch.from_numpy(array)]")
    before = kernel.profile("work(0);")["peak_memory_bytes"]
    kernel.run("views += [torch.from_numpy(array[n:]) for n in range(1, 50)]")
    assert kernel.profile("work(0);")["peak_memory_bytes"] == before
