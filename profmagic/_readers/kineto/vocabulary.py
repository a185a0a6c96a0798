"""What Kineto's categories and names mean, in every era since 2021.

Unknown categories are kept. Left out are the profiler's span of the whole recording, and the
copies of host annotations on device lanes, which would be counted twice.
"""

from __future__ import annotations

import re

from profmagic._readers import torch_names
from profmagic._trace.locations import SOMEWHERE_IN_CELL, Location
from profmagic._trace.model import Flag, Kind
from profmagic._trace.names import function_name

LEFT_OUT = frozenset({"Trace", "gpu_user_annotation"})
FORWARD_BACKWARD_FLOWS = frozenset({"fwdbwd", "forward_backward"})
DEVICE_WAITS = "cuda_sync"
MEMORY_EVENT, REFUSAL_EVENT = "[memory]", "[OutOfMemory]"

_KINDS = {
    "cpu_op": Kind.OPERATOR,
    "Operator": Kind.OPERATOR,
    "user_annotation": Kind.LABEL,
    "python_function": Kind.PYTHON,
    "Runtime": Kind.RUNTIME,
    "kernel": Kind.KERNEL,
    "Kernel": Kind.KERNEL,
    "gpu_memcpy": Kind.COPY,
    "Memcpy": Kind.COPY,
    "gpu_memset": Kind.MEMSET,
    "Memset": Kind.MEMSET,
    DEVICE_WAITS: Kind.DEVICE_OTHER,
    "mtia_ccp_events": Kind.DEVICE_OTHER,
    # In our own exports.
    "device_other": Kind.DEVICE_OTHER,
    "cell_line": Kind.LINE,
    "module": Kind.MODULE,
}

# c10::DeviceType. ROCm writes 6 (HIP), though torch calls that device "cuda" too.
HIP_MEMORY = 6
MEMORY_DEVICES = {
    0: "cpu",
    1: "cuda",
    HIP_MEMORY: "cuda",
    9: "xla",
    12: "xpu",
    13: "mps",
    15: "hpu",
    19: "mtia",
    20: "privateuseone",
}
_FAMILIES = {each: each for each in ("xpu", "mtia", "hpu", "npu", "tpu", "mps")}
_FAMILIES["privateuse1"] = "privateuseone"

_LAUNCH = re.compile(r"(cuda|cu|hip)\w*(Launch(Cooperative)?Kernel|GraphLaunch)")
_COLLECTIVE = re.compile(
    r"^(nccl|rccl|msccl|oneccl|nvshmem)|all_?reduce|all_?gather|reduce_?scatter|all_?to_?all"
    r"|cross_device_reduce",
    re.IGNORECASE,
)
# Mixture-of-experts libraries send tokens to the experts' ranks, and fetch the results.
_EXPERT_EXCHANGE = re.compile(
    r"deep_ep(::|\d+)(intra|inter)node|Ep(Dispatch|Combine)\w*Kernel|moeA2A(Dispatch|Combine)"
)
# Matrix instruction shapes and the libraries' words for them, from Volta and CDNA on.
_TENSOR_CORES = re.compile(
    r"[hsidc](884|1688|16816|8816|16832|16864)|tensorop|tensor\d+x\d+|[hibwg]mma|mfma|^nvjet"
    r"|_MI\d+x\d+|xdlops|Xdl|flash_(fwd|bwd)_(splitkv_|dq_dk_dv_\w+)?kernel|FlashAttn(Fwd|Bwd)Sm"
    r"|^fmha_cutlass[FB]_b?f16|xmma_\w*_(b?f16|tf32|e4m3|e5m2|i8)"
)
_NO_TENSOR_CORES = re.compile(
    r"_simt_|_ffma_|^sgemm_|implicit_convolve_sgemm|magma_sgemm"
    r"|^(_\d+x_cudnn_)?(maxwell|pascal|volta|turing|ampere)_(fp16_)?(sgemm|scudnn|[cg]+emm)"
)


def kind_of(category: str) -> Kind:
    if category.endswith(("_runtime", "_driver")):
        return Kind.RUNTIME
    return _KINDS.get(category, Kind.OTHER)


def location_in(name: str) -> Location:
    """For a `cell_line` event. Our exports have a line's number and text only in its name."""
    match = re.fullmatch(r"(\d{1,9}): (.*)", name, re.DOTALL)
    return Location.in_cell(int(match[1]), match[2]) if match else SOMEWHERE_IN_CELL


def device_family(categories: list[str]) -> str:
    """Torch's name for the accelerator. AMD's GPUs use NVIDIA's categories and name."""
    prefixes = (category.partition("_")[0] for category in categories)
    return next((_FAMILIES[prefix] for prefix in prefixes if prefix in _FAMILIES), "cuda")


def flags_of(kind: Kind, name: str) -> Flag:
    flags = Flag(0)
    if kind in (Kind.OPERATOR, Kind.LABEL):
        flags = torch_names.flags_of(name)
    elif kind == Kind.RUNTIME:
        if _LAUNCH.match(name):
            flags |= Flag.LAUNCHES
        if "GraphLaunch" in name:
            flags |= Flag.GRAPH
        if "Synchronize" in name:
            flags |= Flag.WAITS_FOR_DEVICE
        if name.endswith(("Malloc", "Free")):
            flags |= Flag.RESERVES_MEMORY
    elif kind == Kind.COPY:
        if "HtoD" in name and "Pageable" in name:
            flags |= Flag.PAGEABLE
        if "DtoH" in name:
            flags |= Flag.TO_HOST
        if "DtoD" in name:
            flags |= Flag.WITHIN_DEVICE
    elif kind == Kind.KERNEL:
        if _COLLECTIVE.search(function_name(name)) or _EXPERT_EXCHANGE.search(name):
            flags |= Flag.COMMUNICATION
        if _NO_TENSOR_CORES.search(name):
            flags |= Flag.NO_TENSOR_CORES
            # BLAS marks single precision with an "s", as in sgemm; fp16_sgemm has 16-bit inputs.
            if "_s" in name and "16_s" not in name and "float16" not in name:
                flags |= Flag.FLOAT32
        elif _TENSOR_CORES.search(name):
            flags |= Flag.TENSOR_CORES
    return flags
