"""Which of Paddle's tensors are parameters, gradients and optimizer state."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import paddle

from profmagic._capture.backends.paddle.devices import name_of
from profmagic._trace.context import Block, Tensors


def model_tensors(layers: list[Any], stepped: Iterable[Any], alive: list[Any]) -> Tensors | None:
    """Those of the layers and optimizers in use. An unused model counts as Other."""
    held = (each for layer in layers for each in vars(layer).get("_parameters", {}).values())
    own = {id(each): each for each in held if each is not None}
    in_use = list(stepped) or [each for each in alive if own.keys() & map(id, parameters_of(each))]
    own |= {id(each): each for optimizer in in_use for each in parameters_of(optimizer)}
    state = [
        each
        for optimizer in in_use
        for table in (*optimizer._accumulators.values(), optimizer._master_weights)
        for each in table.values()
    ]
    gradients = [each._grad_ivar() for each in own.values() if isinstance(each, paddle.Tensor)]
    found = Tensors(_blocks(own.values()), _blocks(gradients), _blocks(state))
    return found if found.parameters else None


def parameters_of(optimizer: Any) -> Iterator[Any]:
    listed = getattr(optimizer, "_parameter_list", None) or ()
    groups = (each["params"] if isinstance(each, dict) else [each] for each in listed)
    return (each for group in groups for each in group)


def _blocks(tensors: Iterable[Any]) -> list[Block]:
    return sorted(
        {
            (name_of(each.place), each.data_ptr(), int(each.size) * each.element_size())
            for each in tensors
            if isinstance(each, paddle.Tensor) and each.is_dense() and each._is_initialized()
        }
    )
