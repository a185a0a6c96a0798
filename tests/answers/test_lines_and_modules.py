"""Time and memory by statement and by module, from real cells and real recordings."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
from support import finding, ids, need_packages, recording
from traces import launched, operator, span, write

import profmagic

NET = """
class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.attn, self.act = nn.Linear(64, width), nn.ReLU()
    def forward(self, x):
        return self.act(self.attn(x))[:, :64]
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Module()
        self.encoder.layers = nn.ModuleList([Block(64), Block(4096)])
    def forward(self, x):
        for layer in self.encoder.layers:
            x = layer(x)
        return x
model, x = Net(), torch.ones(256, 64)
opt = torch.optim.SGD(model.parameters(), lr=1e-6)
"""


def table(kernel, name, key):
    rows = json.loads(kernel.value(f"p.{name}().to_json(orient='records')"))
    return {row[key]: row for row in rows}


def test_each_line_has_its_own_time_and_a_loop_only_its_fetch(kernel):
    kernel.run("def slowly(n):\n    for i in range(n):\n        time.sleep(0.02); yield i")
    summary = kernel.profile("""
        for n in slowly(9):
            work(n)

            if n % 2:
                continue
            time.sleep(
                0.05)
        time.sleep(0.3)
    """)
    lines = table(kernel, "lines", "line")
    assert list(lines) == [1, 2, 4, 5, 6]
    assert lines[6]["source"] == "time.sleep("
    # Steps 2 to 6 fetch five times, and three of them sleep.
    assert lines[1]["total_us"] >= 100_000
    assert lines[6]["total_us"] >= 150_000
    whole_us = sum(step["duration_us"] for step in summary["steps"])
    assert 0.9 * whole_us < sum(each["total_us"] for each in lines.values()) <= whole_us
    assert lines[2]["allocated_bytes"] > 0 == lines[6]["allocated_bytes"] == lines[2]["device_us"]
    assert "`time.sleep(0.02); yield i`, reached from line 1" in finding(summary, "input-bound")


def test_operators_fall_within_the_line_that_ran_them(kernel):
    kernel.profile(
        """
        x = torch.ones(64, 64)
        for n in range(300):
            x.cos()
            x.sin()
            x.exp()
        """,
        "--step-on cell",
    )
    kernel.run("""
        events = p.events()
        lines, calls = events.query("kind == 'line'"), events[events.name.isin(["aten::cos", "aten::sin", "aten::exp"])]
        place = lines.start_us.searchsorted(calls.start_us + calls.duration_us / 2) - 1
    """)
    pairs = kernel.value("sorted(set(zip(calls.name, lines.name.iloc[place])))")
    assert pairs == [
        ["aten::cos", "3: x.cos()"],
        ["aten::exp", "5: x.exp()"],
        ["aten::sin", "4: x.sin()"],
    ]
    kernel.run("ends = lambda rows: (rows.start_us + rows.duration_us).to_numpy()")
    assert kernel.value("float((ends(calls) <= ends(lines)[place]).mean())") > 0.5


def test_a_call_that_runs_through_all_steps_counts_only_the_recorded_ones(kernel):
    summary = kernel.profile("count = 40\ntrain(\n    count)", "--skip-first 6 --repeat 2")
    (line,) = table(kernel, "lines", "line").values()
    assert line["line"] == 2
    assert line["total_us"] == pytest.approx(sum(each["duration_us"] for each in summary["steps"]))


def test_a_hot_python_loop_says_that_lines_are_missing_and_spares_the_next(kernel):
    summary = kernel.profile("for i in range(200_000):\n    j = i\nwork(0)", "--step-on cell")
    assert "lines-incomplete" in ids(summary, "info")
    assert table(kernel, "lines", "line")[3]["allocated_bytes"] > 0


def test_kernels_count_toward_the_line_and_module_that_launched_them(tmp_path):
    events = [
        span("cell_line", "1: y = model(x)", 0, 100, tid=2),
        span("cell_line", "2: y.backward()", 100, 900, tid=2),
        span("python_function", "nn.Module: Net_0", 5, 90),
        operator("aten::mm", 10, 50, **{"Sequence number": 1}),
        *launched("forward", 1, 20, 200, 300),
        operator("MmBackward0", 110, 40, **{"Sequence number": 1, "Fwd thread id": 1}),
        *launched("backward", 2, 120, 500, 700),
    ]
    profile = profmagic.load(write(tmp_path / "trace.json", events))
    assert profile.lines().device_us.tolist() == [300, 700]
    (net,) = profile.modules().itertuples()
    assert (net.forward_us, net.backward_us) == (90, 40)
    assert (net.forward_device_us, net.backward_device_us) == (300, 700)


def test_modules_have_their_attribute_paths_and_their_own_backward_time(kernel):
    kernel.run(NET + "inner = model.encoder.layers[1]")
    kernel.profile("for n in range(9):\n    model(x).sum().backward(); opt.step()")
    modules = table(kernel, "modules", "module")
    blocks = [f"model.encoder.layers.{n}" for n in (0, 1)]
    assert list(modules) == ["model", *(b + part for b in blocks for part in ("", ".attn", ".act"))]
    assert {each["calls"] for each in modules.values()} == {5}
    small, large = (modules[f"{each}.attn"] for each in blocks)
    assert large["type"] == "Linear"
    assert large["allocated_bytes"] >= 5 * 256 * 4096 * 4 > small["allocated_bytes"]
    for column in ("forward_us", "backward_us"):
        assert modules["model"][column] >= sum(modules[each][column] for each in blocks) - 0.01 > 0
    nodes_us = kernel.value(
        "p.operators().set_index('name').total_us['autograd::engine::evaluate_function: AddmmBackward0']"
    )
    assert small["backward_us"] + large["backward_us"] >= nodes_us - 0.01


@pytest.mark.parametrize(
    ("setup", "call", "root"),
    [
        ("holder = type('Holder', (), {})(); holder.net = Net()", "holder.net(x)", "holder.net"),
        ("nets = {'actor': Net()}", "nets['actor'](x)", "nets['actor']"),
        ("def run(): Net()(x)", "run()", "Net"),
    ],
)
def test_a_model_without_a_variable_of_its_own_is_named_as_well_as_can_be(
    kernel, setup, call, root
):
    kernel.run(NET + setup)
    kernel.profile(f"for n in range(9): {call}", "--step-on loop")
    modules = table(kernel, "modules", "module")
    assert modules[f"{root}.encoder.layers.0.attn"]["calls"] == 5
    assert modules[root]["backward_us"] == 0


def test_a_with_block_names_its_local_model_and_does_not_keep_it(kernel):
    kernel.run(
        NET
        + """
