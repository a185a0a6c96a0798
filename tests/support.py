"""Real kernels, and the things that some machines lack."""

import functools
import importlib.util
import json
import os
import queue
import re
import secrets
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import DEVNULL, PIPE
from textwrap import dedent

import psutil
import pytest
from jupyter_client import BlockingKernelClient, write_connection_file

ROOT = Path(__file__).resolve().parent.parent
RECORDINGS = Path(os.environ.get("PROFMAGIC_TEST_TRACES", ROOT.parent / "shared" / "traces"))

# `n` goes into a shape, so that a trace shows which iterations it holds.
PRELUDE = """
import asyncio, json, os, re, sys, threading, time
import torch
from torch import nn
import profmagic
torch.set_num_threads(1)

def fresh():
    global model, opt
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(7, 6), nn.ReLU(), nn.Linear(6, 1))
    opt = torch.optim.SGD(model.parameters(), lr=0.01)

def batch(n):
    return torch.ones(100 + n, 7)

def work(n):
    return batch(n) @ torch.ones(7, 6)

def train_step(n):
    model(batch(n)).sum().backward()
    opt.step()
    opt.zero_grad()

def train(count):
    for n in range(count):
        train_step(n)

def iterations(profile):
    shapes = " ".join(profile.events().query("name in ('aten::mm', 'aten::addmm')").shapes)
    return sorted({int(n) - 100 for n in re.findall(r"\\[(\\d{3,}), 7\\]", shapes)})

__import__("gc").freeze()  # Only to be quick: each profile looks through all other objects.
"""


def missing(reason):
    """Skips on a machine that lacks something, but fails where everything should be present."""
    if os.environ.get("PROFMAGIC_TEST_EVERYTHING"):
        pytest.fail(reason)
    pytest.skip(reason)


def need_packages(*names):
    for name in names:
        if importlib.util.find_spec(name) is None:
            missing(f"{name} is not installed; it is in the dev extra")


def need_chromium():
    need_packages("playwright")
    found = os.environ.get("PROFMAGIC_TEST_CHROMIUM") or shutil.which("chromium")
    return found or missing("chromium is not on PATH; PROFMAGIC_TEST_CHROMIUM can name it")


def recording(name, family="kineto"):
    path = RECORDINGS / family / name
    if not path.exists():
        missing(f"the public recordings are not in {RECORDINGS}; see docs/development.md")
    return path


def cli(*arguments, cwd=None):
    command = [sys.executable, "-m", "profmagic", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=120)


def ids(summary, *severities):
    return [
        each["id"]
        for each in summary["findings"]
        if each["severity"] in severities or not severities
    ]


def finding(summary, id):
    """Its title, evidence and fix as one text."""
    found = [each for each in summary["findings"] if each["id"] == id]
    assert found, f"no {id} in {summary['findings']}"
    return " ".join(each[key] for each in found for key in ("title", "evidence", "fix"))


def calls(kernel, name):
    return kernel.value(f"int((p.events().name.str.startswith({name!r})).sum())")


def numbers(summary):
    return [step["step"] for step in summary["steps"]]


@dataclass
class Reply:
    status: str = ""
    error: str | None = None
    traceback: str = ""
    stdout: str = ""
    stderr: str = ""
    value: str | None = None
    displays: list = field(default_factory=list)
    updates: list = field(default_factory=list)


def _environment():
    """ipykernel stops forwarding native output to cells if it thinks it is under pytest."""
    return {key: value for key, value in os.environ.items() if "PYTEST" not in key}


@functools.cache
def _forker():
    command = [sys.executable, Path(__file__).with_name("kernel_forker.py")]
    return subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, env=_environment())


