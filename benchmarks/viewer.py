"""The viewer's size and speed in Chromium: python benchmarks/viewer.py RECORDING.json.gz"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

import nbformat
from figures import finish, report
from nbclient import NotebookClient
from playwright.sync_api import sync_playwright
from tiling import tile

import profmagic
from profmagic._views.inline import inline_html
from profmagic._views.payload import Allowance

QUICKSTART = Path(__file__).parent.parent / "notebooks" / "quickstart.ipynb"

# From the start of navigation until the timeline's tab has been opened and painted.
FIRST_PAINT = """<script>window.painted = (async () => {
    const frame = () => new Promise(requestAnimationFrame);
    const root = () => document.querySelector(".profmagic").shadowRoot;
    while (!root()) await frame();
    root().querySelectorAll("[role=tab]")[1].click();
    await frame(); await frame();
    return performance.now();
})()</script>"""
NEXT_FRAME = "() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def quickstart(folder):
    notebook = nbformat.read(QUICKSTART, 4)
    NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    cell = next(each for each in notebook.cells if each.source.startswith("%%profile"))
    report("the quickstart's output", len(json.dumps(cell.outputs)) / 1e3, 300, unit=" kB")


def page_of(folder, slices):
    """A page with every slice in it, as a report has."""
    trace, page = folder / "tiled.json", folder / "page.html"
    tile(Path(sys.argv[1]), trace, lambda _, count: count >= slices)
    profile = profmagic.load(trace)
    size = len((profile._repr_html_() + repr(profile)).encode()) / 1e6
    report(f"a cell's output at {slices:,} slices", size, 3, unit=" MB")
    html = inline_html(profile._report, Allowance(slices=10**9))
    page.write_text(f"<!doctype html><meta charset=utf-8><body>{html}{FIRST_PAINT}", "utf-8")
    return page.as_uri()


def frames_ms(page):
    """All that the main thread does for a key press and its frame, by the browser's own clock."""
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable")

    def busy_s():
        metrics = devtools.send("Performance.getMetrics")["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

    page.get_by_role("button", name="Main thread, Python").click()
    page.locator(".timeline").focus()
    for key in "wad" * 30 + "sda" * 30:
        before = busy_s()
        page.keyboard.press(key)
        page.evaluate(NEXT_FRAME)
        yield (busy_s() - before) * 1000


if __name__ == "__main__":
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        url, paints = page_of(Path(folder), 250_000), []
        for _ in range(5):
            page.goto(url)
            paints.append(page.evaluate("painted") / 1000)
        report("first paint at 250,000 slices", median(paints), 1, unit=" s")
        page.goto(page_of(Path(folder), 1_000_000))
        page.evaluate("painted")
        times = sorted(frames_ms(page))
        detail = f"95th percentile {times[len(times) * 95 // 100]:.1f} ms"
        report("a pan or zoom frame at 1,000,000 slices", median(times), 16, detail, " ms")
    with tempfile.TemporaryDirectory() as folder:
        quickstart(folder)
    finish()
