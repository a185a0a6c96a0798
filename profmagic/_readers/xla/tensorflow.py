"""What TensorFlow's own executor writes into a profile, beside or in place of XLA's."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from profmagic._readers.xla import shapes
from profmagic._readers.xla.planes import Event, Stats
from profmagic._trace.meanings import Meaning, WorkKind
from profmagic._trace.model import Flag, Inputs

EXECUTOR = re.compile(r"ExecutorState::Process|Eager(Kernel)?Execute|TFE_Py_")
"""Ranges that only TensorFlow has."""

LOADING = re.compile(r"(MultiDevice)?IteratorGetNext\w*(::DoCompute)?$")

_OPERATOR = re.compile(r"[^:\s#]*:(\w+)(#.*)?")  # Its place in the model, and its type.
_TENSOR = re.compile(r"(\w+)\[((?:\d{1,18},?)*)\]")
_COLLECTIVE = re.compile(r"_?Nccl|Collective(Reduce|Gather|Bcast|AllToAll)|Horovod")
_WORK = {
    WorkKind.MATMUL: re.compile(r"\w*MatMul(V\d)?|_?(Mkl)?Einsum"),
    WorkKind.CONVOLUTION: re.compile(r"\w*Conv[23]d\w*", re.IGNORECASE),
}
_TYPES = {"half": "f16", "float": "f32", "double": "f64", "bfloat16": "bf16", "bool": "pred"}


class Operator(NamedTuple):
    type: str
    inputs: Inputs | None
    flags: Flag


def operator_in(event: Event) -> Operator | None:
    """For an event of the host. Only profiles that XProf has been through say `is_eager`."""
    stats = event.stats
    if "long_name" not in stats and "is_eager" not in stats:
        return None
    found = _operator(str(stats.get("long_name", event.name)), stats.get("shape"))
    return found if found and ("is_eager" in stats or found.type == event.name) else None


def operator_behind(stats: Stats) -> Operator | None:
    """For a kernel."""
    name = stats.get("level 0") or stats.get("tf_op") or stats.get("annotation")
    return _operator(str(name), stats.get("shape")) if name else None


def meaning_of(name: str) -> Meaning | None:
    return next((Meaning(work) for work, each in _WORK.items() if each.fullmatch(name)), None)


@lru_cache(4096)
def _operator(name: str, shape: object) -> Operator | None:
    if (match := _OPERATOR.fullmatch(name)) is None:
        return None
    flags = Flag.DATA_LOADING if LOADING.match(match[1]) else Flag(0)
    flags |= Flag.COMMUNICATION if _COLLECTIVE.match(match[1]) else Flag(0)
    return Operator(match[1], _inputs(str(shape or "")), flags)


def _inputs(text: str) -> Inputs | None:
    """From text such as `(half[4,384];;int32[])`, whose second input is not a tensor."""
    if not text.startswith("("):
        return None
    given = text.strip("()")
    return shapes.as_inputs(list(map(_shape, given.split(";"))) if given else [])


def _shape(text: str) -> shapes.Shape:
    if (match := _TENSOR.fullmatch(text)) is None:
        return shapes.Shape("", [])
    dtype = _TYPES.get(match[1]) or match[1].replace("uint", "u").replace("int", "s")
    return shapes.named(dtype, [int(each) for each in match[2].split(",") if each])
