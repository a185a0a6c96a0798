"""Marks and labels, and the places where torch itself has a range open.

Ours go around the dispatcher. `record_function` is an operator, which `jit.trace`, `make_fx` and
tensor modes would take into the program's graph.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import perf_counter_ns
from types import FrameType
from typing import Any

import torch

_NATIVE: Any = torch._C._autograd
_backward_pass_id = getattr(torch._C, "_current_graph_task_id", None)

# While one of these modules has a frame on the stack, native code has a range open.
_NATIVE_RANGE_HOLDERS = (
    "torch.autograd.function",
    "torch.autograd.profiler",
    "torch._dynamo",
    "torch._inductor",
    "torch._library",
    "torch._ops",
)


class Ranges:
    def __init__(self) -> None:
        self._open: dict[object, Any] = {}

    def mark(self, name: str) -> int:
        now_ns = perf_counter_ns()  # Torch reads its clock first, then works for microseconds.
        _close(_open(name))
        return now_ns

    @contextmanager
    def label(self, name: str) -> Iterator[None]:
        key = object()
        try:
            self._open[key] = _open(name)
            yield
        finally:
            if (range_ := self._open.pop(key, None)) is not None:
                _close(range_)

    def close_all(self) -> None:
        while self._open:
            _close(self._open.popitem()[1])


def _open(name: str) -> Any:
    if hasattr(_NATIVE, "_record_function_with_args_enter"):
        return _NATIVE._record_function_with_args_enter(name)
    return torch.autograd.profiler.record_function(name).__enter__()


def _close(range_: Any) -> None:
    if isinstance(range_, torch.autograd.profiler.record_function):
        range_.__exit__(None, None, None)
    else:
        _NATIVE._record_function_with_args_exit(range_)


def close_the_programs(ranges: list[Any]) -> None:
    """Safe with no recording live. When the program closes one too, that does nothing."""
    for each in ranges:
        if getattr(each, "record", None) is not None:
            with suppress(AttributeError, RuntimeError), torch._C.DisableTorchFunction():
                torch.ops.profiler._record_function_exit._RecordFunction(each.record)


def in_backward() -> bool:
    if _backward_pass_id is not None:
        return bool(_backward_pass_id() != -1)
    return _is_on_the_stack(("torch.autograd.graph",))


def in_native_range() -> bool:
    return _is_on_the_stack(_NATIVE_RANGE_HOLDERS)


def _is_on_the_stack(modules: tuple[str, ...]) -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith(modules):
            return True
        frame = frame.f_back
    return False
