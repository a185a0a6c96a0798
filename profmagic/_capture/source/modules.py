"""Notes when each module's forward call begins and ends, and finds the modules' real names."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from time import perf_counter_ns
from types import ModuleType
from typing import Any, NamedTuple

from profmagic._faults import tolerating

_MOST_ITEMS = 1000  # Of a list or an object that might hold a model.


class _Known(NamedTuple):
    module: weakref.ref[Any]  # A strong one would keep a deleted model in memory.
    number: int
    root: int  # The number of the outermost module that it was found in.
    path: str  # From that root.
    kind: str


@dataclass(frozen=True)
class ModuleCalls:
    names: dict[int, tuple[str, str]] = field(default_factory=dict)  # Path and class, by number.
    # A module's number as it is entered and ~number as it is left, each with Python's clock.
    events: list[tuple[int, int]] = field(default_factory=list)


class ModuleLog:
    def __init__(
        self, base: type, children: str, on_new_model: Callable[[list[Any]], None] = lambda _: None
    ) -> None:
        """`children` is the attribute in which a module keeps the modules inside it, by name."""
        self._base, self._children, self._on_new_model = base, children, on_new_model
        self._by_id: dict[int, _Known] = {}
        self._known: list[_Known] = []
        self._events: list[tuple[int, int]] = []

    def entered(self, module: object) -> None:
        self._events.append((self._number(module), perf_counter_ns()))

    def left(self, module: object) -> None:
        now_ns = perf_counter_ns()
        self._events.append((~self._number(module), now_ns))

    def called(self) -> list[Any]:
        """Those that are still alive."""
        alive = (self._known[number].module() for number in self._numbers_called())
        return [module for module in alive if module is not None]

    def in_use(self) -> list[Any]:
        """Those called, and all inside them."""
        seen: set[int] = set()
        return [part for module in self.called() for _, part in self._parts_of(module, seen)]

    def take(self, variables: Mapping[str, object]) -> ModuleCalls:
        numbers = self._numbers_called()
        paths = self._paths(variables) if numbers else {}
        nameless: dict[str, list[int]] = {}
        names = {}
        for number in numbers:
            known = self._known[number]
            root = self._known[known.root]
            if (path := paths.get(id(known.module()))) is None:
                if root.kind.startswith("GraphModule"):
                    continue  # A compiler's copy of a module that has its own row.
                # Modules that are made anew for each call count as one.
                namesakes = nameless.setdefault(root.kind, [])
                if root.module() is not None and root.number not in namesakes:
                    namesakes.append(root.number)
                place = namesakes.index(root.number) if root.number in namesakes else 0
                path = _joined(f"{root.kind}#{place + 1}" if place else root.kind, known.path)
            names[number] = path.encode(errors="backslashreplace").decode(), known.kind
        events, self._events = self._events, []
        return ModuleCalls(names, events)

    def _parts_of(self, module: Any, seen: set[int] | None = None) -> Iterator[tuple[str, Any]]:
        """The module and all modules inside it, each with its path. Its own path is empty.

        The framework's own walk would run the program's overrides, and hash each module.
        """
        seen, waiting = set() if seen is None else seen, [("", module)]
        while waiting:
            path, part = waiting.pop()
            if id(part) not in seen and self._is_module(part):
                seen.add(id(part))
                yield path, part
                with tolerating(Exception):
                    own = object.__getattribute__(part, "__dict__")
                    # Keras keeps its layers in a list, each with a name of its own.
                    inside = [(vars(each)["name"], each) for each in _keras_layers(own)]
                    inside += object.__getattribute__(part, self._children).items()
                    waiting += ((f"{path}.{name}".lstrip("."), each) for name, each in inside[::-1])

    def _numbers_called(self) -> list[int]:
        return sorted({max(number, ~number) for number, _ in self._events})

    def _number(self, module: object) -> int:
        known = self._by_id.get(id(module))
        if known is None or known.module() is not module:
            # Paths are taken now, since the model may be gone when recording stops.
            root, parts = len(self._known), list(self._parts_of(module))
            self._on_new_model([part for _, part in parts])
            for path, part in parts:
                known = _Known(weakref.ref(part), len(self._known), root, path, type(part).__name__)
                self._known.append(known)
                self._by_id[id(part)] = known
            return root
        return known.number

    def _paths(self, variables: Mapping[str, object]) -> dict[int, str]:
        """By id. The largest model names a module, not a variable that points into it."""
        roots: dict[int, tuple[str, list[tuple[str, Any]]]] = {}
        for name, module in sorted(self._modules_in(variables), key=lambda each: _depth(each[0])):
            if id(module) not in roots:
                roots[id(module)] = name, list(self._parts_of(module))
        called = set(map(id, self.called()))
        paths: dict[int, str] = {}
        for name, parts in sorted(roots.values(), key=lambda root: _claim(root[1], called)):
            for path, part in parts:
                paths.setdefault(id(part), _joined(name, path))
        return paths

    def _modules_in(self, variables: Mapping[str, object]) -> Iterator[tuple[str, Any]]:
        for name, value in list(variables.items()):
            if isinstance(name, str) and not name.startswith("_") and name not in ("In", "Out"):
                found = [("", value)] if self._is_module(value) else _items_of(value)
                yield from ((name + path, each) for path, each in found if self._is_module(each))

    def _is_module(self, value: object) -> bool:
        return issubclass(type(value), self._base)  # isinstance would wake up lazy proxies.


def _keras_layers(attributes: dict[str, Any]) -> list[Any]:
    return list(attributes.get("_layers", ())) if "_inbound_nodes" in attributes else []


def _claim(parts: list[tuple[str, Any]], called: set[int]) -> tuple[int, bool]:
    """Sorts the model with most calls first, and a wrapper that was not called after its model."""
    return -sum(id(part) in called for _, part in parts), id(parts[0][1]) not in called


def _items_of(value: Any) -> list[tuple[str, object]]:
    """One level down, without running any of the object's code."""
    if type(value) in (list, tuple):
        return [(f"[{index}]", each) for index, each in enumerate(value[:_MOST_ITEMS])]
    if type(value) is dict:
        items = list(value.items()) if len(value) <= _MOST_ITEMS else []
        return [(f"[{key!r}]", each) for key, each in items if type(key) in (str, int)]
    if issubclass(type(value), type | ModuleType):
        return []
    try:
        attributes = list(object.__getattribute__(value, "__dict__").items())
    except Exception:
        return []
    return [(f".{key}", each) for key, each in attributes[:_MOST_ITEMS]]


def _depth(name: str) -> int:
    return name.count(".") + name.count("[")


def _joined(root: str, path: str) -> str:
    return f"{root}.{path}" if path else root
