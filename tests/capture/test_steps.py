"""What a step is, in cells that do not say."""

from textwrap import indent

import pytest
from support import calls, finding, ids, numbers

from profmagic._capture.backends.choice import stacks_crash

WINDOW = [2, 3, 4, 5, 6]

CELLS = {
    "training loop": (
        "optimizer",
        """
        for n in range(20):
            loss = model(batch(n)).sum()
            loss.backward(); opt.step(); opt.zero_grad()
        """,
    ),
    "epochs around batches": (
        "optimizer",
        """
        for epoch in range(4):
            for n in range(epoch * 3, epoch * 3 + 3):
                model(batch(n)).sum().backward()
                opt.step()
            with torch.no_grad():
                for _ in range(2):
                    model(batch(500))
        """,
    ),
    "a function defined elsewhere": ("optimizer", "train(20)"),
    "a loop around a step function": ("optimizer", "for n in range(20): train_step(n)"),
    "preparation, then training": (
        "optimizer",
        "data = []\nfor n in range(30):\n    data.append(work(500))\ntrain(20)",
    ),
    "evaluation, then training": (
        "optimizer",
        "for n in range(30):\n    model(batch(500))\nfor n in range(20):\n    train_step(n)",
    ),
    "inference under with, through tqdm": (
        "loop",
        """
        from tqdm import tqdm
        with torch.no_grad():
            for n in tqdm(range(20), file=sys.stdout):
                model(batch(n))
        """,
    ),
    "while, with continue and break": (
        "loop",
        """
        n = -1
        while True:
            n += 1
            model(batch(n))
            if n % 2:
                continue
            if n > 10:
                break
        """,
    ),
    "epochs of inference": (
        "loop",
        "for epoch in range(9):\n    for n in range(4):\n        model(batch(epoch * 4 + n))",
    ),
    "a loop over layers inside the batch loop": (
        "loop",
        """
        for n in range(20):
            x = batch(n)
            for layer in model:
                x = layer(x)
        """,
    ),
    "bare tensor work": ("loop", "for n in range(20):\n    for _ in range(9):\n        work(n)"),
    "bare preparation, then bare work": (
        "loop",
        "for n in range(9):\n    torch.ones(2)\nfor n in range(200):\n    work(n)",
    ),
    "plain Python, then inference": (
        "loop",
        "for n in range(5000):\n    str(n)\nfor n in range(20):\n    model(batch(n))",
    ),
    "inference, then a loop over its results": (
        "loop",
        "for n in range(20):\n    model(batch(n))\nfor n in range(20):\n    work(500)",
    ),
    "inference, then a short check": (
        "loop",
        "for n in range(200):\n    model(batch(n))\nfor n in range(3):\n    model(batch(500))",
    ),
    "epochs around a step function": (
        "optimizer",
        "for e in range(4):\n    for n in range(e * 3, e * 3 + 3):\n        train_step(n)\n    model(batch(500))",
    ),
    "a second optimizer that steps once": (
        "optimizer",
        "rare = torch.optim.SGD(nn.Linear(1, 1).parameters())\n"
        "for n in range(60):\n    train_step(n)\n    if n == 4: rare.step()",
    ),
    "layers by their index": (
        "loop",
        "for n in range(20):\n    x = batch(n)\n    for i in range(3):\n        x = model[i](x)",
    ),
    "a loop that steps its environments": (
        "loop",
        "envs = [type('Env', (), {'step': id, 'n': n})() for n in range(20)]\n"
        "for env in envs:\n    env.step(model(batch(env.n)))",
    ),
    "a training loop that calls its items": (
        "optimizer",
        "for n, make in enumerate([batch] * 20):\n"
        "    model(make(n)).sum().backward(); opt.step(); work(n)",
    ),
    "a comprehension": ("forward", "[model(batch(n)) for n in range(20)]"),
    "marked steps": (
        "manual",
        """
        for n in range(20):
            train_step(n); train_step(n)
            profmagic.step()
        """,
    ),
    "a new optimizer each time": (
        "optimizer",
        "for n in range(20):\n    opt = torch.optim.SGD(model.parameters(), lr=0.1)\n    train_step(n)",
    ),
}


