"""Each rule fires where it should, and not in a case close by."""

import gzip
import json
import re
from functools import cache

import pytest
from support import finding, ids, need_packages, recording

import profmagic

SLOW_LOADER = "cuda_v100_resnet50_train_2021-06_slow_loader.json.gz"
TWIN = "cuda_v100_resnet50_train_2021-06_memory_stacks.json.gz"
H100 = "cuda_h100_qwen_infer_memory_stacks_2025.json.gz"

MODEL = """
model = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 256))
opt, x, kept = torch.optim.Adam(model.parameters()), torch.ones(256, 256), []
def learn(x):
    loss = model(x).sum(); loss.backward(); opt.step(); opt.zero_grad()
    return loss
class Samples(torch.utils.data.Dataset):
    def __init__(self, delay): self.delay = delay
    def __len__(self): return 9
    def __getitem__(self, _):
        if self.delay: time.sleep(self.delay)
        return x
def loader(delay): return torch.utils.data.DataLoader(Samples(delay), batch_size=None)
"""


@cache
def profile_of(name):
    return profmagic.load(recording(name))


def summary_of(name):
    return profile_of(name).summary()


def altered(tmp_path, name, change):
    """The summary of a real recording with one thing changed in its text."""
    (tmp_path / "trace.json").write_text(
        change(gzip.decompress(recording(name).read_bytes()).decode())
    )
    return profmagic.load(tmp_path / "trace.json").summary()


def test_the_slow_loader_is_named_with_its_figures():
    text = finding(summary_of(SLOW_LOADER), "input-bound")
    assert all(each in text for each in ("59.3 ms", "33%", "num_workers"))


@pytest.mark.parametrize(
    ("model", "major", "minor", "advice"),
    [
        ("Tesla T4", 7, 5, "torch.float16"),
        ("NVIDIA A40", 8, 6, "torch.bfloat16"),
        ("GeForce GTX 1660", 7, 5, None),
        ("Tesla P100", 6, 0, None),
    ],
)
def test_advice_on_precision_fits_the_device(tmp_path, model, major, minor, advice):
    def on_that_device(text):
        trace = json.loads(text)
        for each in trace["deviceProperties"]:
            each.update(name=model, computeMajor=major, computeMinor=minor)
        return json.dumps(trace)

    summary = altered(tmp_path, TWIN, on_that_device)
    assert ("fp32-matmul" in ids(summary)) == bool(advice)
    if advice:
        assert advice in finding(summary, "fp32-matmul")
        assert ("bfloat16" in finding(summary, "fp32-matmul")) == (major >= 8)


def test_pinned_copies_are_no_finding(tmp_path):
    assert "pin_memory=True" in finding(summary_of(TWIN), "pageable-copy")
    assert "pageable-copy" not in ids(
        altered(tmp_path, TWIN, lambda text: text.replace("Pageable", "Pinned"))
    )


def test_an_odd_size_is_named_with_the_next_good_one(tmp_path):
    summary = altered(tmp_path, H100, lambda text: re.sub(r" 2816(?=,?\n)", " 2817", text))
    assert "Pad 2,817 to 2,824" in finding(summary, "unaligned-shapes")


@pytest.fixture
def run(kernel):
    kernel.run(MODEL)
    return kernel.profile


def test_a_healthy_cell_has_no_finding(run):
    assert ids(run("for batch_ in loader(0):\n    kept.append(learn(batch_).item())")) == []


def test_a_slow_loader_is_found_on_its_line(run):
    summary = run("unused = 1\nfor batch_ in loader(0.05):\n    learn(batch_)")
    assert ids(summary, "warning") == ["input-bound"]
    assert (summary["findings"][0]["line"], summary["findings"][0]["saving_us"] >= 50_000) == (
        2,
        True,
    )


@pytest.mark.parametrize(
    ("cell", "fires"),
    [
        ("for n, b in enumerate(\n    slowly('#')\n):\n    learn(b)", True),
        ("it = slowly('')\nfor n in range(9):\n    b = next(it)\n    learn(b)", True),
        ("for out in (model(x) for _ in range(9)):\n    out.sum()", False),
        ("for out in (x @ x @ x @ x for _ in range(9)):\n    out.sum()", False),
        ("for n in range(9):\n    learn(x[:1])\n    for j in range(9000):\n        n += j", False),
    ],
    ids=["several lines", "next", "runs the model", "multiplies", "a hot inner loop"],
)
def test_which_fetches_are_loading_data(kernel, run, cell, fires):
    kernel.run("def slowly(_):\n    for n in range(9): time.sleep(0.05); yield x")
    assert ("input-bound" in ids(run(cell))) == fires


