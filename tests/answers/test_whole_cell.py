"""The findings about the whole cell, on ledgers made to order. Each has a healthy twin."""

import random
import re

import pytest
from ledgers import MS, Cell, function, training
from msgspec import structs
from support import finding, ids
from traces import span

from profmagic._trace.ledger import Activity, Loader, StepRow

MIB = 2**20
FORWARD = function("Net.forward", "def forward(self, x):\n    return self.fc(x)", "net.py", 11)


@pytest.fixture
def judge(tmp_path):
    return lambda cell, **changes: cell.profile(tmp_path, **changes).summary()


def first(summary):
    """Of the first finding: its id, severity, the cell's line, and the innermost function and line."""
    found = summary["findings"][0]
    where = found["where"]
    return found["id"], found["severity"], found["line"], where["function"], where["line"]


def saving_ms(summary):
    return pytest.approx(summary["findings"][0]["cell_saving_us"] / 1000, rel=0.05)


def loop(each_step, steps=100, source="pass", set_up_ms=0, after_ms=0):
    """Steps of 10 ms on line 3. `each_step(cell, n)` acts out lines 4 and on."""
    cell = Cell(f"model = build()\nfor n in range(100):\n    update()\n    {source}\nfinish()")
    cell.run(1, set_up_ms, "python")
    for n in cell.loop(2, steps):
        cell.run(3, 10)
        each_step(cell, n)
        cell.step(by_a_statement=False)
    cell.run(len(cell.source.split("\n")), after_ms, "idle")
    return cell


def nothing(cell, n):
    pass


def every(steps, ms, work="idle"):
    return lambda cell, n: n % steps == steps - 1 and cell.run(4, ms, work)


def test_an_evaluation_inside_the_loop_is_named_and_not_the_model_that_it_runs(judge):
    def evaluating(ms):
        cell = Cell("for n in range(200):\n    if n % 50 == 0: estimate_loss()\n    model(x)")
        estimate = function("estimate_loss", "def estimate_loss():\n    model(x)")
        for n in cell.loop(1, 200):
            if n % 50 == 0:
                with cell.call(2, estimate), cell.call(2, FORWARD):
                    cell.run(12, ms)
            with cell.call(3, FORWARD):
                cell.run(12, 10)
            cell.run(3)
            cell.step()
        return cell

    summary = judge(evaluating(600))
    assert first(summary) == ("stalls", "warning", 2, "estimate_loss", 2)
    assert (ids(summary), saving_ms(summary)) == (["stalls"], 2400)
    text = finding(summary, "stalls")
    assert all(each in text for each in ("steps 0, 50, 100, 150", "Evaluate less", "--steps 50:51"))
    assert ids(judge(evaluating(120)), "warning") == []


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("torch.save(model, path)", "Save less often"),
        ("plt.plot(losses)", "Log less often"),
        ("gc.collect()", "out of the loop"),
        ("mystery()", "Do that work less often"),
    ],
)
def test_the_advice_on_a_stall_fits_it(judge, source, advice):
    assert advice in finding(judge(loop(every(10, 100), source=source)), "stalls")


@pytest.mark.parametrize(
    ("source", "ms", "expected"),
    [("torch.save(model, path)", 20, ["stalls"]), ("evaluate()", 6, []), ("forward()", 20, [])],
)
def test_a_chore_in_every_step(judge, source, ms, expected):
    assert ids(judge(loop(every(1, ms), source=source)), "warning") == expected


@pytest.mark.parametrize("steps", [0, 1, 2])
@pytest.mark.parametrize("ms", [0.001, 3000])
def test_a_cell_of_hardly_any_steps_is_judged_without_a_fault(judge, steps, ms):
    assert "stalls" not in ids(judge(loop(nothing, steps, set_up_ms=ms, after_ms=ms)))


