"""Which framework a program uses, judged by what its names refer to. None of its code is run.

Recording with every loaded profiler at once would tell for certain, but they compete for the
device's tracing library, and starting one can make its framework claim the device's memory.
"""

from __future__ import annotations

import functools
import re
import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import cast

from profmagic._capture.source import mentions
from profmagic._capture.source.mentions import Mention
from profmagic._faults import tolerating

_LIBRARIES = {
    "torch": "torch torch_npu torch_xla transformers lightning pytorch_lightning timm accelerate "
    "diffusers peft sentence_transformers ppq",
    "jax": "jax jaxlib flax optax equinox haiku numpyro",
    "paddle": "paddle paddlenlp paddleocr paddlex",
    "tensorflow": "tensorflow tf_keras",  # It has no back end, and is only pointed to its own.
}
_FRAMEWORK_OF = {name: each for each, names in _LIBRARIES.items() for name in names.split()}
# Programs of every framework borrow these to load their data.
_DATA_ONLY = (
    "torch.utils.data",
    "torchvision.datasets",
    "torchvision.transforms",
    "tensorflow.data",
    "tensorflow.python.data",
    "paddle.io",
    "paddle.vision.datasets",
    "paddle.vision.transforms",
)
# The code of these calls no framework, so there is no need to look through it.
_PLAIN_LIBRARIES = sys.stdlib_module_names | {
    *("IPython", "matplotlib", "numpy", "pandas", "profmagic", "tqdm")
}
_SETS_UP = re.compile(r"seed|\.set_|\.config\b|__version__|is_available")
_WEIGHT, _WEIGHT_OF_DATA = 100, 1
_DEEPEST = 3
_MOST_ITEMS, _MOST_OBJECTS = 20, 2000


def score(
    found: Iterable[Mention], variables: Mapping[str, object], has_run: bool = False
) -> Counter[str]:
    """How often some code mentions each framework, directly or through its variables."""
    looker, uses = _Looker(), Counter[str]()
    for mention in found:
        is_defined = mention.is_imported or mention.name in variables
        if not is_defined or (mention.is_set_before and not has_run):
            continue
        looker.objects_left = _MOST_OBJECTS  # One large library must not hide the other names.
        # A model or a compiled function says more than a tensor does.
        is_called = not mention.is_imported and callable(variables.get(mention.name))
        for module in looker.modules_meant(mention, variables, _DEEPEST):
            weight = (
                _WEIGHT_OF_DATA
                if module.startswith(_DATA_ONLY) or _SETS_UP.search(module)
                else _WEIGHT * (1 + is_called)
            )
            uses[_FRAMEWORK_OF[module.partition(".")[0]]] += weight
    return uses


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _is_known(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _FRAMEWORK_OF


def _is_plain(module: object) -> bool:
    return str(module).partition(".")[0] in _PLAIN_LIBRARIES


class _Looker:
    def __init__(self) -> None:
        self._found: dict[int, frozenset[str]] = {}
        self.objects_left = _MOST_OBJECTS

    def modules_meant(
        self, mention: Mention, variables: Mapping[str, object], depth: int
    ) -> frozenset[str]:
        value = variables.get(mention.name)
        module = mention.name if mention.is_imported else _known_module(value)
        if module is None:
            return self.modules_behind(_attribute_meant(value, mention.attributes), depth)
        return frozenset(filter(_is_known, [module + mention.attributes]))

    def modules_behind(self, value: object, depth: int) -> frozenset[str]:
        if id(value) not in self._found and self.objects_left:
            self.objects_left -= 1
            self._found[id(value)] = frozenset()  # Values can refer to themselves.
            homes = _homes(value)
            own = next(filter(_is_known, homes), None)
            is_plain_code = issubclass(type(value), ModuleType | type) and _is_plain(homes[0])
            inner = () if own or is_plain_code or not depth else self._inside(value, depth - 1)
            self._found[id(value)] = frozenset([own] if own else []).union(*inner)
        return self._found.get(id(value), frozenset())

    def _inside(self, value: object, depth: int) -> Iterator[frozenset[str]]:
        if type(value) is FunctionType and not _is_plain(value.__globals__.get("__name__")):
            scope = value.__globals__
            yield from (self.modules_meant(each, scope, depth) for each in _mentions_of(value))
        yield from (self.modules_behind(each, depth) for each in _parts(value))


def _attribute_meant(value: object, attributes: str) -> object:
    """`trainer.history` is a plain list, whatever else the trainer holds."""
    for name in attributes.split(".")[1:]:
        held = _attributes(value)
        if name not in held or callable(held[name]):
            break
        value = held[name]
    return value


def _known_module(value: object) -> str | None:
    return next(
        filter(_is_known, _homes(value) if issubclass(type(value), ModuleType) else ()), None
    )


def _mentions_of(function: FunctionType) -> list[Mention]:
    """Reading bytecode is slow, and tells more only if a framework's module is named."""
    scope, names = function.__globals__, list(_names_in(function.__code__))
    if any(_is_known(name) or _known_module(scope.get(name)) for name in names):
        return mentions.in_code(function.__code__)
    return [Mention(name, False) for name in names if name in scope]


def _homes(value: object) -> list[str]:
    kind = type(value)
    if issubclass(kind, ModuleType):
        return [str(_attributes(value).get("__name__"))]
    if type(value) is FunctionType:
        return [str(value.__globals__.get("__name__"))]
    classes = cast(type, value).__mro__ if issubclass(kind, type) else kind.__mro__
    return [each.__module__ for each in classes]


def _parts(value: object) -> list[object]:
    """What a function, a container or an object holds."""
    if type(value) is FunctionType:
        return _cell_contents(value) + list(_attributes(value).values())
    if type(value) is functools.partial:
        return [value.func, *value.args]
    if type(value) is MethodType:
        return [value.__self__, value.__func__]
    if type(value) in (list, tuple, deque):
        return list(islice(cast(Iterable[object], value), _MOST_ITEMS))
    items = value if type(value) is dict else _attributes(value)
    most = _MOST_OBJECTS // 10
    methods = [
        each
        for owner in type(value).__mro__
        if not _is_plain(owner.__module__)
        for each in vars(owner).values()
        if type(each) is FunctionType
    ]
    return [*islice(items.values(), most), *methods[:most]]


def _cell_contents(function: FunctionType) -> list[object]:
    try:
        return [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # One is not filled yet.
        return []


def _attributes(value: object) -> Mapping[str, object]:
    with tolerating(Exception):
        return dict(object.__getattribute__(value, "__dict__"))
    return {}
