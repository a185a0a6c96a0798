"""Where a recording lies."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from profmagic._readers.unpack import Source
from profmagic._trace.facts import (
    MANIFEST,
    PROCESS_PREFIX,
    RunFacts,
)


@dataclass(frozen=True)
class RecordingFiles:
    """A trace file, a vendor's folder, or the manifest of a run."""

    source: Source
    facts: RunFacts | None = field(default=None, compare=False)
    written_ns: int = 0
    is_empty: bool = False
    is_export: bool = False
    parts: tuple[Source, ...] = field(default=(), compare=False)  # The files of a folder.
    damage: str | None = None  # Why a run's manifest is of no use, worded to follow its path.
    # Its number among a run's processes that train, if those are several and no ranks.
    process: int | None = field(default=None, compare=False)
    starters: tuple[RunFacts, ...] = field(default=(), compare=False)  # The run's other processes.

    @property
    def files(self) -> set[Path]:
        return {each.file for each in self.parts or (self.source,)}

    @property
    def path(self) -> Path:
        is_folder = (self.facts or self.damage) and self.source.member is None
        return self.source.file.parent if is_folder else self.source.file

    @property
    def run(self) -> Source:
        """Stands for the run that this is one process of, or else for this alone."""
        folder = PurePosixPath(self.source.member) if self.source.member else self.source.file
        folder = folder.parent
        if not (self.facts and folder.name.startswith(PROCESS_PREFIX)):
            return self.source
        if self.source.member:
            return Source(self.source.file, str(folder.parent / MANIFEST))
        return Source(self.source.file.parents[1] / MANIFEST)

    def __str__(self) -> str:
        return str(self.source if self.source.member else self.path)