def test_reading_values_one_by_one_is_found_on_a_cpu_too(run):
    summary = run(
        "for n in range(9):\n    learn(x)\n    total = sum(each.item() for each in x.view(-1)[:2000])"
    )
    assert "2,000 times a step on line 3" in finding(summary, "host-sync")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("for n in range(9):\n    learn(x[: 100 + 10 * n])", ["varying-shapes"]),
        ("for n in range(9):\n    learn(x[: 100 if n == 4 else 256])", []),
        ("for n in range(9):\n    learn(x); torch.ones(n + 1).sum()", []),
    ],
    ids=["every step", "one small batch", "a trifle"],
)
def test_varying_shapes_are_harmless_in_eager_code(run, cell, expected):
    summary = run(cell)
    assert ids(summary) == ids(summary, "info") == expected


@pytest.mark.parametrize(
    ("size", "expected"),
    [("min(max(n, 2), 5)", {"varying-shapes", "compile-in-window"}), ("n", {"recompiling"})],
    ids=["for a while", "in every step"],
)
def test_varying_shapes_warn_when_they_recompile(kernel, run, size, expected):
    # The products must outweigh the compiler's wrappers, which are slow in their first call.
    kernel.run("wide = torch.ones(110, 2**16)")
    summary = run(f"""
        compiled = torch.compile(lambda x: (x @ x.T).cos(), backend="aot_eager", dynamic=False)
        for n in range(7):
            compiled(wide[: 100 + {size}])
    """)
    assert set(ids(summary)) & {"varying-shapes", "compile-in-window", "recompiling"} == expected
    assert set(ids(summary, "warning")) == expected
    assert "dynamic=True" in summary["findings"][0]["fix"]


def test_a_leak_is_found_with_its_line_and_size(run):
    summary = run("for n in range(9):\n    learn(x)\n    kept.append(x * 2)")
    assert ids(summary, "warning") == ["memory-growth"]
    assert all(
        each in finding(summary, "memory-growth")
        for each in ("256 KiB more", "aten::mul on line 3")
    )


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("kept.append(x * 2); del kept[:-1]", []),
        ("kept.append(x * 2 if n == 4 else None)", []),
        ("kept[:] = [torch.cat([*kept, x])]", ["memory-growth"]),
    ],
    ids=["replaced", "once", "a cache"],
)
def test_what_is_no_leak_is_no_warning(run, body, expected):
    summary = run(f"for n in range(9):\n    learn(x)\n    {body}")
    assert [each for each in ids(summary, "info") if each == "memory-growth"] == expected
    assert ids(summary, "warning") == []


def test_the_history_of_lbfgs_is_no_leak(kernel):
    summary = kernel.profile("""
        image, scale = torch.ones(2**16, requires_grad=True), torch.linspace(1, 1000, 2**16)
        lbfgs = torch.optim.LBFGS([image], max_iter=2)
        def closure():
            lbfgs.zero_grad()
            loss = (image.square() * scale).sum()
            loss.backward()
            return loss
        for n in range(9):
            lbfgs.step(closure)
    """)
    assert "optimizer's state grows" in finding(summary, "memory-growth")
    assert "memory-growth" not in ids(summary, "warning")


@pytest.mark.parametrize("step", [0, 4, 12])
def test_running_out_of_memory_says_what_was_asked_for_and_what_was_held(kernel, step):
    kernel.run(MODEL)
    cell = f"for n in range(20):\n    learn(x)\n    if n == {step}: x.repeat(2**20, 2**12)"
    assert kernel.attempt(f"%%profile -o p --quiet\n{cell}").error == "RuntimeError"
    summary = kernel.value("p.summary()")
    assert (summary["status"], ids(summary)[0]) == ("error", "out-of-memory")
    text = finding(summary, "out-of-memory")
    assert "1.00 PiB" in text
    assert "line 3" in text
    assert ("the recorded peak" if step > 6 else "aten::repeat (256×256)") in text
    assert summary["peak_memory_bytes"]["cpu"] > 0


def test_other_errors_and_survived_allocations_are_not_running_out(kernel):
    kernel.attempt("%%profile -o p --quiet\nwork(0)\nraise KeyError('out of memory bank range')")
    assert "out-of-memory" not in ids(kernel.value("p.summary()"))
    summary = kernel.profile("try: torch.empty(2**48)\nexcept RuntimeError: pass\nwork(0)")
    assert "The program went on" in finding(summary, "out-of-memory")
    assert ids(summary, "warning", "error") == []


