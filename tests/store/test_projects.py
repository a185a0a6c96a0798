"""Which runs a folder sees: its own, and those recorded further down in the same project."""

import hashlib
import os
import shutil
import sys

import pytest
from support import ROOT, Kernel, cli

import profmagic
from profmagic._store import roots


def enter(folder, monkeypatch):
    folder.mkdir(parents=True, exist_ok=True)
    monkeypatch.chdir(folder)


def store_a_run(root):
    return shutil.copytree(ROOT / "tests" / "fixtures" / "run-format-1", root / "run")


def test_a_notebooks_run_opens_by_name_from_the_top_of_its_project(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "notebooks").mkdir()
    with Kernel(tmp_path / "notebooks") as kernel:
        path = kernel.profile("work(0)", "--name lesson")["path"]
    assert path in cli("summary", "lesson", cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("marker", "seen_from"),
    [
        ("me/top/.git", ["me/top", "me/top/a", "me/top/a/b"]),
        ("me/top/a/pyproject.toml", ["me/top/a", "me/top/a/b"]),
        ("me/.git", ["me/top/a/b"]),
        ("me/top/other/.git", ["me/top/a/b"]),
    ],
    ids=["repository", "package", "dotfiles in the home folder", "no project"],
)
def test_only_the_folders_above_it_in_its_project_see_a_run(
    tmp_path, monkeypatch, marker, seen_from
):
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    monkeypatch.setenv("USERPROFILE", str(tmp_path / "me"))
    (tmp_path / marker).mkdir(parents=True)
    enter(tmp_path / "me/top/a/b", monkeypatch)
    roots.remember(store_a_run(roots.default_root()).parent)

    def count_from(folder):
        enter(tmp_path / folder, monkeypatch)
        return len(profmagic.runs())

    folders = [".", "me", "me/top", "me/top/a", "me/top/a/b", "me/top/a/b/c", "me/top/other"]
    assert [each for each in folders if count_from(each)] == seen_from


@pytest.mark.skipif(sys.platform != "linux", reason="the cache folder was only the same on Linux")
def test_roots_that_the_first_release_remembered_are_found(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME")
    enter(tmp_path, monkeypatch)
    run, cache = store_a_run(tmp_path / "elsewhere"), tmp_path / ".cache" / "profmagic"
    cache.mkdir(parents=True)
    name = hashlib.sha256(os.fsencode(tmp_path / "profmagic-runs")).hexdigest()[:16]
    (cache / name).write_bytes(os.fsencode(run.parent) + b"\0")
    assert profmagic.runs().path.tolist() == [str(run)]
