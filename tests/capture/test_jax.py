"""Recording JAX, with its real CPU wheel in real kernels."""

import pytest
from support import Kernel, finding, ids, need_packages, numbers

pytestmark = pytest.mark.libraries

ON_THE_CPU = {"JAX_PLATFORMS": "cpu", "PJRT_DEVICE": "CPU", "TPU_SKIP_MDS_QUERY": "1"}
WINDOW = [2, 3, 4, 5, 6]

# As in support.PRELUDE, `n` goes into a shape, so that a trace shows which iterations it holds.
HELPERS = """
import re, sys, threading, time
import jax, jax.numpy as jnp, numpy as np
import profmagic

product = jax.jit(lambda x, w: x @ w)
w = jnp.ones((256, 256))
batches = [jax.device_put(np.ones((100 + n, 256), "f")) for n in range(10)]
for each in batches:
    product(each, w).block_until_ready()

def work(n):
    return product(batches[n], w)

def held(profile):
    found = profile.events().query("kind == 'operator'").dropna(subset="shapes")
    rows = [(step, re.match(r"\\[\\[(1\\d\\d), 256", shapes)) for step, shapes in zip(found.step, found.shapes)]
    return sorted({(int(step), int(match[1]) - 100) for step, match in rows if match})

def named(profile, kind):
    return sorted(set(profile.events().query("kind == @kind").name))

def traces_of_us():
    from jax._src.lib import _profiler
    from jax._src import xla_bridge
    from profmagic._capture.backends.jax import calls
    patches = (_profiler.ProfilerSession, xla_bridge.backends, xla_bridge.get_backend)
    return [repr(each) for each in (
        *(each for each in patches if "profmagic" in getattr(each, "__globals__", {}).get("__name__", "")),
        calls._present_hook(), threading.getprofile(), sys.getprofile(), _profiler.TraceMe.is_enabled(),
    ) if each]
"""


def start(folder, prelude):
    need_packages("jax", "google.protobuf")
    return Kernel(folder, prelude=prelude, **ON_THE_CPU)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with start(tmp_path_factory.mktemp("jax"), HELPERS) as kernel:
        yield kernel


@pytest.fixture
def kernel(shared):
    yield shared
    assert shared.value("traces_of_us()") == []


def own_steps(steps):
    return [[n, n] for n in steps]


def test_steps_hold_their_work_though_nothing_waits_or_keeps_a_result(kernel):
    summary = kernel.profile("for n in range(10):\n    work(n)")
    assert kernel.value("held(p)") == own_steps(WINDOW)
    assert (summary["source"], summary["devices"]) == ("xla", ["cpu"])
    assert summary["operator_count"] == 5
    assert not ids(summary, "warning", "error")
    assert "overlap" in finding(summary, "steps-awaited")
    assert kernel.value("p.operators(by_shape=True).flops.min().item()") == 2 * 102 * 256 * 256
    stored = kernel.value("__import__('json').loads((p.path / 'run.json').read_text())")
    assert [each["name"] for each in stored["files"]] == ["window-0.xplane.pb"]
    assert [each.name for each in kernel.folder.iterdir()] == ["profmagic-runs"]


def test_steps_that_run_ahead_of_their_work_are_not_timed_by_the_host(kernel):
    kernel.run("big = jnp.ones((700, 700)) / 700; product(big, big).block_until_ready()")
    summary = kernel.profile("""
        x = big
        for n in range(25):
            x = product(x, big)
    """)
    assert summary["cell"]["steps"] == 25
    assert (
        summary["cell"]["mean_step_us"] > min(each["duration_us"] for each in summary["steps"]) / 3
    )
    stored = kernel.value("__import__('json').loads((p.path / 'run.json').read_text())")
    assert stored["unrecorded_steps_us"] == []


@pytest.mark.parametrize(
    ("line", "id"), [("b = get_batch()", "input-bound"), ("metric()", "python-bound")]
)
def test_host_work_beside_the_operators_saves_only_what_they_leave(kernel, line, id):
    kernel.run("""
        large = jnp.ones((1000, 1000))
        product(large, large).block_until_ready()
        def get_batch():
            time.sleep(0.15)
        def metric():
            return sum(range(8_000_000))
    """)
    kernel.profile(f"for n in range(14):\n    y = product(large, large)\n    {line}")
    summary = kernel.value("p.summary()")
    computing_us = kernel.value("p.steps().compute_us.mean()")
    assert summary["findings"][0]["id"] == id
    assert 0 < summary["findings"][0]["saving_us"] < summary["cell"]["mean_step_us"] - 1000
    assert kernel.value("p.what_if(data=0, host=0)") >= max(0.99 * computing_us, 1000)