def test_stalls_are_found_in_rows_of_many_steps(judge):
    cell = loop(every(10, 100), 400)
    log = cell.ledger().steps
    rows = [*log.rows[:20], *(StepRow.of(log.rows[at : at + 20]) for at in range(20, 400, 20))]
    summary = judge(cell, steps=structs.replace(log, rows=rows))
    assert first(summary)[:3] == ("stalls", "warning", 4)
    assert saving_ms(summary) == 4000


@pytest.mark.parametrize(
    ("long_steps", "ms", "warns"),
    [
        (range(9, 100, 10), 90, True),
        ([11, 38, 47, 90], 400, True),
        ([11, 18, 38, 47, 49, 63, 77, 81, 90, 95], 90, False),
        ([47], 900, False),
    ],
    ids=["regular", "long", "other processes", "once"],
)
def test_long_steps_on_an_ordinary_line_count_unless_they_may_be_chance(
    judge, long_steps, ms, warns
):
    summary = judge(loop(lambda cell, n: cell.run(3, ms * (n in long_steps))))
    assert ids(summary, "warning") == ["stalls"] * warns


@pytest.mark.parametrize("seed", range(8))
def test_a_busy_machine_gives_no_warning(judge, seed):
    chance = random.Random(seed)
    busy_from = chance.randrange(100)

    def disturbed(cell, n):
        cell.run(4, 1, "python")
        cell.run(3, chance.uniform(5, 15) * (n > busy_from))
        if chance.random() < 0.15:
            cell.run(chance.choices([3, 4], [10, 1])[0], chance.uniform(20, 90), "idle")

    assert ids(judge(loop(disturbed)), "warning") == []


def epochs(test_ms, epochs=4):
    cell = Cell("for epoch in range(4):\n    train()\n    test()")
    train = function("train", "def train():\n    for x in data:\n        opt.step()")
    test = function("test", "def test():\n    for x in held_out:\n        model(x)", first_line=5)
    for _ in cell.loop(1, epochs):
        with cell.call(2, train):
            for _ in cell.loop(2, 25):
                cell.run(3, 10)
                cell.step()
        with cell.call(3, test):
            for _ in cell.loop(6, 10):
                cell.run(7, test_ms / 10)
    return cell


@pytest.mark.parametrize(("ms", "severity"), [(8, "info"), (30, "warning")])
def test_rollouts_may_take_as_long_as_learning(judge, ms, severity):
    cell = Cell("""
        for _ in range(5):
            for _ in range(20):
                action = policy(state)
                state = env.step(action)
            for _ in range(20):
                update()
    """)
    for _ in cell.loop(1, 5):
        for _ in cell.loop(2, 20):
            cell.run(3, ms)
            cell.run(4, 1)
        for _ in cell.loop(5, 20):
            cell.run(6, 10)
            cell.step()
    summary = judge(cell)
    assert ids(summary, severity) == ["time-outside-steps"]
    assert "Step several environments" in finding(summary, "time-outside-steps")


def test_a_test_pass_between_epochs_is_in_no_step(judge, tmp_path):
    summary = judge(epochs(500))
    assert first(summary) == ("time-outside-steps", "warning", 3, "test", 7)
    assert (ids(summary), saving_ms(summary)) == (["time-outside-steps"], 2000)
    profile = epochs(500).profile(tmp_path)
    assert profile.history().duration_us.tolist() == pytest.approx([10_000] * 100)
    parts = profile.account().set_index("part").total_us[["steps", "between", "after"]]
    assert parts.tolist() == pytest.approx([1e6, 1.5e6, 0.5e6])
    assert ids(judge(epochs(70)), "warning") == []


