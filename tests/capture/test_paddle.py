"""Recording with the real Paddle, which this process does not import."""

import pytest
from paddle_cells import PADDLE
from support import Kernel, finding, ids, need_packages, numbers

pytestmark = pytest.mark.libraries

WINDOW = [2, 3, 4, 5, 6]


@pytest.fixture(scope="module")
def paddle_kernel(tmp_path_factory):
    need_packages("paddle")
    with Kernel(tmp_path_factory.mktemp("paddle"), prelude=PADDLE) as kernel:
        yield kernel


@pytest.fixture
def kernel(paddle_kernel):
    paddle_kernel.run("fresh()")
    return paddle_kernel


def test_nothing_is_changed_or_left_behind(kernel):
    outcome = "[model.fc1.weight.tolist(), paddle.rand([2]).tolist()]"
    kernel.run("train(12); before = patchable()")
    plain = kernel.value(outcome)
    kernel.run("fresh()")
    reply = kernel.run("%%profile --quiet\ntrain(12)")
    assert (reply.stdout, reply.stderr) == ("", "")
    assert kernel.value(outcome) == plain
    assert kernel.value("patchable() == before")
    assert not kernel.value("paddle.profiler.utils.in_profiler_mode()")
    assert not (kernel.folder / "profiler_log").exists()
    assert not kernel.value("'torch' in sys.modules")


CELLS = {
    "training loop": (
        "optimizer",
        "for n in range(12):\n    model(batch(n)).sum().backward()\n    opt.step(); opt.clear_grad()",
    ),
    "a function defined elsewhere": ("optimizer", "train(12)"),
    "an optimizer defined in the cell": (
        "optimizer",
        """
        class Twice(paddle.optimizer.SGD):
            def step(self):
                super().step(); super().step()
        opt = Twice(parameters=model.parameters())
        train(12)
        """,
    ),
    "a gradient scaler": (
        "optimizer",
        """
        scaler = paddle.amp.GradScaler()
        for n in range(12):
            scaler.scale(model(batch(n)).sum()).backward()
            scaler.step(opt); scaler.update(); opt.clear_grad()
        """,
    ),
    "a loop over optimizers": (
        "optimizer",
        """
        opts = [opt, paddle.optimizer.SGD(parameters=model.fc2.parameters())]
        for n in range(12):
            model(batch(n)).sum().backward()
            for i in range(2): opts[i].step()
        """,
    ),
    "inference": ("loop", "for n in range(12):\n    model(batch(n))"),
    "bare tensor work": ("loop", "for n in range(12):\n    batch(n).sum()"),
    "inference in a function": ("forward", "infer(12)"),
    "marked steps": ("manual", "for n in range(12):\n    train_step(n)\n    profmagic.step()"),
}


@pytest.mark.parametrize(("signal", "cell"), CELLS.values(), ids=CELLS)
def test_steps_are_found(kernel, signal, cell):
    summary = kernel.profile(cell)
    assert (summary["source"], summary["step_signal"]) == ("paddle", signal)
    assert numbers(summary) == kernel.value("iterations(p)") == WINDOW


def test_a_training_cell_shows_every_part_and_reloads(kernel):
    summary = kernel.profile(
        """
        for x, y in paddle.io.DataLoader(Samples(), batch_size=4):
            with RecordEvent('say "损失"\\n'):
                loss = (model(x) - y).square().mean()
            loss.backward()
            opt.step()
            opt.clear_grad()
        """
    )
    assert summary["devices"] == ["cpu"]
    assert "no-shapes" in ids(summary) and "unrecorded-work" not in ids(summary)
    phases = ["Gradient Backward", "Optimization Step", "_DataLoaderIterSingleProcess"]
    for name in [*phases, 'say "损失"\n']:
        assert kernel.value(f"calls(p, {name!r})") == 5, name
    paths = ["model", "model.fc1", "model.middle", "model.middle.0", "model.middle.1", "model.fc2"]
    assert kernel.value("p.modules()[['module', 'calls']].values.tolist()") == [
        [path, 5] for path in paths
    ]
    assert kernel.value("bool(p.modules().backward_us.isna().all())")
    assert kernel.value("p.lines().query('total_us > 0').line.tolist()") == [1, 2, 3, 4, 5, 6]
    assert kernel.value("bool((p.steps().data_us > 0).all())")
    assert summary["peak_memory_bytes"]["cpu"] > 0
    kernel.run("again = profmagic.load(p.path)")
    assert kernel.value("again.summary()") == summary
    for table in ("events", "operators", "modules", "lines", "memory", "steps"):
        assert kernel.value(f"again.{table}().equals(p.{table}())"), table
    # The vendor's file stands on its own.
    kernel.run("alone = profmagic.load(next(p.path.glob('*.paddle_trace.json.gz')))")
    assert numbers(kernel.value("alone.summary()")) == WINDOW
    assert "Net.Linear" in kernel.value("alone.modules().module.tolist()")


