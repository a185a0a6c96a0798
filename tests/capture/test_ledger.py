"""The record of the whole cell: the user's lines wherever they are, and every step."""

import re
import sys
from textwrap import dedent, indent

import pytest
from support import Kernel, finding, ids, need_packages

HELPERS = """
def busy(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass

def lines(**where):
    rows = json.loads(p.source().to_json(orient="records"))
    return [row for row in rows if all(row[key] == value for key, value in where.items())]

def traces_of_us():
    tools = [sys.monitoring.get_tool(n) for n in range(6)] if hasattr(sys, "monitoring") else []
    names = [each.name for each in threading.enumerate()]
    return [sys.gettrace() is not None, "profmagic" in tools + names, "_call_impl" in vars(type(model))]
"""
LIBRARY = """
def nothing(depth=3):
    return depth and nothing(depth - 1)

def fit(step, at_the_end_of_an_epoch):
    for epoch in range(3):
        for _ in range(200):
            nothing(); nothing(); step()
        at_the_end_of_an_epoch()

def each_turn(turn, sometimes):
    nothing()
    if turn % 500 == 499:
        sometimes()

def spin():
    for _ in range(5000):
        nothing(0)

def note_tracing(seen, *_):
    seen.append(__import__("sys")._getframe(1).f_trace is None)
"""


@pytest.fixture(scope="module", autouse=True)
def helpers(module_kernel):
    installed = module_kernel.folder / "site-packages"
    installed.mkdir()
    (installed / "library.py").write_text(LIBRARY)
    module_kernel.run(f"{HELPERS}\nsys.path += [{str(installed)!r}, '.']\nimport library")


def by_source(kernel, **where):
    return {row["source"]: row for row in kernel.value(f"lines(**{where!r})")}


def account(kernel):
    return kernel.value("dict(p.account().to_numpy().tolist())")


def history(kernel):
    return kernel.value("json.loads(p.history().to_json(orient='records'))")


def test_the_users_lines_are_followed_wherever_they_are(kernel):
    (kernel.folder / "own_data.py").write_text(
        dedent("""
            import time, torch
            class Rows(torch.utils.data.Dataset):
                def __len__(self): return 24
                def __getitem__(self, index):
                    time.sleep(0.005)
                    return torch.ones(7)
        """)
    )
    kernel.run("""
        import own_data
        class Net(nn.Linear):
            def forward(self, x):
                time.sleep(0.01)
                return super().forward(
                    x
                )
        net = Net(7, 1); opt = torch.optim.SGD(net.parameters(), lr=0.1)
    """)
    summary = kernel.profile("""
        def fit():
            for x in torch.utils.data.DataLoader(own_data.Rows(), 2):
                with torch.enable_grad():
                    net(x).sum().backward()
                opt.step()
        fit()
    """)
    rows = by_source(kernel)
    assert {source: (row["function"], row["calls"]) for source, row in rows.items()} == {
        "def fit():": ("<module>", 1),
        "fit()": ("<module>", 1),
        "for x in torch.utils.data.DataLoader(own_data.Rows(), 2):": ("fit", 13),
        "with torch.enable_grad():": ("fit", 12),
        "net(x).sum().backward()": ("fit", 12),
        "opt.step()": ("fit", 12),
        "def __len__(self): return 24": ("Rows.__len__", 1),
        "time.sleep(0.005)": ("Rows.__getitem__", 24),
        "return torch.ones(7)": ("Rows.__getitem__", 24),
        "time.sleep(0.01)": ("Net.forward", 12),
        "return super().forward(": ("Net.forward", 12),
    }
    assert rows["opt.step()"]["file"] == "<cell>"
    assert rows["time.sleep(0.005)"]["file"].endswith("own_data.py")
    assert "cell" in rows["time.sleep(0.01)"]["file"] != "<cell>"
    assert min(rows[f"time.sleep({s})"]["self_us"] for s in (0.005, 0.01)) >= 119_000
    assert rows["net(x).sum().backward()"]["total_us"] >= rows["time.sleep(0.01)"]["self_us"]

    parts, cell = account(kernel), summary["cell"]
    assert sum(parts.values()) == pytest.approx(cell["wall_us"])
    own_us = cell["wall_us"] - parts["recording"]
    assert sum(row["self_us"] for row in rows.values()) == pytest.approx(own_us, rel=0.01)
    assert (cell["steps"], cell["samples"]) == (12, 24)
    steps = history(kernel)
    assert [row["step"] for row in steps if row["recorded"]] == [2, 3, 4, 5, 6]
    assert all(row["duration_us"] - 9_900 >= row["data_us"] >= 9_900 for row in steps)

    (kernel.folder / "own_data.py").unlink()
    assert kernel.value("profmagic.load(p.path).source().equals(p.source())")
    assert kernel.value("traces_of_us()") == [False] * 3


