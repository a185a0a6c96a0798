"""A fault of our own costs as little as it can, is told, and can be diagnosed."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import finding, ids, numbers

WINDOW = [2, 3, 4, 5, 6]
LOOP = "for n in range(12):\n    train_step(n)\nn"


@contextmanager
def broken(kernel, victim, debug=""):
    kernel.run(f"""
        %profile --quiet -o p work(0)
        from unittest import mock
        (fault := mock.patch("profmagic.{victim}", side_effect=KeyError("our fault"))).start()
        os.environ["PROFMAGIC_DEBUG"] = {debug!r}
    """)
    try:
        yield
    finally:
        kernel.run("fault.stop(); os.environ['PROFMAGIC_DEBUG'] = '1'")


@pytest.mark.parametrize(
    "victim",
    [
        "_capture.steps.candidates.Candidates.end_step",
        "_capture.backends.pytorch.profiler._export",
        "_readers.formats.stored",
    ],
)
def test_it_ends_the_recording_and_the_run_keeps_its_traceback(kernel, victim):
    with broken(kernel, victim):
        reply = kernel.run(f"%%profile -o p\n{LOOP}")
    assert (reply.value, reply.stderr) == ("11", "")
    assert not kernel.value("torch.autograd._profiler_enabled()")
    summary = kernel.value("profmagic.load(p.path).summary()")
    assert "our fault" in finding(summary, "recording-failed")
    assert "recording-failed" in ids(summary, "error")
    faults = json.loads(Path(summary["path"], "run.json").read_text())["faults"]
    assert faults[0].startswith("Traceback") and faults[0].endswith("KeyError: 'our fault'\n")


def test_debugging_raises_it_and_leaves_nothing_running(kernel):
    with broken(kernel, "_capture.steps.candidates.Candidates.end_step", debug="1"):
        reply = kernel.attempt(f"%%profile --quiet\n{LOOP}")
    assert reply.error == "KeyError" and "our fault" in reply.traceback
    assert numbers(kernel.profile(LOOP)) == WINDOW


def test_a_run_that_cannot_be_written_is_still_shown(kernel):
    with broken(kernel, "_store.staging.Staging.put"):
        kernel.run(f"%%profile -o p\n{LOOP}")
    summary = kernel.value("p.summary()")
    assert numbers(summary) == WINDOW
    assert "could not be saved" in finding(summary, "recording-failed")


def test_without_any_result_the_variable_does_not_hold_the_run_before(kernel):
    with broken(kernel, "_readers.run.assemble"):
        reply = kernel.run(f"%%profile -o p\n{LOOP}")
    assert reply.value == "11" and "our fault" in reply.stderr
    assert kernel.value("p is None")


def test_a_view_that_fails_does_not_cost_the_cell(kernel):
    with broken(kernel, "_views.text.profile_text"):
        reply = kernel.run(f"%%profile -o p\n{LOOP}")
    assert reply.value == "11" and "our fault" in reply.stderr + reply.traceback
    assert numbers(kernel.value("p.summary()")) == WINDOW


MANY = "def many():\n    for _ in range(150_000): torch.ones(1)\n    return torch.autograd._profiler_enabled()\nmany()"


def test_recording_ends_if_its_memory_cannot_be_watched(kernel):
    with broken(kernel, "_capture.window.budget.Budget.sample"):
        reply = kernel.run(f"%%profile -o p --quiet\n{MANY}")
    assert reply.value == "False"
    assert "our fault" in finding(kernel.value("p.summary()"), "recording-failed")


def test_a_status_line_that_fails_leaves_the_budget_watched(kernel):
    with broken(kernel, "_capture.window.progress.status"):
        reply = kernel.run(f"%%profile -o p --quiet --budget 40\n{MANY}")
    assert reply.value == "False"
    assert {"budget-reached", "recording-failed"} <= set(
        ids(kernel.value("p.summary()"), "warning")
    )