import gc, weakref
def main():
    local = Net()
    with profmagic.profile() as recording:
        for _ in range(9): local(x)
    reference = weakref.ref(local); del local; gc.collect()
    return recording.result, reference()
p, left = main()
"""
    )
    assert "local.encoder.layers.1.act" in table(kernel, "modules", "module")
    assert kernel.value("[left is None, len(p.lines())]") == [True, 0]


def test_a_checkpoint_repeats_no_forward_call_and_stacks_add_no_second_tree(kernel):
    kernel.run(NET + "from torch.utils.checkpoint import checkpoint")
    cell = "for n in range(9):\n    checkpoint(model, x, use_reentrant=False).sum().backward(); opt.step()"
    kernel.profile(cell, "--stack" if kernel.value("torch.__version__ >= '2.8'") else "")
    modules = table(kernel, "modules", "module")
    assert (len(modules), modules["model"]["calls"]) == (7, 5)


def test_they_are_stored_and_a_run_opens_without_them(kernel, tmp_path):
    kernel.profile("for n in range(9):\n    train_step(n)")
    folder = Path(shutil.copytree(kernel.value("str(p.path)"), tmp_path / "moved"))
    again = profmagic.load(folder)
    for name in ("lines", "modules", "memory", "memory_at_peak"):
        assert getattr(again, name)().to_csv() == kernel.value(f"p.{name}().to_csv()")
    assert all(each in repr(again) for each in ("train_step(n)", "model.2", "Parameters"))
    exported = profmagic.load(again.export(tmp_path / "trace.json"))
    assert exported.lines().total_us.tolist() == pytest.approx(again.lines().total_us.tolist())
    (folder / "context.json.gz").write_bytes(gzip.compress(b"{"))
    damaged = profmagic.load(folder)
    assert "lines and modules are unknown" in finding(damaged.summary(), "trace-truncated")
    assert (len(damaged.lines()), len(damaged.steps())) == (0, 5)


def test_an_opened_trace_has_the_modules_of_its_stacks():
    path = recording("rocm_mi300x_resnet_ddp_train_stacks_2026.json.gz")
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    frames = [each for each in events if each.get("name") == "nn.Module: ResNet_0"]
    modules = profmagic.load(path).modules()
    (net,) = modules[modules.module.str.endswith("ResNet_0")].itertuples()
    assert net.calls == len(frames)
    assert net.forward_us == pytest.approx(sum(each["dur"] for each in frames))
    assert net.backward_device_us > net.forward_device_us > 0
    assert profmagic.load(recording("cuda_a100_triton_tiny.json.gz")).modules().empty


def test_leaving_a_with_block_and_a_finally_block_blame_no_other_line(kernel):
    kernel.run("""
        import contextlib
        @contextlib.contextmanager
        def flushing():
            yield; time.sleep(0.02)
    """)
    kernel.profile("""
        for n in (time.sleep(0.02) or n for n in range(9)):
            with flushing():
                work(0)
            try:
                continue
            finally:
                n += 1
    """)
    lines = table(kernel, "lines", "line")
    assert min(lines[1]["total_us"], lines[2]["total_us"]) >= 100_000


@pytest.mark.parametrize("leave", ["continue", "break", "raise KeyError"])
def test_a_with_that_is_left_by_a_jump_keeps_its_exit(kernel, leave):
    kernel.run("""
        class Slow:
            def __init__(self, seconds): self.seconds = seconds
            def __enter__(self): pass
            def __exit__(self, *_): time.sleep(self.seconds); return True
    """)
    summary = kernel.profile(f"""
        for n in range(9):
            train_step(n)
            for _ in range(1):
                with Slow(0.01):
                    with Slow(0.02):
                        {leave}
    """)
    lines = {line: row["total_us"] for line, row in table(kernel, "lines", "line").items()}
    assert lines[4] >= 50_000 and lines[5] >= 100_000
    assert "input-bound" not in ids(summary)


def test_odd_modules_cost_neither_the_cell_nor_the_recording(kernel):
    kernel.run("""
        class Odd(nn.Module):
            __eq__ = lambda self, other: 1 / 0  # Which also makes it unhashable.
            named_modules = parameters = lambda self, *_, **__: 1 / 0
            def forward(self, x): return x * 2
        class Bare(nn.Module):
            def __init__(self): pass
        odd, bare = nn.Sequential(Odd(), model), Bare()
    """)
    kernel.profile("for n in range(9): odd(batch(0))")
    assert {"odd.0", "odd.1.2"} <= set(table(kernel, "modules", "module"))
    assert kernel.value("int(p.memory().parameters_bytes.max())") == 220
    kernel.run("del odd, bare")


def test_a_recursive_module_counts_its_outermost_calls(kernel):
    kernel.run("""
        class Tree(nn.Module):
            def forward(self, x, depth): return self.hop(self, x.cos(), depth) if depth else x
        class Hop(nn.Module):
            def forward(self, tree, x, depth): return tree(x, depth - 1)
        tree = Tree(); tree.hop = Hop()
    """)
    summary = kernel.profile("for n in range(9): tree(batch(0), 4)")
    root = table(kernel, "modules", "module")["tree"]
    assert root["calls"] == 5
    assert root["forward_us"] <= sum(step["duration_us"] for step in summary["steps"])


def test_backward_time_inside_a_reentrant_checkpoint_is_unknown_not_zero(kernel):
    kernel.run(NET + "from torch.utils.checkpoint import checkpoint; x.requires_grad_()")
    kernel.profile(
        "for n in range(9):\n    checkpoint(model, x, use_reentrant=True).sum().backward(); opt.step()"
    )
    modules = table(kernel, "modules", "module")
    assert [modules[f"model.encoder.layers.{n}.attn"]["backward_us"] for n in (0, 1)] == [None] * 2


def test_a_pause_inside_a_step_splits_neither_calls_nor_links(kernel):
    kernel.run(
        NET
        + """
