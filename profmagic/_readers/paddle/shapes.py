"""An operator's inputs, which Paddle lists by name, each as a list of tensors."""

from __future__ import annotations

import json
from functools import lru_cache

import msgspec

from profmagic._readers.torch_names import ELEMENT_TYPES
from profmagic._trace.model import Inputs

_SPELLINGS = {each.name: spelling for spelling, each in reversed(ELEMENT_TYPES.items())}
_STATIC_GRAPH_NAMES = {"fp16": "float16", "fp32": "float32", "fp64": "float64", "bf16": "bfloat16"}


@lru_cache(4096)
def inputs_of(shapes_text: bytes, dtypes_text: bytes) -> Inputs | None:
    try:
        named = msgspec.json.decode(shapes_text or b"{}", type=dict[str, list[list[int]]])
        types = msgspec.json.decode(dtypes_text or b"{}", type=dict[str, list[str]])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    shapes = [shape for tensors in named.values() for shape in tensors]
    if not shapes:
        return None
    if any(len(types.get(name, ())) != len(tensors) for name, tensors in named.items()):
        return Inputs(json.dumps(shapes), None)
    dtypes = [_spelled(each.lower()) for name in named for each in types.get(name, ())]
    return Inputs(json.dumps(shapes), json.dumps(dtypes))


def _spelled(dtype: str) -> str:
    return _SPELLINGS.get(_STATIC_GRAPH_NAMES.get(dtype, dtype), dtype)
