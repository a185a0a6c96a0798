"""Calls back when the user's code imports a module, so that we need not import it first."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def when_imported(name: str, callback: Callable[[], None]) -> Callable[[], None]:
    """Calls back at once if `name` is already imported. Returns a function that cancels."""
    watch = _Watch(name, callback)
    if name in sys.modules:
        callback()
    else:
        sys.meta_path.insert(0, watch)
    return watch.cancel


class _Watch:
    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self._name = name
        self._callback = callback

    def cancel(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def imported(self) -> None:
        if self in sys.meta_path:
            self.cancel()
            self._callback()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                loader: Any = _Loader(spec.loader, self)
                spec.loader = loader if spec.loader else None
                return spec
        return None


class _Loader:
    def __init__(self, real: Any, watch: _Watch) -> None:
        self._real = real
        self._watch = watch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: Any) -> None:
        __tracebackhide__ = True
        module.__loader__ = module.__spec__.loader = self._real
        self._real.exec_module(module)
        self._watch.imported()
