import json
import shutil
import subprocess
import sys

import nbformat
import pytest
from browser import Lab, coloured_share, column, command, drag, in_kernel, picture, tab, under
from support import ROOT
from traces import gpu_events, operator, write

import profmagic


@pytest.fixture(scope="module")
def lab(tmp_path_factory, browser):
    started = Lab(tmp_path_factory.mktemp("lab"))
    yield started
    started.close()


def scroll_to_cell(page, index):
    page.evaluate(
        "(index) => jupyterapp.shell.currentWidget.content.scrollToItem(index, 'start')", index
    )
    return page.locator(f".jp-Cell[data-windowed-list-index='{index}']")


def use_all_views(viewer, page, expect):
    tab(viewer, "Timeline")
    slices = viewer.locator(".slices")
    assert coloured_share(slices) > 0.03
    viewer.get_by_label("Find in the timeline").fill("aten::convolution_backward")
    page.keyboard.press("Enter")
    expect(viewer.locator(".details")).to_contain_text("64×32×16×16")
    viewer.get_by_label("Find in the timeline").fill("")
    slices.click(position={"x": 300, "y": 27})
    page.keyboard.press("0")
    for key in "wwddas":
        before = picture(viewer.locator(".timeline .ruler"))
        page.keyboard.press(key)
        assert picture(viewer.locator(".timeline .ruler")) != before

    tab(viewer, "Shapes")
    viewer.get_by_role("button", name="Calls").click()
    calls = [int(each.replace(",", "")) for each in under(viewer, "Calls")]
    assert calls == sorted(calls, reverse=True)
    assert calls[0] > calls[-1]

    tab(viewer, "Memory")
    memory = viewer.locator(".memory.full")
    assert coloured_share(memory) > 0.1
    before = picture(memory)
    viewer.get_by_role("button", name="Zoom in").click()
    assert picture(memory) != before
    memory.hover()
    expect(viewer.get_by_role("tooltip")).to_contain_text("MiB allocated")


def test_the_quickstart_live_saved_and_converted(lab, page, expect):
    shutil.copy(ROOT / "notebooks" / "quickstart.ipynb", lab.folder)
    lab.open(page, "quickstart.ipynb")
    command(page, "notebook:run-all-cells")
    cells = "jupyterapp.shell.currentWidget.content.model.cells.length"
    count = page.evaluate(cells)

    viewer = scroll_to_cell(page, 6).locator(".viewer")
    expect(viewer).to_contain_text("a step is one optimizer step")
    assert coloured_share(viewer.locator(".course")) > 0.1
    use_all_views(viewer, page, expect)
    assert page.evaluate(cells) == count  # "dd" deletes a cell, and "a" inserts one.

    workbench = scroll_to_cell(page, 10)
    use_all_views(workbench.locator(".profmagic-workbench .viewer"), page, expect)
    expect(workbench.locator(".js-plotly-plot")).to_contain_text("memory over the whole cell")
    workbench.get_by_role("button", name="steps", exact=True).click()
    expect(workbench.locator(".js-plotly-plot")).to_contain_text("Where each step's time goes")
    workbench.get_by_role("button", name="memory", exact=True).click()
    expect(workbench.locator(".js-plotly-plot")).to_contain_text("cpu allocated")
    assert page.evaluate(cells) == count

    scroll_to_cell(page, count - 1)
    scroll_to_cell(page, 6)
    assert coloured_share(viewer.locator(".memory.full")) > 0.1
    command(page, "apputils:change-theme", theme="JupyterLab Dark")
    expect(viewer).to_have_css("background-color", "rgb(22, 25, 29)")

    command(page, "docmanager:save")
    saved = nbformat.read(lab.folder / "quickstart.ipynb", 4)
    assert len(json.dumps(saved.cells[6].outputs)) < 300_000
    assert "widgets" not in saved.metadata

    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    command(page, "application:close")
    command(
        page, "docmanager:open", path="quickstart.ipynb", kernelPreference={"shouldStart": False}
    )
    page.wait_for_function(f"{cells} === {count}")
    use_all_views(scroll_to_cell(page, 6).locator(".viewer"), page, expect)
    expect(scroll_to_cell(page, 10).locator(".viewer")).to_contain_text("The cell took")
    assert lab.api("kernels") == []


def test_nbconverts_html_is_interactive(tmp_path, page, expect):
    profile = profmagic.load(write(tmp_path / "t.json", gpu_events()))
    output = nbformat.v4.new_output("display_data", {"text/html": profile._repr_html_()})
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("", outputs=[output])])
    nbformat.write(notebook, tmp_path / "n.ipynb")
    subprocess.run(
        [sys.executable, "-m", "nbconvert", "--to", "html", tmp_path / "n.ipynb"], check=True
    )
    # The template's own scripts, such as MathJax, come from the network.
    page.route(
        lambda url: url.startswith("https:"),
        lambda route: route.fulfill(body="", content_type="text/javascript"),
    )
    page.goto((tmp_path / "n.html").as_uri())
    tab(page.locator(".viewer"), "Kernel shapes")
    page.locator(".rows:visible .row").first.click()
    assert column(page, 0)[:2] == ["aten::mm", "gemm"]


def test_an_untrusted_notebook_shows_the_summary(lab, page, expect):
    profile = profmagic.load(write(lab.folder / "t.json", gpu_events()))
    output = nbformat.v4.new_output("display_data", {"text/html": profile._repr_html_()})
    lab.write("untrusted.ipynb", nbformat.v4.new_code_cell("", outputs=[output]))
    lab.open(page, "untrusted.ipynb")
    expect(page.locator(".jp-OutputArea")).to_contain_text("A step takes 1.00 ms")
    for name in ("Timeline", "Memory"):
        assert page.get_by_alt_text(name).evaluate("(image) => image.naturalWidth") == 800
    assert page.locator(".viewer").count() == 0


