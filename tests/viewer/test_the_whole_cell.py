"""The viewer of a run with a ledger."""

import json

import ledgers
import pytest
import traces
from browser import picture, tab, watched_page
from ledgers import Cell, function

import profmagic

HOSTILE = "</script><img src=x onerror=alert(1)><!--"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return ledgers.training().profile(tmp_path_factory.mktemp("run"))


def sources(viewer):
    return [each.strip() for each in viewer.locator(".calls code").all_inner_texts()]


def test_the_overview_leads_to_the_line(show, trained, expect):
    viewer = show(trained)
    expect(viewer.locator(".verdict")).to_contain_text("The cell took 4.80 s")
    assert viewer.locator("h3").all_inner_texts()[:4] == [
        "Where the whole cell's time went",
        "Your lines with the most time in the whole cell",
        "Change this first",
        "Every step of the cell, over time",
    ]
    first = viewer.locator(".finding").first
    expect(first).to_contain_text("Could save about 2.40 s")
    first.locator(".lead button").click()
    chosen = viewer.locator(".calls [aria-current=true]")
    expect(chosen).to_contain_text(trained.findings[0].where["source"])

    tab(viewer, "Overview")
    viewer.get_by_role("button", name="return self.fc(x)").click()
    expect(chosen).to_contain_text("return self.fc(x)14%650 ms200")
    expect(chosen).to_be_in_viewport()


def test_the_chart_tells_of_each_moment(show, trained, page, expect):
    viewer = show(trained)
    chart = viewer.locator(".course")
    light = picture(chart)

    def at(seconds):
        return {"x": 100 + (chart.bounding_box()["width"] - 100) * seconds / 4.8, "y": 50}

    for seconds, words in (
        (0.1, "Before the first stepMostly on line 1model = build()"),
        (0.345, "recorded"),
        (2.2, "Step 99610 ms · 500 µs for data · a stallMostly on line 7 of cell 1, in evaluate"),
    ):
        chart.hover(position=at(seconds))
        expect(viewer.get_by_role("tooltip")).to_contain_text(words)
    page.evaluate("document.documentElement.setAttribute('theme', 'dark')")
    assert picture(chart) != light
    chart.click(position=at(4.75))
    expect(viewer.locator(".calls [aria-current=true]")).to_contain_text("torch.save")


def test_functions_open_from_their_callers_and_lead_to_the_timeline(show, trained, page, expect):
    viewer = show(trained)
    tab(viewer, "Lines")
    assert sources(viewer)[3:7] == [
        "evaluate()",
        "def evaluate():",
        "model(held_out)",
        "update(batch)",
    ]
    viewer.locator(".calls .line", has_text="evaluate()").first.click()
    assert "model(held_out)" not in sources(viewer)
    viewer.locator(".calls .line", has_text="update(batch)").focus()
    page.keyboard.press("Enter")
    viewer.locator(".calls .line", has_text="loss = model(batch)").click()
    expect(viewer.locator(".calls .function").last).to_have_text("Net.forwardnet.py")

    viewer.get_by_role("button", name="Show in timeline").click()
    details = viewer.locator(".details")
    expect(details).to_contain_text("Duration3.50 ms")
    details.get_by_role("button", name="line 12 of net.py, in Net.forward").click()
    expect(viewer.locator(".calls [aria-current=true]")).to_contain_text("return self.fc(x)")


def test_a_device_has_the_line_that_launched_and_the_one_that_waits(show, tmp_path, expect):
    cell = Cell("for n in range(20):\n    y = model(x)\n    print(y.item())")
    for _ in cell.loop(1, 20):
        cell.run(2, 1)
        cell.run(3, 9, "idle")
        cell.step()
    cell.profile(tmp_path / "run")
    (path,) = (tmp_path / "run").glob("*.trace.json")
    events = json.loads(path.read_text())["traceEvents"]
    for step in range(2, 7):
        at = 1000 + step * 10_000
        events += traces.launched("gemm", step, at + 500, at + 600, 9000)
        events.append(traces.span("cuda_runtime", "cudaStreamSynchronize", at + 1100, 8800))
    traces.write(path, events)
    profile = profmagic.load(tmp_path / "run")
    assert "waits for the device" in repr(profile)
    viewer = show(profile)
    tab(viewer, "Lines")
    expect(viewer.locator(".calls .head")).to_contain_text("Whole cellRecorded steps")
    expect(viewer.locator(".calls [role=rowgroup] .line")).to_contain_text(
        [
            "y = model(x)10%20.0 ms205.00 ms45.0 ms",
            "print(y.item())waits for the device90%180 ms2045.0 ms0 µs",
        ]
    )


def test_source_stays_text(show, browser, tmp_path, page, expect):
    cell = Cell("main()")
    with cell.call(1, function(HOSTILE, f"def f():\n    x = {HOSTILE!r}", "<img src=x>.py")):
        cell.run(2, 900, "python", estimated=True)
    profile = cell.profile(tmp_path / "run")
    viewer = show(profile)
    expect(viewer.locator(".sources")).to_contain_text(HOSTILE)
    tab(viewer, "Lines")
    expect(viewer.locator(".calls [aria-current=true]")).to_contain_text(f"{HOSTILE!r}estimated")
    assert page.locator("img[src=x]").count() == 0
    with watched_page(browser, java_script_enabled=False) as plain:
        plain.set_content(profile._repr_html_())
        expect(plain.locator(".profmagic")).to_contain_text(HOSTILE)
        assert plain.locator("img[src=x]").count() == 0


def test_it_fits_colabs_narrow_frame(show, trained):
    viewer = show(trained, around="<div style='width:600px'>{}</div>")
    for name in ("Overview", "Lines"):
        tab(viewer, name)
        assert viewer.evaluate("(it) => it.offsetHeight < 1000")
        for each in viewer.locator(".panel:visible, .calls:visible").all():
            assert each.evaluate("(it) => it.scrollWidth <= it.clientWidth")