@pytest.mark.parametrize("options", ["", "--warmup 12"])
def test_a_line_that_waits_for_the_operators_is_no_work_of_the_host(kernel, options):
    kernel.run(
        "large = jnp.ones((1000, 1000)); total = jax.jit(lambda x: (x @ x).sum()); total(large)"
    )
    kernel.profile("for n in range(40):\n    y = total(large)\n    y.item()", options)
    assert "python-bound" not in ids(kernel.value("p.summary()"))
    assert kernel.value("p.what_if(matmul=0, reduction=0, other=0) / p.what_if()") < 0.5


def test_a_reloaded_run_equals_the_live_one(kernel):
    summary = kernel.profile("for n in range(10):\n    work(n)", "--repeat 2 --active 2")
    assert kernel.value("profmagic.load(p.path).summary()") == summary
    for table in ("events", "lines", "steps", "operators"):
        assert kernel.value(f"profmagic.load(p.path).{table}().equals(p.{table}())")


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ("--steps 7:9", [7, 8]),
        ("--skip-first 1 --wait 0 --warmup 0 --active 2", [1, 2]),
        ("--wait 2 --warmup 1 --active 1 --repeat 0", [3, 7]),
    ],
)
def test_schedules(kernel, options, steps):
    kernel.profile("for n in range(10):\n    work(n)", options)
    assert kernel.value("held(p)") == own_steps(steps)


def test_batches_are_the_steps_and_not_epochs(kernel):
    cell = (
        "for epoch in range(2):\n    for n in range(5 * epoch, 5 * epoch + 5):\n        work(n) + 1"
    )
    kernel.run("for n in range(10): work(n) + 1")
    kernel.profile(cell)
    assert kernel.value("held(p)") == own_steps(WINDOW)


def test_a_loop_inside_a_function_is_told_how_to_get_steps(kernel):
    cell = "def fit():\n    for n in range(12):\n        work(0); time.sleep(0.02){}\nfit()"
    text = finding(kernel.profile(cell.format("")), "no-steps")
    assert all(each in text for each in ("line 2, in fit", "12 times", "profmagic.step()"))
    assert "no-steps" not in ids(kernel.profile(cell.format(""), "--step-on cell"))
    summary = kernel.profile(cell.format("; profmagic.step()"))
    assert (summary["cell"]["steps"], "no-steps" in ids(summary)) == (12, False)


def test_stop(kernel):
    summary = kernel.profile("for n in range(10):\n    work(n)", "--stop")
    assert (numbers(summary), summary["status"], kernel.value("n")) == (WINDOW, "complete", 6)


def test_a_cell_without_steps_is_recorded_to_the_end_of_its_work(kernel):
    summary = kernel.profile("a = work(1)\nwork(2);")
    assert (summary["step_signal"], kernel.value("held(p)")) == ("cell", [[0, 1], [0, 2]])


def test_the_wait_is_in_the_step_and_in_no_line(kernel):
    kernel.run("big = jnp.ones((900, 900)); product(big, big).block_until_ready();")
    summary = kernel.profile("for n in range(8):\n    y = product(big, big)\n    profmagic.step()")
    assert (summary["step_signal"], numbers(summary)) == ("manual", WINDOW)
    waits = "p.events().query('name.str.startswith(\"Waiting for the step\")').duration_us"
    waited_us = kernel.value(f"{waits}.sum()")
    assert kernel.value("p.lines().query('line == 3').total_us.sum()") < waited_us / 2
    assert waited_us < kernel.value("p.steps().duration_us.sum()")


def test_live_arrays_are_waited_for_if_jax_refuses_the_empty_program(kernel):
    kernel.run("""
        from profmagic._capture.backends.jax import devices
        program, devices._EMPTY_PROGRAM = devices._EMPTY_PROGRAM, None
        gone = jnp.ones(3); gone.delete()
    """)
    try:
        kernel.profile("for n in range(10):\n    y = work(n)")
    finally:
        kernel.run("devices._EMPTY_PROGRAM = program")
    assert kernel.value("held(p)") == own_steps(WINDOW)


def test_compiling_is_flagged_only_inside_the_window(kernel):
    cell = "f = jax.jit(lambda x: x @ x.T)\nfor n in range(8):\n    f(batches[{}])"
    assert "compile-in-window" not in ids(kernel.profile(cell.format(0)))
    assert "compile-in-window" in ids(kernel.profile(cell.format("n >= 4")), "warning")
    assert kernel.value("p.steps().query('compile_us > 0').step.tolist()") == [4]


