"""The temporary folder in which a run's files are made. It may fill up or vanish at any time."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable
from io import BufferedIOBase
from itertools import count
from pathlib import Path

from profmagic._store import roots


class Staging:
    """It is in the system's temporary folder, or under the root once that has failed."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.files: dict[str, Path] = {}  # By name. A file is never changed, only superseded.
        self._numbers = count()
        self._folders: list[Path] = []
        try:
            self._folders.append(Path(tempfile.mkdtemp(prefix="profmagic-")))
        except OSError:
            self._move_under_the_root()

    def folder(self) -> Path:
        self._folders[-1].mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._folders[-1]

    def put(self, name: str, write: Callable[[BufferedIOBase], object]) -> None:
        try:
            path = self.folder() / f"{next(self._numbers)}-{name}"
            with path.open("wb") as file:
                write(file)
            self.files[name] = path
        except OSError:
            if self._folders[-1].parent == self._root:
                raise
            self._move_under_the_root()
            self.put(name, write)

    def discard(self, but: Path) -> None:
        for folder in self._folders:
            if not but.is_relative_to(folder):
                shutil.rmtree(folder, ignore_errors=True)

    def _move_under_the_root(self) -> None:
        roots.make_folder(self._root)
        self._folders.append(Path(tempfile.mkdtemp(prefix=".profmagic-", dir=self._root)))
