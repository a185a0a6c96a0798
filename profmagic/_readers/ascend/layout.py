"""Which files make up one recording.

People rename the folder, so it is known by what is inside: torch_npu's ASCEND_PROFILER_OUTPUT,
msprof's mindstudio_profiler_output or device_N, or the files of one of these side by side.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, NamedTuple

from profmagic._readers.ascend.files import setting, settings_in, start_of
from profmagic._readers.unpack import Source, zip_members

_SUFFIX = r"(_\d+|_slice)*"
_TABLE = rf"{_SUFFIX}\.(csv|json)"
_ROLES = {
    "timeline": rf"(trace_view|msprof){_SUFFIX}\.json",
    "database": rf"(ascend_pytorch_profiler|msprof){_SUFFIX}\.db",
    "kernel_details": rf"kernel_details{_TABLE}",
    "op_summary": rf"op_summary{_TABLE}",
    "task_time": rf"task_time{_TABLE}",
    "op_statistic": rf"op_statistic{_TABLE}",
    "api_statistic": rf"(api|acl)_statistic{_TABLE}",
    "acl": rf"acl{_TABLE}",
    "memory_record": rf"memory_record{_TABLE}",
    "operator_memory": rf"operator_memory{_TABLE}",
    "profiler_info": r"profiler_info(_\d+)?\.json",
    "start_info": r"start_info(\.\d+)?",
    "end_info": r"end_info(\.\d+)?",
    "log": r"(collection\w*|profiler_[\w.-]*)\.log",
    "parsed": r"analyse\.done",
}
_NAME = re.compile(
    "(?:{})(?:\\.gz|\\.zst)?".format("|".join(f"(?P<{k}>{v})" for k, v in _ROLES.items()))
)
_OUTPUTS = ("ASCEND_PROFILER_OUTPUT", "mindstudio_profiler_output")
_COLLECTOR = re.compile(r"device_(\d{1,4})|host")
_SECTION = re.compile(rf"{'|'.join(_OUTPUTS)}|mindstudio_profiler_log|{_COLLECTOR.pattern}")
_SUBFOLDERS = ("summary", "timeline", "data", "sqlite", "log", "logs", "FRAMEWORK")
# Old exports also write each lane to a file of its own.
_LANE_FILE = re.compile(rf"(task_time|hccl|acl|runtime_api|ge|step_trace){_SUFFIX}\.json")
_STAMP = re.compile(r"_\d{14,17}(?=\D|$)")
_SLICE = re.compile(r"_slice_(\d{1,6})")

KERNEL_SOURCES = ("timeline", "lanes", "database", "kernel_details", "op_summary", "task_time")
EXPORTS = (*KERNEL_SOURCES, "acl", "api_statistic", "op_statistic", "memory_record", "export")


class File(NamedTuple):
    source: Source
    role: str
    section: str  # The folder that it is in below the recording's own, such as device_0.

    @property
    def name(self) -> str:
        return self.source.name.rpartition("/")[2]

    @property
    def device(self) -> int | None:
        match = _COLLECTOR.fullmatch(self.section)
        return int(match[1]) if match and match[1] else None


@dataclass
class Folder:
    source: Source  # A directory, or an archive with a member that ends in a slash.
    files: list[File] = field(default_factory=list)

    def having(self, *roles: str) -> list[File]:
        return [file for file in self.files if file.role in roles]

    def newest(self, role: str) -> list[File]:
        """Every slice and iteration once: exporting again leaves the earlier files in place."""
        files = sorted(self.having(role), key=lambda file: _STAMP.findall(file.name))
        # torch_npu's files are made from those of the msprof folder inside it.
        files = [file for file in files if file.section == _OUTPUTS[0]] or files
        files = [file for file in files if file.section == _OUTPUTS[1]] or files
        if files and _STAMP.search(files[-1].name):
            is_sliced = "_slice" in files[-1].name
            files = [file for file in files if ("_slice" in file.name) == is_sliced]
        latest = {(f.section, _STAMP.sub("", f.name).partition(".")[0]): f for f in files}
        return [latest[key] for key in sorted(latest)]

    def missing_slices(self, role: str) -> list[int]:
        found = {int(match[1]) for f in self.newest(role) if (match := _SLICE.search(f.name))}
        return sorted(set(range(max(found, default=0))) - found)

    @cached_property
    def info(self) -> dict[str, Any]:
        """torch_npu's account of the recording."""
        return next((settings_in(file.source) for file in self.having("profiler_info")), {})

    @property
    def is_from_torch(self) -> bool:
        has_output = any(file.section == _OUTPUTS[0] for file in self.files)
        is_named = self.source.name.rstrip("/").endswith("_ascend_pt")
        return has_output or is_named or "config" in self.info or bool(self.having("framework"))

    @property
    def is_empty(self) -> bool:
        exports = self.having(*KERNEL_SOURCES)
        return bool(exports) and all(start_of(file.source) == b"" for file in exports)

    @property
    def rank(self) -> int | None:
        stated = [self.info.get("rank_id")]
        stated += [rank_in_name(file.name) for file in self.having("profiler_info", "database")]
        if not self.is_from_torch:
            stated += [settings_in(file.source).get("rank_id") for file in self.having("settings")]
        return next(
            (int(str(each)) for each in stated if re.fullmatch(r"\d{1,9}", str(each))), None
        )

    @property
    def recorded_ns(self) -> int | None:
        """Copying a folder changes its files' times, but not the ones written inside them."""
        stamps = [setting(self.info, "end_info", "collectionTimeEnd")]
        starts = self.having("start_info")[:1]
        stamps += [settings_in(file.source).get("collectionTimeBegin") for file in starts]
        known = (str(each) for each in stamps if re.fullmatch(r"\d{16}|\d{19}", str(each)))
        return next((int(each.ljust(19, "0")) for each in known), None)