@pytest.mark.parametrize(
    ("call", "activity", "advice"),
    [
        ("trainer.train()", Activity.EVALUATION, "eval_steps"),
        ("trainer.train()", Activity.SAVING, "save_steps"),
        ("trainer.train()", Activity.LOGGING, "logging_steps"),
        ("trainer.fit(model)", Activity.EVALUATION, "check_val_every_n_epoch"),
    ],
)
def test_a_trainers_own_option_is_advised(judge, call, activity, advice):
    cell = Cell(call)
    for n in range(40):
        cell.run(1, 15, goes_on=n > 0)
        cell.step()
        with cell.doing(activity):
            cell.run(1, 600 * (n % 10 == 9), goes_on=True)
    summary = judge(cell)
    assert (ids(summary), saving_ms(summary)) == (["time-outside-steps"], 2400)
    assert advice in finding(summary, "time-outside-steps")


@pytest.mark.parametrize(
    ("times", "severities"),
    [
        ({"set_up_ms": 200}, []),
        ({"set_up_ms": 3000}, ["info"]),
        ({"set_up_ms": 30_000}, ["warning"]),
        ({"after_ms": 600}, ["info"]),
        ({"after_ms": 3000}, ["warning"]),
    ],
    ids=str,
)
def test_work_that_is_done_once_must_be_long_to_be_a_warning(judge, times, severities):
    found = judge(loop(nothing, **times))["findings"]
    assert [(each["id"], each["severity"]) for each in found] == [
        ("time-outside-steps", each) for each in severities
    ]


def test_imports_are_no_finding(judge):
    cell = Cell("import torch\nfor n in range(9):\n    update()")
    cell.run(1, 20_000, "python")
    for _ in cell.loop(2, 9):
        cell.run(3, 10)
        cell.step()
    assert ids(judge(cell)) == []


@pytest.mark.parametrize(
    "extra_ms", [lambda n: n * 0.4, lambda n: 30 * (n >= 45)], ids=["by degrees", "at once"]
)
def test_steps_that_slow_down(judge, extra_ms):
    summary = judge(loop(lambda cell, n: cell.run(4, extra_ms(n), "python")))
    assert first(summary)[:3] == ("slowing-down", "warning", 4)
    assert ids(summary) == ["slowing-down", "steps-not-typical"]
    first_step = int(finding(summary, "steps-not-typical").split("--steps ")[1].split(":")[0])
    assert extra_ms(first_step) >= 20


def test_steps_that_slow_down_a_little_are_no_finding(judge):
    assert ids(judge(loop(lambda cell, n: cell.run(4, n * 0.03)))) == []


def test_recorded_steps_that_are_far_slower_than_the_rest_are_not_typical(judge):
    summary = judge(loop(lambda cell, n: cell.run(3, 100 * (n < 12))))
    assert "--steps 12:17" in finding(summary, "steps-not-typical")


@pytest.mark.parametrize(
    ("work", "ms", "expected"),
    [("python", 20, ["python-bound"]), ("python", 1, []), ("idle", 20, []), ("operator", 20, [])],
)
def test_only_pythons_own_work_is_python_bound(judge, work, ms, expected):
    metric = function("metric", "def metric():\n    a = 1\n    b = 2", "metrics.py")

    def measuring(cell, n):
        with cell.call(4, metric):
            cell.run(2, ms * 0.3, work)
            cell.run(3, ms * 0.7, work)

    summary = judge(loop(measuring))
    assert ids(summary) == expected
    if expected:
        assert first(summary) == ("python-bound", "warning", 4, "metric", 3)
        assert saving_ms(summary) == 2000


@pytest.mark.parametrize(("kernel_ms", "expected_ms"), [(29, 0), (18, 1200), (5, 2000)])
def test_python_counts_only_while_the_device_idles(judge, kernel_ms, expected_ms):
    cell = loop(lambda cell, n: cell.run(4, 20, "python"))
    cell.kernel_ms = kernel_ms
    found = {each["id"]: each["cell_saving_us"] / 1000 for each in judge(cell)["findings"]}
    assert found.get("python-bound", 0) == pytest.approx(expected_ms, rel=0.02)


