"""Telling runs apart, opening them again, and help with a slip of the keyboard."""

import json

import nbformat
import pytest
from support import cli
from traces import gpu_events, write

import profmagic


def test_an_unnamed_run_is_listed_by_its_first_line_and_opens_by_its_id(own_kernel):
    summary = own_kernel.profile("import os\n\n# Baseline.\ntrain(12)  # Narrow.")
    (row,) = own_kernel.value("profmagic.runs().to_dict('records')")
    assert (row["first_line"], row["device"]) == ("train(12)  # Narrow.", "CPU")
    assert row["step_us"] == summary["cell"]["mean_step_us"]
    listed = own_kernel.run("%profile_runs").stdout.splitlines()[1]
    assert "train(12)" in listed and "cell  " not in listed
    assert own_kernel.value(f"str(profmagic.load({listed.split()[0]!r}).path)") == summary["path"]


def test_slips_get_a_suggestion(kernel):
    kernel.profile("train(1)", "--name baseline")
    for cell, meant in (
        ("%%profile --actve 3\npass", "--active"),
        ("%profile_open --widgte", "--widget"),
        ("%profile_open baselin", "'baseline'"),
        ("%profile_compare basline", "'baseline'"),
    ):
        reply = kernel.attempt(cell)
        assert f"Did you mean {meant}?" in reply.stderr + reply.traceback, cell


@pytest.mark.parametrize(
    "cell", ["%%profile --help", "%%profile -h\n1 / 0", "%profile --help", "%profile_open --help"]
)
def test_help(kernel, cell):
    assert "--widget" in kernel.run(cell).stdout


def test_the_status_line_comes_back_after_clear_output(kernel):
    cell = "from IPython.display import clear_output\nfor n in range(9):\n    train_step(n)\n"
    cell += "    time.sleep(0.6)\n    if n == 5:\n        clear_output()"
    reply = kernel.run(f"%%profile\n{cell}")
    assert sum(each["text/plain"].startswith("profmagic: ") for each in reply.displays) == 2
    assert kernel.value("'clear_output' in vars(get_ipython().display_pub)") is False


def test_a_notebook_of_the_users_is_not_replaced_unasked(tmp_path):
    profile = profmagic.load(write(tmp_path / "t.json", gpu_events(name="a|b <i>$x$")))
    own = tmp_path / "train.ipynb"
    for text in (nbformat.writes(nbformat.v4.new_notebook()), "not JSON"):
        own.write_text(text)
        with pytest.raises(profmagic.ProfileError, match="overwrite=True"):
            profile.export(own)
        assert cli("report", profile.path, "-o", own).returncode == 2 and own.read_text() == text
    profile.export(own, overwrite=True)
    words = "".join(each.source for each in nbformat.read(profile.export(own), 4).cells)
    assert "**A step takes 1.00 ms" in words and "a&#124;b &#60;i&#62;&#36;x&#36;" in words

    opening = ["# Profile\n", "\n", "If the recording has moved, change its path here."]
    own.write_text(json.dumps({"cells": [{"source": opening}], "metadata": {}}))  # As release 1's.
    assert "A step takes" in profile.export(own).read_text("utf-8")