@pytest.mark.parametrize(("signal", "cell"), CELLS.values(), ids=CELLS)
def test_five_whole_steps_with_no_options(kernel, signal, cell):
    summary = kernel.profile(cell)
    assert (summary["step_signal"], numbers(summary)) == (signal, WINDOW)
    assert kernel.value("iterations(p)") == WINDOW
    assert "short-run" not in ids(summary)


@pytest.mark.skipif(stacks_crash(), reason="--stack is refused on this torch and Python")
def test_a_plain_executor_records_exactly_iterations_4_to_9(kernel):
    kernel.run("""
        from tqdm import tqdm
        class Executor:
            calls = 0
            def forward(self, sample):
                self.calls += 1
                return work(self.calls - 1)
        executor, sample = Executor(), None
    """)
    reply = kernel.run("""
        %%profile --wait 2 --warmup 2 --active 6 --stack --dir working/performance/
        with torch.no_grad():
            for batch_idx in tqdm(range(16)):
                executor.forward(sample)
    """)
    assert kernel.value("executor.calls") == 16
    assert kernel.value("iterations(profmagic.last())") == [4, 5, 6, 7, 8, 9]
    assert kernel.value("list(profmagic.last().steps().step)") == [4, 5, 6, 7, 8, 9]
    assert kernel.value("'python' in set(profmagic.last().events().kind)")
    shown = reply.displays[-1]["text/plain"]
    assert str(kernel.folder / "working" / "performance") in shown
    assert "one iteration of the loop on line 2" in shown


@pytest.mark.parametrize("wrap", ["{}", "def run():\n{}\nrun()"], ids=["cell", "function"])
def test_gradient_accumulation_is_one_step(kernel, wrap):
    loop = """for n in range(120):
    model(batch(n // 12)).sum().backward()
    if n % 12 == 11:
        opt.step(); opt.zero_grad()"""
    indented = "\n".join(f"    {line}" for line in loop.splitlines())
    summary = kernel.profile(wrap.format(loop if wrap == "{}" else indented))
    assert (summary["step_signal"], numbers(summary)) == ("optimizer", WINDOW)
    assert kernel.value("iterations(p)") == WINDOW
    assert (calls(kernel, "aten::relu"), calls(kernel, "Optimizer.step")) == (60, 5)


@pytest.mark.parametrize("cell", ["for n in range(20): cycle(n)", "[cycle(n) for n in range(20)]"])
def test_two_optimizers_make_one_cycle(kernel, cell):
    kernel.run("""
        other = nn.Linear(7, 6)
        other_opt = torch.optim.Adam(other.parameters())
        def cycle(n):
            train_step(n)
            other(batch(n)).sum().backward()
            other_opt.step()
    """)
    assert numbers(kernel.profile(cell)) == WINDOW
    assert kernel.value("iterations(p)") == WINDOW
    assert (calls(kernel, "Optimizer.step#SGD"), calls(kernel, "Optimizer.step#Adam")) == (5, 5)


INNER_LOOPS = {
    "optimizers": "model(batch(n)).sum().backward()\n    for o in opts: o.step()",
    "optimizers by index": "model(batch(n)).sum().backward()\n    for i in range(2): opts[i].step()",
    "micro-batches": "for micro in range(4):\n        model(batch(n)).sum().backward()\n"
    "        if micro == 3: opt.step()",
    "retries": "for attempt in range(9):\n        try:\n            1 / (attempt - n % 2 + 1 > 0)\n"
    "            train_step(n); break\n        except ZeroDivisionError: continue",
    "while": "done = False\n    while not done:\n        train_step(n); done = True",
}
AROUND = "for n in range(20):\n    begun.append(n); batch(n).cos()\n    {}\n    batch(n).sin(); ended.append(n)"