def test_sleeps_and_busy_loops_come_out_on_their_lines(kernel):
    kernel.run("""
        def mixed():
            time.sleep(0.2)
            end = time.perf_counter() + 0.4
            while time.perf_counter() < end: pass
            time.sleep(0.3)
            busy(0.5)
    """)
    summary = kernel.profile("mixed()")
    rows = by_source(kernel, function="mixed")
    expected = {"time.sleep(0.2)": 2e5, "time.sleep(0.3)": 3e5, "busy(0.5)": 5e5}
    expected["while time.perf_counter() < end: pass"] = 4e5
    assert {each: rows[each]["total_us"] for each in expected} == pytest.approx(expected, rel=0.1)
    assert [rows[each]["calls"] for each in ("time.sleep(0.3)", "busy(0.5)")] == [1, 1]
    assert by_source(kernel, function="busy")["pass"]["calls"] is None
    assert "part of the time" in finding(summary, "lines-incomplete")


def test_short_busy_loops_in_every_step_come_out_on_their_line(kernel):
    kernel.run("""
        def spin(seconds):
            began = time.monotonic()
            while True:
                if time.monotonic() - began > seconds:
                    break
        def spinning():
            for n in range(30):
                train_step(0)
                busy(0.01)
                spin(0.01)
    """)
    kernel.profile("spinning()")
    rows = by_source(kernel)
    assert min(rows[each]["total_us"] for each in ("busy(0.01)", "spin(0.01)")) > 0.9 * 3e5


def test_a_slow_line_that_a_hot_loop_seldom_reaches_keeps_its_time(kernel):
    kernel.run("""
        def seldom():
            for n in range(1_000_000):
                if n % 250_000 == 125_000:
                    time.sleep(0.1)
    """)
    kernel.profile("seldom()")
    row = by_source(kernel)["time.sleep(0.1)"]
    assert row["self_us"] == pytest.approx(4e5, rel=0.1)
    # Before 3.12, a line that is first seen in the midst of a gap may have run unseen too.
    assert row["calls"] in ([4] if sys.version_info >= (3, 12) else [4, None])


def test_a_loop_around_a_hot_one_has_its_true_count_or_none(kernel):
    kernel.run("""
        def pairs(values, count=0):
            for a in values:
                for b in values: count += a == b
        def stepping():
            for step in range(20):
                total = sum(n * n for n in range(50_000))
                time.sleep(0.01)
    """)
    kernel.profile("pairs(range(1500))\nstepping()")
    calls = {source: row["calls"] for source, row in by_source(kernel).items()}
    assert calls["for a in values:"] in (1501, None)
    assert calls["for b in values: count += a == b"] in (1500, None)
    counts = [21, 20] if sys.version_info >= (3, 12) else [None, None]
    assert [calls["for step in range(20):"], calls["time.sleep(0.01)"]] == counts


