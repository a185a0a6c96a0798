"""A cell's output, with no notebook around it."""

import csv
from html import escape

import pytest
from browser import coloured_share, column, drag, picture, tab, under, watched_page
from profiles import viewer_content
from support import ROOT, recording
from traces import gpu_events, operator, span, write

import profmagic

HOSTILE = "</script><img src=x onerror=alert(1)><!--"


@pytest.fixture
def gpu(tmp_path):
    return profmagic.load(write(tmp_path / "t.json", gpu_events()))


def at(canvas, time_us, y):
    """A place on the timeline of `gpu_events`, which lasts 3000 µs."""
    return {"x": canvas.bounding_box()["width"] * time_us / 3000, "y": y}


def test_the_overview(show, gpu, expect):
    viewer = show(gpu)
    for text in (
        "A step takes 1.00 ms",
        "Test GPU",
        "steps 4–6",
        "Compute 60%",
        str(gpu.path),
        "--widget",
    ):
        expect(viewer).to_contain_text(text)
    viewer.get_by_text("Waiting for data 10%").hover()
    expect(viewer.get_by_role("tooltip")).to_contain_text("idle while a batch")


def test_hover_click_and_arrows(show, gpu, expect):
    viewer = show(gpu)
    tab(viewer, "Timeline")
    slices, details = viewer.locator(".slices"), viewer.locator(".details")
    before = picture(slices)
    slices.hover(position=at(slices, 1120, 27))
    expect(viewer.get_by_role("tooltip")).to_have_text("aten::mm100 µs8×32, 32×16 (float32)")
    slices.click(position=at(slices, 1120, 27))
    expect(details).to_contain_text("step 5")
    expect(details).to_contain_text("Device400 µs")
    assert picture(slices) != before
    details.get_by_role("button", name="MmBackward0").click()
    details.get_by_role("button", name="aten::mm").click()
    details.get_by_role("button", name="gemm").click()
    expect(details).to_contain_text("void ns::gemm<float, 4>(float*)")
    expect(details).to_contain_text("grid 2×1×1")


def test_zooming_and_panning(show, gpu, page):
    viewer = show(gpu)
    tab(viewer, "Timeline")
    slices, ruler = viewer.locator(".slices"), viewer.locator(".ruler")
    seen = [picture(ruler)]

    def moved():
        seen.append(picture(ruler))
        return seen[-1] != seen[-2]

    slices.hover()
    page.mouse.wheel(0, 100)
    page.wait_for_function("scrollY > 0")
    assert not moved()
    page.keyboard.down("Control")
    page.mouse.wheel(0, -300)
    page.keyboard.up("Control")
    page.wait_for_timeout(100)
    assert moved()
    drag(slices, 0.6, 0.5, y=60)
    assert moved()
    for key in "wwadds":
        page.keyboard.press(key)
        assert moved()
    page.keyboard.press("0")
    assert picture(ruler) == seen[0]
    # Fully zoomed out, the wheel goes back to the page even while the timeline has the focus.
    scrolled = page.evaluate("scrollY")
    page.mouse.wheel(0, 100)
    page.wait_for_function(f"scrollY > {scrolled}")
    viewer.get_by_label("Go to a step").select_option(label="Step 5")
    assert moved()
    drag(viewer.locator(".minimap"), 0.05, 0.1)
    assert moved()


def test_search_and_folding(show, gpu, page, expect):
    viewer = show(gpu)
    tab(viewer, "Timeline")
    slices = viewer.locator(".slices")
    unfolded = coloured_share(slices)
    viewer.get_by_role("button", name="Stream 7").click()
    assert coloured_share(slices) < unfolded
    viewer.get_by_label("Find in the timeline").fill("SGEMM")
    for key, tally, step in [
        ("Enter", 1, 4),
        ("Enter", 2, 5),
        ("Shift+Enter", 1, 4),
        ("Shift+Enter", 3, 6),
    ]:
        page.keyboard.press(key)
        expect(viewer.locator(".tally")).to_have_text(f"{tally} of 3")
        expect(viewer.locator(".details")).to_contain_text(f"step {step}")
    expect(viewer.get_by_role("button", name="Stream 7")).to_have_attribute("aria-expanded", "true")


def test_many_threads_leave_the_device_in_sight(show, tmp_path):
    workers = [span("cpu_op", "aten::add", 1000, 50, tid=tid) for tid in range(2, 30)]
    viewer = show(profmagic.load(write(tmp_path / "t.json", gpu_events() + workers)))
    tab(viewer, "Timeline")
    frame = viewer.locator(".lanes").bounding_box()
    stream = viewer.get_by_role("button", name="Stream 7").bounding_box()
    assert frame["y"] < stream["y"] < frame["y"] + frame["height"] - 2 * stream["height"]
    assert viewer.locator(".lane").count() == 31


