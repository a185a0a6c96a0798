"""Cells that a profiler can break, slow down or rob of their signals."""

import signal
import sys

import pytest
from support import calls, finding, ids, numbers

WINDOW = [2, 3, 4, 5, 6]


@pytest.mark.parametrize("strict", [True, False])
def test_export_gives_the_same_graph_and_later_modules_are_seen(kernel, strict):
    kernel.run(
        "__import__('warnings').filterwarnings('ignore', 'Guards may run slower')"
    )  # 3.13.0.
    export = f"torch.export.export(model, (batch(0),), strict={strict}).graph_module.code"
    summary = kernel.profile(f"ours = {export}\ntrain(9)")
    assert kernel.value("ours") == kernel.value(export)
    assert numbers(summary) == WINDOW
    assert kernel.value("p.modules().calls.tolist()") == [5] * 4


@pytest.mark.parametrize(
    "graph",
    [
        "str(torch.jit.trace(labelled, batch(0)).graph)",
        "torch.fx.experimental.proxy_tensor.make_fx(labelled)(batch(0)).code",
        "torch.fx.symbolic_trace(labelled).code",
    ],
    ids=["jit", "make_fx", "fx"],
)
def test_a_label_is_in_the_trace_and_not_in_the_programs_graph(kernel, graph):
    if "jit" in graph and not kernel.value("hasattr(torch.jit, 'trace')"):
        pytest.skip("this torch has no jit.trace")
    kernel.run("""
        import torch.fx.experimental.proxy_tensor, warnings
        warnings.filterwarnings("ignore", ".*torch.jit.* is deprecated")
        def labelled(x):
            with profmagic.label("inside"):
                return x + 1
    """)
    kernel.profile(f"ours = {graph}")
    assert kernel.value("ours") == kernel.value(graph)
    assert calls(kernel, "inside") >= 1


SWAPPING = """
torch.__future__.set_swap_module_params_on_conversion(True)
try:
    deep = nn.Sequential(*[nn.Linear(4, 4) for _ in range(30)]).half()
finally:
    torch.__future__.set_swap_module_params_on_conversion(False)
"""


def test_swapping_parameters_costs_one_restart_and_says_what_it_lost(kernel):
    summary = kernel.profile(f"work(0){SWAPPING}work(1)")
    assert kernel.value("{str(each.dtype) for each in deep.parameters()} == {'torch.float16'}")
    assert kernel.value("[len(list(p.path.glob('window-*'))), len(p.steps())]") == [2, 1]
    assert calls(kernel, "aten::mm") == 2
    assert "swapped tensors" in finding(summary, "no-shapes")


def test_a_window_after_the_swap_has_its_shapes(kernel):
    summary = kernel.profile(f"{SWAPPING}train(9)")
    assert kernel.value("iterations(p)") == WINDOW
    assert "no-shapes" not in ids(summary)


def test_a_swap_that_cannot_be_helped_names_the_option(kernel):
    cell = """
        a, b = torch.ones(2).add_(1), torch.ones(2)
        x = torch.ones(1, requires_grad=True)
        x.register_hook(lambda _: torch.utils.swap_tensors(a, b))
        x.sum().backward()
    """.replace("        ", "")
    assert "--no-shapes" in kernel.attempt(f"%%profile --quiet{cell}").traceback
    kernel.profile(cell, "--no-shapes")
    assert kernel.value("b.tolist()") == [2, 2]


HANDLERS = {
    "plain": "def handler(*_): raise TimeoutError",
    "deleting": "def handler(number, frame):\n    del number, frame\n    raise RuntimeError",
    "object": "class Alarm:\n    def __call__(self, *_): raise KeyError\nhandler = Alarm()",
}


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers that send signals")
@pytest.mark.parametrize("handler", HANDLERS.values(), ids=HANDLERS)
@pytest.mark.parametrize("debug", ["", "1"])
def test_every_exception_of_a_signal_handler_reaches_the_cell(kernel, handler, debug):
    kernel.run(f"import signal\n{handler}\nos.environ['PROFMAGIC_DEBUG'] = {debug!r}")
    try:
        summary = kernel.profile(
            """
            signal.signal(signal.SIGALRM, handler)
            caught = 0
            for attempt in range(40):
                try:
                    signal.setitimer(signal.ITIMER_REAL, 0.0002 * (attempt + 1))
                    for n in range(3000):
                        work(0); profmagic.step()
                except (TimeoutError, RuntimeError, KeyError):
                    caught += 1
            """,
            "--wait 20 --active 2 --repeat 6",
        )
    finally:
        kernel.run("os.environ['PROFMAGIC_DEBUG'] = '1'")
    assert (kernel.value("caught"), summary["status"]) == (40, "complete")
    assert kernel.value("signal.getsignal(signal.SIGALRM) is handler")