@pytest.mark.parametrize("when", ["a == 0", "a % 500 == 0"])
def test_a_line_that_is_only_sometimes_slow_gives_its_loop_no_false_count(kernel, when):
    kernel.run(f"""
        def pausing(values, count=0):
            for a in values:
                if {when}:
                    time.sleep(0.1)
                for b in values: count += a == b
    """)
    kernel.profile("pausing(range(1500))")
    assert by_source(kernel)["for a in values:"]["calls"] in (1501, None)


def test_the_window_names_inner_lines_and_gives_a_hot_loop_to_its_caller(kernel):
    kernel.profile("""
        def count(total=0):
            for n in range(300_000):
                total += n
        def fit():
            for n in range(9):
                kept = torch.ones(1_000_000)
                count()
                train_step(n)
        fit()
    """)
    window = kernel.value("repr(p)").partition("Recorded steps")[2]
    assert "count:" not in window and re.search(r"Allocated\nfit:7 +count\(\)", window)
    assert re.search(r"aten::ones +\w+ +fit:6: kept = torch.ones", window)
    assert kernel.value("[*{*p.memory_at_peak().source.dropna()}]") == ["fit()"]


def test_recursion_generators_and_lambdas(kernel):
    kernel.profile("""
        def down(n):
            time.sleep(0.02)
            return n and down(n - 1)
        def items():
            for n in range(3):
                yield down(1)
        pause = lambda _: time.sleep(0.01)
        done = [pause(each) for each in items()]
    """)
    rows = kernel.value("lines()")
    calls = {(row["function"], row["line"]): row["calls"] for row in rows}
    assert {key: count for key, count in calls.items() if key[0] != "<module>"} == {
        ("down", 2): 6,
        ("down", 3): 6,
        ("items", 5): 4,
        ("items", 6): 3,
        ("<lambda>", 7): 3,
    }
    whole = by_source(kernel)["done = [pause(each) for each in items()]"]["total_us"]
    assert whole == max(row["total_us"] for row in rows) >= 150_000


def test_a_wait_goes_to_the_innermost_await_and_is_part_of_its_step(kernel):
    summary = kernel.profile("""
        async def ask(seconds):
            await asyncio.sleep(seconds)
        async def reward():
            await asyncio.sleep(0.02)
            await asyncio.gather(ask(0.01), ask(0.005))
            return 1
        async def main():
            for n in range(12):
                time.sleep(0.005 * await reward())
                train_step(n)
        await main()
    """)
    rows = by_source(kernel)
    least_ms = {
        "await asyncio.sleep(0.02)": 20,
        "await asyncio.gather(ask(0.01), ask(0.005))": 10,
        "time.sleep(0.005 * await reward())": 5,
    }
    for source, ms in least_ms.items():
        assert (rows[source]["calls"], rows[source]["total_us"] >= 12 * 950 * ms) == (12, True)
    assert rows["await main()"]["self_us"] < rows["await asyncio.sleep(0.02)"]["self_us"] / 4
    assert rows["await asyncio.sleep(seconds)"]["calls"] == 24
    assert summary["cell"]["mean_step_us"] >= 34_000
    assert "time-outside-steps" not in ids(summary)


def test_what_a_library_calls_back_is_followed_and_the_library_is_not(kernel):
    kernel.profile("""
        def each_step():
            return 1
        def each_epoch():
            return 2
        def seldom():
            time.sleep(0.3)
        library.fit(each_step, each_epoch)
        for turn in range(1000):
            library.each_turn(turn, seldom); time.sleep(0.0002)
    """)
    rows = by_source(kernel)
    assert {row["file"] for row in rows.values()} == {"<cell>"}
    assert rows["return 2"]["calls"] == 3
    assert rows["time.sleep(0.3)"]["self_us"] == pytest.approx(6e5, rel=0.1)


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="libraries are never traced")
def test_a_librarys_loop_that_has_ended_does_not_get_the_optimizer_traced(kernel):
    kernel.run("""
        import functools
        traced = []
        opt.register_step_pre_hook(functools.partial(library.note_tracing, traced))
        def fit():
            for _ in range(300):
                library.spin()
                opt.step()
    """)
    kernel.profile("fit()")
    assert kernel.value("sum(traced)") < 100