def rank_in_name(name: str) -> int | None:
    match = re.search(r"(?:profiler_info|ascend_pytorch_profiler)_(\d{1,9})\.[^/]*$", name)
    return int(match[1]) if match else None


def is_folder(source: Source) -> bool:
    return source.member.endswith("/") if source.member else source.file.is_dir()


def is_bulk(directory: Path) -> bool:
    """Whether it holds a collector's raw files, of which one tells as much as all."""
    return directory.name in ("data", "sqlite") and bool(
        _COLLECTOR.fullmatch(directory.parent.name)
    )


def folders_among(sources: Iterable[Source]) -> list[Folder]:
    """`sources` are all on disk, or all in one archive."""
    homes: dict[PurePath, Folder] = {}
    for source in sources:
        path = PurePosixPath(source.member.replace("\\", "/")) if source.member else source.file
        if found := _sorted_in(path):
            home, role, section = found
            place = Source(source.file, f"{home}/") if source.member else Source(Path(home))
            homes.setdefault(home, Folder(place)).files.append(File(source, role, section))
    for home, folder in list(homes.items()):
        outer = homes.get(home.parent) if home.parent != home else None
        if outer and home.name.startswith("PROF_") and outer.is_from_torch:
            outer.files += folder.files
            del homes[home]
    return [folder for folder in homes.values() if _is_one_recording(folder)]


def folder_at(source: Source) -> Folder | None:
    """The recording in a folder or an archive, or the one that a file or folder is part of."""
    if source.member is not None:
        members = [Source(source.file, each.filename) for each in zip_members(source.file) or []]
        found = folders_among(members)
        own = (f for f in found if f.source == source or source in (e.source for e in f.files))
        return next(own, None)
    path = home = source.file
    if not path.is_dir():
        if not (place := _sorted_in(path)):
            return None
        home = Path(place[0])
    for candidate in (home, *home.parents[:2]):
        for folder in folders_among(_files_of(_outermost(candidate))):
            is_around = path.is_relative_to(folder.source.file)
            if is_around and any(file.source.file.is_relative_to(path) for file in folder.files):
                return folder
        if not (candidate.name in _SUBFOLDERS or _SECTION.fullmatch(candidate.name)):
            break
    return None


def device_asked_for(source: Source) -> int | None:
    matches = map(_COLLECTOR.fullmatch, source.file.parts[-2:] if source.member is None else ())
    return next((int(match[1]) for match in matches if match and match[1]), None)


def _outermost(home: Path) -> Path:
    """torch_npu deletes the exports in the msprof folder once it has made its own from them."""
    is_inside = home.name.startswith("PROF_") and (home.parent / _OUTPUTS[0]).is_dir()
    return home.parent if is_inside else home


def _files_of(home: Path) -> Iterator[Source]:
    for parent, folders, names in os.walk(home):
        folders[:] = [
            name
            for name in sorted(folders)
            if name in _SUBFOLDERS or _SECTION.fullmatch(name) or name.startswith("PROF_")
        ]
        if len(Path(parent).parts) - len(home.parts) >= 3:
            folders.clear()
        paths = (Path(parent, name) for name in sorted(names))
        yield from (Source(path) for path in paths if _sorted_in(path) and path.is_file())


def _sorted_in(path: PurePath) -> tuple[PurePath, str, str] | None:
    """The folder of the recording that a file would belong to, its role and its section."""
    home, subfolder, section = path.parent, "", ""
    if home.name in _SUBFOLDERS:
        home, subfolder = home.parent, home.name
    if _SECTION.fullmatch(home.name):
        home, section = home.parent, home.name
    is_collector = bool(_COLLECTOR.fullmatch(section))
    match = _NAME.fullmatch(path.name)
    role = match.lastgroup if match else None
    if subfolder == "FRAMEWORK":
        is_torch = path.name.startswith("torch.") or home.name.endswith("_ascend_pt")
        role = "framework" if is_torch else None
    elif subfolder in ("data", "sqlite") and is_collector:
        role = "raw" if subfolder == "data" else "sqlite"
    elif subfolder == "timeline" and _LANE_FILE.fullmatch(path.name):
        role = "lanes"
    elif role and role != "log" and subfolder not in ("", "summary", "timeline"):
        return path.parent, role, ""  # A folder of the user's that happens to have such a name.
    elif is_collector and re.fullmatch(r"(sample|info)\.json(\.\d+)?", path.name):
        role = "settings"
    elif not role and (section in _OUTPUTS or (is_collector and subfolder in _SUBFOLDERS[:2])):
        role = "export" if path.suffix in (".csv", ".json", ".db") else None
    return (home, role, section) if role and not path.name.startswith("._") else None


def _is_one_recording(folder: Folder) -> bool:
    names = defaultdict(list)
    for file in folder.files:
        names[file.role].append(file.name)
    if any(file.section and file.role not in ("log", "settings") for file in folder.files):
        # A dataset can have device_0/data too.
        is_telling = any(role not in ("raw", "settings", "log") for role in names)
        return is_telling or any(".slice_" in name for name in names["raw"])
    if folder.is_from_torch or names["start_info"] or len(names["settings"]) > 1:
        return True
    sources = [role for role in KERNEL_SOURCES if names[role]]
    is_sliced = any("_slice_" in name for role in sources for name in names[role])
    has_company = sum(bool(names[role]) for role in EXPORTS) > 1
    return is_sliced or (
        bool(sources or names["acl"]) and has_company and len(names["database"]) < 2
    )