def test_results_and_random_numbers_are_unchanged_with_donation(kernel):
    kernel.run(
        "move = jax.jit(lambda x, key: x + jax.random.normal(key, x.shape), donate_argnums=0)"
    )
    cell = """
key, x = jax.random.key(0), jnp.zeros(4)
for n in range(9):
    key, part = jax.random.split(key)
    old, x = x, move(x, part)
"""
    kernel.run(cell)
    plain = kernel.value("x.tolist()")
    assert numbers(kernel.profile(cell)) == WINDOW
    assert kernel.value("[x.tolist(), old.is_deleted()]") == [plain, True]


def test_labels(kernel):
    names = ["", " x ", "a:b", "a#b=c#", "naïve 数据", "plain"]
    kernel.profile(f"""
        with profmagic.label("around"):
            for n in range(10):
                for name in {names}:
                    with profmagic.label(name):
                        pass
                work(n)
    """)
    labels = [each for each in kernel.value("named(p, 'label')") if "Pjit" not in each]
    assert labels == sorted([*names, "around"])


def test_shapes_and_stacks_are_options(kernel):
    summary = kernel.profile("work(0);", "--no-shapes")
    assert "no-shapes" in ids(summary)
    assert kernel.value("[held(p), named(p, 'python')]") == [[], []]
    kernel.profile("work(0);", "--stack")
    assert any(name.endswith(" work") for name in kernel.value("named(p, 'python')"))


def test_a_step_marked_while_tracing_or_in_a_callback_is_none(kernel):
    summary = kernel.profile("""
        @jax.jit
        def marking(x):
            profmagic.step()
            jax.debug.callback(profmagic.step)
            return x + 1
        for n in range(8):
            marking(1.0)
            work(n)
    """)
    assert (summary["step_signal"], kernel.value("held(p)")) == ("loop", own_steps(WINDOW))


def test_a_failed_computation_is_raised_by_the_programs_own_call(kernel):
    kernel.run("""
        import logging; logging.getLogger("jax._src.callback").disabled = True
        def check(n, x):
            assert n != 4, "the fourth is bad"
            return x
        checked = jax.jit(lambda n, x: jax.pure_callback(check, x, n, x @ x))
    """)
    cell = "for n in range(8):\n    y = checked(n, w)\n    y.block_until_ready()"
    reply = kernel.attempt(f"%%profile -o p --quiet\n{cell}")
    assert "the fourth is bad" in reply.traceback and "_capture" not in reply.traceback
    summary = kernel.value("p.summary()")
    assert (summary["status"], numbers(summary)) == ("error", [2, 3])
    kernel.attempt("jax.effects_barrier()")


def test_an_interrupt_keeps_the_steps_before_it(kernel):
    request = kernel.send("""
        %%profile -o p --quiet
        for n in range(10):
            work(n)
            if n == 5:
                print("now", flush=True); time.sleep(60)
    """)
    kernel.collect(request, until="now")
    kernel.interrupt()
    assert kernel.collect(request).error == "KeyboardInterrupt"
    assert kernel.value("[p.summary()['status'], held(p)]") == ["interrupted", own_steps([2, 3, 4])]


def test_an_interrupt_during_our_wait_hides_how_we_wait(kernel):
    kernel.run("""
        import os, signal
        timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
        spin = jax.jit(lambda x, n: jax.lax.fori_loop(0, n, lambda _, x: jnp.tanh(x @ x), x))
        big = jnp.ones((900, 900))
    """)
    cell = (
        "for n in range(8):\n    timer.start() if n == 3 else None\n    spin(big, 100 * (n == 3))"
    )
    reply = kernel.attempt(f"%%profile -o p --quiet\n{cell}")
    assert reply.error == "KeyboardInterrupt" and "finish_step" not in reply.traceback
    assert kernel.value("[n, p.summary()['status']]") == [3, "interrupted"]


def test_the_budget_stops_recording_and_not_the_cell(kernel):
    kernel.run("add = jax.jit(lambda x: x + 1); x = add(jnp.zeros(()))")
    summary = kernel.profile("for n in range(40_000): x = add(x)", "--step-on cell --budget 20")
    assert "budget-reached" in ids(summary)
    assert 0 < summary["operator_count"] < 40_000 == kernel.value("int(x) - 1")


@pytest.mark.parametrize("inside", [False, True])
def test_the_programs_own_trace_works(kernel, tmp_path, inside):
    begin = f"jax.profiler.start_trace({str(tmp_path)!r})\n"
    rest = "work(7).block_until_ready()\njax.profiler.stop_trace()"
    kernel.run("" if inside else begin)
    kernel.run(f"%%profile -o p --quiet\nwork(0)\n{begin * inside}{rest}")  # Theirs may log.
    assert ids(kernel.value("p.summary()"), "warning", "error")[0] == "other-profiler"
    shapes = f"profmagic.load({str(tmp_path)!r}).operators(by_shape=True).shapes.tolist()"
    assert "[[107, 256], [256, 256]]" in kernel.value(shapes)