def test_a_with_block_follows_its_own_lines(kernel):
    kernel.run("""
        def measure():
            time.sleep(0.05)
            with profmagic.profile() as recording:
                train(9)
                time.sleep(0.02)
            return recording.result
        p = measure()
    """)
    rows = by_source(kernel)
    assert "time.sleep(0.05)" not in rows and "p = measure()" not in rows
    assert (rows["opt.step()"]["calls"], rows["time.sleep(0.02)"]["self_us"] > 19e3) == (9, True)
    assert account(kernel)["after"] > 19e3


def test_a_file_that_was_edited_since_its_import_shows_no_wrong_text(kernel):
    file = kernel.folder / "edited.py"
    file.write_text("def double(x):\n    return x * 2\n")
    kernel.run("import edited")
    file.write_text("# A new line.\nimport os\ndef double(x):\n    return x * 3\n")
    kernel.profile("edited.double(1)")
    assert [(row["line"], row["source"]) for row in kernel.value("lines(function='double')")] == [
        (2, "")
    ]


def test_a_cell_without_a_framework_has_steps_and_lines(tmp_path):
    with Kernel(tmp_path, "import sys, time, json") as kernel:
        summary = kernel.profile("for n in range(20):\n    time.sleep(0.01)\ntime.sleep(0.05)")
        assert (summary["cell"]["steps"], len(history(kernel))) == (20, 20)
        assert summary["cell"]["mean_step_us"] >= 10_000
        assert account(kernel)["after"] >= 50_000
        assert kernel.value("[p.source().calls.tolist(), 'torch' in sys.modules]") == [
            [21, 20, 1],
            False,
        ]


@pytest.mark.parametrize(
    ("cell", "steps", "samples"),
    [
        ("train(300)", 300, sum(range(100, 400))),
        ("for n in range(300):\n    train_step(0)", 300, 30_000),
        ("for _ in range(3):\n    for n in range(100):\n        train_step(0)", 300, 30_000),
        ("for n in range(300):\n    model(batch(0))", 300, 30_000),
        ("call = model.__call__\n[call(batch(0)) for _ in range(300)]", 300, None),
        ("[(work(0), profmagic.step()) for _ in range(300)]", 300, None),
        ("for n in range(300):\n    model(batch(0)); train_step(0)", 300, None),
        ("for n in range(300):\n    if n == 200: break\n    time.sleep(1e-3); work(0)", 200, None),
        ("for n in range(12_000):\n    if n % 2: work(0); continue\n    work(0)", 12_000, None),
        ("n = 0\nwhile n < 500_000:\n    n += 1", 500_000, None),
        (
            "try:\n  for n in range(99_999):\n    assert n < 70_000\nexcept AssertionError: pass",
            70_000,
            None,
        ),
        ("for n in range(1_000_001):\n    m = n", 1_000_001, None),
    ],
)
def test_every_step_is_counted_to_the_end(kernel, cell, steps, samples):
    summary = kernel.profile(cell)
    assert (summary["cell"]["steps"], summary["cell"]["samples"]) == (steps, samples)
    rows = history(kernel)
    assert len(rows) == steps if steps <= 10_000 else len(rows) <= 10_000
    assert [row["step"] + row["count"] for row in rows] == [row["step"] for row in rows[1:]] + [
        steps
    ]