def test_a_slow_first_step_is_named(kernel):
    cell = "for n in range(9):\n    work(0); time.sleep({} if n == 0 else 0)"
    assert "--steps 0:1" in finding(kernel.profile(cell.format(1.5)), "slow-first-step")
    assert "slow-first-step" not in ids(kernel.profile(cell.format(1.5), "--steps 0:1"))


# Sleeps stand for work, so that the right answer is known.
CELLS = """
from torch.utils.data import DataLoader
def update():
    time.sleep(0.004)
    train_step(0)
def count_pairs(values):
    pairs = 0
    for a in values:
        for b in values: pairs += a == b
    return pairs
def fit(steps):
    for _ in range(steps):
        update()
        count_pairs(range(900))
def evaluate(seconds):
    time.sleep(seconds)
def play(seconds):
    for _ in range(3):
        for _ in range(10):
            with torch.no_grad(): model(batch(0))
            time.sleep(seconds)
        for _ in range(10): update()
class Items(torch.utils.data.Dataset):
    def __init__(self, seconds, length): self.seconds, self.length = seconds, length
    def __len__(self): return self.length
    def __getitem__(self, _):
        time.sleep(self.seconds)
        return 0
restarting = DataLoader(Items(0, 4), num_workers=1, worker_init_fn=lambda _: time.sleep(0.25))
kept = []
"""
CAUSES = {
    "python": ("fit(16)", "python-bound", 1, "pairs += a == b", "whole tensors"),
    "evaluation": (
        "for n in range(40):\n    if n % 10 == 9:\n        evaluate(0.25)\n    update()",
        *("stalls", 3, "time.sleep(seconds)", "steps 9, 19, 29, 39"),
    ),
    "rollouts": ("play(0.03)", "time-outside-steps", 1, "time.sleep(seconds)", "3 times"),
    "workers": (
        "for _ in DataLoader(Items(0.25, 56), num_workers=8):\n    update()",
        *("input-bound", 1, "DataLoader", "8 workers cannot keep up"),
    ),
    "restarts": (
        "for _ in range(4):\n    for _ in restarting:\n        update()",
        *("input-bound", 2, "restarting", "persistent_workers=True"),
    ),
    "slowing": (
        "for n in range(40):\n    update()\n    time.sleep(n * 0.0012)",
        *("slowing-down", 3, "time.sleep", "grows with each step"),
    ),
    "late leak": (
        "for n in range(60):\n    update()\n    if n >= 30:\n"
        "        kept.append(torch.ones(1_000_000))",
        *("memory-growth", 4, "kept.append", "more in the process"),
    ),
}


@pytest.mark.parametrize(("cell", "id", "line", "source", "said"), CAUSES.values(), ids=CAUSES)
def test_the_one_warning_names_the_cause_in_the_whole_cell(kernel, cell, id, line, source, said):
    kernel.run(CELLS + "import warnings; warnings.filterwarnings('ignore', 'This DataLoader')")
    summary = kernel.profile(cell)
    first = summary["findings"][0]
    assert (ids(summary, "warning"), first["line"]) == ([id], line)
    assert source in first["where"]["source"]
    assert said in finding(summary, id)


def test_a_modest_evaluation_is_no_warning(kernel):
    kernel.run(CELLS)
    cell = "for n in range(3):\n    for _ in range(30): update()\n    evaluate(0.03)"
    assert ids(kernel.profile(cell), "warning") == []


def test_evaluation_inside_a_trainer_is_named_with_its_option(kernel):
    need_packages("transformers", "accelerate")
    kernel.run("""
        import transformers
        class Net(nn.Linear):
            def forward(self, x, labels=None):
                time.sleep(0 if self.training else 0.3)
                return {"loss": super().forward(x).sum()}
        rows = [{"x": torch.ones(8), "labels": 0}] * 8
        options = transformers.TrainingArguments(
            "out", max_steps=12, eval_strategy="steps", eval_steps=4, save_strategy="no",
            report_to=[], disable_tqdm=True, use_cpu=True,
        )
        trainer = transformers.Trainer(Net(8, 1), options, train_dataset=rows, eval_dataset=rows)
    """)
    summary = kernel.profile("trainer.train();")
    assert ids(summary, "warning") == ["time-outside-steps"]
    assert 0.9e6 <= summary["findings"][0]["cell_saving_us"] < summary["cell"]["wall_us"]
    assert "eval_steps" in finding(summary, "time-outside-steps")