def test_the_operators_fit_a_notebook(show, gpu):
    viewer = show(gpu, around="<div style='width:960px'>{}</div>")
    tab(viewer, "Operators")
    assert viewer.locator(".grid:visible").evaluate("grid => grid.scrollWidth <= grid.clientWidth")


def test_kernels_without_operators_are_pointed_to(show, tmp_path, expect):
    kernels = [each for each in gpu_events() if each["cat"] == "kernel"]
    viewer = show(profmagic.load(write(tmp_path / "t.json", kernels)))
    tab(viewer, "Operators")
    expect(viewer).to_contain_text("listed under Kernel shapes")


@pytest.mark.parametrize("sample", ["pt_level0_text", "pt_level0_db"])
def test_the_whole_process_is_beside_the_allocators_memory(show, expect, sample):
    viewer = show(profmagic.load(recording(sample, "ascend")))
    tab(viewer, "Memory")
    expect(viewer).to_contain_text("The whole process was sampled at up to 2.06 GiB.")


def test_a_range_is_summed_up_and_filters_the_tables(show, gpu, expect):
    viewer = show(gpu)
    tab(viewer, "Timeline")
    drag(viewer.locator(".ruler"), 0.34, 0.99)
    expect(viewer.locator(".details")).to_contain_text("6 kernels, 1.60 ms on the device")
    tab(viewer, "Kernel shapes")
    assert (under(viewer, "Kernels"), under(viewer, "Device time")) == (["2", "4"], ["800 µs"] * 2)
    viewer.get_by_role("button", name="Clear").click()
    assert (under(viewer, "Kernels"), under(viewer, "Device time")) == (["3", "6"], ["1.20 ms"] * 2)


def test_tables_sort_filter_expand_and_highlight(show, gpu, page, expect):
    viewer = show(gpu)
    tab(viewer, "Operators")
    assert column(viewer, 6) == ["1.20 ms", "1.20 ms"]
    heading = viewer.get_by_role("button", name="Self device")
    heading.hover()
    expect(viewer.get_by_role("tooltip")).to_contain_text("itself launched")
    for expected in (["aten::mm", "MmBackward0"], ["MmBackward0", "aten::mm"]):
        viewer.get_by_role("button", name="Operator").click()
        assert column(viewer, 0) == expected
    viewer.get_by_label("Filter").fill("8x32")
    assert column(viewer, 1) == ["1 variant", "8×32, 32×16"]
    viewer.get_by_label("Filter").fill("")
    viewer.get_by_role("treegrid").focus()
    for key in ("End", "ArrowRight", "ArrowDown"):
        page.keyboard.press(key)
    assert column(viewer, 2) == ["", "", "float32"]
    page.keyboard.press("Enter")
    expect(viewer.locator(".tally")).to_have_text("1 of 3")


def test_the_peak_leads_to_its_operator(show, gpu, expect):
    viewer = show(gpu)
    tab(viewer, "Memory")
    expect(viewer).to_contain_text("In use at the peak of 1.01 MiB")
    assert list(zip(column(viewer, 0), column(viewer, 1), strict=True))[1] == (
        "aten::mm",
        "12.0 KiB",
    )
    viewer.get_by_role("button", name="peak's operator").click()
    expect(viewer.locator(".details")).to_contain_text("aten::mmoperator · Main thread · step 6")


def test_a_finding_leads_to_its_evidence(show, tmp_path, expect):
    events = [*gpu_events(), span("user_annotation", "compile_inner (dynamo_timed)", 2500, 250)]
    viewer = show(profmagic.load(write(tmp_path / "t.json", events)))
    viewer.locator(".finding", has_text="compile-in-window").get_by_role(
        "button", name="Show"
    ).click()
    expect(viewer.locator(".details")).to_contain_text("Range of 250 µs")


def test_names_stay_text(show, tmp_path, page, expect):
    events = [*gpu_events(name=HOSTILE), operator("=1+1", 1, 1, [[1]])]
    profile = profmagic.load(write(tmp_path / "<b>t.json", events, host_name="secret-host"))
    viewer = show(profile)
    for name in ("Timeline", "Memory", "Kernel shapes", "Operators"):
        tab(viewer, name)
    assert column(viewer, 0)[0] == HOSTILE
    with page.expect_download() as download:
        viewer.get_by_role("button", name="CSV").click()
    with download.value.path().open() as file:
        rows = {row["name"]: row for row in csv.DictReader(file)}
    assert (rows[HOSTILE]["device_us"], rows["'=1+1"]["calls"]) == ("1200", "1")

    report = profile.export(tmp_path / "report.html")
    page.goto(report.as_uri())
    expect(page.locator(".js-plotly-plot .main-svg").first).to_be_visible()
    expect(page.locator(".js-plotly-plot").nth(1)).to_contain_text(HOSTILE)
    expect(page.locator(".viewer")).to_contain_text("<b>t.json")
    assert page.locator("img[src=x]").count() == 0
    html = report.read_text("utf-8")
    assert "secret-host" not in html + str(viewer_content(html))


