"""The cell behaves as it would without the magic."""

import pytest
from support import Kernel, finding, ids, numbers

STATE = """
import builtins, signal, warnings
from torch.nn.modules import module as _modules
from torch.optim import optimizer as _optimizers
def state():
    shell, profiler = get_ipython(), sys.modules["torch.autograd.profiler"]
    hooks = [value for owner in (_modules, sys.modules["torch.optim.optimizer"])
             for name, value in vars(owner).items() if name.startswith("_global_")]
    return repr([
        hooks, vars(_modules).get("_has_any_global_hook"),
        vars(torch._dynamo.eval_frame).get("_maybe_set_eval_frame"), torch.amp.GradScaler.step, profiler._enable_profiler,
        profiler.profile._prepare_trace, list(vars(torch._dynamo.callback_handler)),
        [signal.getsignal(each) for each in signal.valid_signals()], sorted(vars(builtins)),
        sys.meta_path, sys.gettrace(), sys.getprofile(), threading.getprofile(), warnings.filters,
        shell.ast_transformers, shell.events.callbacks, dict(os.environ),
        [each.name for each in threading.enumerate() if each.name == "profmagic"],
        torch.autograd._profiler_enabled(), profiler._is_profiler_enabled,
        sorted(name for name in globals() if not re.match(r"_(i*|i?\\d+)$", name)),
    ])
""".replace("from torch.optim import optimizer as _optimizers\n", "")


def test_results_and_random_numbers_are_the_same(kernel):
    cell = """
import random, numpy
fresh(); random.seed(1); numpy.random.seed(1)
for n in range(12):
    nn.functional.dropout(model(torch.randn(4, 7))).sum().backward(); opt.step()
result = [model[0].weight.sum().item(), torch.rand(1).item(), random.random(), numpy.random.rand()]
"""
    kernel.run(cell)
    plain = kernel.value("result")
    kernel.profile(cell)
    assert kernel.value("result") == plain


@pytest.mark.parametrize(
    ("last", "shown"),
    [("x + 1", "42"), ("x + 1;", None), ("x + 1;  # no", None), ("y = x", None), ("if x: x", None)],
)
def test_the_last_expression_is_shown(kernel, last, shown):
    assert kernel.run(f"%%profile --quiet\nx = 41\n{last}").value == shown


def test_shell_lines_magics_and_multi_line_strings(kernel):
    reply = kernel.run(
        '%%profile --quiet\n!echo hi\nhere = %pwd\nfor n in range(2):\n    s = """a\n b"""'
    )
    assert "hi" in reply.stdout
    assert kernel.value("[here, s]") == [str(kernel.folder), "a\n b"]


def test_loop_else_and_nested_breaks(kernel):
    kernel.profile("""
        log = []
        for a in range(4):
            for b in range(3):
                if b == a:
                    break
            else:
                log.append("else")
                break
            try:
                continue
            finally:
                log.append(a)
        else:
            log.append("never")
    """)
    assert kernel.value("log") == [0, 1, 2, "else"]


def test_deep_nesting_still_runs(kernel):
    loops = "".join(f"{' ' * depth}for _ in range(1):\n" for depth in range(18))
    kernel.profile(f"{loops}{' ' * 18}work(0)")
    assert kernel.value("iterations(p)") == [0]


def test_top_level_await(kernel):
    reply = kernel.run("""
        %%profile -o p --quiet
        async def numbers():
            for n in range(9):
                yield n
        async for n in numbers():
            await asyncio.sleep(0)
            work(n)
        await asyncio.sleep(0, "done")
    """)
    assert reply.value == "'done'"
    assert kernel.value("iterations(p)") == [2, 3, 4, 5, 6]


def test_an_exception_fails_the_cell_and_keeps_the_run(kernel):
    reply = kernel.attempt(
        "%%profile -o p\n\nfor n in range(9):\n    work(n)\n    1 / (4 - n)\nnever = 1"
    )
    assert (reply.status, reply.error) == ("error", "ZeroDivisionError")
    assert "----> 4     1 / (4 - n)" in reply.traceback
    assert "profmagic/_" not in reply.traceback
    assert "ZeroDivisionError" in reply.displays[-1]["text/plain"]
    summary = kernel.value("profmagic.load(p.path).summary()")
    assert (summary["status"], numbers(summary)) == ("error", [2, 3])


