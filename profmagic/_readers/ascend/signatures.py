"""What tells Ascend's files from others, by their first bytes."""

from __future__ import annotations

import re

from profmagic._readers.unpack import START_BYTES, Start

ZIP = b"PK\x03\x04"
_ZIPPED_NAME = re.compile(
    rb"_ascend_pt/|ASCEND_PROFILER_OUTPUT/|mindstudio_profiler_|PROF_\d+_|FRAMEWORK/torch\."
    rb"|profiler_info(_\d+)?\.json|trace_view\.json|kernel_details\.csv"
)
_LIST = re.compile(rb"\s*\[\s*\{")
_DEVICE_LANE = re.compile(rb'"name"\s*:\s*"(Ascend Hardware|AscendCL|CANN)"')
# A long trace begins with nothing but operators. Kineto's times are numbers and its shapes lists.
_OWN_EVENT = re.compile(
    rb'"ts"\s*:\s*"\d{16}\.\d+"|"Input Dims"\s*:\s*"|"Task Type"\s*:|"empty_tensor"|"AscendCL@'
)
SQLITE = b"SQLite format 3\0"
_INTERIOR_PAGE = b"\x05"
OWN_TABLES = ("COMPUTE_TASK_INFO", "PYTORCH_API", "CANN_API", "STRING_IDS")


def claims(start: Start) -> bool:
    if start.data.startswith(ZIP):
        return _ZIPPED_NAME.search(start.data) is not None
    return is_database(start.data) or is_timeline(start.text) or _is_table(start.text)


def is_database(start: bytes) -> bool:
    if not start.startswith(SQLITE):
        return False
    # The list of tables moves from the first page to the end of the file when it outgrows it.
    is_out_of_sight = len(start) == START_BYTES and start[100:101] == _INTERIOR_PAGE
    return any(name.encode() in start for name in OWN_TABLES) or (
        is_out_of_sight and b"CREATE TABLE" not in start[4096:]
    )


def is_timeline(start: bytes) -> bool:
    if _LIST.match(start):
        return b'"ph"' in start and bool(_DEVICE_LANE.search(start) or _OWN_EVENT.search(start))
    return b'"traceEvents"' in start and b'"Ascend Hardware"' in start


def _is_table(start: bytes) -> bool:
    if _LIST.match(start):
        return b'"Task Duration(us)"' in start[:4096]
    if start.lstrip().startswith(b"{"):
        return False
    from profmagic._readers.ascend import kernel_table, sheets

    return sheets.has_header(start, kernel_table.SCHEMA)
