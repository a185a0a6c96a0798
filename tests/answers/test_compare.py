"""Comparing runs: real cells, and the real before-and-after pair."""

import sys

import pytest
from ledgers import Cell
from support import ROOT, Kernel, cli, recording
from traces import gpu_events, span, write

import profmagic
from profmagic._analysis.comparison.code import pieces
from profmagic._trace.ledger import Activity, Loader

BEFORE = "cuda_v100_resnet50_train_2021-06_slow_loader.json.gz"
AFTER = "cuda_v100_resnet50_train_2021-06_memory_stacks.json.gz"
# Waiting, unlike computing, takes the same time on a busy machine.
CELL = "for n in range(15):\n    for _ in range({}):\n        work(0)\n        time.sleep(0.01)"


def timed(path, durations_us):
    events, at = [], 1000
    for number, duration in enumerate(durations_us):
        events += [span("user_annotation", f"ProfilerStep#{number}", at, duration)]
        events += [span("cpu_op", path.stem, at, duration)]
        at += duration
    return write(path, events)


def test_the_real_pair_is_faster_because_of_its_loader():
    comparison = profmagic.compare(recording(BEFORE), recording(AFTER))
    assert comparison.verdict == "faster"
    assert comparison.step_ratio == pytest.approx(141_068 / 177_592, abs=0.001)
    assert (
        "178 ms → 141 ms a step (−21%). The reason is the data loader: 59.3 ms → 1.19 ms, while the rest went 118 ms → 140 ms."
        in repr(comparison)
    )
    assert comparison.breakdown().set_index("part").change_us["data_us"] == pytest.approx(
        1186 - 59_262, abs=1
    )
    assert comparison.warnings == []
    assert profmagic.compare(recording(AFTER), recording(BEFORE)).verdict == "slower"
    assert profmagic.compare(recording(AFTER), recording(AFTER)).verdict == "unclear"


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ([100, 101, 99, 100, 102], [130, 131, 129, 130, 133], "slower"),
        ([100, 101, 99, 100, 102], [104, 105, 103, 104, 106], "unclear"),
        ([100, 180, 99, 170, 102], [101, 175, 100, 185, 160], "unclear"),
        ([100], [130], "unclear"),
        ([100], [40], "faster"),
    ],
    ids=["clear", "small", "noisy", "one step", "one step, far apart"],
)
def test_the_verdict_respects_noise(tmp_path, a, b, verdict):
    assert (
        profmagic.compare(timed(tmp_path / "a.json", a), timed(tmp_path / "b.json", b)).verdict
        == verdict
    )


def test_files_without_noise_are_taken_as_they_are(tmp_path):
    paths = []
    for folder, duration in (("a", 100_000), ("b", 155_000)):
        (tmp_path / folder).mkdir()
        paths.append(timed(tmp_path / folder / "same.json", [duration] * 5))
    comparison = profmagic.compare(*paths)
    assert (comparison.verdict, comparison.basis, comparison.ratio) == ("slower", "step", 1.55)
    assert comparison.interval == pytest.approx((1.55 / 1.05, 1.55 * 1.05))
    assert repr(comparison).startswith("b/same.json is slower than a/same.json")
    assert cli("compare", *paths, "--fail-if-slower", 10).returncode == 1


def test_several_runs_a_side_show_how_runs_vary(tmp_path):
    def runs(*steps_us):
        return [timed(tmp_path / f"{each}.json", [each] * 5) for each in steps_us]

    assert profmagic.compare(runs(100), runs(120)).verdict == "slower"
    assert profmagic.compare(runs(100, 140, 80), runs(120, 90, 150)).verdict == "unclear"
    steady = profmagic.compare(runs(100, 101, 99), runs(120, 121))
    assert (steady.verdict, steady.ratio) == ("slower", pytest.approx(1.205))


@pytest.mark.parametrize(
    ("by", "said"), [("cell", "whole cell"), ("sample", "samples"), ("epoch", "auto, step")]
)
def test_a_basis_that_cannot_be_had_is_refused(tmp_path, by, said):
    path = timed(tmp_path / "a.json", [100] * 5)
    with pytest.raises(profmagic.ProfileError, match=said):
        profmagic.compare(path, path, by=by)
    with pytest.raises(profmagic.ProfileError, match="empty"):
        profmagic.compare([], path)


def test_a_run_of_format_1_compares_on_what_it_has():
    old, new = (ROOT / "tests" / "fixtures" / f"run-format-{each}" for each in (1, 2))
    assert (profmagic.compare(old, old).ratio, profmagic.compare(old, old).verdict) == (
        1,
        "unclear",
    )
    comparison = profmagic.compare(old, new)
    assert comparison.interval[0] < comparison.ratio < comparison.interval[1]
    assert "Changes in the cell" in repr(comparison)


