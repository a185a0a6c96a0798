"""Keeps the profiler's native log out of the cell."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path

import torch

from profmagic._capture.backends import native_log

_LOG_LINE = re.compile(
    rb"(USDT|STAGE|INFO|WARNING|ERROR):\d{4}-\d\d-\d\d "
    rb"|(\[rank\d+\]:)?\[[WEI]\d+ .*(kineto|profiler|collection|CPUAlloc)"
)
_ROUTINE = (b"USDT", b"STAGE", b"INFO")
_ERRORS_ONLY = 2


def log_diverted(complaints: list[str]) -> AbstractContextManager[None]:
    """Collects the profiler's warnings and errors. Anything else is passed on afterwards.

    KINETO_LOG_LEVEL would do only before the process's first recording, and would hide the
    reason why a GPU is not traced.
    """
    return native_log.diverted(_LOG_LINE, _ROUTINE, complaints)


@contextmanager
def allocator_hushed() -> Iterator[None]:
    """The CPU allocator warns when a tensor that predates the recording is freed."""
    level = _log_level()
    before, level.value = level.value, max(level.value, _ERRORS_ONLY)
    try:
        yield
    finally:
        level.value = before


@cache
def _log_level() -> ctypes.c_int:
    if sys.platform == "win32":
        return ctypes.c_int()
    for name in ("libc10.so", "libc10.dylib"):
        for path in (str(Path(torch.__file__).parent / "lib" / name), name):
            with suppress(AttributeError, OSError, ValueError):
                library = ctypes.CDLL(path, os.RTLD_NOLOAD | os.RTLD_LAZY)
                return ctypes.c_int.in_dll(library, "FLAGS_caffe2_log_level")
    return ctypes.c_int()
