"""Where torch_npu writes, and the archive that is made of it."""

from __future__ import annotations

import os
import re
import stat
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

from profmagic._errors import ProfileError

PACKED_NAME = "recording_ascend_pt"
OUTPUT = "ASCEND_PROFILER_OUTPUT"

# What both torch_npu and msprof accept, in every version.
_PLAIN_PATH = re.compile(r"[A-Za-z0-9_./-]{1,1000}")
_SPARE_PLACES = ("/tmp", "/var/tmp", "/dev/shm")
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH
_FAST_COMPRESSION = 1


def make_home() -> Path:
    """A new folder with a plain path, no link in it, and no other user's rights to it."""
    places = list(_SPARE_PLACES)
    with suppress(OSError):
        places.insert(0, tempfile.gettempdir())
    for place in filter(_PLAIN_PATH.fullmatch, map(os.path.realpath, places)):
        with suppress(OSError):
            home = Path(tempfile.mkdtemp(prefix="profmagic_npu_", dir=place))
            found = home.stat()  # A shared mount may force an owner or a mode.
            if (
                found.st_uid in (0, getattr(os, "getuid", int)())
                and not found.st_mode & _OTHERS_WRITE
            ):
                return home
            home.rmdir()
    raise ProfileError(
        f"torch_npu can write to none of {', '.join(dict.fromkeys(places))}. Set TMPDIR to a "
        "folder of your own whose path has only ASCII letters, digits, _ and -."
    )


def recording_in(home: Path) -> Path | None:
    return max(filter(Path.is_dir, home.glob("*_ascend_pt")), default=None)


def make_private(folder: Path) -> None:
    """Some versions refuse to export from folders that the group may write to."""
    for each in (folder, *folder.rglob("*")):
        with suppress(OSError):
            if not each.is_symlink():
                each.chmod(each.stat().st_mode & ~_OTHERS_WRITE)


def timeline(folder: Path) -> Path:
    return folder / OUTPUT / "trace_view.json"


def is_parsed(folder: Path) -> bool:
    """analyse.done proves nothing. The timeline is closed only after the device's part is in."""
    if not timeline(folder).exists():
        return any((folder / OUTPUT).glob("ascend_pytorch_profiler*.db"))
    with timeline(folder).open("rb") as file:
        file.seek(max(timeline(folder).stat().st_size - 64, 0))
        return file.read().rstrip().endswith(b"]")


def pack(folder: Path, target: Path, with_raw_data: bool) -> None:
    files = sorted(filter(Path.is_file, folder.rglob("*")))
    if not with_raw_data:
        files = [each for each in files if each.parent in (folder, folder / OUTPUT)]
        if timeline(folder).exists():  # The databases repeat the text, and name the host.
            files = [each for each in files if each.suffix != ".db"]
    try:
        with zipfile.ZipFile(
            target,
            "w",
            zipfile.ZIP_DEFLATED,
            compresslevel=_FAST_COMPRESSION,
            strict_timestamps=False,
        ) as archive:
            archive.write(folder, PACKED_NAME)
            for each in files:
                archive.write(each, Path(PACKED_NAME, each.relative_to(folder)))
    except OSError as error:
        raise ProfileError(
            f"The recording could not be packed ({error}). It is still in {folder}, which "
            "%profile_open reads."
        ) from None