def test_the_search_for_nans_keeps_its_hook(kernel):
    kernel.run("divide = jax.jit(lambda x: jnp.divide(x, x))")
    kernel.run("jax.config.update('jax_debug_nans', True); divide(1.0); divide(1.0)")
    reply = kernel.attempt("%%profile --quiet\nfor x in (1.0, 0.0): divide(x)")
    kernel.run("jax.config.update('jax_debug_nans', False)")
    assert reply.error == "FloatingPointError"


def test_without_protobuf_the_json_form_is_recorded(kernel):
    name = "google.protobuf.message"
    kernel.run(f"import {name}; real, sys.modules[{name!r}] = sys.modules[{name!r}], None")
    try:
        summary = kernel.profile("for n in range(10):\n    work(n)")
        assert kernel.value("profmagic.load(p.path).summary()") == summary
    finally:
        kernel.run(f"sys.modules[{name!r}] = real")
    assert (numbers(summary), summary["operator_count"]) == (WINDOW, 5)
    assert "pip install protobuf" in finding(summary, "no-shapes")
    assert kernel.value("(p.path / 'window-0.trace.json.gz').exists()")


def test_the_doctor_and_an_absent_device(kernel):
    report = kernel.run("%profile_doctor").stdout
    assert "Recording works with jax" in report and "FAIL" not in report
    reply = kernel.attempt("%%profile --backend jax --device cuda\npass")
    assert "jax finds no GPU" in reply.stderr


def test_a_first_computation_that_initialises_jax_while_it_is_traced(tmp_path):
    with start(tmp_path, "import jax, numpy as np") as kernel:
        kernel.run("f = jax.jit(lambda x: x @ x * jax.device_count())")
        summary = kernel.profile("f(np.ones((30, 30)));")
        assert kernel.value("p.operators(by_shape=True).flops.max().item()") >= 2 * 30**3
        assert "compile-in-window" in ids(summary)
        assert kernel.value("'torch' not in __import__('sys').modules")


def test_beside_torch(tmp_path):
    torch_cell = "for n in range(8):\n    torch.ones(4, 4) @ torch.ones(4, 4)"
    with start(tmp_path, "import sys, torch") as kernel:
        assert "xla" in kernel.attempt("%%profile --device xla\npass").stderr
        assert kernel.profile(torch_cell)["source"] == "kineto"
        assert kernel.value("'jax' not in sys.modules")

        summary = kernel.profile(f"import jax\n{torch_cell}")
        assert (summary["source"], numbers(summary)) == ("kineto", WINDOW)
        assert not kernel.value("jax._src.xla_bridge.backends_are_initialized()")

    with start(tmp_path, "import torch") as kernel:
        summary = kernel.profile("""
            import jax
            jax.config.update("jax_num_cpu_devices", 2)
            x = jax.device_put(jax.numpy.ones((300, 300)), jax.devices()[1])
            for n in range(8):
                x @ x
        """)
        assert (summary["source"], numbers(summary)) == ("xla", WINDOW)
        assert kernel.value("p.events().query('kind == \"operator\"').step.tolist()") == WINDOW
        assert "of jax" in finding(summary, "backend-chosen")

        kernel.run("""
            mesh = jax.sharding.Mesh(jax.devices(), "rows")
            split = jax.device_put(x, jax.NamedSharding(mesh, jax.sharding.PartitionSpec("rows")))
            total = jax.jit(lambda x: (x @ x).sum())
        """)
        kernel.profile("for n in range(9):\n    total(split)")
        reductions = (
            'p.events().query(\'name.str.startswith("all-reduce") and kind == "operator"\')'
        )
        assert kernel.value(f"sorted({reductions}.step)") == sorted(WINDOW * 2)

        summary = kernel.profile(torch_cell)
        assert summary["source"] == "kineto" and "of torch" in finding(summary, "backend-chosen")

        kernel.run("""
            from torch.utils.data import DataLoader
            loader = DataLoader(torch.ones(160, 300), batch_size=16)
            big = jax.numpy.ones((300, 10_000))
            model = jax.jit(lambda batch: jax.nn.relu(batch @ big) @ big.T)

        """)
        summary = kernel.profile("for batch in loader:\n    y = model(batch.numpy())")
        assert (summary["source"], numbers(summary)) == ("xla", WINDOW)
        assert "[16, 300]" in "".join(kernel.value("p.operators(by_shape=True).shapes.tolist()"))
        assert not ids(summary, "warning", "error")
        # The waits for the device begin at the loop's line, but are no wait for data.
        data_us = kernel.value("p.history().eval('data_us * count').sum()")
        assert data_us <= kernel.value("p.source().self_us[0]") + 1
