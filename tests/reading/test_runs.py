"""A stored run is opened with its manifest or not at all, since its windows hold more steps."""

import json
import os
import shutil
import zipfile

import pytest
from support import ROOT, finding
from traces import figures, gpu_events, write

import profmagic
from profmagic import ProfileError

RUN = ROOT / "tests" / "fixtures" / "run-format-1"
MANIFEST = (RUN / "run.json").read_bytes()
WINDOW = "window-0.pt.trace.json.gz"

DAMAGE = {
    "missing": (None, "is missing"),
    "empty": (b"", "is empty"),
    "blank": (b"\n", "is empty"),
    "zeroed": (b"\0" * len(MANIFEST), "is damaged"),
    "cut at once": (MANIFEST[:5], "is damaged"),
    "cut near the end": (MANIFEST[:-20], "is damaged"),
    "not JSON": (b"<html>Sign in</html>", "is damaged"),
    "another tool's": (b'{"experiment": 3}', "is damaged"),
    "newer": (MANIFEST.replace(b'"format": 1', b'"format": 99'), "has run format 99"),
}


def copy_of_run(folder, manifest):
    shutil.copytree(RUN, folder, copy_function=shutil.copyfile)
    (folder / "run.json").unlink()
    if manifest is not None:
        (folder / "run.json").write_bytes(manifest)
    return folder


def zipped(folder, prefix="run/"):
    with zipfile.ZipFile(path := folder.with_suffix(".zip"), "w") as archive:
        for file in folder.iterdir():
            archive.writestr(prefix + file.name, file.read_bytes())
    shutil.rmtree(folder)
    return path


WAYS = {
    "folder": lambda folder: folder,
    "parent": lambda folder: folder.parent,
    "zip": zipped,
    "zip without a folder": lambda folder: zipped(folder, ""),
    "zip from Windows": lambda folder: zipped(folder, "run\\"),
    "parent of a zip": lambda folder: zipped(folder).parent,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_run_without_its_manifest_is_refused_with_the_cause(tmp_path, damage, way):
    manifest, cause = DAMAGE[damage]
    path = WAYS[way](copy_of_run(tmp_path / "run", manifest))
    with pytest.raises(ProfileError, match=rf"run whose run\.json {cause}.*by its own path"):
        profmagic.load(path)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_whole_run_opens_in_each_of_those_ways(tmp_path, way, encoding):
    path = WAYS[way](copy_of_run(tmp_path / "run", MANIFEST.decode().encode(encoding)))
    assert figures(profmagic.load(path)) == figures(profmagic.load(RUN))


def test_a_manifest_by_its_own_path_stands_for_its_run(tmp_path):
    assert figures(profmagic.load(RUN / "run.json")) == figures(profmagic.load(RUN))
    with pytest.raises(ProfileError, match=r"run\.json is empty"):
        profmagic.load(copy_of_run(tmp_path / "run", b"") / "run.json")


def test_a_window_opens_by_its_own_path(tmp_path):
    window = copy_of_run(tmp_path / "run", None) / WINDOW
    summary = profmagic.load(window).summary()
    assert (summary["step_signal"], len(summary["steps"])) == (None, 2)
    with zipfile.ZipFile(tmp_path / "one.zip", "w") as archive:
        archive.write(window, WINDOW)
    assert figures(profmagic.load(tmp_path / "one.zip")) == figures(profmagic.load(window))


def test_a_damaged_run_is_passed_over_and_said_to_be_if_it_is_newer(tmp_path):
    whole, damaged = copy_of_run(tmp_path / "a", MANIFEST), copy_of_run(tmp_path / "b", b"")

    def summary_with_windows_from(seconds):
        for file in damaged.iterdir():
            os.utime(file, (seconds, seconds))
        summary = profmagic.load(tmp_path).summary()
        assert (summary["path"], summary["other_traces"]) == (str(whole), [str(damaged)])
        return summary

    said = finding(summary_with_windows_from(2**31 - 1), "trace-truncated")
    assert f"{damaged} is a run whose run.json is empty" in said
    assert summary_with_windows_from(10**9)["findings"] == profmagic.load(RUN).findings


def test_a_window_that_its_manifest_does_not_list_is_no_trace_of_its_own(tmp_path):
    run = copy_of_run(tmp_path / "run", MANIFEST)
    shutil.copyfile(run / WINDOW, run / "window-7.pt.trace.json.gz")
    summary = profmagic.load(tmp_path).summary()
    assert (summary["path"], summary["other_traces"]) == (str(run), [])


@pytest.mark.parametrize("text", ["", "{", json.dumps({"format": 2, "name": "sweep"})])
def test_another_tools_manifest_hides_no_trace(tmp_path, text):
    (tmp_path / "run.json").write_text(text)
    trace = write(tmp_path / "host.pt.trace.json", gpu_events())
    summary = profmagic.load(tmp_path).summary()
    assert (summary["path"], summary["status"]) == (str(trace), "complete")
    assert summary["other_traces"] == []
