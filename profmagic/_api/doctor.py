"""Checks that recording and storing work here, or says what is wrong with a path."""

from __future__ import annotations

import platform
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from profmagic._api import loading
from profmagic._api.recording import Recording
from profmagic._api.result import Profile
from profmagic._capture.backends import choice
from profmagic._capture.options import checked_options
from profmagic._errors import ProfileError
from profmagic._store import hosts, roots
from profmagic._trace import wording
from profmagic._version import __version__


class Check(NamedTuple):
    verdict: str  # "ok", "note" or "FAIL".
    text: str


def checks(path: str | None) -> list[Check]:
    if path is not None:
        return list(_check_path(path))
    versions = f"profmagic {__version__}, Python {platform.python_version()}"
    return [Check("ok", versions), *_check_recording(), *_check_store()]


def as_text(found: list[Check]) -> str:
    return "\n".join(f"{check.verdict:<5} {check.text}" for check in found)


def _check_path(path: str) -> Iterator[Check]:
    try:
        profile = loading.load(path)
    except ProfileError as error:
        yield Check("FAIL", str(error))
    else:
        yield Check("ok", f"{profile.path} opens: {_contents(profile)}")
        yield from _findings(profile)


def _check_recording() -> Iterator[Check]:
    """Tries the frameworks that are loaded, and imports none but PyTorch."""
    for framework in choice.loaded_frameworks() or ["torch"]:
        yield from _try_recording(framework)


def _try_recording(framework: str) -> Iterator[Check]:
    first, *others = (each for each in choice.ENTRIES if each.framework == framework)
    try:
        package = [first, *(each for each in others if each.module in sys.modules)][-1].load()
    except Exception as error:
        yield Check("FAIL", f"{framework} cannot be imported ({error}). Install or repair it.")
        return
    ready: list[object] = []
    first.load().when_in_use(checked_options(), ready.append)()
    if not ready:  # Starting it could claim the device's memory.
        yield Check("note", f"{framework} is loaded but not in use yet, so it was not tried.")
        return
    try:
        package.tiny_workload()  # Or the recording would hold start-up and compiling.
        with tempfile.TemporaryDirectory() as folder:
            options = checked_options(dir=Path(folder), backend=framework)
            with Recording(options, listed=False) as recording:
                tried = package.tiny_workload()
            profile = recording.result
    except Exception as error:
        yield Check("FAIL", f"A tiny recording with {framework} failed: {error}")
        return
    problems = list(_findings(profile))
    if not any(check.verdict == "FAIL" for check in problems):
        yield Check("ok", f"Recording works with {tried}: {_contents(profile)}")
    yield from problems


def _check_store() -> Iterator[Check]:
    root = roots.default_root()
    try:
        roots.probe(root)
    except OSError as error:
        problem = roots.describe(error)
        yield Check("FAIL", f"{root} cannot be written: {problem}. Use --dir or PROFMAGIC_DIR.")
        return
    yield Check("ok", f"Runs can be stored in {root}")
    if hosts.on_colab() and not hosts.is_on_drive(root):
        yield Check("note", f"They vanish with this VM. To keep them: {hosts.HOW_TO_MOUNT}")


def _contents(profile: Profile) -> str:
    summary = profile.summary()
    kernels = summary["kernel_count"]
    return ", ".join(
        [
            wording.counted(summary["operator_count"], "operator"),
            "kernels not recorded" if kernels is None else wording.counted(kernels, "kernel"),
            f"on {' and '.join(summary['devices'])}",
        ]
    )


def _findings(profile: Profile) -> Iterator[Check]:
    """Those about the recording. How the program might be made faster is no fault of that."""
    for each in profile._report.findings:
        if each.saving_us is None and each.id not in ("not-durable", "compile-in-window"):
            verdict = "note" if each.severity == "info" else "FAIL"
            yield Check(verdict, f"{each.title} ({each.id}). {each.evidence} {each.fix}")
