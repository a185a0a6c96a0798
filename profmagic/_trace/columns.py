"""Tables of NumPy columns, whose rows can refer to each other."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.signedinteger[Any]]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

NONE = -1
"""In a column of indexes or byte counts: there is none, or it is unknown."""


def keep_rows(columns: dict[str, Ints], rows: Ints, links: tuple[str, ...] = ()) -> None:
    """Replaces each column by the given rows of it, one at a time to spare memory."""
    moved_to = np.full(len(next(iter(columns.values()))) + 1, NONE, np.int32)
    moved_to[rows] = np.arange(len(rows))
    for name in columns:
        columns[name] = moved_to[columns[name][rows]] if name in links else columns[name][rows]


_Table = TypeVar("_Table", bound="Columns")


@dataclass(frozen=True)
class Columns:
    """Equally long arrays, one per field."""

    ROW_LINKS: ClassVar[tuple[str, ...]] = ()
    """The fields that hold row numbers of this same table. They follow when rows move."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def take(self: _Table, rows: Ints) -> _Table:
        """The given rows. Links follow their targets, or become NONE if those are left out."""
        columns = {each.name: getattr(self, each.name) for each in fields(self)}
        keep_rows(columns, rows, self.ROW_LINKS)
        return type(self)(**columns)

    @classmethod
    def concatenate(cls: type[_Table], tables: list[_Table]) -> _Table:
        offsets = np.cumsum([0, *map(len, tables)]).tolist()
        columns = {}
        for each in fields(cls):
            parts = [getattr(table, each.name) for table in tables]
            if each.name in cls.ROW_LINKS:
                parts = [
                    np.where(part == NONE, part, part + offset)
                    for part, offset in zip(parts, offsets, strict=False)
                ]
            columns[each.name] = np.concatenate(parts)
        return cls(**columns)