from profmagic._capture import active
def pause(*_):
    if profmagic.is_recording():
        active.session._intake.restart()
model.encoder.layers[1].register_forward_pre_hook(pause)
"""
    )
    kernel.profile("for n in range(5):\n    model(x).sum().backward(); opt.step()", "--active 2")
    assert kernel.value("len(list(p.path.glob('window-*')))") > 2
    modules = table(kernel, "modules", "module")
    assert {each["calls"] for each in modules.values()} == {2}
    assert modules["model.encoder.layers.0.attn"]["backward_us"] > 0


def test_fused_kernels_are_in_an_operator_row(tmp_path):
    name = "## Call CompiledFxGraph f00 ##"
    events = [operator("CompiledFunction", 0, 100), span("user_annotation", name, 5, 90)]
    profile = profmagic.load(write(tmp_path / "trace.json", events))
    assert profile.operators().set_index("name").self_us.to_dict() == {
        "CompiledFunction": 10,
        name: 90,
    }


@pytest.mark.libraries
def test_keras_layers_have_their_names_and_adam_its_state(own_kernel):
    need_packages("keras")
    own_kernel.run("""
        os.environ["KERAS_BACKEND"] = "torch"
        import keras, numpy as np
        layers = [keras.layers.Dense(64, name="hidden"), keras.layers.Dense(1, name="head")]
        net = keras.Sequential([keras.Input((8,)), *layers])
        net.compile("adam", "mse")
    """)
    own_kernel.profile("net.fit(np.ones((320, 8)), np.ones(320), verbose=0)")
    assert own_kernel.value("p.modules().module.tolist()") == ["net", "net.hidden", "net.head"]
    held = own_kernel.value("p.memory_at_peak().groupby('purpose').bytes.sum().to_dict()")
    assert held["optimizer"] == 2 * held["parameters"] == 2 * 4 * (9 * 64 + 65)