@pytest.mark.parametrize(("turns", "id"), [(1, "stalls"), (15_000, "python-bound")])
def test_outside_the_window_only_a_hot_loop_is_known_to_be_python(judge, turns, id):
    def measuring(cell, n):
        for _ in cell.loop(4, turns) if n % 25 == 24 else ():
            cell.run(5, 300 / turns, "python")

    summary = judge(loop(measuring, source="for a in values:\n        total += f(a)"))
    assert (ids(summary), summary["findings"][0]["line"]) == ([id], 5)


def test_a_long_line_is_hot_if_it_keeps_calling_the_users_code(judge):
    key = function("key", "def key(n):\n    return row[n]")

    def measuring(cell, n):
        for _ in cell.loop(4, 2500) if n % 25 == 24 else ():
            with cell.call(5, key):
                for _ in range(4):
                    cell.run(2, 0.001, "python")
            cell.run(5, 0.12, "python", goes_on=True)

    summary = judge(loop(measuring, source="for row in rows:\n        max(places, key=key)"))
    assert (ids(summary), summary["findings"][0]["line"]) == (["python-bound"], 5)


def test_a_cell_without_a_framework_is_told_its_hottest_line(judge):
    cell = Cell("total = 0\nfor n in range(1000):\n    total += f(n)")
    for _ in cell.loop(2, 1000):
        cell.run(3, 1, "python", estimated=True)
    summary = judge(cell)
    assert first(summary)[:3] == ("python-bound", "warning", 3)
    assert ids(summary, "info") == ["no-operators", "lines-incomplete"]
    assert "Its total is exact" in finding(summary, "lines-incomplete")


def test_functions_that_were_not_followed_are_mentioned(judge):
    summary = judge(loop(nothing), follows_functions=False)
    assert ids(summary, "info") == ["lines-incomplete"]


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_compiling_again_and_again_is_one_finding(judge, framework):
    def compiling(steps):
        def act(cell, n):
            if n in steps:
                cell.compile(3, 300, "step", "size mismatch at index 0", framework)

        return loop(act)

    summary = judge(compiling(range(0, 100, 5)))
    assert (ids(summary), saving_ms(summary)) == (["recompiling"], 19 * 300)
    text = finding(summary, "recompiling")
    assert all(each in text for each in ("step was compiled 20 times on line 3", "size mismatch"))
    assert ("jax.jit" in text, "TORCH_LOGS" in text) == (
        framework == "jax",
        framework == "torch",
    )
    assert ids(judge(compiling([0, 1, 99])), "warning") == []


@pytest.mark.parametrize(
    ("reason", "pads", "takes_a_tensor"),
    [
        ("tensor 'x' size mismatch at index 0. expected 3, actual 4", True, False),
        ("self.steps == 6", False, True),
        ("len(items) == 6", True, True),
        (None, True, True),
    ],
)
def test_advice_on_compiling_fits_the_reason(judge, reason, pads, takes_a_tensor):
    cell = loop(lambda cell, n: n % 5 or cell.compile(3, 300, reason=reason))
    fix = judge(cell)["findings"][0]["fix"]
    assert ("Pad inputs" in fix, "tensor" in fix) == (pads, takes_a_tensor)


def test_a_slow_first_step_is_told_how_much_was_compiling(judge):
    summary = judge(loop(lambda cell, n: n or cell.compile(3, 5000)))
    assert ids(summary, "info") == ids(summary) == ["slow-first-step"]
    assert "Compiling took 5.00 s" in finding(summary, "slow-first-step")