@pytest.mark.parametrize(
    ("skip", "steps_now"),
    [("n == 4: break", "True"), ("n % 3: continue", "True"), ("n % 3: continue", "n % 6 == 3")],
    ids=["break", "continue", "with micro-batches"],
)
@pytest.mark.parametrize("in_a_function", [False, True])
def test_a_batch_that_is_skipped_is_no_samples(kernel, skip, steps_now, in_a_function):
    loop = dedent(f"""
        for epoch in range(5):
            for n, x in enumerate(torch.utils.data.DataLoader(torch.ones(96, 7), 8)):
                if {skip}
                model(x).sum().backward(); used.append(len(x))
                if {steps_now}:
                    opt.step()
    """)
    kernel.run("used = []")
    cell = f"def fit():{indent(loop, '    ')}fit()" if in_a_function else loop
    assert kernel.profile(cell)["cell"]["samples"] == kernel.value("sum(used)") == 160


@pytest.mark.parametrize("use", ["model(torch.cat(kept))", "torch.cat([*map(model, kept)])"])
def test_batches_that_are_kept_for_a_later_turn_are_samples(kernel, use):
    summary = kernel.profile(f"""
        kept = []
        for x in torch.utils.data.DataLoader(torch.ones(640, 7), 8):
            kept.append(x)
            if len(kept) < 4: continue
            {use}.sum().backward(); kept = []
            opt.step()
    """)
    assert summary["cell"]["samples"] == 640


@pytest.mark.parametrize(
    ("first", "samples"), [("ahead = next(batches)", 3 * 90), ("next(batches)", 3 * 82)]
)
def test_a_batch_that_is_taken_early_counts_if_it_has_a_step(kernel, first, samples):
    rest = "while (x := ahead) is not None:" if "ahead" in first else "for x in batches:"
    summary = kernel.profile(f"""
        for epoch in range(3):
            batches = iter(torch.utils.data.DataLoader(torch.ones(90, 7), 8))
            {first}
            {rest}
                ahead = next(batches, None) if {"ahead" in first} else None
                model(x).sum().backward(); opt.step()
    """)
    assert summary["cell"]["samples"] == samples


def test_samples_are_unknown_if_a_generator_drops_batches(kernel):
    summary = kernel.profile("""
        def every_other(loader):
            for n, x in enumerate(loader):
                if n % 2:
                    yield x
        for x in every_other(torch.utils.data.DataLoader(torch.ones(640, 7), 8)):
            model(x).sum().backward(); opt.step()
    """)
    assert (summary["cell"]["steps"], summary["cell"]["samples"]) == (40, None)


def test_the_wait_of_an_evaluation_is_not_blamed_on_the_step(kernel):
    summary = kernel.profile("""
        def slow(rows):
            time.sleep(0.03)
            return torch.stack(rows)
        for epoch in range(3):
            for x in torch.utils.data.DataLoader(torch.ones(80, 7), 8):
                model(x).sum().backward(); opt.step()
            for x in torch.utils.data.DataLoader(torch.ones(80, 7), 8, collate_fn=slow):
                model(x)
    """)
    words = finding(summary, "input-bound")
    assert words.startswith("The cell waits") and "outside the steps" in words


def test_the_batches_of_an_evaluation_are_no_samples(kernel):
    summary = kernel.profile("""
        def fit(loader):
            for epoch in range(3):
                for x in loader:
                    model(x).sum().backward(); opt.step()
                for x in loader:
                    model(x)
        fit(torch.utils.data.DataLoader(batch(0), 30))
    """)
    assert (summary["cell"]["steps"], summary["cell"]["samples"]) == (12, 300)


def test_a_generator_that_trains_is_not_a_wait_for_data(kernel):
    kernel.profile("""
        def losses():
            for n in range(12):
                time.sleep(0.005)
                yield train_step(n)
        for loss in losses():
            pass
    """)
    assert {row["data_us"] for row in history(kernel)[1:]} == {0}


