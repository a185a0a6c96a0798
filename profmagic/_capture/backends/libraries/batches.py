"""How many rows a batch has, as far as its shapes tell for certain."""

from __future__ import annotations

from collections import UserDict
from itertools import islice
from typing import Any

from profmagic._faults import tolerating

_DEEPEST, _MOST_PARTS = 3, 8


def shapes_in(batch: Any, depth: int = 0) -> list[tuple[int, ...]]:
    """Of its first few arrays, without scalars. A tokenizer's output is a UserDict."""
    kind = type(batch)
    if issubclass(kind, (tuple, list, dict, UserDict)):
        parts = batch.data if issubclass(kind, UserDict) else batch
        parts = dict.values(parts) if isinstance(parts, dict) else parts
        few = islice(parts, _MOST_PARTS if depth < _DEEPEST else 0)
        return [shape for part in few for shape in shapes_in(part, depth + 1)]
    if hasattr(kind, "shape"):
        with tolerating(Exception):  # A ragged tensor has none.
            shape = tuple(batch.shape)
            return [shape] if shape and type(shape[0]) is int else []
    return []


def common_length(shapes: list[tuple[int, ...]]) -> int | None:
    lengths = {shape[0] for shape in shapes}
    return lengths.pop() if len(lengths) == 1 else None


class Rows:
    """For the batches of one loader. A collate function may put any dimension first."""

    def __init__(self, batch_size: int | None, is_batch_first: bool, are_all_full: bool) -> None:
        self._batch_size, self._are_all_full = batch_size, are_all_full
        self._is_batch_first = is_batch_first

    def of(self, batch: Any) -> int | None:
        if self._batch_size and self._are_all_full:
            return self._batch_size
        shapes = shapes_in(batch)
        length = common_length(shapes)
        if self._is_batch_first:
            return length
        if self._batch_size is None:
            # The dataset may yield single samples. Inputs and targets of one length are a batch.
            return length if len(shapes) > 1 and any(len(each) > 1 for each in shapes) else None
        if any(shape[0] == self._batch_size for shape in shapes):
            # After a full batch like this, a shorter one can be read too.
            self._is_batch_first = length is not None and self._batch_size > 1
            return self._batch_size
        return None