def loading(wait_ms, workers, passes=1, persistent=False):
    cell = Cell("for epoch in range(6):\n    for x in loader:\n        update(x)")
    waits_ms = [wait_ms(n) for n in range(96 // passes)]
    for _ in cell.loop(1, passes):
        for n in cell.loop(2, len(waits_ms)):
            cell.fetch(2, waits_ms[n])
            cell.run(3, 10)
            cell.step()
    waits_ns = (round(ms * passes * MS) for ms in (sum(waits_ms), waits_ms[0]))
    cell.loaders = [Loader(1, workers, persistent, 2 * workers, passes, 96, *waits_ns)]
    return cell


@pytest.mark.parametrize(
    ("cell", "said", "unsaid"),
    [
        (loading(lambda n: 40, 0), "num_workers=2", "cannot keep up"),
        (loading(lambda n: 80 * (n % 2), 2), "Raise num_workers, up to 8", "persistent"),
        (loading(lambda n: 320 * (n % 8 == 0), 8), "8 workers cannot keep up", "num_workers"),
        (loading(lambda n: 500 * (n == 0), 1, passes=6), "persistent_workers=True", "keep up"),
    ],
    ids=["no workers", "few", "many", "restarts"],
)
def test_advice_on_data_fits_the_loader(judge, cell, said, unsaid):
    summary = judge(cell)
    assert first(summary)[:3] == ("input-bound", "warning", 2)
    assert ids(summary) == ["input-bound"]
    assert said in finding(summary, "input-bound")
    assert unsaid not in finding(summary, "input-bound")


def test_advice_on_a_costly_line_of_the_data_set_begins_with_that_line(judge):
    cell = Cell("for x in loader:\n    update(x)")
    getitem = function("Rows.__getitem__", "def __getitem__(self, n):\n    return parse(n)")
    for _ in cell.loop(1, 96):
        with cell.call(1, getitem):
            cell.fetch(2, 40, "python")
        cell.run(2, 10)
        cell.step()
    cell.loaders = [Loader(0, 0, False, 0, 1, 96, 96 * 40 * MS, 40 * MS)]
    assert judge(cell)["findings"][0]["fix"].startswith("That line is most of it")


def test_persistent_workers_that_start_slowly_are_not_input_bound(judge):
    cell = loading(lambda n: 900 * (n == 0), 2)
    cell.loaders = [structs.replace(cell.loaders[0], are_persistent=True, passes=6)]
    assert "input-bound" not in ids(judge(cell))


def test_workers_that_start_once_are_not_input_bound(judge):
    assert "input-bound" not in ids(judge(loading(lambda n: 900 * (n == 0), 2)))


@pytest.mark.parametrize(("ms", "severity"), [(2.9, "info"), (8, "warning")])
def test_collating_quick_batches_is_no_fault(judge, ms, severity):
    cell = Cell("for x in loader:\n    update(x)")
    for _ in cell.loop(1, 100):
        cell.fetch(1, ms, "python")
        cell.run(2, ms * 1.2)
        cell.step()
    cell.loaders = [Loader(0, 0, False, 0, 1, 100, round(100 * ms * MS), round(ms * MS))]
    assert ids(judge(cell), severity) == ["input-bound"]


def test_the_pace_leaves_out_batches_that_workers_made_during_a_pause(judge):
    cell = loading(lambda n: 3 + 296 * (n % 8 == 0 and not 0 < n < 24), 8)
    assert judge(cell)["cell"]["mean_step_us"] == pytest.approx(50_000, rel=0.02)


@pytest.mark.parametrize(("extra_ms", "expected"), [(0, []), (400, ["stalls"])])
def test_a_line_that_only_waits_for_the_steps_work_is_no_stall(judge, extra_ms, expected):
    """As in JAX, where a step returns at once unless it is recorded."""
    cell, queued_ms = Cell("for n in range(100):\n    step()\n    if n % 20 == 19: print(loss)"), 0
    for n in cell.loop(1, 100):
        cell.run(2, 10 if n < 7 else 0.1)
        queued_ms += 0 if n < 7 else 9.9
        if n % 20 == 19:
            cell.run(3, queued_ms + extra_ms, "idle")
            queued_ms = 0
        cell.step(by_a_statement=False)
    summary = judge(cell, steps=structs.replace(cell.ledger().steps, host_clock="awaited"))
    assert ids(summary) == expected
    assert not expected or saving_ms(summary) == 5 * extra_ms


def test_a_function_that_gets_batches_is_loading_data(judge):
    summary = judge(loop(lambda cell, n: cell.run(4, 20, "idle"), source="x, y = get_batch('a')"))
    assert first(summary)[:3] == ("input-bound", "warning", 4)


@pytest.mark.parametrize("line", ["x = get_batch()", "x = next(on_the_device)"])
@pytest.mark.parametrize("waiting_ms", [0, 40])
def test_a_fetch_is_a_wait_for_data_except_while_it_waits_for_the_device(
    tmp_path, line, waiting_ms
):
    cell = Cell(f"for n in range(60):\n    learn()\n    {line}")
    cell.kernel_ms = 4 + waiting_ms
    for n in cell.loop(1, 60):
        cell.run(2, 5)
        if n in cell.recorded:
            at_us, waiting_us = 1000 + cell.now_ns / 1000, waiting_ms * 1000
            cell.events += [
                span("cuda_runtime", "cudaStreamSynchronize", at_us, waiting_us),
                span("cuda_runtime", "cudaEventSynchronize", at_us + waiting_us, 9000, tid=2),
            ]
        with cell.doing(Activity.DATA if "next" in line else Activity.OTHER):
            cell.run(3, waiting_ms + 10, "python")
        cell.step(by_a_statement=False)
    profile = cell.profile(tmp_path)
    assert profile.history().data_us.tolist() == pytest.approx([10_000] * 60, rel=0.1)
    said_ms = float(re.search(r"Loading data (\d+) ms", repr(profile))[1])
    assert said_ms == pytest.approx(600, rel=0.02)


def keeping(size, first_step=0):
    def act(cell, n):
        cell.run(4, 0.5)
        cell.run(5, 1)
        if n >= first_step:
            cell.run(6, 0.1)
        cell.process_bytes = 2**29 + round(size(n - first_step) * MIB) * (n >= first_step)

    source = "losses.append(loss.item())\n    sums[n % 2] = x\n    seen.append(outputs)"
    return loop(act, source=source)


@pytest.mark.parametrize("first_step", [0, 40, 70])
def test_a_leak_is_found_with_the_line_that_keeps_it(judge, first_step):
    summary = judge(keeping(lambda n: 4 * (n + 1), first_step))
    assert first(summary)[:3] == ("memory-growth", "warning", 6)
    text = finding(summary, "memory-growth")
    assert "4.00 MiB more in the process" in text
    assert f"at step {max(first_step - 1, 7)} " in text


@pytest.mark.parametrize("phase", range(7))
@pytest.mark.parametrize("first_step", [40, 65])
def test_a_leak_is_found_in_steps_that_are_quicker_than_the_readings(judge, first_step, phase):
    cell = keeping(lambda n: 4 * (n + 1), first_step)
    log, rows = cell.ledger().steps, []
    for row in log.rows:
        if rows and row.number % 7 != phase:
            row = structs.replace(row, process_bytes=rows[-1].process_bytes, is_memory_new=False)
        rows.append(row)
    summary = judge(cell, steps=structs.replace(log, rows=rows))
    assert first(summary)[:3] == ("memory-growth", "warning", 6)
    rise = re.search(r"([\d.]+) MiB more in the process", finding(summary, "memory-growth"))
    assert float(rise[1]) == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize(
    "size",
    [
        lambda n: 4 * min(n, 50),
        lambda n: 4 * (n % 34),
        lambda n: 400 * (n > 90),
        lambda n: 100 * (n + 1) ** 0.2,
        lambda n: 0.1 * n,
    ],
    ids=["a buffer fills", "freed each epoch", "once", "warming up", "a trifle"],
)
def test_what_is_no_leak(judge, size):
    assert ids(judge(keeping(size))) == []


def test_the_largest_cause_comes_first(judge):
    assert ids(judge(training())) == ["stalls", "memory-growth"]
