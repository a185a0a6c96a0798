"""Real Chromium and real JupyterLab. Any console error or request to the outside fails a test."""

import json
import os
import re
import secrets
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import nbformat
from support import need_chromium, need_packages

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
# JupyterLab's widget manager throws these by itself: the first two for any notebook that is opened
# without a kernel, and the last for any labelled control of ipywidgets 7.
_NOT_OURS = re.compile(
    r".*(\(reading 'kernel'\)|No current kernel|\(reading 'Queue'\))\n.*/jupyterlab-manager/"
)


@contextmanager
def chromium():
    path = need_chromium()
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET)
        yield browser
        browser.close()


@contextmanager
def watched_page(browser, **settings):
    page = browser.new_page(**{"viewport": {"width": 1200, "height": 1100}} | settings)
    page.set_default_timeout(60_000)
    problems = []

    def on_request(route):
        url = urlsplit(route.request.url)
        if url.scheme == "file" or url.hostname == "127.0.0.1":
            route.continue_()
        else:
            problems.append(f"request to {route.request.url}")
            route.abort()

    page.route("**/*", on_request)
    page.on("pageerror", lambda error: _NOT_OURS.match(error.stack) or problems.append(error.stack))
    page.on(
        "console",
        lambda said: said.type == "error" and problems.append(f"{said.text} {said.location}"),
    )
    page.on("dialog", lambda dialog: problems.append(f"dialog {dialog.message}"))
    yield page
    page.close()
    assert problems == [], problems


class Lab:
    def __init__(self, folder):
        need_packages("jupyterlab")
        self.folder, self._token = folder, secrets.token_hex(8)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self._port = probe.getsockname()[1]
        settings = folder / ".settings" / "@jupyterlab" / "apputils-extension"
        settings.mkdir(parents=True)
        (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
        environment = os.environ | {
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),  # noqa: PTH120
            "JUPYTER_DATA_DIR": str(folder / ".data"),
            "JUPYTERLAB_SETTINGS_DIR": str(folder / ".settings"),
            "JUPYTERLAB_WORKSPACES_DIR": str(folder / ".workspaces"),
        }
        options = {
            "ServerApp.ip": "127.0.0.1",
            "ServerApp.port": self._port,
            "ServerApp.allow_root": True,
            "IdentityProvider.token": self._token,
            "LabApp.expose_app_in_browser": True,
            "LabApp.extension_manager": "readonly",
            "LabApp.check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        }
        command = [sys.executable, "-m", "jupyterlab", "--no-browser"]
        command += [f"--{key}={value}" for key, value in options.items()]
        with (folder / ".log").open("w") as log:
            self._server = subprocess.Popen(
                command, cwd=folder, env=environment, stdout=log, stderr=log
            )
        for _ in range(600):
            with suppress(OSError):
                self.api("status")
                return
            time.sleep(0.2)
        self.close()
        raise AssertionError((folder / ".log").read_text())

    def close(self):
        self._server.terminate()
        self._server.wait(timeout=60)

    def url(self, path):
        return f"http://127.0.0.1:{self._port}/{path}?token={self._token}"

    def api(self, path):
        with urllib.request.urlopen(self.url(f"api/{path}"), timeout=10) as reply:
            return json.load(reply)

    def write(self, name, *sources, kernel=True):
        spec = {"name": "python3", "display_name": "Python 3"}
        cells = [
            nbformat.v4.new_code_cell(each) if isinstance(each, str) else each for each in sources
        ]
        notebook = nbformat.v4.new_notebook(
            cells=cells, metadata={"kernelspec": spec} if kernel else {}
        )
        nbformat.write(notebook, self.folder / name)

    def open(self, page, name):
        page.goto(self.url(f"lab/workspaces/{secrets.token_hex(4)}/tree/{name}"))
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )


def command(page, name, **arguments):
    page.evaluate(
        "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }",
        [name, arguments],
    )


def in_kernel(page, expression):
    """Evaluates Python in the open notebook's kernel."""
    reply = page.evaluate(
        """async (code) => {
            const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
            return (await kernel.requestExecute({ code: "", user_expressions: { code } }).done).content;
        }""",
        f"__import__('json').dumps({expression}).encode().hex()",
    )["user_expressions"]["code"]
    assert reply["status"] == "ok", reply
    return json.loads(bytes.fromhex(reply["data"]["text/plain"].strip("'")))


def picture(canvas):
    """Its pixels, once any pending frame has been drawn."""
    return canvas.evaluate(
        """async (canvas) => {
            for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
            return canvas.toDataURL();
        }"""
    )


def coloured_share(canvas):
    """Of the pixels that are neither blank nor grey."""
    picture(canvas)
    return canvas.evaluate(
        """(canvas) => {
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            let count = 0;
            for (let i = 0; i < data.length; i += 4) {
                const [r, g, b] = data.subarray(i, i + 3);
                count += data[i + 3] > 99 && Math.max(r, g, b) - Math.min(r, g, b) > 50;
            }
            return count / (data.length / 4);
        }"""
    )


def tab(viewer, name):
    viewer.get_by_role("tab", name=name).click()


def column(viewer, index):
    return viewer.locator(f".rows:visible .row > :nth-child({index + 1})").all_inner_texts()


def under(viewer, title):
    """A narrow table leaves some columns out."""
    titles = viewer.locator(".row.head:visible > div").all_inner_texts()
    return column(viewer, titles.index(title))


def drag(canvas, start_share, end_share, y=8):
    canvas.scroll_into_view_if_needed()
    box, mouse = canvas.bounding_box(), canvas.page.mouse
    mouse.move(box["x"] + box["width"] * start_share, box["y"] + y)
    mouse.down()
    mouse.move(box["x"] + box["width"] * end_share, box["y"] + y, steps=4)
    mouse.up()
