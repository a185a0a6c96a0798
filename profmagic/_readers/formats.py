"""Which reader a file is for. Content decides, since people rename files."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from io import BufferedIOBase
from typing import NamedTuple, Protocol

from profmagic._readers import ascend, kineto, paddle, snapshot, xla
from profmagic._readers.unpack import Progress, Source, Start
from profmagic._trace.model import Trace


class Reader(Protocol):
    """A module that reads one format."""

    def claims(self, start: Start) -> bool:
        """Whether a file is of this format, by its unpacked beginning."""

    def read(self, source: Source, progress: Progress | None = None) -> Trace:
        """Raises Unreadable with the cause and the next step."""


# Kineto's comes last: it takes any Chrome trace, and explains a file that no reader claims.
_READERS: tuple[Reader, ...] = (snapshot, paddle, xla, ascend, kineto)


def is_known(start: Start) -> bool:
    return any(reader.claims(start) for reader in _READERS)


def read(source: Source, progress: Progress | None = None) -> Trace:
    start = Start(source)
    return next((each for each in _READERS if each.claims(start)), kineto).read(source, progress)


class Stored(NamedTuple):
    """How a run of ours keeps a format."""

    suffix: str
    write_clean_copy: Callable[[Source, BufferedIOBase, Trace], None]


def _copy(source: Source, target: BufferedIOBase, _: Trace) -> None:
    with source.file.open("rb") as file:
        shutil.copyfileobj(file, target)


# By Trace.source. XProf does not open a compressed xplane.
STORED = {
    "kineto": Stored(".pt.trace.json.gz", kineto.write_clean_copy),
    "paddle": Stored(".paddle_trace.json.gz", paddle.write_clean_copy),
    "xla": Stored(".xplane.pb", xla.write_clean_copy),
    "ascend": Stored("_ascend_pt.zip", _copy),
}


def stored(source: Source, trace: Trace) -> Stored:
    if trace.source == "xla" and xla.is_json(source):  # Recorded without protobuf.
        return Stored(".trace.json.gz", _copy)
    return STORED[trace.source]