def test_the_workbench(lab, page, expect):
    job = lab.folder / "job"
    job.mkdir()
    write(job / "0.json", gpu_events(), distributedInfo={"rank": 0})
    long_ones = [operator("long", n * 9.007, 5 + n**3 % 3001 / 1e3) for n in range(400_000)]
    write(job / "1.json", [*long_ones, operator("needle", 8.5, 0.1)], distributedInfo={"rank": 1})
    lab.write(
        "live.ipynb",
        "%load_ext profmagic\n%config ProfileMagics.widget = True\nimport profmagic, torch\n"
        "%profile --quiet --name other torch.ones(3).cos()",
        "w = profmagic.load('job').widget()\nw",
        "%profile_open other",
    )
    sizes = []
    page.on(
        "websocket",
        lambda socket: socket.on("framereceived", lambda frame: sizes.append(len(frame))),
    )
    lab.open(page, "live.ipynb")
    command(page, "notebook:run-all-cells")
    expect(scroll_to_cell(page, 2).locator(".jupyter-widgets .viewer")).to_contain_text(
        "the whole cell"
    )
    cell = scroll_to_cell(page, 1)
    viewer = cell.locator(".profmagic-workbench .viewer")
    expect(viewer).to_be_visible()
    expect(cell.locator(".viewer")).to_have_count(1)
    assert in_kernel(page, "w.selected_event") is None

    def eventually(expression, expected):
        for _ in range(100):
            if (found := in_kernel(page, expression)) == expected:
                return
            page.wait_for_timeout(100)
        assert found == expected

    tab(viewer, "Timeline")
    drag(viewer.locator(".ruler"), 0.34, 0.66)
    eventually("[round(each, -2) for each in w.selected_range or ()]", [1000, 2000])
    viewer.get_by_label("Find in the timeline").fill("ns::gemm")
    page.keyboard.press("Enter")
    eventually(
        "w.selected_event and [w.selected_event[key] for key in ('operator', 'step')]",
        ["aten::mm", 4],
    )

    cell.get_by_label("Rank").select_option(label="1")
    expect(viewer).to_contain_text("The shortest events appear as you zoom in")
    eventually("[w.selected_event, w.selected_range]", [None, None])
    in_kernel(page, "setattr(w, 'selected_range', (0, 90))")
    expect(viewer.locator(".details")).to_contain_text("11 operators")
    viewer.locator(".timeline").focus()
    page.keyboard.press("f")
    viewer.get_by_label("Find in the timeline").fill("needle")
    expect(viewer.locator(".tally")).to_contain_text("1 shown")
    page.keyboard.press("Enter")
    eventually("w.selected_event and w.selected_event['name']", "needle")
    assert 1_000_000 < max(sizes) <= 2**20

    tab(viewer, "Shapes")
    busy = "jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute"
    page.evaluate(f"void {busy}({{code: 'import time; time.sleep(3)'}})")
    cell.get_by_label("Run").select_option(index=1)
    expect(cell.get_by_role("status")).to_contain_text("Waiting for the kernel")
    expect(cell.get_by_role("status")).to_be_visible()
    expect(viewer).to_contain_text("the whole cell")
    expect(cell.get_by_role("status")).to_be_hidden()
    expect(cell.get_by_label("Rank")).to_be_hidden()
    expect(viewer.get_by_role("tab", selected=True)).to_have_text("Shapes")

    cell.get_by_role("button", name="operators").click()
    cell.locator(".js-plotly-plot", has_text="aten::cos").locator(".point path").first.click(
        force=True
    )
    eventually("bool(w.selected_event) and w.selected_event['name'].startswith('aten::')", True)

    cell.get_by_label("Compare with").select_option(index=2)
    expect(cell).to_contain_text("A and B are the same recording")
    for name, answer in (("live.ipynb", "did not write"), ("out.csv", "Wrote")):
        cell.get_by_label("File").fill(name)
        cell.get_by_role("button", name="Export").click()
        expect(cell).to_contain_text(answer)
    assert "aten::cos" in (lab.folder / "out.csv").read_text()
    assert (
        in_kernel(
            page, "profmagic.last_widget() is not w and profmagic.last_widget().selected_event"
        )
        is None
    )


def test_the_notebooks_keys_work_after_a_click_in_the_viewer(lab, page, expect):
    write(lab.folder / "keys.json", gpu_events())
    lab.write("keys.ipynb", "import profmagic\nprofmagic.load('keys.json')", "1 + 1")
    lab.open(page, "keys.ipynb")
    command(page, "notebook:run-all-cells")
    cell = scroll_to_cell(page, 0)
    viewer = cell.locator(".viewer")
    tab(viewer, "Timeline")
    viewer.get_by_label("Find in the timeline").press_sequentially("add b x")
    page.keyboard.press("Escape")
    viewer.locator(".slices").click()
    page.keyboard.press("Control+s")
    page.wait_for_function("!jupyterapp.shell.currentWidget.context.model.dirty")
    assert [bool(each.outputs) for each in nbformat.read(lab.folder / "keys.ipynb", 4).cells] == [
        True
    ] * 2

    for _ in range(2):  # The first may clear a selection.
        page.keyboard.press("Escape")
    assert page.evaluate("document.activeElement.matches('.jp-Cell')")
    viewer.locator(".slices").click()
    page.keyboard.press("Shift+Enter")
    expect(cell.locator(".jp-InputPrompt")).to_have_text("[3]:")
