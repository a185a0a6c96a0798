"""Hears the calls of a single model, for the many steps in which no other matters.

Global hooks slow every module down, and a hook on the model itself would be saved with it.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from profmagic._capture.backends.patches import patched
from profmagic._capture.backends.pytorch import compiler

Returned = Callable[[torch.nn.Module, tuple[Any, ...], dict[str, Any]], None]


class OneModel:
    def __init__(self, returned: Returned) -> None:
        """`returned` is given the model and its arguments, on any thread."""
        self._returned = compiler.opaque(returned)
        self._model: weakref.ref[torch.nn.Module] | None = None
        self._patch = ExitStack()

    def hear(self, model: weakref.ref[torch.nn.Module] | None) -> None:
        if model is not self._model:
            self._patch.close()
            self._model = model
            if model is not None and (module := model()) is not None:
                # Not `__call__`, which a loop may have looked up once and for all.
                call = partial(_Call, model, self._returned)
                self._patch.enter_context(patched(type(module), "_call_impl", call))


class _Call:
    """To the class, to its other instances and in a pickle, it is the method that it replaces."""

    def __init__(self, model: weakref.ref[Any], returned: Returned, original: Any) -> None:
        self._model, self._returned, self._original = model, returned, original
        self._is_under_way = False

    def __reduce__(self) -> Any:
        return operator.getitem, ((self._original,), 0)

    @compiler.never_compile
    def __get__(self, module: Any, owner: type | None = None) -> Any:
        if module is None or module is not self._model() or self._is_under_way:
            return self._original.__get__(module, owner)
        return partial(self._call, module)

    @compiler.never_compile
    def _call(self, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            self._is_under_way = True
            result = self._original(module, *args, **kwargs)
        finally:
            self._is_under_way = False
        self._returned(module, args, kwargs)
        return result


def has_batches_first(model: torch.nn.Module) -> bool:
    waiting, seen = [model], set()
    while waiting:
        if id(module := waiting.pop()) not in seen:
            seen.add(id(module))
            if vars(module).get("batch_first") is False:
                return False
            children = vars(module).get("_modules")
            waiting += filter(lambda each: each is not None, children.values() if children else ())
    return True


def rows_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> int | None:
    """Of the first input, if that is a batch."""
    first = args[0] if args else next(iter(kwargs.values()), None)
    if type(first) is not torch.Tensor or torch._C._get_tracing_state() or first.is_nested:
        return None
    return shape[0] if len(shape := first.shape) > 1 else None