def test_without_scripts_there_is_a_summary_with_pictures(browser, gpu, expect):
    with watched_page(browser, java_script_enabled=False) as page:
        page.set_content(gpu._repr_html_())
        expect(page.locator("table", has_text="Input shapes")).to_contain_text("8×32, 32×16")
        for name in ("Timeline", "Memory"):
            assert page.get_by_alt_text(name).bounding_box()["width"] == 800


def test_ten_outputs_leave_each_other_and_the_page_alone(show, gpu, page, expect):
    hostile_style = (
        "<style>div, button, canvas { font-size: 40px; color: red }</style><b id=own>x</b>{}"
    )
    viewers = show(*[gpu] * 10, around=hostile_style)
    expect(viewers).to_have_count(10)
    tab(viewers.nth(3), "Memory")
    selected = viewers.get_by_role("tab", selected=True)
    assert selected.all_inner_texts() == ["Overview"] * 3 + ["Memory"] + ["Overview"] * 6
    expect(selected.first).to_have_css("font-size", "13px")
    expect(page.locator("#own")).to_have_css("font-weight", "700")
    assert page.evaluate("'profmagicViewer' in window") is False


def test_a_narrow_sandboxed_frame_in_colabs_dark_theme(page, gpu, expect):
    inner = escape(f"<html theme=dark><body style='margin:0'>{gpu._repr_html_()}")
    page.set_content(
        f'<iframe sandbox=allow-scripts width=600 height=1000 srcdoc="{inner}"></iframe>'
    )
    viewer = page.frame_locator("iframe").locator(".viewer")
    expect(viewer).to_have_css("background-color", "rgb(22, 25, 29)")
    for each in viewer.get_by_role("tab").all():
        each.click()
        assert viewer.evaluate("(it) => it.scrollWidth <= it.clientWidth && it.offsetHeight < 1000")
    viewer.evaluate("() => document.documentElement.setAttribute('theme', 'light')")
    expect(viewer).to_have_css("background-color", "rgb(255, 255, 255)")


@pytest.mark.slow
def test_a_large_trace_is_thinned_and_says_so(show, tmp_path, expect):
    events = [
        operator("aten::add", n * 9.007 + n * n % 1009 / 1e3, 1 + n**3 % 7001 / 1e3, [[n % 50_000]])
        for n in range(450_000)
    ]
    profile = profmagic.load(write(tmp_path / "t.json", events))
    assert len(profile._repr_html_().encode()) < 3e6
    viewer = show(profile)
    tab(viewer, "Timeline")
    expect(viewer.locator(".note")).to_contain_text("shortest of 450,000 events are left out")
    tab(viewer, "Operators")
    assert (column(viewer, 1), column(viewer, 3)) == (["50,000 variants"], ["450,000"])
    tab(viewer, "Shapes")
    assert len(column(viewer, 0)) < 50
    viewer.get_by_label("Filter").last.fill("49999")
    assert column(viewer, 3) == ["9"]


def test_the_h100_recording(show, expect):
    viewer = show(profmagic.load(recording("cuda_h100_qwen_infer_memory_stacks_2025.json.gz")))
    expect(viewer).to_contain_text("45.4 ms of kernel time, 13.7 ms belongs to no step")
    tab(viewer, "Timeline")
    expect(viewer.get_by_role("button", name="cuda:0 · Stream 7")).to_be_visible()
    assert coloured_share(viewer.locator(".slices")) > 0.03
    tab(viewer, "Kernel shapes")
    assert (column(viewer, 0)[0], column(viewer, 1)[0]) == ("aten::mm", "8944×1024, 1024×2816")
    tab(viewer, "Memory")
    expect(viewer).to_contain_text("In use at the peak of 1.95 GiB")


def test_lines_modules_and_memory_by_purpose(show, expect):
    viewer = show(profmagic.load(ROOT / "tests" / "fixtures" / "run-format-1"))
    tab(viewer, "Lines")
    lines = viewer.locator(".listing [role=rowgroup] .line")
    expect(lines).to_have_count(5)
    expect(lines.nth(1)).to_contain_text('profmagic.label("前向")')
    heat = lines.evaluate_all("(all) => all.map((each) => each.style.background)")
    viewer.locator(".listing").get_by_role("button", name="Allocated").click()
    assert lines.evaluate_all("(all) => all.map((each) => each.style.background)") != heat
    lines.nth(3).click()
    expect(viewer.get_by_role("tab", name="Timeline")).to_have_attribute("aria-selected", "true")

    tab(viewer, "Modules")
    expect(viewer.locator(".rows:visible .row")).to_have_count(4)
    assert sorted(column(viewer, 0)) == ["0 Linear", "1 ReLU", "2 Linear", "model Sequential"]
    tab(viewer, "Memory")
    for text in ("Parameters 220 B", "Activations", "3: loss = model(batch(0)).sum()"):
        expect(viewer.locator(".panel:visible")).to_contain_text(text)
