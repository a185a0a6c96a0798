"""Each known way to crash a kernel with torch's profiler, in a kernel of its own."""

import random
import sys
import time

import pytest
from support import calls, finding, ids, numbers

from profmagic._capture.backends.choice import stacks_crash

WINDOW = [2, 3, 4, 5, 6]


@pytest.fixture
def kernel(own_kernel):
    yield own_kernel
    # Writes to freed memory tend to strike later.
    own_kernel.run("import gc; gc.collect(); fresh()")
    assert numbers(own_kernel.profile("train(9)")) == WINDOW


def profile_noisily(kernel, cell, options=""):
    """The user's own profiler may print its log."""
    kernel.run(f"%%profile -o p --quiet {options}\n{cell}")
    return kernel.value("p.summary()")


def test_the_users_own_profiler(kernel):
    kernel.run("""
        def theirs(make):
            with make() as prof:
                work(50)
            prof.export_chrome_trace("theirs.json")
            seen.append(sum(each.count for each in prof.key_averages() if each.key == "aten::mm"))
        def on_a_thread(make):
            thread = threading.Thread(target=theirs, args=(make,)); thread.start(); thread.join()
    """)
    for call in (
        "theirs(torch.profiler.profile)",
        "theirs(torch.autograd.profiler.profile)",
        "on_a_thread(torch.profiler.profile)",
    ):
        for when in (0, 1, 4):
            cell = f"seen = []\nfor n in range(9):\n    work(n)\n    if n == {when}: {call}"
            summary = profile_noisily(kernel, cell)
            assert kernel.value("seen") == [1]
            assert "other-profiler" in ids(summary)
            assert summary["operator_count"] > 0
    assert numbers(summary) == [2, 3]


def test_a_profiler_left_by_an_earlier_cell(kernel):
    schedule = "schedule=torch.profiler.schedule(wait=0, warmup=1, active=1)"
    for arguments in ("", schedule):
        kernel.run(f"theirs = torch.profiler.profile({arguments}); theirs.start()")
        assert "other-profiler" in ids(kernel.profile("train(9); ran = True"))
        kernel.run(
            "assert ran; theirs.step(); work(0); theirs.stop(); theirs.export_chrome_trace('t.json')"
        )
        assert kernel.value("'aten::mm' in open('t.json').read()")


def test_code_that_switches_off_any_running_profiler(kernel):
    summary = kernel.profile("""
        work(0)
        if torch.autograd._profiler_enabled():
            torch.autograd._disable_profiler()
    """)
    assert (ids(summary), kernel.value("iterations(p)")) == (["other-profiler"], [0])


@pytest.mark.skipif(stacks_crash(), reason="--stack is refused on this torch and Python")
def test_stacks_of_modules_are_recorded(kernel):
    kernel.profile("train(9)", "--stack")
    assert calls(kernel, "nn.Module: Linear") == 10


def test_stacks_are_refused_where_they_would_crash(kernel):
    kernel.profile("from unittest import mock")  # Nothing may be imported under a false version.
    reply = kernel.attempt("""
        with mock.patch("importlib.metadata.version", return_value="2.7.1"):
            with mock.patch("sys.version_info", (3, 13, 0)):
                get_ipython().run_cell_magic("profile", "--stack", "ran = True")
    """)
    assert "torch before 2.8 cannot trace Python 3.13" in reply.stderr
    assert kernel.value("'ran' not in globals()")


def test_our_own_nested(kernel):
    summary = kernel.profile("""
        for n in range(9):
            with profmagic.profile() as inner:
                work(n)
            %profile --quiet work(n)
    """)
    assert numbers(summary) == kernel.value("iterations(p)") == WINDOW
    assert ids(kernel.value("inner.result.summary()")) == ["other-profiler"]


def test_ranges_that_span_the_windows_edges(kernel):
    for _ in range(5):
        summary = kernel.profile(
            """
            with torch.profiler.record_function("all"), profmagic.label("ours"):
                for epoch in range(8):
                    with torch.profiler.record_function("epoch"):
                        for n in range(5):
                            train_step(epoch * 5 + n)
            """,
            "--wait 1 --warmup 0 --active 2 --repeat 0",
        )
        assert numbers(summary) == [n for n in range(40) if n % 3]
        assert kernel.value("iterations(p)") == numbers(summary)


def test_steps_inside_a_native_range(kernel):
    summary = kernel.profile(
        """
        class Steps(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                for n in range(40):
                    work(n); profmagic.step()
                return x
        Steps.apply(torch.ones(1))
        """,
        "--repeat 4",
    )
    # No second recording may start while the function's range from the first is open.
    assert numbers(summary) == WINDOW


def test_optimizer_steps_inside_backward(kernel):
    summary = kernel.profile("""
        for parameter in model.parameters():
            own = torch.optim.SGD([parameter], lr=0.01)
            parameter.register_post_accumulate_grad_hook(lambda _, own=own: (own.step(), profmagic.step()) and None)
        for n in range(20):
            model(batch(n)).sum().backward()
    """)
    assert numbers(summary) == kernel.value("iterations(p)") == WINDOW


def test_without_torchs_private_helpers(kernel):
    kernel.run("""
        del torch._C._current_graph_task_id, torch._C._autograd._record_function_with_args_enter
        vars(torch._C._autograd).pop("_is_kineto_stopped", None)
        vars(torch._C._autograd).pop("_enable_profiler_legacy", None)
        model[0].weight.register_post_accumulate_grad_hook(lambda _: profmagic.step())
    """)
    summary = kernel.profile("train(20)", "--repeat 2")
    assert summary["step_signal"] == "optimizer"
    assert kernel.value("iterations(p)") == [*WINDOW, 9, 10, 11, 12, 13]


