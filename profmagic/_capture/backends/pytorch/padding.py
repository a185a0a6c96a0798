"""Counts the padding in attention masks that are in host memory. A device is never read."""

from __future__ import annotations

import ctypes
from collections import UserDict
from time import perf_counter_ns

import numpy as np
import torch

from profmagic._faults import tolerating
from profmagic._trace.context import Padding

_MOST_BYTES = 2**22  # Counting these takes about a millisecond.
_MOST_MASKS = 10_000
_TYPES = {
    torch.bool: np.uint8,
    torch.uint8: np.uint8,
    torch.int32: np.int32,
    torch.int64: np.int64,
    torch.float32: np.float32,
}


class PaddingLog:
    def __init__(self) -> None:
        self._seen: list[tuple[int, Padding]] = []

    def note_batch(self, batch: object) -> None:
        """From a loader, before it goes to a device. A tokenizer's output is a UserDict."""
        if issubclass(type(batch), UserDict):
            batch = vars(batch).get("data")
        if type(batch) is dict:
            self._note(batch.get("attention_mask"), marks_tokens=True)

    def note_call(self, module: torch.nn.Module, keywords: dict[str, object]) -> None:
        self._note(keywords.get("attention_mask"), marks_tokens=True)
        if type(module) is torch.nn.MultiheadAttention:
            self._note(keywords.get("key_padding_mask"), marks_tokens=False)

    def take(self) -> list[tuple[int, Padding]]:
        seen, self._seen = self._seen, []
        return seen

    def _note(self, mask: object, marks_tokens: bool) -> None:
        if type(mask) is not torch.Tensor or len(self._seen) >= _MOST_MASKS:
            return
        # A tensor without memory of its own, as under vmap, raises.
        with tolerating(RuntimeError), torch._C.DisableTorchFunction():
            values = _copy_of(mask)
            # Other values make it a bias to add, in which 0 is a token.
            if values is not None and not (marks_tokens and (values < 0).any()):
                lengths = np.count_nonzero(values if marks_tokens else values == 0, axis=1)
                padding = Padding(len(values), mask.size(1), int(lengths.sum()), int(lengths.max()))
                self._seen.append((perf_counter_ns(), padding))


def _copy_of(mask: torch.Tensor) -> np.ndarray | None:
    """Straight from memory, since an operator would show in the trace and in a traced graph."""
    if torch.jit.is_tracing() or not mask.is_cpu or mask.is_nested or mask.dim() != 2:
        return None
    is_plain = mask.layout == torch.strided and mask.dtype in _TYPES and mask.is_contiguous()
    size = mask.numel() * mask.element_size()
    if not is_plain or not 0 < size <= _MOST_BYTES or not mask.data_ptr():
        return None
    # A storage can be resized under its tensors.
    if mask.untyped_storage().nbytes() < mask.storage_offset() * mask.element_size() + size:
        return None
    data = ctypes.string_at(mask.data_ptr(), size)
    return np.frombuffer(data, _TYPES[mask.dtype]).reshape(mask.shape)
