"""Run folders. Drive promises neither atomic renames nor locks, so a run is built on local disk
and copied into a folder of its own, manifest last."""

from __future__ import annotations

import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec

from profmagic._store import hosts, roots
from profmagic._trace.facts import MANIFEST, Finding, RunFacts, facts_from_json
from profmagic._trace.notes import Note

_MOST_NAME_BYTES = 80

_has_warned_of_colab = False


def folder_name(name: str, created: datetime) -> str:
    safe = re.sub(r"[^\w-]+", "-", name).encode()[:_MOST_NAME_BYTES].decode(errors="ignore")
    return f"{created:%Y%m%d-%H%M%S}-{safe.strip('-') or 'run'}-{secrets.token_hex(3)}"


class RunFolder:
    """Publishes the files in `staging`, to the first root that takes them."""

    def __init__(self, root: Path, name: str, staging: Path) -> None:
        self._intended = root / name
        self._places = [each / name for each in dict.fromkeys([root, *roots.spare_roots()])]
        self._root_existed = os.path.isdir(root)  # noqa: PTH112 (Path.is_dir raises on a dead mount)
        self._staging = staging
        self._copied: set[str] = set()
        self._failure: str | None = None
        self._says_not_durable = False

    @property
    def path(self) -> Path:
        return self._places[0] if self._places else self._staging

    def publish(
        self, facts: RunFacts, changed: set[str], worded: Callable[[Iterable[Note]], list[Finding]]
    ) -> RunFacts:
        """Returns the facts as stored, with any finding about where they went."""
        self._copied -= changed
        while True:
            findings = [*facts.findings, *worded(self._notes())]
            stored = msgspec.structs.replace(facts, findings=findings)
            try:
                self._write(stored)
            except OSError as error:
                self._failure = self._failure or roots.describe(error)
                if not self._places:
                    return stored
                shutil.rmtree(self._places.pop(0), ignore_errors=True)
                self._copied.clear()
            else:
                return stored

    def _write(self, facts: RunFacts) -> None:
        folder, names = self.path, {file.name for file in facts.files}
        names |= {facts.context} if facts.context else set()
        if self._places:
            root_is_gone = (
                self._root_existed and folder == self._intended and not folder.parent.is_dir()
            )
            if root_is_gone or (self._copied and not folder.is_dir()):
                raise FileNotFoundError("the folder was removed")
            roots.make_folder(folder)
            for name in sorted(names):
                if name not in self._copied or not (folder / name).exists():
                    _copy(self._staging / name, folder / name)
                    self._copied.add(name)
        manifest = msgspec.json.format(msgspec.json.encode(facts), indent=1)
        (self._staging / MANIFEST).write_bytes(manifest)
        if self._places:
            _copy(self._staging / MANIFEST, folder / MANIFEST)
            for name in self._copied - names:
                (folder / name).unlink(missing_ok=True)
            self._copied &= names

    def _notes(self) -> Iterator[Note]:
        global _has_warned_of_colab
        if self._failure:
            yield Note(
                "saved-elsewhere", intended=self._intended, error=self._failure, path=self.path
            )
        if hosts.on_colab() and not hosts.is_on_drive(self.path):
            self._says_not_durable |= not _has_warned_of_colab
            _has_warned_of_colab = True
            if self._says_not_durable:
                yield Note("not-durable", command=hosts.HOW_TO_MOUNT)


def _copy(source: Path, target: Path) -> None:
    partial = target.with_name(f".{target.name}.partial")
    shutil.copyfile(source, partial)
    if partial.stat().st_size != source.stat().st_size:
        raise OSError("the copy came out short")
    partial.replace(target)


def stored_runs(places: list[Path]) -> list[tuple[Path, RunFacts]]:
    """Newest first. Folders that are damaged or still being written are passed over."""
    found = []
    for root in places:
        with suppress(OSError):
            for folder in root.iterdir():
                with suppress(OSError, ValueError):
                    facts = facts_from_json((folder / MANIFEST).read_bytes())
                    found.append((datetime.fromisoformat(facts.created).timestamp(), folder, facts))
    found.sort(key=lambda each: each[:2], reverse=True)
    return [(folder, facts) for _, folder, facts in found]
