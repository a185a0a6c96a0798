"""What a program may say to a recording. All of it is harmless when nothing is recording."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar, cast

from profmagic._capture import active

_Function = TypeVar("_Function", bound=Callable[..., Any])


def step() -> None:
    """End a step. Once this is called, steps are what it marks and nothing else."""
    __tracebackhide__ = True
    if not _being_compiled() and active.session is not None:
        active.session.mark_step()


def is_recording() -> bool:
    """Whether the code now running is in a step that the schedule records.

    In a cell that has shown no steps so far, and so is being recorded whole, this is true too.
    """
    return active.session is not None and active.session.is_recording()


def label(name: str) -> _Label:
    """Name a range of the timeline, as a context manager or a decorator."""
    return cast(_Label, nullcontext()) if _being_compiled() else _Label(str(name))


def _being_compiled() -> bool:
    """A compiler that traced into a recording would break its graph there."""
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.compiler.is_dynamo_compiling())


class _Label:
    def __init__(self, name: str) -> None:
        self._name = name
        self._open: list[AbstractContextManager[object]] = []

    def __enter__(self) -> None:
        self._open.append(active.session.label(self._name) if active.session else nullcontext())
        self._open[-1].__enter__()

    def __exit__(self, *_: object) -> None:
        self._open.pop().__exit__(None, None, None)

    def __call__(self, function: _Function) -> _Function:
        name = self._name

        async def labelled_coroutine(*args: Any, **kwargs: Any) -> Any:
            with label(name):
                return await function(*args, **kwargs)

        def labelled(*args: Any, **kwargs: Any) -> Any:
            with label(name):
                return function(*args, **kwargs)

        wrapper = labelled_coroutine if inspect.iscoroutinefunction(function) else labelled
        return cast(_Function, functools.wraps(function)(wrapper))