def acted_out(folder, ms, steps=60, batch=32, idle_ms=0, saving_ms=0, set_up_ms=0):
    """`ms` has the operators' time, or a function from the step's number to it."""
    cell = Cell("""
        build()
        for n, x in enumerate(loader):
            learn(x)
            wait()
            if n % 20 == 19:
                save()
    """)
    cell.run(1, set_up_ms, "idle")
    for n in cell.loop(2, steps):
        cell.run(3, ms(n) if callable(ms) else ms)
        cell.run(4, idle_ms, "idle")
        if saving_ms and n % 20 == 19:
            cell.run(6, saving_ms, "idle")
        cell.step(samples=batch, by_a_statement=False)
    return cell.profile(folder)


@pytest.mark.parametrize(
    ("waits", "ms", "verdict"),
    [
        ((0, 0.5), 40, "unclear"),
        ((0.5, 0), 2.5, "unclear"),
        ((0, 0.5), 80, "slower"),
        ((0.5, 0.5), 20, "slower"),
    ],
)
def test_a_run_that_shared_its_core_may_be_slower_than_its_waits_explain(
    tmp_path, waits, ms, verdict
):
    def run(name, ms, waits):
        cell = Cell("for n in range(60):\n    learn()")
        for _ in cell.loop(1, 60):
            cell.run(2, ms, "python")
            cell.step(by_a_statement=False)
        return cell.profile(tmp_path / name, waits)

    a, b = run("a", 10, waits[0]), run("b", ms, waits[1])
    assert profmagic.compare(a, b).verdict == verdict


@pytest.fixture
def compared(tmp_path):
    def compared(a, b, by="auto"):
        return profmagic.compare(acted_out(tmp_path / "a", **a), acted_out(tmp_path / "b", **b), by)

    return compared


def test_the_same_operators_all_slower_are_the_machine(compared):
    comparison = compared({"ms": 10}, {"ms": 11.5})
    assert (comparison.verdict, comparison.ratio) == ("unclear", pytest.approx(1.15))
    assert "the machine's own speed" in repr(comparison).splitlines()[0]
    assert compared({"ms": 10}, {"ms": lambda n: 10 if n < 7 else 14}).verdict == "unclear"


def test_a_machines_speed_does_not_bear_on_sleep(compared):
    assert compared({"ms": 1, "idle_ms": 19}, {"ms": 1.5, "idle_ms": 24}).verdict == "slower"


@pytest.mark.parametrize(("idle_share", "verdict"), [(1, "faster"), (0, "unclear")])
def test_nor_does_it_bear_on_the_sleep_of_workers(tmp_path, idle_share, verdict):
    def run(name, ms):
        cell = Cell("for x in loader:\n    learn(x)")
        for _ in cell.loop(1, 60):
            cell.fetch(1, 30 * ms)
            cell.run(2, ms)
            cell.step(by_a_statement=False)
        making_ns = 62 * ms * 10**6
        waits = 60 * 30 * ms * 10**6, 0
        cell.loaders = [Loader(0, 2, False, 4, 1, 60, *waits, making_ns, making_ns * idle_share)]
        return cell.profile(tmp_path / name)

    assert profmagic.compare(run("a", 2), run("b", 1)).verdict == verdict


def test_more_steps_alone_are_not_slower(compared):
    comparison = compared({"ms": 10, "set_up_ms": 500}, {"ms": 10, "steps": 300, "set_up_ms": 500})
    assert (comparison.basis, comparison.verdict, comparison.ratio) == ("step", "unclear", 1)


def test_a_larger_batch_is_a_slower_step_and_a_quicker_sample(compared):
    sides = {"ms": 1, "idle_ms": 9}, {"ms": 1, "idle_ms": 19, "batch": 128}
    by_step, by_sample = compared(*sides), compared(*sides, "sample")
    assert (by_step.verdict, by_sample.verdict) == ("slower", "faster")
    assert (by_sample.ratio, by_sample.step_ratio) == pytest.approx((0.5, 2))
    assert "3,200 samples/s → 6,400 samples/s" in repr(by_step).splitlines()[0]


def test_a_few_checkpoints_are_no_chance(compared):
    comparison = compared({"ms": 10, "steps": 30, "saving_ms": 300}, {"ms": 10, "steps": 30})
    assert (comparison.verdict, [each.id for each in comparison.findings_gone]) == (
        "faster",
        ["stalls"],
    )
    assert "22.5 ms → 10.0 ms a step" in repr(comparison)
    assert "line 6, `save()`: 12.5 ms → 0 µs" in repr(comparison)


