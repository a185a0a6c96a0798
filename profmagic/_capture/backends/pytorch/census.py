"""One pass over the process's objects, for what torch keeps no list of."""

from __future__ import annotations

import gc
from contextlib import suppress
from itertools import compress
from typing import Any

import torch
from torch.autograd.profiler import record_function


class Census:
    def __init__(self) -> None:
        objects = gc.get_objects()
        types = list(map(type, objects))
        bases = (torch.Tensor, record_function, torch.optim.Optimizer)
        wanted = {each for each in set(types) if issubclass(each, bases)}
        found = list(compress(objects, map(wanted.__contains__, types)))
        self.tensors, self.ranges, self.optimizers = (
            [each for each in found if issubclass(type(each), base)] for base in bases
        )

    def host_tensors(self) -> dict[int, int]:
        """Address to size of each storage in host memory."""
        sizes = {}
        with torch._C.DisableTorchFunction():
            for tensor in self.tensors:
                sizes.update(_host_storage(tensor))
                if tensor.is_leaf and tensor.requires_grad and tensor.grad is not None:
                    sizes.update(_host_storage(tensor.grad))
        return sizes


def _host_storage(tensor: Any) -> dict[int, int]:
    # Wrappers, such as a compiler's fake tensors, have no memory of their own.
    if type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
        with suppress(NotImplementedError, RuntimeError, ValueError):
            if tensor.is_cpu and (storage := tensor.untyped_storage()).nbytes():
                return {
                    tensor.data_ptr() - tensor.storage_offset() * tensor.itemsize: storage.nbytes()
                }
    return {}