def test_an_exception_before_any_whole_step_shows_what_ran(kernel):
    assert (
        kernel.attempt("%%profile -o p\nfor n in range(9):\n    work(n); 1 / 0").status == "error"
    )
    assert kernel.value("iterations(p)") == [0]


def test_an_interrupt_fails_the_cell_and_keeps_the_run(kernel):
    request = kernel.send("""
        %%profile -o p
        for n in range(9):
            work(n)
            if n == 5:
                print("now", flush=True); time.sleep(60)
    """)
    kernel.collect(request, until="now")
    kernel.interrupt()
    reply = kernel.collect(request)
    assert reply.error == "KeyboardInterrupt"
    assert "interrupted" in reply.displays[-1]["text/plain"]
    summary = kernel.value("p.summary()")
    assert (summary["status"], numbers(summary)) == ("interrupted", [2, 3, 4])


def test_a_syntax_error_runs_nothing(kernel):
    reply = kernel.attempt("%%profile\nran_despite_syntax = 1\nfor")
    assert reply.error == "SyntaxError"
    assert kernel.value("'ran_despite_syntax' not in globals()")


def test_nothing_of_ours_is_left(own_kernel):
    own_kernel.run(STATE + "n = p = before = None\n%profile --quiet train(9)")
    for options, cell in [
        ("", "for n in range(9): train_step(n)"),
        ("--stack --stop", "train(99)"),
        ("", "for n in range(9): model(batch(n)) / (4 - n) / None"),
    ]:
        own_kernel.run("before = state()")
        own_kernel.attempt(f"%%profile --quiet {options}\n{cell}")
        assert own_kernel.value("state()") == own_kernel.value("before")


def test_no_profiler_noise_reaches_the_cell(own_kernel):
    own_kernel.run("""
        with torch.profiler.profile():
            pass
        old = [torch.ones(99) for _ in range(3000)]
        time.sleep(0.5)
    """)
    reply = own_kernel.run("%%profile --quiet --repeat 2\ndel old\ntrain(20)\ntime.sleep(0.5)")
    assert (reply.stdout, reply.stderr) == ("", "")


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--steps 5:5", "5:5"),
        ("--steps 3", "A:B"),
        ("--steps 1:3 --wait 2", "--wait"),
        ("--active 0", "--active"),
        ("--wait -1", "--wait"),
        ("--warmup x", "--warmup"),
        ("--budget 0", "--budget"),
        ("--step-on epoch", "epoch"),
        ("--step-on loop:7", "line 7"),
        ("--device xla", "xla"),
        ("--device tpu9", "tpu9"),
        ("--backend caffe", "caffe"),
        ("--repeat 0 --stop", "--stop"),
        ("-o 3x", "3x"),
        ("--nonsense", "--nonsense"),
        ("--name 'open", "quotation"),
    ],
)
def test_a_bad_option_is_a_usage_error_before_the_cell_runs(kernel, options, named):
    reply = kernel.attempt(f"%%profile {options}\nfor n in range(2): ran_despite_option = 1")
    assert (reply.error, reply.traceback) == ("UsageError", "")
    assert named in reply.stderr
    assert kernel.value("'ran_despite_option' not in globals()")


def test_the_line_magic_and_the_aliases(kernel):
    reply = kernel.run("%profile --quiet --name 'a b' -o p {'x': work(3).shape[0]}['x']")
    assert (reply.value, kernel.value("iterations(p)")) == ("103", [3])
    kernel.run("%profmagic -o p --quiet train(9)")
    assert kernel.value("iterations(p)") == [2, 3, 4, 5, 6]
    kernel.run("%%profmagic -o p --quiet\nwork(8)")
    assert kernel.value("iterations(p)") == [8]


def test_configured_defaults(own_kernel):
    own_kernel.run("%config ProfileMagics.active = 2\n%config ProfileMagics.shapes = False")
    summary = own_kernel.profile("train(9)")
    assert (numbers(summary), ids(summary)) == ([2, 3], ["no-shapes"])
    assert numbers(own_kernel.profile("train(9)", "--steps 1:4 --shapes")) == [1, 2, 3]
    own_kernel.run("%reload_ext profmagic")
    assert numbers(own_kernel.profile("train(9)", "--active 1")) == [2]


