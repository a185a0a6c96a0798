"""What a table's figures are made of, piece by piece, so that the viewer can redo them for a range.

Operators and kernels need none of this, since the viewer has their slices.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from profmagic._trace.model import NONE, Ints


class Pieces(NamedTuple):
    """Each adds to one row. One with an end is a span of time, and counts as far as it overlaps."""

    row: Ints
    start_ns: Ints
    values: dict[str, NDArray[Any]]  # By column.
    end_ns: Ints | None = None
    counts_whole: bool = False  # However little of it overlaps.


def content(groups: list[Pieces], most: int) -> list[dict[str, Any]] | None:
    """None if there are too many to send."""
    if sum(len(each.row) for each in groups) > most:
        return None
    found = []
    for row, start_ns, values, end_ns, counts_whole in groups:
        kept = np.flatnonzero(row != NONE)
        kept = kept[np.argsort(start_ns[kept], kind="stable")]
        found.append(
            {
                "row": row[kept],
                "gapNs": np.diff(start_ns[kept], prepend=0),
                "lengthNs": None if end_ns is None else (end_ns - start_ns)[kept],
                "countsWhole": counts_whole,
                "values": {key: np.nan_to_num(each[kept]) for key, each in values.items()},
            }
        )
    return found