def test_a_signal_at_any_call_of_ours_is_neither_lost_nor_leaves_a_mark(own_kernel):
    own_kernel.run("""
        import itertools, signal
        def handler(*_): raise KeyError  # Library code often takes this one for its own.
        signal.signal(signal.SIGUSR1, handler)
        def signalling_at(wanted):
            calls = itertools.count()
            def hear(frame, event, _):
                if event == "c_return" and next(calls) == wanted:
                    sent.append(wanted)
                    signal.raise_signal(signal.SIGUSR1)
            return hear
        sent, caught = [], []
    """)
    summary = own_kernel.profile(
        """
        for n in range(300):
            try:
                sys.setprofile(signalling_at(n))
                for _ in range(2):
                    profmagic.step()
            except KeyError:
                caught.append(n)
            finally:
                sys.setprofile(None)
        """,
        "--wait 1000",
    )
    assert own_kernel.value("caught") == own_kernel.value("sent") != []
    assert summary["status"] == "complete"
    assert own_kernel.value("signal.getsignal(signal.SIGUSR1) is handler")
    assert own_kernel.value("threading.current_thread() is threading.main_thread()")


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers that send signals")
def test_our_pause_does_not_use_up_the_programs_time_out(own_kernel):
    own_kernel.run("""
        import gc, signal
        def handler(*_): raise TimeoutError
        signal.signal(signal.SIGALRM, handler)
        objects, left = gc.get_objects, []
        gc.get_objects = lambda: time.sleep(1.5) or objects()  # The profiler's stop calls it.
    """)
    summary = own_kernel.profile("""
        for n in range(9):
            signal.setitimer(signal.ITIMER_REAL, 1)
            train_step(n)
            profmagic.step()
            left.append(signal.setitimer(signal.ITIMER_REAL, 0)[0])
    """)
    assert numbers(summary) == WINDOW and own_kernel.value("min(left)") > 0


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers that send signals")
def test_a_recording_on_another_thread_leaves_the_alarm_alone(own_kernel):
    own_kernel.run("""
        import gc, signal
        def cancelling(objects=gc.get_objects):
            signal.alarm(0)
            return objects()
        def record():
            with profmagic.profile():
                signal.alarm(100)
                train(9)
        gc.get_objects, thread = cancelling, threading.Thread(target=record)
        thread.start(); thread.join()
    """)
    assert own_kernel.value("signal.alarm(0)") == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs faulthandler.register")
def test_a_native_handler_in_front_of_pythons_stays(own_kernel):
    own_kernel.run("""
        import faulthandler, signal
        heard, stacks = [], open("stacks", "w")
        signal.signal(signal.SIGUSR1, lambda *_: heard.append(1))
        # Python can crash when it dumps the stack of a thread that is running.
        faulthandler.register(signal.SIGUSR1, stacks, all_threads=False, chain=True)
    """)
    own_kernel.profile("train(9)")
    own_kernel.run("signal.raise_signal(signal.SIGUSR1)")
    assert own_kernel.value("[heard, os.path.getsize('stacks') > 0]") == [[1], True]


def test_the_time_of_a_handler_that_had_to_wait_is_the_programs(own_kernel):
    own_kernel.run("""
        import gc, signal
        signal.signal(signal.SIGTERM, lambda *_: time.sleep(1))
        def signalling(objects=gc.get_objects):
            if n == 6 and not sent:
                sent.append(signal.raise_signal(signal.SIGTERM))
            return objects()
        n, sent, gc.get_objects = None, [], signalling
    """)
    own_kernel.profile("for n in range(9): train_step(n)")
    assert own_kernel.value("p.account().query('part != \"recording\"').total_us.sum()") > 1e6


def test_a_traceback_in_an_earlier_cell_leaves_no_mark(own_kernel):
    """IPython's tracebacks give each node of a syntax tree a `parent`, the shared ones too."""
    own_kernel.run("""
        import ast
        node = ast.parse("a.b = 1").body[0].targets[0]
        node.ctx.parent = node
    """)
    summary = own_kernel.profile("for a, b in zip(range(9), range(9)):\n    train_step(a)")
    assert numbers(summary) == WINDOW


def test_no_garbage_is_left_whose_finalizer_would_swallow_an_interrupt(own_kernel):
    own_kernel.run("import gc; gc.collect(); gc.set_debug(gc.DEBUG_SAVEALL)")
    own_kernel.profile("train(30)", "--repeat 2")
    own_kernel.run("gc.collect()")
    kinds = "{type(each).__name__ for each in gc.garbage if hasattr(type(each), '__del__')}"
    assert own_kernel.value(f"sorted({kinds})") == []


