"""Huawei Ascend: the folders of torch_npu.profiler and msprof, and their files one by one."""

from __future__ import annotations

import re

from profmagic._readers.ascend import layout
from profmagic._readers.ascend.files import setting
from profmagic._readers.ascend.layout import folders_among, is_bulk, is_folder
from profmagic._readers.ascend.signatures import claims
from profmagic._readers.unpack import Progress, Source
from profmagic._trace.model import Trace

__all__ = ["LIKELY_NAME", "claims", "folders_among", "is_bulk", "place_in_job", "read"]

LIKELY_NAME = re.compile(r"(kernel_details|op_summary)[^/]*\.csv$|(msprof|ascend)[^/]*\.db$")


def read(source: Source, progress: Progress | None = None) -> Trace:
    from profmagic._readers.ascend import reading  # Other formats need not wait for it.

    return reading.read(source, progress)


def place_in_job(source: Source) -> tuple[int | None, object]:
    """The rank, and settings that the ranks of one job share."""
    if not is_folder(source):
        return layout.rank_in_name(source.name), None
    if (folder := layout.folder_at(source)) is None:
        return None, None
    return folder.rank, str(setting(folder.info, "config", "experimental_config"))
