"""The shapes of HLO, XLA's program language, from its protobuf form and from its text."""

from __future__ import annotations

import json
import re
from math import prod
from typing import Any, NamedTuple

from profmagic._readers.torch_names import item_bytes
from profmagic._trace.model import Inputs

# XLA's number and name for each element type, and ours.
_TYPES = (
    (1, "pred", "bool"),
    (2, "s8", "signed char"),
    (3, "s16", "short int"),
    (4, "s32", "int"),
    (5, "s64", "long int"),
    (6, "u8", "unsigned char"),
    (7, "u16", "short unsigned int"),
    (8, "u32", "unsigned int"),
    (9, "u64", "long unsigned int"),
    (10, "f16", "c10::Half"),
    (11, "f32", "float"),
    (12, "f64", "double"),
    (15, "c64", "c10::complex<float>"),
    (16, "bf16", "c10::BFloat16"),
    (17, "token", "token"),
    (18, "c128", "c10::complex<double>"),
    (19, "f8e5m2", "c10::Float8_e5m2"),
    (20, "f8e4m3fn", "c10::Float8_e4m3fn"),
    (21, "s4", "s4"),
    (22, "u4", "u4"),
    (24, "f8e5m2fnuz", "c10::Float8_e5m2fnuz"),
    (25, "f8e4m3fnuz", "c10::Float8_e4m3fnuz"),
)
_BY_NUMBER = {number: ours for number, _, ours in _TYPES}
_BY_NAME = {name: ours for _, name, ours in _TYPES}
_TUPLE_NUMBER, _TUPLE = 13, "TensorList"

_LAYOUT_OR_COMMENT = re.compile(r"(?<=\])\{[^{}]*\}|/\*[^*]*\*/")
_OPCODE = re.compile(r"[\])] ([a-z][\w-]*)\(")
_TOKEN = re.compile(r"\b([a-z]\w*)\[([^\[\]]*)\]|[()]|%")
_SIZES = re.compile(r"(\d{1,18}(,\d{1,18})*)?")


class Shape(NamedTuple):
    dtype: str
    sizes: list[Any]  # A tuple's are its members' sizes.

    @property
    def size_bytes(self) -> int | None:
        each = item_bytes(self.dtype)
        return None if each is None else prod(self.sizes) * each


def of_message(shape: Any) -> Shape:
    if shape.type == _TUPLE_NUMBER:
        return Shape(_TUPLE, [of_message(each).sizes for each in shape.members])
    return Shape(_BY_NUMBER.get(shape.type, f"type {shape.type}"), list(shape.sizes))


def named(dtype: str, sizes: list[int]) -> Shape:
    """By XLA's name for the type."""
    return Shape(_BY_NAME.get(dtype, dtype), sizes)


def as_inputs(operands: list[Shape]) -> Inputs:
    shapes, dtypes = [each.sizes for each in operands], [each.dtype for each in operands]
    return Inputs(json.dumps(shapes), json.dumps(dtypes))


def of_text(instruction: str) -> tuple[str, list[Shape] | None]:
    """The opcode and operands in text such as `%a = f32[8]{0} negate(f32[8]{0} %b)`."""
    text = _LAYOUT_OR_COMMENT.sub("", instruction)
    opcode = _OPCODE.search(text)
    if opcode is None:
        return "", None
    levels: list[list[Shape]] = [[]]
    names = 0
    for token in _TOKEN.finditer(text, opcode.end()):
        if token[0] == "%":
            names += 1
        elif token[0] == "(":
            levels.append([])
        elif token[0] == ")":
            members = levels.pop()
            if not levels:  # Some versions name the operands without their shapes.
                return opcode[1], members if len(members) >= names else None
            levels[-1].append(Shape(_TUPLE, [each.sizes for each in members]))
        elif _SIZES.fullmatch(token[2]):
            sizes = [int(each) for each in token[2].split(",") if each]
            levels[-1].append(named(token[1], sizes))
        else:
            break  # A size that is known only as the program runs.
    return opcode[1], None
