"""Numbering of repeated values."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from itertools import islice
from typing import TypeVar

import numpy as np

from profmagic._trace.model import Ints

_Value = TypeVar("_Value", bound=Hashable)


class Interner(dict[_Value, int]):
    """Gives each new value the next number. `list(interner)` is the table of values."""

    def __missing__(self, value: _Value) -> int:
        self[value] = number = len(self)
        return number

    def column(self, values: Iterable[_Value], count: int = -1) -> Ints:
        return np.fromiter(map(self.__getitem__, values), np.int32, count)

    def since(self, count: int) -> list[_Value]:
        """The values that came after the first `count`."""
        return list(islice(reversed(self), len(self) - count))[::-1]


def lookup(keys: Ints, wanted: Ints) -> Ints:
    """Where in `keys` each wanted value first stands, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    order = np.argsort(keys, kind="stable")
    place = np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)
    return np.where(keys[order[place]] == wanted, order[place], -1)


def follow(table: Ints, index: Ints) -> Ints:
    """`table[index]`, where an index of -1 gives -1."""
    return np.append(table, table.dtype.type(-1)).take(index)
