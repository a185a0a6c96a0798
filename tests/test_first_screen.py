"""What the views say of the whole cell, from runs made to order."""

import re
from html import unescape

import nbformat
import numpy as np
import pytest
from ledgers import MS, Cell, function, training
from profiles import viewer_columns, viewer_content
from support import ROOT

import profmagic
from profmagic._trace import ledger
from profmagic._trace.ledger import Activity


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return training().profile(tmp_path_factory.mktemp("run"))


def spent_ms(profile):
    account = viewer_content(profile._repr_html_())["cell"]["account"]
    return {part["label"]: part["us"] / 1000 for part in account}


def in_order(text, *pieces):
    return re.search(".*".join(map(re.escape, pieces)), text, re.S)


def test_every_view_leads_with_the_cell(trained):
    verdict = "The cell took 4.80 s (4.96 s with profiling), and 50% of that went on stalls"
    first = trained.findings[0]
    assert first.id == "stalls"
    html = trained._repr_html_()
    for text in (repr(trained), unescape(html.partition("<script>")[0])):
        assert in_order(
            text,
            *(verdict, "Before the first step 300 ms (6%)", "Stalls 2.40 s (50%)"),
            *("Profiling 160 ms", "22.1 ms · 1,447 samples/s", "steps 2–6 of 200"),
            *("Change this first", first.title, first.where["source"]),
            *("Could save about 2.40 s of the cell's 4.80 s", "whole cell", "evaluate:7"),
            *("Recorded steps 2–6", "A recorded step takes 9.75 ms", "aten::mm"),
        ), text
    content = viewer_content(html)
    assert content["verdict"].startswith(verdict)
    assert content["findings"][content["cell"]["firstFinding"]]["id"] == "stalls"
    assert sum(spent_ms(trained).values()) == pytest.approx(4960, rel=0.001)


def test_steps_that_grow_are_not_judged_by_the_recorded_ones(tmp_path):
    cell = Cell("for n in range(100):\n    work(n)")
    for n in cell.loop(1, 100):
        cell.run(2, 5 + n / 2)
        cell.step()
    text = repr(cell.profile(tmp_path))
    assert "recording added" not in text
    assert re.search(r"Step time +31.2 ms \(mean in the whole cell", text)
    (sparks,) = re.findall("[▁-█]+", text)
    assert sorted(sparks) == list(sparks) and sparks[0] < "▃" and sparks[-1] > "▆"


def test_a_pace_that_holds_the_profilers_cost_says_so(tmp_path):
    cell = Cell("for n in range(4):\n    work(n)", recorded=range(4))
    for _ in cell.loop(1, 4):
        cell.run(2, 5)
        cell.step()
    text = repr(cell.profile(tmp_path))
    assert "slowed by the profiler" in text
    assert "Change this first" not in text


def test_a_trainers_work_is_taken_from_the_part_that_holds_it(tmp_path):
    cell = Cell("trainer.train()")
    cell.run(1, 100)
    with cell.doing(Activity.EVALUATION):
        cell.run(1, 200)
    cell.begin_steps()
    for n in range(20):
        with cell.doing(Activity.EVALUATION):
            cell.run(1, 500 * (n == 10))
        cell.fetch(1, 2)
        cell.run(1, 8)
        cell.step()
    with cell.doing(Activity.SAVING):
        cell.run(1, 150)
    cell.run(1, 50)
    profile = cell.profile(tmp_path)
    assert "58% of that went on evaluation" in repr(profile)
    assert spent_ms(profile) == pytest.approx(
        {"Before the first step": 100, "Steps": 160, "Loading data": 40}
        | {"Evaluation": 700, "Saving": 150, "After the last step": 50},
        abs=1,
    )


def test_a_cell_without_steps_is_told_by_its_lines(tmp_path):
    cell = Cell("rows = read()\ncount(rows)")
    cell.run(1, 100, "idle")
    with cell.call(2, function("count", "def count(rows):\n    return sum(a in rows for a in b)")):
        cell.run(2, 900, "python", estimated=True)
    profile = cell.profile(tmp_path)
    text = repr(profile)
    assert "The cell took 1.00 s, and 90% of that went on line 2 of cell 1, in count." in text
    assert re.search(r"^count:2 .* 900 ms +90% +estimated$", text, re.M)
    assert re.search(r"^line 1 .* 100 ms +10%$", text, re.M)
    assert "first step" not in text