def test_memory_is_split_by_purpose(kernel):
    kernel.profile("train(9)")
    size = (7 * 6 + 6 + 6 + 1) * 4
    # Adam has two moments for each parameter, and two numbers for each of the four tensors.
    assert kernel.value("p._report.trace.holdings.held_bytes[-1, :3].tolist()") == [
        size,
        size,
        2 * size + 32,
    ]


def test_fit_is_stopped_after_its_steps(kernel):
    kernel.run("fitter = paddle.Model(model); fitter.prepare(opt, nn.MSELoss()); ended = False")
    cell = "fitter.fit(Samples(), batch_size=2, epochs=9, verbose=0)\nended = True"
    summary = kernel.profile(cell, "--steps 3:6 --stop")
    assert (summary["step_signal"], numbers(summary)) == ("optimizer", [3, 4, 5])
    assert summary["status"] == "complete" and not kernel.value("ended")
    assert kernel.value("calls(p, 'Gradient Backward')") == 3


def test_windows_open_and_close_inside_ranges(kernel):
    cell = """
        with profmagic.label("全部"), RecordEvent("outer"):
            for n in range(12):
                with profmagic.label("a \\\\ step"), RecordEvent("inner"):
                    train_step(n)
                    profmagic.step()
        """
    summary = kernel.profile(cell, "--wait 3 --warmup 1 --active 2 --repeat 2")
    assert numbers(summary) == kernel.value("iterations(p)") == [4, 5, 10, 11]


def test_ranges_that_cross_do_not_lose_the_trace(kernel):
    cell = """
        first, second = RecordEvent("first"), RecordEvent("second")
        first.begin(); batch(0); second.begin(); batch(1); first.end(); batch(2); second.end()
        moved = RecordEvent("moved")
        moved.begin()
        thread = threading.Thread(target=moved.end)
        thread.start(); thread.join()
        """
    kernel.profile(cell)
    assert kernel.value("[iterations(p), calls(p, 'first')]") == [[0, 1, 2], 1]


def test_other_threads_are_recorded_and_stacks_are_not(kernel):
    cell = "thread = threading.Thread(target=infer, args=[50])\nthread.start(); thread.join()"
    summary = kernel.profile(cell, "--stack")
    assert kernel.value("calls(p, 'matmul dygraph')") == 100
    assert "unrecorded-work" not in ids(summary) and "no-stacks" in ids(summary)


def test_a_forked_child_does_not_go_on_recording(kernel):
    kernel.run(
        """
        import multiprocessing, psutil
        def grow(grown):
            x, before = paddle.ones([1]), psutil.Process().memory_info().rss
            for _ in range(50_000):
                x = x + 1
            grown.value = psutil.Process().memory_info().rss - before
        forking = multiprocessing.get_context("fork")
        grown = forking.Value("d", float("inf"))
        """
    )
    kernel.profile(
        "child = forking.Process(target=grow, args=[grown]); child.start(); child.join()"
    )
    assert kernel.value("grown.value") < 4e6


def test_short_and_idle_cells_say_why(kernel):
    summary = kernel.profile("train(2)")
    assert numbers(summary) == [0, 1] and "short-run" in ids(summary)
    assert "no-operators" in ids(kernel.profile("1 + 1"))


@pytest.mark.parametrize(
    ("failure", "status"), [("ValueError", "error"), ("KeyboardInterrupt", "interrupted")]
)
def test_a_failure_inside_a_layer_keeps_the_steps_so_far(kernel, failure, status):
    kernel.run(
        f"""
        def fail(layer, inputs):
            if inputs[0].shape[0] == 105:
                raise {failure}
        model.fc2.register_forward_pre_hook(fail)
        before = patchable()
        """
    )
    reply = kernel.attempt("%%profile --quiet\ntrain(12)")
    assert reply.error == failure and "signals.py" not in reply.traceback
    summary = kernel.value("profmagic.last().summary()")
    assert (summary["status"], numbers(summary)) == (status, [2, 3, 4])
    assert kernel.value("patchable() == before")