def test_a_handlers_traceback_shows_none_of_our_frames(kernel):
    kernel.run("""
        import gc, signal
        def handler(*_): raise TimeoutError
        signal.signal(signal.SIGTERM, handler)
        objects = gc.get_objects
        def signalling():
            if globals().get("n") == 6: signal.raise_signal(signal.SIGTERM)
            return objects()
        n, gc.get_objects = None, signalling
    """)
    reply = kernel.attempt("%%profile -o p\nfor n in range(9): train_step(n)")
    kernel.run("gc.get_objects = objects; signal.signal(signal.SIGTERM, signal.SIG_DFL)")
    assert (reply.error, kernel.value("n")) == ("TimeoutError", 6)
    assert "in handler" in reply.traceback
    assert "profmagic/_" not in reply.traceback and "contextlib" not in reply.traceback
    assert kernel.value("iterations(p)") == WINDOW


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second signal to fall back on")
@pytest.mark.parametrize("is_earlier", [True, False], ids=["set before", "set by the cell"])
def test_the_programs_sigurg_handler_is_its_own_and_the_budget_still_holds(kernel, is_earlier):
    setting = "signal.signal(signal.SIGURG, handler);"
    kernel.run("import signal\nheard = []\nhandler = lambda *_: heard.append(1)")
    kernel.run(setting if is_earlier else "")
    cell = "signal.raise_signal(signal.SIGURG)\n[torch.ones(1) for _ in range(150_000)];"
    summary = kernel.profile(cell if is_earlier else f"{setting}\n{cell}", "--budget 40")
    assert kernel.value("[signal.signal(signal.SIGURG, signal.SIG_DFL) is handler, heard]") == [
        True,
        [1],
    ]
    assert "budget-reached" in ids(summary)


def test_an_interrupt_of_a_hot_loop_is_caught_by_the_cells_own_try(kernel):
    kernel.run("import signal\ndef handler(*_): raise KeyboardInterrupt")
    kernel.profile("""
        signal.signal(signal.SIGALRM, handler)
        caught = 0
        for attempt in range(200):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.001)
                for i in range(10**9):
                    y = i + 1
            except KeyboardInterrupt:
                caught += 1
    """)
    assert kernel.value("caught") == 200


PLAIN_LOOPS = [
    "for i in range(2): y = i + 1",
    "for i in range(500): y = str(i)",
    "for i in range(20): y = helper(i); time.sleep(0)",
    "for key in config: y = key.upper()",
    "for i in range(20): y = x.shape[0] + len(holder.history) + (torch.float32 is None)",
    "i = 0\nwhile i < 20: i += len(os.path.join('a', 'b'))",
]


@pytest.mark.parametrize("loop", PLAIN_LOOPS)
def test_plain_loops_do_not_switch_the_profiler(kernel, loop):
    kernel.run("y = torch.ones(1)\ndef helper(i): return json.dumps(i)")
    kernel.run("x, config, holder = batch(0), {'model': model}, type('Holder', (), {})()")
    kernel.run("holder.model, holder.history = model, [0.5]")
    summary = kernel.profile(f"{loop}\n" * 20 + "for n in range(9): train_step(n)")
    assert kernel.value("iterations(p)") == numbers(summary) == WINDOW
    # A run's files are numbered by the profiler's starts.
    assert kernel.value("[each.name[:8] for each in p.path.glob('window-*')]") == ["window-0"]


@pytest.mark.parametrize(
    "loop",
    [
        "for x in stream:\n    x @ weights.pop(); live.append(is_live())",
        "for n in range(30):\n    exec(f'work({n})'); live.append(is_live())",
    ],
    ids=["its items tell", "nothing tells"],
)
def test_a_loop_that_only_seems_plain_still_has_the_steps(kernel, loop):
    kernel.run("""
        stream, live = map(batch, range(30)), []
        weights = iter([torch.ones(7, 6)] * 30); weights = type("W", (), {"pop": weights.__next__})()
        is_live = map(lambda _: torch.autograd._profiler_enabled(), range(30)).__next__
    """)
    summary = kernel.profile(loop)
    assert kernel.value("iterations(p)") == numbers(summary) == WINDOW
    assert kernel.value("sum(live)") == (7 if "stream" in loop else 30)


def test_steps_in_a_loop_that_seems_plain_end_the_recording_on_time(kernel):
    kernel.run("live, is_live = [], map(lambda _: torch.autograd._profiler_enabled(), range(30))")
    summary = kernel.profile(
        "for n in range(30):\n    exec(f'work({n}); opt.step()'); live.append(next(is_live))"
    )
    assert (summary["step_signal"], numbers(summary)) == ("optimizer", WINDOW)
    assert kernel.value("sum(live)") == 7


def test_a_long_chain_of_elif(kernel):
    branches = "".join(f"    elif n == {n}: work({n})\n" for n in range(1, 400))
    summary = kernel.profile(f"for n in range(9):\n    if n == 0: work(0)\n{branches}")
    assert kernel.value("iterations(p)") == numbers(summary) == WINDOW


@pytest.mark.skipif(sys.version_info < (3, 11), reason="a re-raise puts the frames back")
@pytest.mark.parametrize("cell", ["%%profile\nx = 1\nfor", "%%profile\nreturn", "%profile 1 +"])
def test_a_syntax_error_shows_none_of_our_frames(kernel, cell):
    reply = kernel.attempt(cell)
    assert reply.error == "SyntaxError"
    assert "profmagic/_" not in reply.traceback


def test_a_docstring_and_a_future_import_work(kernel):
    kernel.profile('"""About."""\nfrom __future__ import division\nwork(0);')
    assert kernel.value("__doc__") == "About."


def test_a_lone_surrogate_in_a_modules_name(kernel):
    kernel.run("model.add_module('odd\\ud800', nn.ReLU())")
    kernel.profile("train(9)")
    assert kernel.value("profmagic.load(p.path).modules().module.iloc[-1]") == "model.odd\\ud800"
