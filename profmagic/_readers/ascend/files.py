"""Getting at files that may be compressed, or inside an archive."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from profmagic._readers.limits import Unreadable
from profmagic._readers.unpack import Content, Source, Start


@contextmanager
def on_disk(source: Source, magic: bytes) -> Iterator[Path]:
    """The file itself, or a temporary copy if it has to be unpacked to begin with `magic`."""
    with source.file.open("rb") as file:
        is_plain = source.member is None and file.read(len(magic)) == magic
    if is_plain:
        yield source.file
        return
    with tempfile.TemporaryDirectory(prefix="profmagic-") as folder:
        copy, content = Path(folder, "unpacked"), Content(source)
        with copy.open("wb") as file:
            file.writelines(content)
        if content.broke:
            raise Unreadable("is compressed, but damaged or cut off. Copy or download it again.")
        yield copy


def start_of(source: Source) -> bytes | None:
    """Of a text file; None if it cannot be read."""
    with suppress(Unreadable, OSError):
        return Start(source).text
    return None


def settings_in(source: Source) -> dict[str, Any]:
    """A small JSON object. Nothing depends on it, so a damaged one counts as empty."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return msgspec.json.decode(start_of(source) or b"", type=dict[str, Any])
    return {}


def setting(settings: object, *keys: str) -> Any:
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings
