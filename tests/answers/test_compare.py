"""Comparing runs: real cells, and the real before-and-after pair."""

import pytest
from support import cli, recording
from traces import gpu_events, span, write

import profmagic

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
    assert "The reason is the data loader" in repr(comparison).splitlines()[0]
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


def test_the_same_work_in_one_step_is_slower_only_by_far(tmp_path):
    paths = []
    for folder, duration in (("a", 100_000), ("b", 200_000), ("c", 400_000)):
        (tmp_path / folder).mkdir()
        paths.append(timed(tmp_path / folder / "same.json", [duration]))
    assert [profmagic.compare(paths[0], each).verdict for each in paths[1:]] == [
        "unclear",
        "slower",
    ]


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
