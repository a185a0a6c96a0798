"""The folders that hold runs."""

from __future__ import annotations

import hashlib
import os
import tempfile
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import platformdirs

from profmagic._errors import OptionError
from profmagic._store import hosts

_FOLDER = "profmagic-runs"
_MOST_REMEMBERED = 50
_PROJECT_MARKERS = (".git", "pyproject.toml")

_home: Path | None = None


def settle_home() -> None:
    """Fixes the local root under the present folder, so that a later chdir does not move it."""
    global _home
    _home = _present_folder()


def _present_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        return Path(tempfile.gettempdir())


def absolute(path: str | os.PathLike[str]) -> Path:
    try:
        # Not resolve(): the path should read as the user knows it, links and all.
        return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111
    except FileNotFoundError:
        raise OptionError(
            f"{path} is relative to the present folder, which has been deleted. "
            "Give an absolute path, or change folder with %cd."
        ) from None


def local_root() -> Path:
    kaggle = Path("/kaggle/working")
    return (
        kaggle if hosts.on_kaggle() and kaggle.is_dir() else _home or _present_folder()
    ) / _FOLDER


def default_root() -> Path:
    if configured := os.environ.get("PROFMAGIC_DIR"):
        path = Path(configured).expanduser()
        return absolute(_home / path if _home else path)
    mounts = hosts.drive_mounts()
    return mounts[0] / "MyDrive" / _FOLDER if mounts else local_root()


def spare_roots() -> list[Path]:
    return [local_root(), Path(tempfile.gettempdir()) / _FOLDER]


def choose_root(asked: str | None) -> Path:
    """A root that the user named must work now. Another may fail later, and be replaced."""
    if asked is None and not os.environ.get("PROFMAGIC_DIR"):
        return default_root()
    root = default_root() if asked is None else absolute(asked)
    try:
        probe(root)
    except (OSError, ValueError) as error:
        source = "PROFMAGIC_DIR" if asked is None else "--dir"
        shown = str(root).replace("\0", "")
        raise OptionError(
            f"Runs cannot be stored in {shown} ({source}): {describe(error)}. "
            "Choose another folder."
        ) from None
    return root


def probe(root: Path) -> None:
    make_folder(root)
    with tempfile.NamedTemporaryFile(dir=root, prefix=".probe-") as file:
        file.write(b"profmagic")
        file.flush()


def make_folder(path: Path) -> None:
    if hosts.is_under_unmounted_drive(path):
        raise OSError(f"Google Drive is not mounted there. Mount it with `{hosts.HOW_TO_MOUNT}`")
    path.mkdir(parents=True, exist_ok=True)


def describe(error: Exception) -> str:
    if isinstance(error, FileExistsError):
        return "that is a file, not a folder"
    return getattr(error, "strerror", None) or str(error)


def remember(root: Path) -> None:
    """Notes a root, so that its runs are found after a restart, and from higher in the project."""
    with suppress(OSError, RuntimeError):
        for default in _roots_up_to_the_project():
            if root != default and root not in _remembered(default):
                _list_file(default).parent.mkdir(parents=True, exist_ok=True)
                with _list_file(default).open("ab") as file:
                    file.write(os.fsencode(root) + b"\0")


def known_roots() -> list[Path]:
    usual = [default_root()] if os.environ.get("PROFMAGIC_DIR") else [default_root(), local_root()]
    return list(dict.fromkeys([*usual, *_remembered(default_root())]))


def _roots_up_to_the_project() -> list[Path]:
    """The default root here, and those of the folders above, up to the top of this project."""
    here = default_root()
    folders = list(here.parents) if here == local_root() else []
    # A repository of dotfiles does not make the home folder one project.
    for depth, folder in enumerate(takewhile(lambda each: each != absolute("~"), folders)):
        if any(os.path.exists(folder / marker) for marker in _PROJECT_MARKERS):  # noqa: PTH110 (Path.exists can raise)
            return [each / _FOLDER for each in folders[: depth + 1]]
    return [here]


def _remembered(default: Path) -> list[Path]:
    with suppress(OSError, RuntimeError):
        noted = _list_file(default).read_bytes().split(b"\0")[-_MOST_REMEMBERED - 1 : -1]
        return [Path(os.fsdecode(each)) for each in noted]
    return []


def _list_file(default: Path) -> Path:
    """One list per default root, so that projects do not see each other's runs."""
    name = hashlib.sha256(os.fsencode(default)).hexdigest()[:16]
    return platformdirs.user_cache_path("profmagic") / name
