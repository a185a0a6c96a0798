"""A file's content in blocks, however it was compressed. Suffixes are ignored."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import IO, Any, cast

from profmagic._readers import limits
from profmagic._readers.limits import Unreadable

START_BYTES = 2 * limits.MIB
BLOCK_BYTES = limits.MIB // 2  # Larger ones make the C heap grow and shrink with every block.

Progress = Callable[[float], None]
"""Told the share of a file that has been read."""

_GZIP, _ZSTANDARD, _ZIP = b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"PK\x03\x04"


@dataclass(frozen=True)
class Source:
    """A file, or a member of a zip archive."""

    file: Path
    member: str | None = None

    @property
    def name(self) -> str:
        return self.member or self.file.name

    @property
    def bare_name(self) -> str:
        """Without the folders in its archive, which Windows may have parted with backslashes."""
        return self.name.replace("\\", "/").rpartition("/")[2]

    def beside(self, name: str) -> Source:
        """Another file in the same folder. Any folders in `name` are ignored."""
        name = Source(self.file, name).bare_name
        if self.member is None:
            return Source(self.file.parent / name)
        return Source(self.file, self.member.removesuffix(self.bare_name) + name)

    def __str__(self) -> str:
        return f"{self.file} ({self.member})" if self.member else str(self.file)


def zip_members(path: Path) -> list[zipfile.ZipInfo] | None:
    """The files in a zip archive; None if `path` is no such archive."""
    with path.open("rb") as file:
        if file.read(len(_ZIP)) != _ZIP:
            return None
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise Unreadable(
            f"is a zip archive that is damaged or cut off ({error}). Copy or download it again."
        ) from None
    return [
        each for each in members if not each.is_dir() and not each.filename.startswith("__MACOSX/")
    ]


class Content:
    """Blocks of bytes, at least one. If a compressed stream breaks off, `broke` is set."""

    def __init__(self, source: Source, progress: Progress | None = None) -> None:
        self.source = source
        self._progress = progress
        self.broke = False

    def __iter__(self) -> Iterator[bytes]:
        return self.blocks(BLOCK_BYTES)

    def blocks(self, block_bytes: int) -> Iterator[bytes]:
        with ExitStack() as opened:
            file = opened.enter_context(self.source.file.open("rb"))
            size = max(self.source.file.stat().st_size, 1)
            breakage: list[type[Exception]] = [
                EOFError,
                gzip.BadGzipFile,
                zipfile.BadZipFile,
                zlib.error,
                lzma.LZMAError,
            ]
            total, pieces, wanted = 0, list[bytes](), block_bytes
            try:
                stream = self._open_layers(file, opened, breakage)
                # read1 hands over what was unpacked before a break; read would drop it.
                while piece := stream.read1(wanted):
                    pieces.append(piece)
                    wanted -= len(piece)
                    if not wanted:
                        total += block_bytes
                        _check_size(total, packed=file.tell())
                        if self._progress:
                            self._progress(file.tell() / size)
                        yield b"".join(pieces)
                        pieces, wanted = [], block_bytes
            except tuple(breakage):
                self.broke = True
            yield b"".join(pieces)

    def _open_layers(
        self, file: IO[bytes], opened: ExitStack, breakage: list[type[Exception]]
    ) -> io.BufferedReader:
        stream: Any = file
        if self.source.member is not None:
            try:
                archive = opened.enter_context(zipfile.ZipFile(file))
                stream = opened.enter_context(archive.open(self.source.member))
            except KeyError:
                raise Unreadable("is missing from its archive. Zip the whole folder.") from None
            except (RuntimeError, ValueError) as error:
                raise Unreadable(f"cannot be unzipped ({error}). Unzip it by hand.") from None
        for _ in range(limits.MOST_ARCHIVE_LAYERS + 1):
            magic = stream.peek(len(_ZSTANDARD))
            if magic.startswith(_GZIP):
                stream = opened.enter_context(gzip.GzipFile(fileobj=stream, mode="rb"))
            elif magic.startswith(_ZSTANDARD):
                import zstandard

                breakage.append(zstandard.ZstdError)
                reader: Any = zstandard.ZstdDecompressor().stream_reader(
                    stream, read_across_frames=True
                )
                stream = opened.enter_context(io.BufferedReader(reader))
            else:
                return cast(io.BufferedReader, stream)
        raise Unreadable(
            f"is compressed more than {limits.MOST_ARCHIVE_LAYERS} times over. Unpack it first."
        )


class Text(Content):
    """For JSON: the blocks as UTF-8, which is what msgspec parses."""

    def __iter__(self) -> Iterator[bytes]:
        return _as_utf8(super().__iter__())


class Start:
    """The beginning of a file, which tells its format. Binary formats look only at `data`."""

    def __init__(self, source: Source) -> None:
        self.data = next(Content(source).blocks(START_BYTES))

    @cached_property
    def text(self) -> bytes:
        return b"".join(_as_utf8(iter([self.data])))


def _as_utf8(blocks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(blocks)
    encoding = json.detect_encoding(first)
    if encoding.startswith("utf-8"):  # Left as it is, so that bad bytes are mended and reported.
        return chain([first.removeprefix(codecs.BOM_UTF8)], blocks)
    decode = codecs.getincrementaldecoder(encoding)(errors="replace").decode
    return (decode(block).encode() for block in chain([first], blocks))


def _check_size(total: int, packed: int) -> None:
    if total > limits.MOST_TEXT_BYTES:
        raise Unreadable(
            f"holds more than the limit of {limits.MOST_TEXT_BYTES >> 30} GiB of text. "
            "Record fewer steps."
        )
    if total > max(limits.RATIO_APPLIES_FROM_BYTES, packed * limits.MOST_COMPRESSION_RATIO):
        raise Unreadable(
            f"unpacks to more than the limit of {limits.MOST_COMPRESSION_RATIO} times its size, "
            "as a compression bomb does. If you trust it, unpack it first."
        )
