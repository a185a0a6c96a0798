import csv
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from traces import figures, gpu_events, launched, operator, write

import profmagic
from profmagic._views.memory_content import thinned


@pytest.fixture
def profile(tmp_path):
    events = [*gpu_events(), operator("=cmd()", 1, 1, [[1]])]
    return profmagic.load(write(tmp_path / "it's.json", events, host_name="secret-host"))


def test_figures(profile, tmp_path):
    steps = profile.figure("steps")
    assert sum(np.array(bar.y) for bar in steps.data).tolist() == pytest.approx([1, 1, 1])
    slower = [*gpu_events(), *launched("extra", 99, 1330, 1860, 10)]  # Breaks a tie.
    operators = profmagic.load(write(tmp_path / "slower.json", slower)).figure("operators")
    assert operators.layout.yaxis.ticktext[:2] == ("MmBackward0", "aten::mm")
    assert "8×32, 32×16" in profile.figure("shapes").layout.yaxis.ticktext[0]
    assert max(profile.figure("memory").data[0].y) * 2**20 == 2**20 + 3 * 4096
    with pytest.raises(profmagic.ProfileError, match="history, steps, operators"):
        profile.figure("pie")


def test_an_empty_figure_says_why(tmp_path):
    figure = profmagic.load(write(tmp_path / "t.json", [operator("a", 1, 1)])).figure("memory")
    assert figure.layout.annotations[0].text.endswith("Give torch.profiler profile_memory=True.")


def test_thinning_keeps_the_extremes():
    level = np.random.default_rng(0).integers(10, 99, 100_003)
    level[[777, 100_002]] = 1000, 0
    kept = thinned(level, 300)
    assert len(kept) <= 301
    assert {0, 777, 100_002} <= set(kept)


def test_csv(profile, tmp_path):
    with profile.export(tmp_path / "new" / "t.csv").open() as file:
        rows = {row["name"]: row for row in csv.DictReader(file)}
    assert (rows["aten::mm"]["kind"], rows["aten::mm"]["shapes"]) == (
        "operator",
        "[[8, 32], [32, 16]]",
    )
    assert (rows["volta_sgemm_nt"]["total_us"], rows["volta_sgemm_nt"]["flops"]) == ("600.0", "")
    assert "'=cmd()" in rows


def test_chrome_json(profile, tmp_path):
    text = profile.export(tmp_path / "out.json").read_text()
    assert {"X", "s", "f", "C"} <= {event["ph"] for event in json.loads(text)["traceEvents"]}
    assert "secret-host" not in text
    assert figures(profmagic.load(tmp_path / "out.json")) == figures(profile)


def test_export_refuses_what_would_do_harm(profile, tmp_path):
    for path, message in [
        (profile.path, "is a recording"),
        (tmp_path / "t.pdf", ".html"),
        (profile.path / "t.csv", "cannot be written"),
    ]:
        with pytest.raises(profmagic.ProfileError, match=message):
            profile.export(path)


def test_a_terminal_gets_text(tmp_path):
    cell = "%%profile\nimport torch\nfor _ in range(9): torch.ones(8, 3).cos()"
    command = [sys.executable, "-m", "IPython", "--ext", "profmagic", "-c", cell]
    # IPython warns if the active virtual environment is not the one that it runs in.
    plain = {key: value for key, value in os.environ.items() if key != "VIRTUAL_ENV"}
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=tmp_path, env=plain, timeout=120
    )
    assert all(each in done.stdout for each in ("steps 2–6", "aten::cos", "8×3", str(tmp_path)))
    assert ("<div" not in done.stdout, done.stderr) == (True, "")


def test_text_tables_line_up_in_a_terminal(tmp_path):
    events = [operator("前向", 0, 3000), operator("a\x1b[2J\nb", 5000, 20)]
    lines = repr(profmagic.load(write(tmp_path / "t.json", events))).splitlines()
    assert lines[-3:] == [
        "Operator  Calls  Self host  Total host",
        "前向          1    3.00 ms     3.00 ms",  # Each of these characters fills two columns.
        "a�[2J�b       1    20.0 µs     20.0 µs",
    ]
