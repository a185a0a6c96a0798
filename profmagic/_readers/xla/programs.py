"""What a profile's compiled programs say about each operation: its kind, inputs and work."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np

from profmagic._readers.xla import shapes
from profmagic._readers.xla.named_scopes import scope_in
from profmagic._readers.xla.planes import Stats
from profmagic._readers.xla.schema import Malformed, parsed
from profmagic._trace.meanings import Category
from profmagic._trace.model import Inputs, Scope

COPY = re.compile(r"copy(-start|-done)?(\.\d+)*$|__amd_rocclr_copyBuffer")
CONTROL_FLOW = frozenset({"while", "conditional", "call"})
COLLECTIVE = re.compile(
    r"(async-|ragged-)?(all-reduce|all-gather|all-to-all|reduce-scatter|collective-)"
)

_PARTIAL_READS = frozenset({b"slice", b"dynamic-slice", b"dynamic-update-slice", b"gather"})
_PRODUCTS = {b"dot": Category.MATMUL, b"convolution": Category.CONVOLUTION}
_MOST_WINDOW_PLACES = 10**8
_DEEPEST_FUSION = 4


class Operation(NamedTuple):
    name: str
    opcode: str  # Empty if unknown.
    inputs: Inputs | None

    @property
    def is_collective(self) -> bool:
        return COLLECTIVE.match(self.opcode or self.name) is not None


class Programs:
    """Only programs that ran are parsed: a file holds all that the process has compiled."""

    def __init__(self, texts: dict[str, bytes]) -> None:
        self._texts = texts
        self._by_id = {name.rpartition("(")[2].rstrip(")"): name for name in texts}
        self._parsed: dict[str, _Program] = {}
        self._operations: dict[tuple[object, object, str], Operation] = {}

    def operation(self, stats: Stats, name: str) -> Operation:
        key = module, program_id, _ = stats.get("hlo_module"), stats.get("program_id"), name
        if key not in self._operations:
            title = f"{module}({program_id})" if module else self._by_id.get(str(program_id), "")
            if title in self._texts and title not in self._parsed:
                self._parsed[title] = _Program(self._texts[title])
            found = self._parsed[title].operation(name) if title in self._parsed else None
            self._operations[key] = found or Operation(name, "", None)
        return self._operations[key]


class _Program:
    def __init__(self, data: bytes) -> None:
        try:
            computations = list(parsed("Hlo", data).module.computations)
        except Malformed:
            computations = []
        self._computations = {each.id: each for each in computations}
        self._named = {
            each.name.decode(errors="replace"): (computation.id, each)
            for computation in computations
            for each in computation.instructions
        }
        # A generated kernel is named after its instruction, with "_" for "." and "-".
        self._of_kernel = {re.sub(r"[.-]", "_", name): name for name in self._named}
        self._shapes = {(home, each.id): each.shape for home, each in self._named.values()}

    def operation(self, name: str) -> Operation | None:
        name = name if name in self._named else self._of_kernel.get(name, "")
        if name not in self._named:
            return None
        home, instruction = self._named[name]
        opcode = instruction.opcode.decode(errors="replace")
        try:
            operands = [shapes.of_message(each) for each in self._operands(home, instruction)]
        except KeyError:
            return Operation(name, opcode, None)
        inputs = shapes.as_inputs(operands)._replace(scope=_scope(instruction))
        try:
            parts = list(self._parts(home, instruction, _DEEPEST_FUSION))
            # A fusion may span scopes. Most of its time goes to a product, if it has one.
            products = [part for _, part in parts if part.opcode in _PRODUCTS]
            others = (_scope(part) for _, part in reversed(parts))
            inputs = inputs._replace(
                scope=next(filter(None, (*map(_scope, products), inputs.scope, *others)), None),
                category=_PRODUCTS[products[0].opcode] if products else Category.OTHER,
            )
            counts = [count for part in parts if (count := self._flops(*part)) is not None]
            if counts:
                sizes = [each.size_bytes for each in (*operands, *_results(instruction))]
                is_known = None not in sizes and not {p.opcode for _, p in parts} & _PARTIAL_READS
                moved = float(sum(filter(None, sizes))) if is_known else None
                inputs = inputs._replace(flops=float(sum(counts)), moved_bytes=moved)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            pass  # The work does not follow from what the file holds.
        return Operation(name, opcode, inputs)

    def _operands(self, home: int, instruction: Any) -> list[Any]:
        # Newer versions keep the computation's id in the upper half of an instruction's.
        return [
            self._shapes.get((home, each)) or self._shapes[home, home << 32 | each]
            for each in instruction.operands
        ]

    def _parts(self, home: int, instruction: Any, depth: int) -> Iterator[tuple[int, Any]]:
        if instruction.opcode != b"fusion":
            yield home, instruction
            return
        if not depth:
            raise ValueError
        for called in instruction.calls:
            for each in self._computations[called].instructions:
                yield from self._parts(called, each, depth - 1)

    def _flops(self, home: int, instruction: Any) -> int | None:
        """For products and convolutions, as XLA counts them. None for any other instruction."""
        kind = instruction.target if instruction.opcode == b"custom-call" else instruction.opcode
        is_gemm = kind.startswith((b"__cublas$gemm", b"__cublas$lt$matmul"))
        if kind in (b"ragged-dot", b"scaled-dot") or b"grouped" in kind:
            raise ValueError
        if not (is_gemm or kind in _PRODUCTS or kind.startswith(b"__cudnn$conv")):
            return None
        first, second, *_ = self._operands(home, instruction)
        result = (instruction.shape.members or [instruction.shape])[0]
        if any(any(each.is_dynamic) for each in (first, second, result)):
            raise ValueError
        if is_gemm or kind == b"dot":
            axes = _gemm_axes(instruction) if is_gemm else instruction.dot.contracted
            return 2 * int(prod(result.sizes) * prod(first.sizes[axis] for axis in axes))
        # cuDNN's backward calls are described by the forward convolution that they undo.
        data, output = {
            b"__cudnn$convBackwardInput": (result, first),
            b"__cudnn$convBackwardFilter": (first, second),
        }.get(kind, (first, result))
        return _convolution_flops(instruction, data.sizes, output.sizes)


def _scope(instruction: Any) -> Scope | None:
    return scope_in(instruction.origin.name.decode(errors="replace"))


def _results(instruction: Any) -> list[shapes.Shape]:
    members = instruction.shape.members or [instruction.shape]
    # A library call's later results are its scratch space.
    wanted = members[:1] if instruction.opcode == b"custom-call" else members
    return [shapes.of_message(each) for each in wanted]


def _gemm_axes(instruction: Any) -> list[int]:
    config = json.loads(instruction.backend_config)
    config = config.get("gemm_backend_config", config)
    return [int(each) for each in config["dot_dimension_numbers"]["lhs_contracting_dimensions"]]


def _convolution_flops(instruction: Any, data: Any, output: Any) -> int:
    axes = instruction.convolution
    if len(data) != len(axes.input_spatial) + 2:
        raise ValueError  # Features are split over two axes.
    products = prod(
        _products_along(window, data[source], output[target])
        for window, source, target in zip(
            instruction.window.axes, axes.input_spatial, axes.output_spatial, strict=True
        )
    )
    features = data[axes.input_feature] // max(instruction.feature_groups, 1)
    batch = data[axes.input_batch] // max(instruction.batch_groups, 1)
    return int(2 * batch * features * output[axes.output_feature] * products)


def _products_along(window: Any, size: int, output_size: int) -> int:
    """How often the window meets real data: not padding, nor the holes of a dilated input."""
    if not 0 < window.size * max(output_size, 1000) <= _MOST_WINDOW_PLACES:
        raise ValueError
    spread, count = max(window.input_dilation, 1), 0
    starts = np.arange(output_size) * window.stride - window.padding
    for tap in range(window.size):
        places = starts + tap * max(window.dilation, 1)
        count += int(((places >= 0) & (places < size * spread) & (places % spread == 0)).sum())
    return count