@pytest.mark.parametrize("inner", INNER_LOOPS.values(), ids=INNER_LOOPS)
@pytest.mark.parametrize("options", ["", "--stop"])
def test_a_step_inside_an_inner_loop_holds_the_whole_outer_iteration(kernel, inner, options):
    kernel.run("opts = [opt, torch.optim.SGD(model[2].parameters())]; begun, ended = [], []")
    summary = kernel.profile(AROUND.format(inner), options)
    assert (summary["step_signal"], kernel.value("iterations(p)")) == ("optimizer", WINDOW)
    for name in ("aten::cos", "aten::sin"):
        held = kernel.value(
            f"p.events().query('name == \"{name}\"')[['step', 'shapes']].values.tolist()"
        )
        assert held == [[n, f"[[{100 + n}, 7]]"] for n in WINDOW]
    assert kernel.value("begun") == kernel.value("ended") == list(range(7 if options else 20))


@pytest.mark.parametrize("name", ["optimizers", "optimizers by index", "micro-batches", "retries"])
def test_stop_lets_a_functions_iteration_finish_around_an_inner_loop(kernel, name):
    kernel.run("opts = [opt, torch.optim.SGD(model[2].parameters())]; begun, ended = [], []")
    kernel.run("def main():\n" + indent(AROUND.format(INNER_LOOPS[name]), "    "))
    assert numbers(kernel.profile("main()", "--stop")) == WINDOW
    assert kernel.value("begun") == kernel.value("ended") == list(range(7))


def test_a_step_that_the_scaler_skips_counts(kernel):
    summary = kernel.profile("""
        scaler = torch.amp.GradScaler("cpu")
        for n in range(12):
            loss = model(batch(n)).sum() * (float("inf") if n in (0, 3) else 1)
            scaler.scale(loss).backward()
            scaler.step(opt); scaler.update(); opt.zero_grad()
    """)
    assert (summary["step_signal"], kernel.value("iterations(p)")) == ("optimizer", WINDOW)
    assert calls(kernel, "Optimizer.step") == 4


@pytest.mark.parametrize(
    "cell",
    [
        "train_step(0); work(1)",
        "for p_ in [*model.parameters()] * 3: p_.data.mul_(1)\ntrain_step(0); work(1)",
        "x = batch(0)\nfor layer in model: x = layer(x)\nwork(1)",
        "y = 0\nfor n in range(20): y = y + model(batch(n % 2)).sum()\ny.backward(); opt.step()",
        "model(batch(0))\nmodel(batch(1))",
        "model(batch(0)).sum().backward(); work(1)\nfor o in [opt, torch.optim.SGD(model[0].parameters())]: o.step()",
        "for n in []: pass\nwork(0); work(1)",
    ],
)
def test_straight_line_code_is_recorded_whole(kernel, cell):
    summary = kernel.profile(cell)
    assert (summary["step_signal"], summary["findings"]) == ("cell", [])
    assert kernel.value("iterations(p)") == [0, 1]


def test_a_loop_without_operators_does_not_hide_the_rest(kernel):
    summary = kernel.profile("work(0)\nfor n in range(50):\n    str(n)\nwork(1)")
    assert (summary["step_signal"], kernel.value("iterations(p)")) == ("cell", [0, 1])


def test_time_outside_the_steps_is_named(kernel):
    summary = kernel.profile("for n in range(10):\n    work(n)\ntime.sleep(0.5)")
    assert "`time.sleep(0.5)`" in finding(summary, "time-outside-steps")


