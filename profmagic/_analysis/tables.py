"""Tables as plain columns, so that the command line does not have to import pandas."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from profmagic._trace.model import NONE, Floats, Ints, Mask

Table = dict[str, NDArray[Any]]
"""An unknown number is NaN, and unknown text is None."""


@dataclass(frozen=True)
class Groups:
    """Rows grouped by equal keys."""

    first: Ints  # Each group's first row.
    of_row: Ints

    @classmethod
    def by(cls, *keys: Ints | Mask) -> Groups:
        order = np.lexsort([_narrowed(key) for key in reversed(keys)])
        opens = np.zeros(len(order), bool)
        opens[:1] = True
        for key in keys:
            opens[1:] |= np.diff(key[order]) != 0
        of_row = np.empty(len(order), np.int64)
        of_row[order] = np.cumsum(opens) - 1
        return cls(order[opens], of_row)

    def count(self) -> Ints:
        return np.bincount(self.of_row, minlength=len(self.first))

    def sum(self, values: NDArray[Any]) -> Floats:
        return np.bincount(self.of_row, values, len(self.first)).astype(np.float64)

    def sum_of_known(self, values: Floats) -> Floats:
        known = ~np.isnan(values)
        return np.where(self.sum(known) > 0, self.sum(np.where(known, values, 0)), np.nan)

    def mean_of_known(self, values: Floats) -> Floats:
        return self.sum_of_known(values) / np.maximum(self.sum(~np.isnan(values)), 1)


def _narrowed(key: Ints | Mask) -> Ints | Mask:
    """NumPy sorts 16 bits several times as fast as 32."""
    return key.astype(np.int16) if np.abs(key).max(initial=0) < 2**15 else key


def texts(values: Sequence[object], index: Ints) -> NDArray[Any]:
    """`values[index]`, with None where the index is NONE."""
    table = np.empty(len(values) + 1, object)
    table[:-1] = values
    return table[index]


def known(values: Ints) -> Floats:
    return np.where(values == NONE, np.nan, values)


def largest_first(table: Table, column: str) -> Table:
    """Ties go by name and shapes, so that the order does not depend on the file's."""
    words = [
        table[key].tolist()
        for key in ("name", "operator", "shapes", "dtypes", "kind")
        if key in table
    ]
    keys = [[each or "" for each in row] for row in zip(*words, strict=True)]
    by_name = np.array(sorted(range(len(keys)), key=keys.__getitem__), np.int64)
    order = by_name[np.argsort(-table[column][by_name], kind="stable")]
    return {name: values[order] for name, values in table.items()}


def records(table: Table, *columns: str, most: int | None = None) -> list[dict[str, Any]]:
    """Rows as plain JSON data."""
    columns = columns or tuple(table)
    values = [table[name][:most].tolist() for name in columns]
    return [
        {name: None if value != value else value for name, value in zip(columns, row, strict=True)}
        for row in zip(*values, strict=True)
    ]
