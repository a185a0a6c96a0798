"""What is chosen in one view holds in the others, and the viewer takes only its own keys."""

import csv

import pytest
from browser import column, drag, picture, tab, under
from support import Kernel, recording
from traces import gpu_events, operator, write

import profmagic

CELL = """
class Slow(nn.Module):
    def forward(self, x):
        time.sleep(0.004)
        return x
class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner
    def forward(self, x):
        return self.inner(x)
net = Wrapper(Wrapper(nn.Sequential(nn.Linear(7, 6), Slow(), nn.Linear(6, 1))))
for n in range(9):
    loss = net(batch(n)).sum()
    loss.backward()
    time.sleep(0.02)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("run")) as kernel:
        return profmagic.load(kernel.profile(CELL)["path"])


@pytest.fixture
def gpu(tmp_path):
    return profmagic.load(write(tmp_path / "t.json", gpu_events()))


def select_two_steps(viewer, run):
    """From the end of the first recorded step to that of the third."""
    ends = run.steps().duration_us.cumsum() / run.steps().duration_us.sum()
    tab(viewer, "Timeline")
    drag(viewer.locator(".timeline .ruler"), ends[0] - 0.04, ends[2] - 0.04)


def test_modules_follow_the_range(show, run, expect):
    viewer = show(run)
    tab(viewer, "Modules")
    assert set(under(viewer, "Calls")) == {"5"}
    select_two_steps(viewer, run)
    tab(viewer, "Modules")
    expect(viewer.locator(".remark:visible")).to_contain_text("with their backward passes")
    assert set(under(viewer, "Calls")) == {"2"} and "–" not in under(viewer, "Total")


def test_lines_follow_the_range(show, run, expect):
    viewer = show(run)
    tab(viewer, "Lines")
    cells = viewer.locator(".calls .line", has_text="time.sleep(0.02)").locator("> .number")
    sleeps_us = run.lines().set_index("source").total_us["time.sleep(0.02)"]

    def host_ms():
        return float(cells.nth(3).inner_text().removesuffix(" ms"))

    assert host_ms() == pytest.approx(sleeps_us / 1000, rel=0.05)
    select_two_steps(viewer, run)
    tab(viewer, "Lines")
    expect(viewer.locator(".calls .head")).to_contain_text("In the selected")
    assert host_ms() == pytest.approx(sleeps_us / 1000 * 2 / 5, rel=0.3)


def test_modules_have_classes_totals_and_paths_and_no_wrappers(show, run, page):
    viewer = show(run)
    tab(viewer, "Modules")
    assert column(viewer, 0)[:2] == ["net Wrapper", "inner.inner.1 Slow"]
    assert sorted(column(viewer, 0)[2:]) == ["inner.inner.0 Linear", "inner.inner.2 Linear"]
    with page.expect_download() as download:
        viewer.get_by_role("button", name="CSV").click()
    with download.value.path().open() as file:
        rows = {row["path"]: row for row in csv.DictReader(file)}
    whole = run.modules().set_index("module").loc["net"]
    assert float(rows["net"]["both_us"]) == pytest.approx(whole.forward_us + whole.backward_us)
    assert rows["net.inner.inner.0"]["type"] == "Linear"


def test_a_range_keeps_the_achieved_rate_and_the_delay(show, gpu):
    viewer = show(gpu)
    tab(viewer, "Kernel shapes")
    whole = under(viewer, "Achieved"), under(viewer, "Delay")
    assert "FLOP/s" in "".join(whole[0]) and all(each.endswith("s") for each in whole[1])
    tab(viewer, "Timeline")
    drag(viewer.locator(".ruler"), 0.34, 0.99)
    tab(viewer, "Kernel shapes")
    assert (under(viewer, "Achieved"), under(viewer, "Delay")) == whole  # The steps are alike.


def test_show_in_timeline_unfolds_zooms_and_is_cleared_by_escape(show, gpu, page, expect):
    viewer = show(gpu)
    tab(viewer, "Timeline")
    stream, before = (
        viewer.get_by_role("button", name="Stream 7"),
        picture(viewer.locator(".ruler")),
    )
    stream.click()
    tab(viewer, "Kernel shapes")
    viewer.get_by_label("Filter").fill("volta_sgemm_nt")
    viewer.locator(".rows:visible .row").last.click()
    viewer.get_by_role("button", name="Show in timeline").click()
    expect(stream).to_have_attribute("aria-expanded", "true")
    expect(viewer.locator(".details")).to_contain_text("volta_sgemm_nt")
    assert picture(viewer.locator(".ruler")) != before
    page.keyboard.press("Escape")
    expect(viewer.locator(".tally")).to_have_text("")
    expect(viewer.locator(".details")).to_contain_text("Click a bar")


def test_sorting_and_filtering_go_back_to_the_top(show, tmp_path):
    events = [operator(f"op{n}", n * 100, n + 1) for n in range(90)]
    viewer = show(profmagic.load(write(tmp_path / "t.json", events)))
    tab(viewer, "Operators")
    grid = viewer.get_by_role("treegrid")
    for change in (
        viewer.get_by_role("button", name="Calls").click,
        lambda: viewer.get_by_label("Filter").fill("op"),
    ):
        grid.evaluate("grid => { grid.scrollTop = 900 }")
        change()
        assert grid.evaluate("grid => grid.scrollTop") == 0


@pytest.mark.parametrize(
    "typed", ["aten::mm  8×32, 32×16", "[[8, 32], [32, 16]] aten::mm", "aten::…m 8x32 (float32)"]
)
def test_what_is_printed_is_found(show, gpu, expect, typed):
    viewer = show(gpu)
    tab(viewer, "Timeline")
    viewer.get_by_label("Find in the timeline").fill(typed)
    expect(viewer.locator(".tally")).to_have_text("3 matches")


def test_only_the_keys_in_use_are_taken(show, gpu, page):
    viewer = show(gpu)
    page.evaluate("window.heard = []; addEventListener('keydown', ({ key }) => heard.push(key))")
    tab(viewer, "Timeline")
    before = picture(viewer.locator(".ruler"))
    for key in ("w", "d", "b", "Control+s", "Shift+Enter"):
        page.keyboard.press(key)
    assert [each for each in page.evaluate("heard") if each not in ("Control", "Shift")] == [
        "b",
        "s",
        "Enter",
    ]
    assert picture(viewer.locator(".ruler")) != before


def test_a_large_trace_opens_on_one_step_in_the_colours_of_its_kinds(show, expect):
    path = recording("cuda_v100_resnet50_train_2021-06_slow_loader.json.gz")
    viewer = show(profmagic.load(path), around="<div style='width:700px'>{}</div>")
    tab(viewer, "Timeline")
    one_step = picture(viewer.locator(".timeline .ruler"))
    viewer.get_by_role("button", name="All", exact=True).click()
    assert picture(viewer.locator(".timeline .ruler")) != one_step
    viewer.locator(".kinds").get_by_role("button", name="convolution").click()
    expect(viewer.locator(".tally")).to_contain_text("matches")
    for name in ("Operators", "Kernel shapes"):
        tab(viewer, name)
        picture(viewer.locator("canvas").first)
        assert viewer.locator(".grid:visible").evaluate("it => it.scrollWidth <= it.clientWidth")


@pytest.mark.parametrize(
    ("family", "name", "reason"),
    [
        ("xla", "cpu_train.xplane.pb", "XLA"),
        ("ascend", "msprof_old_timeline_only", "torch_npu.profiler"),
    ],
)
def test_an_empty_view_speaks_of_its_own_format(show, expect, family, name, reason):
    viewer = show(profmagic.load(recording(name, family)))
    tab(viewer, "Memory")
    expect(viewer.locator(".panel:visible")).to_contain_text(reason)


def test_a_saved_output_switches_rank_and_keeps_its_tab(show, tmp_path, expect):
    for rank in range(20):
        events = gpu_events(name=f"op_of_rank_{rank}")
        write(tmp_path / f"{rank}.json", events, distributedInfo={"rank": rank})
    viewer = show(profmagic.load(tmp_path))
    expect(viewer).to_contain_text("16 of 20")
    viewer.get_by_role("button", name="Rank 2").click()
    expect(viewer).to_contain_text("Rank 2, shown")
    tab(viewer, "Kernel shapes")
    picker = viewer.get_by_label("Switch rank")
    expect(picker.locator("option")).to_have_count(8)
    picker.select_option("0")
    expect(viewer.locator(".rows:visible")).to_contain_text("op_of_rank_0")


def test_a_click_in_a_chart_selects_in_the_viewer(gpu, page, tmp_path, expect):
    page.goto(gpu.export(tmp_path / "report.html").as_uri())
    steps, operators = (
        page.locator(".js-plotly-plot").nth(0),
        page.locator(".js-plotly-plot").nth(1),
    )
    for chart, hover, selected in (
        (steps, "Step 4Compute: 600 µs", "Range of"),
        (operators, "3 calls", "Duration"),
    ):
        bar = chart.locator(".point path").first
        bar.hover(force=True)
        expect(chart.locator(".hovertext")).to_contain_text(hover)
        bar.click(force=True)
        expect(page.locator(".details")).to_contain_text(selected)