def test_a_profiler_started_inside_backward_is_refused(kernel):
    reply = kernel.attempt("""
        %%profile --quiet
        x = torch.ones(1, requires_grad=True)
        x.register_hook(lambda _: torch.profiler.profile().start())
        x.sum().backward()
    """)
    assert "second profiler cannot start" in reply.traceback


def test_steps_on_another_thread(kernel):
    summary = kernel.profile("""
        def elsewhere():
            for n in range(30):
                train_step(n); profmagic.step()
        thread = threading.Thread(target=elsewhere); thread.start(); thread.join()
    """)
    assert {"unrecorded-work", "no-operators"} <= set(ids(summary))


@pytest.mark.slow
def test_an_interrupt_at_any_moment(kernel):
    kernel.run("%profile train(9)")
    chance = random.Random(0)
    for _ in range(25):
        kernel.run("p = None")
        request = kernel.send("""
            %%profile -o p --repeat 2
            print("go", flush=True)
            for n in range(16):
                opt = torch.optim.SGD(model.parameters(), lr=0.1)
                for _ in range(20):
                    train_step(n)
            time.sleep(20)
        """)
        kernel.collect(request, until="go")
        time.sleep(chance.uniform(0, 0.6))
        kernel.interrupt()
        assert kernel.collect(request).error == "KeyboardInterrupt"
        summary = kernel.value("profmagic.load(p.path).summary()")
        assert summary["status"] == "interrupted"
        assert not {"recording-failed", "other-profiler"} & set(ids(summary))
        assert not kernel.value("torch.autograd._profiler_enabled()")


def test_an_interrupt_while_saving_keeps_the_run(kernel):
    kernel.run("""
        import shutil, signal
        copyfile = shutil.copyfile
        def interrupted(*paths):
            signal.raise_signal(signal.SIGINT)
            return copyfile(*paths)
        shutil.copyfile = interrupted
    """)
    reply = kernel.attempt("%%profile -o p\nwork(0)")
    kernel.run("shutil.copyfile = copyfile")
    assert reply.error == "KeyboardInterrupt"
    assert "text/html" in reply.displays[-1]
    assert kernel.value("iterations(profmagic.load(p.path))") == [0]


@pytest.mark.slow
def test_200_profiles_keep_memory_level(kernel):
    kernel.run("""
        import psutil
        sizes = []
        for _ in range(200):
            get_ipython().run_cell_magic("profile", "--quiet -o p", "for n in range(8): work(n)")
            sizes.append(psutil.Process().memory_info().rss)
    """)
    assert kernel.value("sizes[-1] - sizes[20]") < 20e6


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak size as Linux gives it")
@pytest.mark.slow
def test_five_million_operators_stay_within_the_budget(kernel):
    summary = kernel.profile("""
        def many(x):
            for _ in range(5_000_000):
                x.add_(1)
            return x
        total = many(torch.zeros(1)).item()
    """)
    assert kernel.value("total") == 5_000_000
    assert "budget-reached" in ids(summary)
    assert summary["operator_count"] > 100_000
    assert kernel.value("__import__('resource').getrusage(0).ru_maxrss") * 1024 < 3e9


def test_the_users_tensors_do_not_count_against_the_budget(kernel):
    summary = kernel.profile(
        """
        big = torch.ones(100_000_000)
        small = [torch.ones(100_000) for _ in range(1000)]
        text = [str(n) for n in range(2_000_000)]
        work(0)
        """,
        "--budget 100",
    )
    assert "budget-reached" not in ids(summary)
    assert kernel.value("iterations(p)") == [0]
    assert kernel.value("int(p.operators().set_index('name').calls['aten::ones'])") == 1003
    assert summary["peak_memory_bytes"]["cpu"] == pytest.approx(8e8, rel=0.001)


def test_a_costly_start_does_not_cost_the_window(kernel):
    summary = kernel.profile("[torch.ones(1) for _ in range(200_000)]\ntrain(9)", "--budget 100")
    assert numbers(summary) == WINDOW
    assert "budget-reached" not in ids(summary)


def test_repeating_ends_with_the_budget(kernel):
    cell = "for n in range(400):\n    [work(n) for _ in range(40)]"
    summary = kernel.profile(cell, "--repeat 0 --budget 40")
    assert 5 <= len(summary["steps"]) < 200
    assert "40 MB" in finding(summary, "budget-reached")


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_forked_workers_do_not_keep_recording(kernel):
    summary = kernel.profile("""
        import psutil, warnings
        class Data(torch.utils.data.Dataset):
            def __len__(self): return 9
            def __getitem__(self, n):
                for _ in range(40_000):
                    torch.ones(1)
                return psutil.Process().memory_info().rss, torch.autograd._profiler_enabled()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            seen = []
            for size, live in torch.utils.data.DataLoader(Data(), num_workers=1, multiprocessing_context="fork"):
                seen.append((int(size), bool(live))); work(0)
    """)
    sizes, live = zip(*kernel.value("seen"), strict=True)
    assert not any(live)
    assert sizes[-1] - sizes[2] < 8e6
    assert "unrecorded-work" in ids(summary)


def test_a_step_too_large_for_the_budget_is_not_called_too_few_steps(kernel):
    summary = kernel.profile(
        """
        for epoch in range(5):
            for n in range(700):
                model(batch(0)).sum().backward()
            opt.step()
        """,
        "--budget 60",
    )
    assert (summary["step_signal"], numbers(summary)) == ("loop", WINDOW)
    assert "too large for the memory budget" in finding(summary, "budget-reached")
    assert "short-run" not in ids(summary)
    # They are turns of the inner loop, and none of the cell's 5 steps.
    assert "steps 2–6 (a step is one iteration" in kernel.value("repr(p)")