def test_a_model_is_copied_and_compiled_as_usual_while_its_calls_are_heard(kernel):
    need_packages("cloudpickle")
    cell = """
        for n in range(20):
            net(batch(0)).sum().backward(); opt.step()
            if n > 10:
                compiled(batch(0))
                saved = cloudpickle.dumps(net)
    """
    kernel.run("""
        import cloudpickle, warnings
        warnings.filterwarnings("ignore", "Guards may run slower")  # Torch's, on Python 3.13.0.
        class Own(nn.Linear):
            pass
        net, graphs = Own(7, 1), []
        opt = torch.optim.SGD(net.parameters(), lr=0.01)
        compiled = torch.compile(lambda x: net(x), backend=lambda graph, _: graphs.append(1) or graph)
    """)
    kernel.profile(cell)
    assert kernel.value("[len(graphs), b'profmagic' in saved]") == [1, False]


def test_a_comprehension_is_seldom_traced(kernel):
    """Tracing would halve its speed."""
    kernel.profile("""
        traced = []
        for n in range(40):
            traced += [sys.gettrace() is not None for _ in range(1)]
            time.sleep(0.002)
    """)
    assert kernel.value("sum(traced)") <= 6


def test_a_debugger_keeps_its_lines(kernel):
    kernel.run("""
        seen = []
        def debugger(frame, event, _):
            if frame.f_code.co_name == "train_step":
                seen.append(event)
                return debugger
    """)
    kernel.run("""
        sys.settrace(debugger)
        get_ipython().run_cell_magic("profile", "-o p --quiet", "train(9)\\ntime.sleep(0.02)")
        kept = sys.gettrace() is debugger
        sys.settrace(None)
    """)
    assert kernel.value("[kept, seen.count('line')]") == [True, 27]
    rows = by_source(kernel)
    assert rows["time.sleep(0.02)"]["self_us"] > 19_000
    assert ("opt.step()" in rows) == (sys.version_info >= (3, 12))
    assert ("lines-incomplete" in ids(kernel.value("p.summary()"))) == ("opt.step()" not in rows)

    kernel.profile("""
        def debugged():
            train(9)
            sys.settrace(debugger)
            busy(0.1)
            train(2)
        seen.clear()
        debugged()
        kept = sys.gettrace() is debugger
        sys.settrace(None)
    """)
    assert kernel.value("[kept, seen.count('line')]") == [True, 6]


def test_cprofile_still_starts(kernel):
    kernel.profile("import cProfile\nwith cProfile.Profile() as theirs:\n    busy(0.01)")
    assert "busy" in kernel.value(
        "[getattr(each.code, 'co_name', '') for each in theirs.getstats()]"
    )


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python itself may skip the exit")
def test_an_interrupt_never_skips_the_exit_of_a_with_block(kernel):
    kernel.run("""
        import _thread, functools
        class Interrupting:
            __neg__ = staticmethod(functools.partial(_thread.interrupt_main))
        lock, interrupting = threading.Lock(), Interrupting()
        def locked():
            with lock:
                -interrupting  # Python looks for signals only after the lock is released.
            time.sleep(5)
    """)
    kernel.profile("""
        held = []
        for n in range(300):
            try:
                locked()
            except KeyboardInterrupt:
                held.append(lock.locked())
                lock = threading.Lock()
    """)
    assert kernel.value("[len(held), any(held)]") == [300, False]


def test_following_keeps_no_variable_alive(kernel):
    kernel.profile("""
        import gc, weakref
        def once():
            x = torch.ones(1)
            for n in range(20_000): pass
            time.sleep(0.03)
            return weakref.ref(x)
        gc.disable()
        alive = [once()() is not None for _ in range(5)]
        gc.enable()
    """)
    assert kernel.value("alive") == [False] * 5


def test_other_threads_are_no_part_of_the_lines(kernel):
    kernel.profile("""
        busy(0.001)
        thread = threading.Thread(target=busy, args=[0.2])
        thread.start()
        thread.join()
    """)
    rows = by_source(kernel)
    assert rows["end = time.perf_counter() + seconds"]["calls"] in (1, None)
    assert rows["thread.start()"]["self_us"] + rows["thread.join()"]["self_us"] > 180_000
