"""One pass over the process's objects, for what torch keeps no list of."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from contextlib import suppress
from itertools import compress
from typing import Any

import torch
from torch.autograd.profiler import record_function

from profmagic._trace.context import Block, Tensors

_NO_ADDRESSES = ("meta", "xla", "lazy")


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
        with torch._C.DisableTorchFunction():
            blocks = _blocks([*self.tensors, *_gradients(self.tensors)])
        # Views of one NumPy array are storages of their own, which overlap.
        sizes, reach = dict[int, int](), 0
        for address, size in ((at, size) for device, at, size in blocks if device == "cpu"):
            sizes[address] = sizes.get(address, 0) + max(address + size - max(address, reach), 0)
            reach = max(reach, address + size)
        return sizes

    def model_tensors(self, in_use: list[Any]) -> Tensors | None:
        """Those of the modules and optimizers `in_use`. A model left idle is other memory."""
        modules = [each for each in in_use if isinstance(each, torch.nn.Module)]
        tables = (getattr(module, "_parameters", {}) for module in modules)
        own = [each for table in tables for _, each in table.items() if each is not None]
        ids = set(map(id, own))
        optimizers = [each for each in in_use if isinstance(each, torch.optim.Optimizer)] or [
            each for each in self.optimizers if not own or ids & set(map(id, _parameters(each)))
        ]
        own += [each for optimizer in optimizers for each in _parameters(optimizer)]
        # Compiled code calls its modules unseen.
        own = own or [each for each in self.tensors if type(each) is torch.nn.Parameter]
        states = (each for optimizer in optimizers for each in optimizer.state.values())
        values = (each for state in states if isinstance(state, dict) for each in state.values())
        values = (each for one in values for each in (one if isinstance(one, list) else [one]))
        with torch._C.DisableTorchFunction():
            # A step counter is a tensor too, but no state that grows with the model.
            state = [each for each in values if isinstance(each, torch.Tensor) and each.dim()]
            found = Tensors(_blocks(own), _blocks(_gradients(own)), _blocks(state))
        return found if found.parameters else None


def _parameters(optimizer: Any) -> list[Any]:
    return [each for group in getattr(optimizer, "param_groups", ()) for each in group["params"]]


def _gradients(tensors: list[Any]) -> list[Any]:
    return [each.grad for each in tensors if each.is_leaf and each.grad is not None]


def _blocks(tensors: Iterable[Any]) -> list[Block]:
    found = set()
    for tensor in tensors:
        # Wrappers, such as a compiler's fake tensors, have no memory of their own.
        is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        with suppress(NotImplementedError, RuntimeError, ValueError):
            if not is_plain or tensor.device.type in _NO_ADDRESSES:
                continue
            if size := tensor.untyped_storage().nbytes():
                address = tensor.data_ptr() - tensor.storage_offset() * tensor.itemsize
                found.add((str(tensor.device), address, size))
    return sorted(found)