def test_the_budget_ends_a_recording_inside_a_layer(kernel):
    kernel.run(
        """
        class Long(nn.Layer):
            def forward(self, x):
                for _ in range(100_000):
                    x = x + 1
                return x
        """
    )
    summary = kernel.profile("x = Long()(paddle.zeros([1]))", "--budget 30")
    assert "budget-reached" in ids(summary) and 0 < summary["operator_count"] < 100_000
    assert kernel.value("x.item()") == 100_000


def test_a_loader_with_workers(kernel):
    summary = kernel.profile(
        """
        for x, y in paddle.io.DataLoader(Samples(), batch_size=4, num_workers=1):
            model(x).sum().backward(); opt.step()
        """
    )
    assert numbers(summary) == WINDOW
    assert kernel.value("calls(p, '_DataLoaderIterMultiProcess')") == 5


def test_a_window_opens_while_another_thread_fetches(kernel):
    kernel.run(
        """
        released, fetched = threading.Event(), []
        class Slow(Samples):
            def __getitem__(self, index):
                released.wait()
                return super().__getitem__(index)
        loader = iter(paddle.io.DataLoader(Slow()))
        thread = threading.Thread(target=lambda: fetched.append(next(loader)))
        thread.start(); time.sleep(0.1)
        """
    )
    kernel.profile("released.set(); thread.join(); batch(0)")
    assert kernel.value("len(fetched)") == 1


@pytest.mark.parametrize("full_graph", [False, True])
def test_a_model_made_static_gives_the_same_results(kernel, full_graph):
    prepare = f"fresh(); model = paddle.jit.to_static(model, full_graph={full_graph})"
    cell = "for n in range(9):\n    model(batch(0)).sum().backward(); opt.step(); opt.clear_grad()"
    kernel.run(f"{prepare}\n{cell}")
    plain = kernel.value("model.fc1.weight.tolist()")
    kernel.run(prepare)
    kernel.run(f"%%profile --quiet -o p\n{cell}")
    assert kernel.value("model.fc1.weight.tolist()") == plain
    assert numbers(kernel.value("p.summary()")) == WINDOW
    assert kernel.value("p.modules().calls.tolist()") == [5]


def test_a_stopped_profiler_of_the_users_works_afterwards(kernel):
    kernel.run("with own_profiler() as own:\n    train(1)")
    for _ in range(2):
        summary = kernel.profile("train(9)")
        assert numbers(summary) == WINDOW and "other-profiler" not in ids(summary)
        assert kernel.value("calls(p, 'Optimization Step')") == 5
    assert kernel.value("holds_a_matmul(own)")
    kernel.run("with own:\n    batch(0)")
    assert not kernel.value("holds_a_matmul(own)")
    kernel.run("del own")


def test_a_running_profiler_is_left_alone(kernel):
    kernel.run("own = own_profiler(); own.start()")
    summary = kernel.profile("train(9)")
    kernel.run("own.stop()")
    assert "never stopped" in finding(summary, "other-profiler")
    assert kernel.value("holds_a_matmul(own)")
    kernel.run("del own")


def test_a_profiler_started_in_the_cell_takes_over(kernel):
    summary = kernel.profile("batch(0)\nwith own_profiler() as own:\n    train(3)")
    assert "of its own" in finding(summary, "other-profiler")
    assert kernel.value("[iterations(p), holds_a_matmul(own)]") == [[0], True]
    kernel.run("del own")


def test_a_profiler_made_in_the_cell_can_start_later(kernel):
    assert numbers(kernel.profile("own = own_profiler()\ntrain(9)")) == WINDOW
    kernel.run("with own:\n    train(1)")
    assert kernel.value("holds_a_matmul(own)")
    kernel.run("del own")


def test_an_absent_device_is_refused(kernel):
    if kernel.value("paddle.device.is_compiled_with_xpu()"):
        pytest.skip("this build of Paddle may have that device")
    reply = kernel.attempt("%%profile --backend paddle --device xpu\nran = True")
    assert "finds no such device" in reply.stderr + reply.traceback
    assert not kernel.value("'ran' in globals()")