def test_long_steps_at_even_distances_are_no_chance(compared):
    comparison = compared({"ms": lambda n: 5 + 100 * (n % 10 == 9), "steps": 40}, {"ms": 5})
    assert (comparison.verdict, comparison.interval[1] < 0.5) == ("faster", True)


def test_a_change_outside_the_steps_is_said_and_counts_by_cell(compared):
    sides = {"ms": 10, "set_up_ms": 2000}, {"ms": 10}
    assert compared(*sides).verdict == "unclear"
    assert "2.00 s → 0 µs" in compared(*sides).warnings[0]
    by_cell = compared(*sides, "cell")
    assert (by_cell.verdict, by_cell.ratio) == ("faster", pytest.approx(0.6 / 2.6))


def in_epochs(folder, epochs=2, steps=20, saving_ms=0, batch=32, every=1):
    cell = Cell("for epoch in range(n):\n    for x in loader:\n        learn(x)\n    save()")
    for epoch in cell.loop(1, epochs):
        for _ in cell.loop(2, steps):
            cell.run(3, 10, "idle")
            cell.step(samples=batch)
        cell.run(4, saving_ms * ((epoch + 1) % every == 0), "idle")
    return cell.profile(folder)


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ({}, {"steps": 19, "saving_ms": 400}, "slower"),
        ({}, {"epochs": 3, "saving_ms": 400}, "slower"),
        ({"saving_ms": 400}, {"epochs": 4}, "faster"),
        ({"saving_ms": 400}, {"epochs": 5, "saving_ms": 400}, "unclear"),
        ({"saving_ms": 400, "epochs": 1}, {"epochs": 3, "saving_ms": 400}, "unclear"),
        ({"saving_ms": 400}, {"steps": 60, "saving_ms": 400}, "unclear"),
        ({"saving_ms": 400, "every": 2}, {"saving_ms": 400, "every": 2, "epochs": 6}, "unclear"),
    ],
)
def test_work_between_epochs_counts_and_more_epochs_alone_do_not(tmp_path, a, b, verdict):
    comparison = profmagic.compare(in_epochs(tmp_path / "a", **a), in_epochs(tmp_path / "b", **b))
    assert comparison.verdict == verdict
    assert verdict != "unclear" or comparison.warnings == []


def test_work_between_steps_that_the_verdict_leaves_out_is_said(tmp_path):
    a, b = in_epochs(tmp_path / "a"), in_epochs(tmp_path / "b", steps=30, saving_ms=400)
    assert "went 0 µs → 800 ms" in profmagic.compare(a, b).warnings[0]


def test_throughput_is_on_the_basis_of_the_verdict(tmp_path):
    a, b = in_epochs(tmp_path / "a"), in_epochs(tmp_path / "b", steps=10, batch=64, saving_ms=300)
    assert "throughput is 3,200 samples/s → 1,600 samples/s" in repr(profmagic.compare(a, b))


def test_an_edited_line_still_shows_the_machines_speed(tmp_path):
    def run(name, later_ms):
        cell = Cell(f"for x in loader:\n    {name} = model(x)")
        for n in cell.loop(1, 60):
            cell.run(2, 10 if n < 7 else later_ms)
            cell.step(by_a_statement=False)
        return cell.profile(tmp_path / name)

    assert profmagic.compare(run("out", 10), run("logits", 14)).verdict == "unclear"


def test_only_lines_that_are_alike_are_paired():
    before, edited = ["x = load(1)", "y = f(x)"], ["x = load(2)", "y = f(x, 3)"]
    assert [len(each.a) for each in pieces(before, edited)] == [1, 1]
    assert [len(each.a) for each in pieces(before, ["for batch in batches:", "    go()"])] == [2]


def test_what_lies_outside_a_files_steps_is_in_no_mean(tmp_path):
    plain = write(tmp_path / "a.json", gpu_events())
    longer = write(tmp_path / "b.json", [*gpu_events(), span("cpu_op", "aten::mm", 5000, 900)])
    assert profmagic.compare(plain, longer).operators().calls_b.tolist() == [1, 1]


def test_the_command_line_fails_only_beyond_the_limit(tmp_path):
    a, b = timed(tmp_path / "a.json", [100] * 5), timed(tmp_path / "b.json", [130] * 5)
    runs = [
        (a, b),
        (a, b, "--fail-if-slower", 20),
        (a, b, "--fail-if-slower", 40),
        (b, a, "--fail-if-slower", 0),
    ]
    assert [cli("compare", *each).returncode for each in runs] == [0, 1, 0, 0]
    for bad in ((a, tmp_path / "none"), (a, b, "--fail-if-slower", "much")):
        done = cli("compare", *bad)
        assert (done.returncode, "Traceback" in done.stderr) == (2, False)


