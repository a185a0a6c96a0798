"""How many rows a batch has, as far as its shapes tell for certain."""

from __future__ import annotations

from collections import UserDict
from itertools import islice
from typing import Any

_DEEPEST, _MOST_PARTS = 4, 8


def _shapes_in(batch: Any, most: int, depth: int = 0) -> list[tuple[int, ...]]:
    """Of its first few arrays, without scalars. A tokenizer's output is a UserDict."""
    kind = type(batch)
    if UserDict in kind.__mro__:
        return _shapes_in(batch.data, most, depth + 1)
    if not issubclass(kind, (tuple, list, dict)):
        return _own_shape(batch) if hasattr(kind, "shape") else []
    found: list[tuple[int, ...]] = []
    parts = dict.values(batch) if issubclass(kind, dict) else batch
    for part in islice(parts, _MOST_PARTS if depth < _DEEPEST else 0):
        found += _shapes_in(part, most, depth + 1)
        if len(found) >= most:
            break
    return found


def _own_shape(array: Any) -> list[tuple[int, ...]]:
    try:
        shape = tuple(array.shape)
    except (RuntimeError, TypeError):  # It is ragged, or is no array.
        return []
    return [shape] if shape and type(shape[0]) is int else []


def first_length(batch: Any) -> int | None:
    """For a batch whose arrays are known to have their rows first."""
    shapes = _shapes_in(batch, most=1)
    return shapes[0][0] if shapes else None


class Rows:
    """For the batches of one loader. A collate function may put any dimension first."""

    def __init__(self, batch_size: int | None, is_batch_first: bool, are_all_full: bool) -> None:
        self._batch_size, self._are_all_full = batch_size, are_all_full
        self._is_batch_first = is_batch_first

    def of(self, batch: Any) -> int | None:
        if self._batch_size and self._are_all_full:
            return self._batch_size
        if self._is_batch_first:
            return first_length(batch)
        shapes = _shapes_in(batch, _MOST_PARTS)
        lengths = {shape[0] for shape in shapes}
        length = shapes[0][0] if len(lengths) == 1 else None
        if self._batch_size is None:
            # The dataset may yield single samples. Inputs and targets of one length are a batch.
            return length if len(shapes) > 1 and any(len(each) > 1 for each in shapes) else None
        if self._batch_size in lengths:
            # After a full batch like this, a shorter one can be read too.
            self._is_batch_first = length is not None and self._batch_size > 1
            return self._batch_size
        return None
