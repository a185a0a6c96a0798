"""What CANN's task types, shapes and element types mean."""

from __future__ import annotations

import json
import re
from functools import lru_cache
from math import prod
from typing import TypeGuard

from profmagic._readers import torch_names
from profmagic._readers.kineto.vocabulary import flags_of
from profmagic._trace.model import Flag, Inputs, Kind

COLLECTIVES = frozenset({"HCCL", "COMMUNICATION"})
COLLECTIVE_LANE = "Communication"
COLLECTIVE_TRANSFER = "SDMA"  # A program's own copies are SDMA_SQE or MEMCPY_ASYNC.
# These run on the AI cores and are listed as compute, but exchange tokens between ranks.
EXPERT_EXCHANGE = re.compile(r"MoeDistribute(Dispatch|Combine)")
STEP_NAME = torch_names.STEP_NAME

LAUNCH = re.compile(
    r"^(Node@)?launch$|aclmdlExecute|aclmdlRIExecute|aclop\w*Execute|ModelExecute|KernelLaunch"
    r"|LaunchKernel|(^|@)aclnn|^KERNEL_"
)
"""Names that show that the host asked the device to compute."""

_KERNEL = re.compile(r"AI_?(CORE|VECTOR_CORE|CPU)|AIV(EC)?|MIX_AI[CV]|DSA(_SQE)?")
_COPY = re.compile(r"SDMA|PCIE_DMA|MEMCPY")
_MARKER = re.compile(r"PLACE_HOLDER|EVENT_|NOTIFY|PROFILING_|WRITE.VALUE|DEVICE_RINGBUFFER")
_TASK_TYPE_AS_NAME = re.compile(r"[A-Z_]+")
_DIMENSIONS = re.compile(r"(-?\d{1,19}(,-?\d{1,19})*)?")
_MATRIX_PRODUCT = re.compile(r"(Batch)?MatMul(V\d)?")

_TYPES = {
    "FLOAT": "float",
    "FLOAT32": "float",
    "DOUBLE": "double",
    "FLOAT16": "c10::Half",
    "BF16": "c10::BFloat16",
    "BFLOAT16": "c10::BFloat16",
    "FLOAT8_E4M3FN": "c10::Float8_e4m3fn",
    "FLOAT8_E5M2": "c10::Float8_e5m2",
    "COMPLEX64": "c10::complex<float>",
    "COMPLEX128": "c10::complex<double>",
    "INT64": "long int",
    "INT32": "int",
    "INT16": "short int",
    "INT8": "signed char",
    "UINT8": "unsigned char",
    "BOOL": "bool",
    "UNDEFINED": "",
}


def given(text: str | None) -> str | None:
    return None if text is None or text.upper() in ("", "N/A", "#N/A", "NA", "NULL") else text


def waits_for_a_rank(task: str, rank: object) -> TypeGuard[int]:
    """Where no other rank is meant, the largest 32-bit number stands for it."""
    return task == "Notify_Wait" and type(rank) is int and 0 <= rank < 2**32 - 1


def stream_lane(stream: object) -> str:
    return "Kernels" if stream is None else f"Stream {stream}"


@lru_cache(maxsize=4096)
def task_kind(task_type: str, name: str) -> Kind:
    """For lists of all tasks. A task with no operator behind it is named after its type."""
    task_type = task_type.upper()
    is_named = not _TASK_TYPE_AS_NAME.fullmatch(name)
    if _KERNEL.fullmatch(task_type):
        return Kind.KERNEL
    if is_named and (task_type == "OTHER" or task_type.startswith("KERNEL_")):
        return Kind.KERNEL if given(name) else Kind.DEVICE_OTHER
    if _COPY.match(name if task_type == "OTHER" else task_type):
        return Kind.COPY
    return Kind.DEVICE_OTHER


def row_kind(task_type: str) -> Kind:
    """For tables of kernels, where the type may be missing."""
    if _MARKER.match(task_type):
        return Kind.DEVICE_OTHER
    return Kind.COPY if _COPY.match(task_type) else Kind.KERNEL


@lru_cache(maxsize=4096)
def host_flags(kind: Kind, name: str) -> Flag:
    flags = flags_of(kind, name)
    is_collective = kind == Kind.OPERATOR and name.startswith("Hccl")
    return flags | Flag.COMMUNICATION if is_collective else flags


@lru_cache(maxsize=4096)
def operator_inputs(shapes: str | None, dtypes: str | None) -> Inputs | None:
    if shapes is None or (tensors := _tensors(shapes)) is None:
        return None
    names = [each.strip() for each in dtypes.split(";")] if dtypes else None
    return Inputs(json.dumps(tensors), json.dumps(names) if names else None)


@lru_cache(maxsize=4096)
def kernel_inputs(
    operator_type: str | None, shapes: str | None, dtypes: str | None, outputs: str | None
) -> Inputs | None:
    dtypes = given(dtypes)
    # Nothing but a type is a scalar.
    shapes = "" if shapes == "" and dtypes else given(shapes)
    if shapes is None or (tensors := _tensors(shapes)) is None:
        return None
    bare = (
        [each.strip().upper().removeprefix("DT_") for each in dtypes.split(";")] if dtypes else []
    )
    names = [_TYPES.get(each, each.lower()) for each in bare]
    inputs = Inputs(json.dumps(tensors), json.dumps(names) if names else None, of_kernel=True)
    results = _tensors(outputs or "")
    if (
        results
        and _MATRIX_PRODUCT.fullmatch(operator_type or "")
        and (k := _depth(tensors, results))
    ):
        elements = prod(tensors[0]) + prod(tensors[1]) + prod(results[0])
        item_bytes = torch_names.item_bytes(names[0]) if names else None
        moved_bytes = None if item_bytes is None else float(elements * item_bytes)
        return inputs._replace(flops=2.0 * prod(results[0]) * k, moved_bytes=moved_bytes)
    return inputs


def _depth(tensors: list[list[int]], results: list[list[int]]) -> int | None:
    """The length that a product sums over. Either matrix may be transposed.

    Tiled device layouts have four dimensions or more, and would give a false figure.
    """
    matrices = [*tensors[:2], results[0]]
    if len(matrices) < 3 or not all(2 <= len(each) <= 3 and min(each) > 0 for each in matrices):
        return None
    left, right, (rows, columns) = (each[-2:] for each in matrices)
    depth = prod(left) // rows
    fits = sorted(left) == sorted((rows, depth)) and sorted(right) == sorted((depth, columns))
    return depth if fits else None


def _tensors(text: str) -> list[list[int]] | None:
    parts = re.sub(r'["\s]', "", text).split(";")
    if not all(map(_DIMENSIONS.fullmatch, parts)):
        return None
    return [[int(size) for size in part.split(",") if size] for part in parts]