@pytest.mark.parametrize(
    ("option", "signal", "expected"),
    [
        ("loop:1", "loop", list(range(6, 21))),
        ("loop:2", "loop", WINDOW),
        ("loop", "loop", WINDOW),
        ("forward", "forward", [1, *WINDOW]),  # Step 2 begins with iteration 1's backward pass.
        ("optimizer", "optimizer", WINDOW),
        ("cell", "cell", list(range(24))),
    ],
)
def test_step_on_overrides(kernel, option, signal, expected):
    cell = "for e in range(8):\n    for n in range(3):\n        train_step(e * 3 + n)"
    assert kernel.profile(cell, f"--step-on {option}")["step_signal"] == signal
    assert kernel.value("iterations(p)") == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--steps 3:6", [3, 4, 5]),
        ("--steps 0:2", [0, 1]),
        ("--steps 20:22", [20, 21]),
        ("--skip-first 10 --wait 0 --warmup 0 --active 2", [10, 11]),
        ("--wait 3 --active 2 --repeat 3", [4, 5, 10, 11, 16, 17]),
        ("--wait 0 --active 1 --repeat 3", [1, 3, 5]),
        ("--wait 7 --active 2 --repeat 0", [8, 9, 18, 19]),
    ],
)
@pytest.mark.parametrize("cell", ["train(25)", "for n in range(25): work(n)"])
def test_schedules(kernel, cell, options, expected):
    summary = kernel.profile(cell, options)
    assert numbers(summary) == kernel.value("iterations(p)") == expected
    assert "short-run" not in ids(summary)
    assert kernel.value("profmagic.load(p.path).summary()") == summary


@pytest.mark.parametrize("count", [1, 2, 3, 4])
@pytest.mark.parametrize(
    "cell",
    [
        "for n in range({}):\n    work(n)",
        "for n in range({}):\n    model(batch(n)).sum().backward(); opt.step()",
        "for n in range(99):\n    x = batch(n)\n    if n == {}:\n        break\n    model(x)",
        "for n in range(99):\n    model(batch(n))\n    if n + 1 == {}:\n        break",
        "for n in range(9):\n    work(500)\nfor n in range({}):\n    train_step(n)",
    ],
)
def test_a_short_loop_gives_real_steps(kernel, cell, count):
    summary = kernel.profile(cell.format(count) + "\nwork(700)")
    assert numbers(summary) == kernel.value("iterations(p)")
    assert numbers(summary)[-1] == count - 1
    assert f"ran {count} step" in finding(summary, "short-run")


def test_an_unreached_window_keeps_only_the_first_steps(kernel):
    summary = kernel.profile(
        "live = []\nfor n in range(300):\n    work(n)\n    live.append(torch.autograd._profiler_enabled())",
        "--steps 1000:1005",
    )
    assert numbers(summary) == kernel.value("iterations(p)") == [0, 1, 2, 3]
    assert kernel.value("sum(live)") == 4
    assert "ran 300 steps" in finding(summary, "short-run")


def test_a_long_step_0_is_recorded_whole(kernel):
    cell = (
        "for n in range(40):\n    model(batch(n)).sum().backward()\n    if n % 10 == 9: opt.step()"
    )
    assert numbers(kernel.profile(cell, "--steps 0:2")) == [0, 1]
    assert kernel.value("iterations(p)") == list(range(20))


def test_a_better_signal_that_comes_too_late_is_named(kernel):
    assert "--step-on manual" in finding(kernel.profile("train(10); profmagic.step()"), "short-run")


def test_a_signal_that_never_comes_says_so(kernel):
    summary = kernel.profile("work(0)", "--step-on optimizer")
    assert kernel.value("iterations(p)") == [0]
    assert "saw no step" in finding(summary, "short-run")


def test_unrecorded_steps_are_timed(kernel):
    summary = kernel.profile("for n in range(14):\n    work(n); time.sleep(0.03 if n > 6 else 0)")
    assert summary["unrecorded_step_time_us"] >= 30_000


def test_is_recording_follows_the_window(kernel):
    kernel.profile(
        "seen = []\nfor n in range(9):\n    seen.append(profmagic.is_recording()); train_step(n)"
    )
    assert kernel.value("[n for n in range(9) if seen[n]]") == WINDOW
    kernel.profile("seen = profmagic.is_recording()")
    assert kernel.value("[seen, profmagic.is_recording()]") == [True, False]
