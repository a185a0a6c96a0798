"""Counts the program's tensors. Torch's profiler sees only those that are made while it runs."""

from __future__ import annotations

import sys
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from time import perf_counter_ns
from typing import Any

import torch
from torch.autograd.profiler import record_function

from profmagic._capture.process.heap import instances_of
from profmagic._faults import tolerating
from profmagic._trace.context import Block, Tensors

_NO_ADDRESSES = ("meta", "xla", "lazy")


class Census:
    """One pass over the process's objects. It keeps them alive, so drop it soon."""

    def __init__(self) -> None:
        bases = (torch.Tensor, record_function, torch.optim.Optimizer)
        found = instances_of(*bases, *(of_keras := _keras_optimizer_class()))
        self._of_keras = [each for each in found if issubclass(type(each), of_keras)]
        self.tensors, self.ranges, self.optimizers = (
            [each for each in found if issubclass(type(each), base)] for base in bases
        )

    def host_storages(self) -> list[tuple[Block, Any]]:
        with torch._C.DisableTorchFunction():
            found = _storages([*self.tensors, *_gradients(self.tensors)])
            return [(block, storage) for block, storage in found if block[0] == "cpu"]

    def model_tensors(self, in_use: list[Any]) -> Tensors | None:
        """Those of the modules and optimizers `in_use`. An unused model counts as Other."""
        own = _own_parameters(in_use)
        ids = set(map(id, own))
        in_use = [*in_use, *(each for each in self._of_keras if ids & set(map(id, _trained(each))))]
        if not any(isinstance(each, torch.optim.Optimizer) for each in in_use):
            theirs = (each for each in self.optimizers if ids & set(map(id, _parameters(each))))
            in_use = [*in_use, *(theirs if own else self.optimizers)]
        # Compiled code calls its modules unseen.
        every = [each for each in self.tensors if type(each) is torch.nn.Parameter]
        return tensors_of(in_use, otherwise=every)


def sizes_by_address(storages: list[tuple[Block, Any]]) -> dict[int, int]:
    """Views of one NumPy array are storages of their own, which overlap and must count once."""
    sizes, reach = dict[int, int](), 0
    for _, address, size in sorted({block for block, _ in storages}):
        sizes[address] = sizes.get(address, 0) + max(address + size - max(address, reach), 0)
        reach = max(reach, address + size)
    return sizes


class OldTensors:
    """Notes when each tensor that is in host memory now is freed, which torch does not report."""

    def __init__(self) -> None:
        storages = Census().host_storages()
        self._sizes = sizes_by_address(storages)
        # The callback is all C. An interrupt that arrived in Python code there would be lost.
        self._freed_ns: dict[weakref.ref[Any], int] = defaultdict(perf_counter_ns)
        note = self._freed_ns.__getitem__
        self._addresses = {weakref.ref(storage, note): at for (_, at, _), storage in storages}

    def take_freed(self) -> list[tuple[int, int, int]]:
        """The time, address and size of each block that was freed since the last call."""
        freed = {self._addresses.pop(each): self._freed_ns.pop(each) for each in [*self._freed_ns]}
        shared = set(self._addresses.values())
        return [(ns, at, self._sizes[at]) for at, ns in freed.items() if at not in shared]


def tensors_of(in_use: list[Any], otherwise: Iterable[Any] = ()) -> Tensors | None:
    """`in_use` holds modules and optimizers. If they have no parameters, `otherwise` are those."""
    optimizers = [each for each in in_use if isinstance(each, torch.optim.Optimizer)]
    own = _own_parameters(in_use) + [each for one in optimizers for each in _parameters(one)]
    own = own or list(otherwise)
    states = (each for optimizer in optimizers for each in optimizer.state.values())
    values: Iterable[Any] = (
        each for state in states if isinstance(state, dict) for each in state.values()
    )
    values = (each for one in values for each in (one if isinstance(one, list) else [one]))
    of_models = (
        vars(each).get("optimizer") for each in in_use if isinstance(each, torch.nn.Module)
    )
    of_keras: Iterable[Any] = (each for each in (*in_use, *of_models) if _is_of_keras(each))
    values = chain(values, (variable._value for each in of_keras for variable in each._variables))
    with torch._C.DisableTorchFunction():
        # A step counter is a tensor too, but no state that grows with the model.
        state = [each for each in values if isinstance(each, torch.Tensor) and each.dim()]
        found = Tensors(_blocks(own), _blocks(_gradients(own)), _blocks(state))
    return found if found.parameters else None


def _keras_optimizer_class() -> tuple[type, ...]:
    """Its optimizers are not torch's, even where it runs on torch."""
    found = getattr(sys.modules.get("keras.src.optimizers.optimizer"), "Optimizer", None)
    return (found,) if found else ()


def _is_of_keras(optimizer: object) -> bool:
    return issubclass(type(optimizer), _keras_optimizer_class())


def _trained(keras_optimizer: Any) -> list[Any]:
    return [each._value for each in keras_optimizer._trainable_variables]


def _own_parameters(in_use: list[Any]) -> list[Any]:
    modules = (each for each in in_use if isinstance(each, torch.nn.Module))
    tables = (getattr(module, "_parameters", {}) for module in modules)
    return [each for table in tables for _, each in table.items() if each is not None]


def _parameters(optimizer: Any) -> list[Any]:
    return [each for group in getattr(optimizer, "param_groups", ()) for each in group["params"]]


def _gradients(tensors: list[Any]) -> list[Any]:
    return [each.grad for each in tensors if each.is_leaf and each.grad is not None]


def _blocks(tensors: Iterable[Any]) -> list[Block]:
    return sorted({block for block, _ in _storages(tensors)})


def _storages(tensors: Iterable[Any]) -> Iterator[tuple[Block, Any]]:
    # Sparse tensors, lazy parameters and the like raise, each in its own way.
    has_no_storage = tolerating(NotImplementedError, RuntimeError, ValueError)
    for tensor in tensors:
        # Wrappers, such as a compiler's fake tensors, have no memory of their own.
        is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        with has_no_storage:
            if is_plain and (device := tensor.device).type not in _NO_ADDRESSES:
                storage = tensor.untyped_storage()
                if size := storage.nbytes():
                    address = tensor.data_ptr() - tensor.storage_offset() * tensor.itemsize
                    yield (str(device), address, size), storage
