"""The wire format of the viewer's data; frontend/src/payload.ts reads it.

A payload is gzipped: the length of a JSON header, the header, and the bytes of its columns. A
column is split into byte planes, which compress far better than whole numbers do.
"""

from __future__ import annotations

import gzip
import struct
from typing import Any

import msgspec
import numpy as np


def pack(content: dict[str, Any]) -> bytes:
    """Every NumPy array in `content`, at any depth, travels as a column."""
    planes: list[bytes] = []
    offset = 0

    def column(values: Any) -> dict[str, Any]:
        nonlocal offset
        if isinstance(values, np.generic):
            return values.item()  # type: ignore[no-any-return]
        if values.dtype.kind == "f":
            words, width, base = values.astype("<f8"), 8, None
        else:
            base = int(values.min(initial=0))
            words = values.astype("<i8") - base
            width = (int(words.max(initial=0)).bit_length() + 7) // 8
        planes.append(words.view(np.uint8).reshape(-1, 8)[:, :width].T.tobytes())
        offset += len(planes[-1])
        return {
            "$at": offset - len(planes[-1]),
            "length": len(values),
            "width": width,
            "base": base,
        }

    header = msgspec.json.encode(content, enc_hook=column)
    body = b"".join([struct.pack("<I", len(header)), header, *planes])
    return gzip.compress(body, compresslevel=6 if len(body) < 2**20 else 2, mtime=0)