def test_a_run_without_a_ledger_leads_with_its_steps():
    profile = profmagic.load(ROOT / "tests" / "fixtures" / "run-format-1")
    assert ": A step takes " in repr(profile).splitlines()[0]
    assert viewer_content(profile._repr_html_())["cell"] is None
    assert "not the whole cell" in profile.figure("history").layout.annotations[0].text


def test_the_history_figure_and_the_exported_notebook(trained, tmp_path):
    series = {each.name: each for each in trained.figure("history").data}
    assert series["Stall"].hovertext == tuple(
        f"Step {n}<br>Stall: 610 ms" for n in (49, 99, 149, 199)
    )
    assert series["Stall"].y == pytest.approx([610] * 4, abs=1)
    # The two pauses for profiling are left out of the axis.
    assert series["Stall"].x[-1] == pytest.approx(4.65, abs=0.01)
    assert np.median(series["Step time"].y) == pytest.approx(9.75, abs=0.3)
    assert np.nanmax(series["Process memory"].y) == 512 + 200 * 2
    assert trained.figure("operators").layout.title.text.startswith("Recorded steps")
    cells = nbformat.read(trained.export(tmp_path / "run.ipynb"), 4).cells
    assert in_order(
        "\n".join(each.source for each in cells),
        "The cell took",
        "## Change this first",
        "## Your lines",
        "## Recorded steps",
        "profmagic.load(",
    )


def test_a_million_steps_stay_small_and_keep_their_stalls(tmp_path):
    cell = Cell("for n in range(10**6):\n    work(n)")
    for _ in cell.loop(1, 8):
        cell.run(2, 1)
        cell.step()
    rows, stalled, rng = (
        list(cell.ledger().steps.rows),
        (2000, 5000, 8000),
        np.random.default_rng(0),
    )
    for at, usual_ns in enumerate(rng.integers(95 * MS, 105 * MS, 9990).tolist()):
        start_ns, extra_ns = cell.now_ns, 900 * MS * (at in stalled)
        cell.run(2, (usual_ns + extra_ns) / MS)
        spans = (start_ns, cell.now_ns, cell.now_ns - start_ns, 0, MS + extra_ns)
        rows.append(ledger.StepRow(8 + 100 * at, 100, *spans, None, None, False, None, usual_ns))
    profile = cell.profile(tmp_path, steps=ledger.StepLog(cell.meaning, rows, [1], 0, 0))
    html = profile._repr_html_()
    assert len(html) < 200_000
    steps = viewer_columns(html)["cell"]["course"]["steps"]
    assert steps["count"].sum() == profile.summary()["cell"]["steps"] == 999_008
    assert steps["longestNs"][steps["hasStall"] > 0].tolist() == [901 * MS] * 3
    assert steps["isRecorded"].nonzero()[0].tolist() == [0]


def test_thousands_of_lines_stay_small_and_keep_the_costliest(tmp_path):
    cell = Cell("main()")
    cell.run(1, 1)
    made, rng = cell.ledger(), np.random.default_rng(0)
    functions, sites = list(made.functions), list(made.sites)
    for at in range(1, 101):
        text = [f"    x = {rng.bytes(20).hex()}" for _ in range(100)]
        functions.append(ledger.Function("big.py", f"f{at}", 1, text))
        sites += [
            ledger.Site(0, at, line, line, False, 1, 1, at * line, 0, 0, 0, 0)
            for line in range(1, 101)
        ]
    html = cell.profile(tmp_path, functions=functions, sites=sites)._repr_html_()
    assert len(html) < 300_000
    tree = viewer_columns(html)["cell"]["tree"]
    assert len(tree["line"]) + tree["leftOut"] == 10_001
    assert tree["ofCell"][0]["values"][0] * 1000 == pytest.approx(
        sum(each.self_ns for each in sites)
    )
    assert (tree["functions"][-1]["name"], tree["functions"][-1]["lines"][-1][0]) == ("f100", 100)
    for at, line in zip(tree["function"], tree["line"], strict=True):
        assert line in dict(tree["functions"][at]["lines"])
