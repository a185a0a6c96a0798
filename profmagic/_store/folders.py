"""Run folders. Drive promises neither atomic renames nor locks, so a run is built on local disk
and copied into a folder of its own, manifest last."""

from __future__ import annotations

import os
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from operator import methodcaller
from pathlib import Path

import msgspec

from profmagic._store import hosts, roots
from profmagic._store.staging import Staging
from profmagic._trace.facts import (
    MANIFEST,
    PROCESS_PREFIX,
    RANKS_START_WITHIN_S,
    Finding,
    RunFacts,
    facts_from_json,
)
from profmagic._trace.notes import Note

_MOST_NAME_BYTES = 80

_has_warned_of_colab = False


def folder_name(name: str, created: datetime) -> str:
    return f"{created:%Y%m%d-%H%M%S}-{_safe(name)}-{secrets.token_hex(3)}"


def short_id(folder: Path) -> str:
    return folder.name.rpartition("-")[2]


def _safe(name: str) -> str:
    safe = re.sub(r"[^\w-]+", "-", name).encode()[:_MOST_NAME_BYTES].decode(errors="ignore")
    return safe.strip("-") or "run"


def claim_for_rank(root: Path, name: str, job_id: str, rank: int) -> Path:
    """A folder for one rank, beside those that its job's other ranks claim, on any machine.

    They cannot ask each other. A job that is run again may have the same id, so each takes the
    first of that id's folders that is recent and has no such rank yet.
    """
    number = 0
    while True:
        number += 1
        job = root / f"{_safe(name)}-{number}-{job_id}"
        roots.make_folder(job)
        if time.time() - job.stat().st_mtime < RANKS_START_WITHIN_S:
            with suppress(FileExistsError):
                (folder := job / f"{PROCESS_PREFIX}{rank}").mkdir()
                return folder


def remove_run(folder: Path) -> None:
    """The runs of its processes stay."""
    with suppress(OSError):
        for each in [each for each in folder.iterdir() if not each.is_dir()]:
            each.unlink()
        folder.rmdir()


class RunFolder:
    """Copies staged files to the first root that takes them. A stored run is only ever replaced
    by a whole one."""

    def __init__(self, root: Path, name: str, staging: Staging) -> None:
        self._intended = self.path = root / name
        places = dict.fromkeys([root, *roots.spare_roots(), staging.folder()])
        self._places = [each / name for each in places]
        self._root_existed = os.path.isdir(root)  # noqa: PTH112 (Path.is_dir raises on a dead mount)
        self._staging = staging
        self._stored: dict[str, Path] = {}  # The files in `path`: what each is a copy of.
        self._failure: str | None = None
        self._says_not_durable = False

    def publish(
        self, facts: RunFacts, worded: Callable[[Iterable[Note]], list[Finding]]
    ) -> RunFacts:
        """Returns the facts as stored, with any finding about where they went."""
        names = [*(file.name for file in facts.files), *filter(None, [facts.context, facts.ledger])]
        while True:
            folder = self._places[0]
            findings = [*facts.findings, *worded(self._notes(folder))]
            stored = msgspec.structs.replace(facts, findings=findings)
            manifest = msgspec.json.format(msgspec.json.encode(stored), indent=1)
            self._staging.put(MANIFEST, methodcaller("write", manifest))
            staged = {name: self._staging.files[name] for name in (*names, MANIFEST)}
            sources = {name: self._source(name, path) for name, path in staged.items()}
            try:
                self._copy_to(folder, sources)
                break
            except OSError as error:
                if not (self._stored and folder == self.path):
                    remove_run(folder)
                if len(self._places) == 1:
                    raise
                self._failure = self._failure or roots.describe(error)
                del self._places[0]
        if folder != self.path:
            remove_run(self.path)
        for name in self._stored.keys() - staged.keys():
            with suppress(OSError):
                (folder / name).unlink()
        self.path, self._stored = folder, staged
        return stored

    def _source(self, name: str, staged: Path) -> Path:
        """The stored copy will do if the staged file is the same, or has vanished."""
        has_copy = name in self._stored and os.path.exists(self.path / name)  # noqa: PTH110
        if has_copy and name != MANIFEST and (self._stored[name] == staged or not staged.exists()):
            # A root that is failing may not be readable either.
            is_moving = self._places[0] != self.path and staged.exists()
            return staged if is_moving else self.path / name
        staged.stat()  # Raises here if it is missing, so that this is not blamed on a root.
        return staged

    def _copy_to(self, folder: Path, sources: dict[str, Path]) -> None:
        if folder == self._intended and self._root_existed and not folder.parent.is_dir():
            raise FileNotFoundError("the folder was removed")
        if folder == self.path and self._stored and not folder.is_dir():
            raise FileNotFoundError("the folder was removed")
        roots.make_folder(folder)
        copies = {}
        try:
            for name, source in sources.items():
                if source != folder / name:
                    copies[name] = folder / f".{name}.partial"
                    shutil.copyfile(source, copies[name])
                    if copies[name].stat().st_size != source.stat().st_size:
                        raise OSError("the copy came out short")
            for name, copy in copies.items():  # Only now that all are whole; the manifest last.
                copy.replace(folder / name)
        finally:
            for copy in copies.values():
                with suppress(OSError):
                    copy.unlink()

    def _notes(self, folder: Path) -> Iterator[Note]:
        global _has_warned_of_colab
        if self._failure:
            yield Note("saved-elsewhere", intended=self._intended, error=self._failure, path=folder)
        if hosts.on_colab() and not hosts.is_on_drive(folder):
            self._says_not_durable |= not _has_warned_of_colab
            _has_warned_of_colab = True
            if self._says_not_durable:
                yield Note("not-durable", command=hosts.HOW_TO_MOUNT)


def stored_runs(places: list[Path]) -> list[tuple[Path, RunFacts]]:
    """Newest first. Folders that are damaged or still being written are passed over."""
    found = []
    for root in places:
        with suppress(OSError):
            for folder in root.iterdir():
                with suppress(OSError, ValueError):
                    facts = _main_facts(folder)
                    found.append((datetime.fromisoformat(facts.created).timestamp(), folder, facts))
    found.sort(key=lambda each: each[:2], reverse=True)
    return [(folder, facts) for _, folder, facts in found]


def _main_facts(folder: Path) -> RunFacts:
    """Those of the lowest rank that trains. Raises ValueError if there are none."""
    found = []
    for each in (folder, *folder.glob(f"{PROCESS_PREFIX}*")):
        with suppress(OSError, ValueError):
            found.append(facts_from_json((each / MANIFEST).read_bytes()))
    return min(found, key=lambda each: (-each.weight, each.rank or 0, each.created))