def _start_kernel(folder, connection_file, may_fork, environment):
    def arguments(parent):  # The kernel ends with its parent.
        return ["-f", connection_file, f"--IPKernelApp.parent_handle={parent}"]

    if may_fork:
        forker = _forker()
        print(json.dumps([str(folder), arguments(forker.pid)]), file=forker.stdin, flush=True)
        return psutil.Process(int(forker.stdout.readline()))
    command = [sys.executable, "-m", "ipykernel_launcher", *arguments(os.getpid())]
    environment = _environment() | environment
    return psutil.Popen(command, cwd=folder, env=environment, stdin=DEVNULL, start_new_session=True)


class Kernel:
    """An IPython kernel in a process of its own."""

    def __init__(self, folder, prelude=PRELUDE, **environment):
        self.folder, self.client = folder, BlockingKernelClient()
        key = secrets.token_hex().encode()
        self._file, connection = write_connection_file(ip="127.0.0.1", key=key)
        may_fork = sys.platform == "linux" and prelude.startswith(PRELUDE) and not environment
        self._process = _start_kernel(folder, self._file, may_fork, environment)
        self.client.load_connection_info(connection)
        self.client.start_channels(hb=False)
        self.client.wait_for_ready(timeout=120)
        self.run("%load_ext profmagic")
        self.run(prelude)

    def _processes(self):
        with suppress(psutil.NoSuchProcess):
            return [self._process, *self._process.children(recursive=True)]
        return []

    def interrupt(self):
        for each in self._processes():
            with suppress(psutil.NoSuchProcess):
                each.send_signal(signal.SIGINT)

    def kill(self):
        for each in self._processes():
            with suppress(psutil.NoSuchProcess):
                each.kill()
        self._process.wait()

    def is_alive(self):
        with suppress(psutil.NoSuchProcess):
            return self._process.status() != psutil.STATUS_ZOMBIE
        return False

    def close(self):
        self.client.stop_channels()
        self.kill()
        Path(self._file).unlink(missing_ok=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def send(self, code):
        return self.client.execute(dedent(code).lstrip("\n"), stop_on_error=False)

    def collect(self, request, until=None):
        """Gathers the request's output, to its end or until some text has been printed."""
        reply = Reply()
        while until is None or until not in reply.stdout:
            message = self._next(self.client.get_iopub_msg, request)
            kind, content = message["msg_type"], message["content"]
            if kind == "stream":
                setattr(reply, content["name"], getattr(reply, content["name"]) + content["text"])
            elif kind == "display_data":
                reply.displays.append(content["data"])
            elif kind == "update_display_data":
                reply.updates.append(content["data"])
            elif kind == "execute_result":
                reply.value = content["data"]["text/plain"]
            elif kind == "error":
                reply.traceback += re.sub(r"\x1b\[[\d;]*m", "", "\n".join(content["traceback"]))
            elif kind == "status" and content["execution_state"] == "idle":
                content = self._next(self.client.get_shell_msg, request)["content"]
                reply.status, reply.error = content["status"], content.get("ename")
                break
        return reply

    def _next(self, receive, request):
        deadline = time.monotonic() + 300
        while time.monotonic() < deadline:
            try:
                message = receive(timeout=1)
            except queue.Empty:
                assert self.is_alive(), "the kernel died"
            else:
                if message["parent_header"].get("msg_id") == request:
                    return message
        raise AssertionError("the kernel hangs")

    def attempt(self, code):
        return self.collect(self.send(code))

    def run(self, code):
        reply = self.attempt(code)
        assert reply.status == "ok", reply.traceback or reply.stderr
        return reply

    def value(self, expression):
        return json.loads(self.run(f"print(__import__('json').dumps({expression}))").stdout)

    def profile(self, cell, options=""):
        """Runs the cell under the magic, checks that it was silent, and returns its summary."""
        self.run("p = None")
        reply = self.run(f"%%profile -o p --quiet {options}\n{dedent(cell).strip()}")
        assert reply.stderr == "", reply.stderr
        summary = self.value("p.summary()")
        assert "recording-failed" not in ids(summary), summary["findings"]
        return summary