def test_the_switches(kernel):
    summary = kernel.profile("train(9)", "--no-shapes --no-memory")
    assert (summary["peak_memory_bytes"], ids(summary)) == ({}, ["no-shapes"])
    assert kernel.value("[len(p.memory()), int(p.events().shapes.count())]") == [0, 0]


def test_labels_keep_any_text(kernel):
    names = ['say "hi" \\ there', "数据\n🙂", "</script>", "plain"]
    kernel.run(f"names = {names!r}\nwith profmagic.label('idle'): pass")
    kernel.profile("""
        for n in range(9):
            with profmagic.label(names[0]), profmagic.label(names[1]), profmagic.label(names[2]):
                profmagic.label(names[3])(work)(n)
    """)
    labels = (
        "profmagic.load(p.path).events().query('kind == \"label\"').name.value_counts().to_dict()"
    )
    assert kernel.value(labels) == dict.fromkeys(names, 5)


def test_a_quote_in_torchs_own_label_still_stores_valid_json(kernel):
    kernel.profile("with torch.profiler.record_function('a \"b\", c'): work(0)")
    kernel.run(
        "import gzip; stored = json.load(gzip.open(next(p.path.glob('*.pt.trace.json.gz'))))"
    )
    names = kernel.value("[each['name'] for each in stored['traceEvents']]")
    assert {'a "b", c', "a 'b', c"} & set(names)  # Torch 2.16 writes apostrophes instead.


def test_no_operators_is_said(kernel):
    for cell in ("x = 1", "for n in range(9): str(n)"):
        assert "No operator ran" in finding(kernel.profile(cell), "no-operators")


@pytest.mark.parametrize(
    "cell",
    [
        "t = threading.Thread(target=train, args=(30,)); t.start(); t.join()",
        "from concurrent.futures import ThreadPoolExecutor\npool = ThreadPoolExecutor(1)\n"
        "pool.submit(train, 600).result()",
        "import subprocess; subprocess.run([sys.executable, '-c', 'sum(range(10**7))'])",
    ],
    ids=["thread", "pool", "process"],
)
def test_work_elsewhere_is_reported(kernel, cell):
    assert "CPU time" in finding(kernel.profile(cell), "unrecorded-work")


def test_a_long_cell_shows_one_status_line(kernel):
    reply = kernel.run("%%profile --steps 6:9\nfor n in range(12):\n    work(n); time.sleep(0.5)")
    status, result = reply.displays
    said = [each["text/plain"] for each in (status, *reply.updates)]
    assert said[0].startswith("profmagic: waiting")
    assert {"profmagic: recording step 2 of 3", "profmagic: saving"} <= set(said)
    assert said[-1] == ""
    assert "text/html" in result


def test_torch_may_be_imported_by_the_cell(tmp_path):
    with Kernel(tmp_path, prelude="import sys") as kernel:
        heavy = "[each for each in ('torch', 'pandas', 'numpy') if each in sys.modules]"
        assert kernel.value(heavy) == []
        assert "no-operators" in ids(kernel.profile("x = 1"))
        summary = kernel.profile("""
            early = "torch" in sys.modules
            import torch
            for n in range(9):
                torch.ones(3).cos()
        """)
        assert not kernel.value("early")
        assert numbers(summary) == [2, 3, 4, 5, 6]


def test_a_block_in_a_script(kernel):
    kernel.run("""
        with profmagic.profile(steps=(1, 4), stop=True, dir="blocks") as recording:
            for n in range(99):
                work(n)
                profmagic.step()
    """)
    assert kernel.value("[n, iterations(recording.result)]") == [3, [1, 2, 3]]
    assert kernel.value("str(recording.result.path.parent)") == str(kernel.folder / "blocks")


def test_host_memory_includes_earlier_tensors_and_does_not_drift(own_kernel):
    own_kernel.run("del model, opt; earlier = torch.ones(1_000_000)")
    cell = "for n in range(9):\n    kept = torch.ones(250_000)"
    peaks = [own_kernel.profile(cell)["peak_memory_bytes"]["cpu"] for _ in range(3)]
    assert peaks == [pytest.approx(4e6 + 2e6, abs=10_000)] * 3
    assert len(set(peaks)) == 1