def test_differing_devices_are_warned_of_and_names_stay_text(tmp_path):
    gpu = write(tmp_path / "gpu.json", gpu_events(name="<img src=x>"))
    comparison = profmagic.compare(timed(tmp_path / "a.json", [1000] * 3), gpu)
    assert "Devices differ: CPU against Test GPU." in comparison.warnings
    assert "&lt;img src=x&gt;" in comparison._repr_html_()
    assert "<img" not in comparison._repr_html_()
    assert comparison.kernels().a_us.isna().tolist() == [True] * 3


def test_twice_the_work_is_slower_and_the_tables_are_per_step(kernel):
    kernel.profile(CELL.format(1), "--active 3")
    kernel.profile(CELL.format(2))
    shown = kernel.run("%profile_compare -o c").displays[-1]
    assert kernel.value("c.verdict") == "slower"
    assert kernel.value(
        "c.operators().set_index('name').loc['aten::mm', ['calls_a', 'calls_b']].tolist()"
    ) == [1, 2]
    assert kernel.value("c.lines().source[0]") == "time.sleep(0.01)"
    for text in (
        "without the profiler",
        "Schedules differ",
        "+     for _ in range(2):",
        "Peak memory",
    ):
        assert text in shown["text/plain"]
    assert "<table" in shown["text/html"]


def test_a_rerun_under_one_name_says_how_it_changed(kernel):
    def change(times, name="rerun"):
        reply = kernel.run(f"%%profile --name {name} -o p\n{CELL.format(times)}")
        lines = reply.displays[-1]["text/plain"].splitlines()
        return [line for line in lines if line.startswith("  Change ")]

    assert change(3) == change(1, "another") == []
    assert "faster than the last run of this name" in change(1)[0]
    assert "No clear change" in change(1)[0]
    kernel.run("%profile_compare rerun --quiet -o c\n%profile_compare another p --quiet -o d")
    assert kernel.value("[c.verdict, d.verdict]") == ["unclear", "unclear"]


def test_one_run_is_too_few(own_kernel):
    own_kernel.profile("work(0)")
    assert "only one run" in own_kernel.attempt("%profile_compare").stderr


FIXES = """
from torch.utils.data import DataLoader, TensorDataset
data = TensorDataset(torch.ones(640, 7))
def fit(batches, log=lambda n: None):
    for n, (x,) in enumerate(batches):
        model(x).sum().backward(); opt.step(); opt.zero_grad()
        time.sleep(0.004)
        log(n)
class Slow(torch.utils.data.Dataset):
    def __len__(self): return 60
    def __getitem__(self, _):
        time.sleep(0.06)
        return (torch.ones(7),)
import warnings; warnings.filterwarnings("ignore", "This DataLoader")
"""
LOADER = "DataLoader(data, batch_size=16)"


def compared_in(kernel, before, after, between=""):
    kernel.run(FIXES)
    kernel.profile(before)
    kernel.run(between)
    kernel.profile(after)
    return kernel.run("%profile_compare -o c").displays[-1]["text/plain"]


@pytest.mark.parametrize(
    ("before", "after", "basis", "said"),
    [
        (
            "fit(DataLoader(data, batch_size=1))",
            "fit(DataLoader(data, batch_size=32))",
            *("cell", "in 20 steps instead of 640"),
        ),
        (
            "fit(DataLoader(Slow(), num_workers=2))",
            "fit(DataLoader(Slow(), num_workers=4))",
            *("step", "The reason is the data loader"),
        ),
        (
            f"fit({LOADER}, lambda n: n % 10 == 9 and time.sleep(0.1))",
            f"fit({LOADER})",
            *("step", "`log(n)`"),
        ),
        (
            f"for _ in range(3):\n    fit({LOADER})\n    time.sleep(0.3)",
            f"for _ in range(3):\n    fit({LOADER})",
            *("step", "line 3, `time.sleep(0.3)`"),
        ),
    ],
    ids=["fewer and larger steps", "twice the workers", "no checkpoints", "none between epochs"],
)
def test_a_fix_is_confirmed(kernel, before, after, basis, said):
    shown = compared_in(kernel, before, after)
    assert kernel.value("[c.verdict, c.basis]") == ["faster", basis], shown
    assert said in shown.splitlines()[0]


def test_an_edited_function_is_found_and_shown(kernel):
    define = "def log(n):\n    message = str(n)\n    time.sleep({})"
    kernel.run(define.format(0.04))
    cell = f"fit({LOADER}, log)"
    shown = compared_in(kernel, cell, cell, define.format(0.001))
    assert kernel.value("c.verdict") == "faster"
    assert "in log, `time.sleep(0.001)`: 4" in shown.splitlines()[0]
    assert "Changes in log\n      message = str(n)\n-     time.sleep(0.04)\n+ " in shown
    assert ("Changes in the cell" in shown, "Worse" in shown) == (False, False)


def test_a_leak_that_is_fixed_is_said(kernel):
    cell = f"kept = []\nfit({LOADER}, lambda n: kept.append(torch.ones(2**15){{}}))"
    shown = compared_in(kernel, cell.format(""), cell.format(".sum().item()"))
    assert kernel.value("[[each.id for each in c.findings_gone], c.findings_new]") == [
        ["memory-growth"],
        [],
    ]
    assert "is now flat" in shown.splitlines()[0]


def test_what_a_leak_left_in_the_kernel_is_not_charged_to_its_fix(own_kernel):
    cell = f"fit({LOADER}, lambda n: kept.append(torch.ones(2**18){{}}))"
    own_kernel.run("kept = []")
    shown = compared_in(own_kernel, cell.format(""), cell.format(".sum().item()"))
    rows = [each.split() for each in shown.splitlines() if each.startswith(("Peak", "Rise"))]
    # Five recorded steps keep 1 MiB each, and then only hold it for a moment.
    assert [round(float(rows[-1][at])) for at in (-5, -3)] == [5, 1], shown
    assert rows[0][:5] == ["Peak", "memory", "of", "the", "process"]


def test_peak_memory_is_compared_over_the_whole_cell(tmp_path):
    def run(name, late_leak_bytes):
        cell = Cell("for n in range(60):\n    learn()")
        cell.allocated_bytes = 2**30
        for n in cell.loop(1, 60):
            cell.run(2, 10)
            cell.process_bytes += late_leak_bytes * (n == 40)
            cell.allocated_bytes += 2 * late_leak_bytes * (n == 40)
            cell.step(by_a_statement=False)
        return cell.profile(tmp_path / name)

    shown = " ".join(repr(profmagic.compare(run("a", 2**29), run("b", 0))).split())
    assert "Peak memory on the device 2.00 GiB 1.00 GiB −50%" in shown
    assert "Peak memory of the process 1.00 GiB 512 MiB −50%" in shown


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells the wait for a core")
def test_the_same_work_on_a_busy_machine_is_unclear_and_says_why(own_kernel):
    own_kernel.run("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])")
    cell = "for n in range(40):\n    torch.ones(400, 400) @ torch.ones(400, 400)"
    crowding = """
        import subprocess
        others = [subprocess.Popen([sys.executable, "-c", "while 1: pass"]) for _ in range(4)]
    """
    shown = compared_in(own_kernel, cell, cell, crowding)
    assert own_kernel.value("[c.verdict, c.ratio > 1.5]") == ["unclear", True], shown
    assert "the machine was busy" in shown.splitlines()[0]


def test_a_bare_comparison_takes_this_kernels_runs(own_kernel, tmp_path):
    with Kernel(tmp_path) as other:
        own_kernel.profile("work(0)", "--name mine")
        other.profile("work(0)", "--name theirs")
        shown = other.run("%profile_compare").displays[-1]["text/plain"]
        assert all(each in shown for each in ("mine", "theirs", "the last two that were stored"))
    own_kernel.profile("work(0)", "--name again")
    shown = own_kernel.run("%profile_compare").displays[-1]["text/plain"]
    assert [each in shown for each in ("mine", "again", "theirs", "stored")] == [
        True,
        True,
        False,
        False,
    ]


def test_a_line_takes_no_longer_than_its_cell(tmp_path):
    """Our hooks take 1 ms in each step, too briefly to have ticks of their own."""

    def acted_out(batch, step_ms):
        cell, steps = Cell(f"for x in batches({batch}):\n    learn(x)"), 640 // batch
        for _ in cell.loop(1, steps):
            cell.run(2, step_ms + 1)
            cell.step(samples=batch)
        return cell.profile(tmp_path / str(batch), activity_ns={Activity.RECORDING: steps * 10**6})

    text = repr(profmagic.compare(acted_out(1, 10), acted_out(32, 100)))
    assert "6.40 s → 2.00 s for the whole cell" in text and "`learn(x)`: 6.40 s → 2.00 s" in text
