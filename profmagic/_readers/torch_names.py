"""What PyTorch's operators, ranges and element types are, whichever profiler recorded them."""

from __future__ import annotations

import re

from profmagic._trace.meanings import ElementType, Meaning, WorkKind
from profmagic._trace.model import Flag

STEP_NAME = re.compile(r"ProfilerStep#(\d{1,15})")

ELEMENT_TYPES = {
    "double": ElementType("float64", 8),
    "float": ElementType("float32", 4),
    "c10::Half": ElementType("float16", 2),
    "c10::BFloat16": ElementType("bfloat16", 2),
    "c10::Float8_e4m3fn": ElementType("float8_e4m3fn", 1),
    "c10::Float8_e4m3fnuz": ElementType("float8_e4m3fnuz", 1),
    "c10::Float8_e5m2": ElementType("float8_e5m2", 1),
    "c10::complex<float>": ElementType("complex64", 8),
    "c10::complex<double>": ElementType("complex128", 16),
    "long int": ElementType("int64", 8),
    "long": ElementType("int64", 8),
    "int": ElementType("int32", 4),
    "short int": ElementType("int16", 2),
    "signed char": ElementType("int8", 1),
    "unsigned char": ElementType("uint8", 1),
    "bool": ElementType("bool", 1),
}
"""Every reader spells types this way, so that the `dtypes` column is alike for all formats."""

_ATTENTION = r"aten::_scaled_dot_product_(flash_attention(_for_cpu)?|(efficient|cudnn)_attention)"
_RECURRENT = r"aten::(mkldnn_rnn_layer|_cudnn_rnn|miopen_rnn)"
# The first pattern that matches the whole name decides.
_MEANINGS = [
    (re.compile(pattern), meaning)
    for pattern, meaning in {
        r"aten::(mm|bmm|_scaled_mm)": Meaning(WorkKind.MATMUL, 0),
        r"aten::(addmm|_addmm_activation|baddbmm)": Meaning(WorkKind.MATMUL, 1),
        r"aten::(matmul\w*|\w*mm)": Meaning(WorkKind.MATMUL),
        r"aten::convolution": Meaning(WorkKind.CONVOLUTION, 0),
        r"aten::convolution_backward": Meaning(WorkKind.CONVOLUTION, 1, is_backward=True),
        # Autocast converts the inputs inside these, so their types are not the convolution's.
        r"aten::conv(_transpose)?\dd": Meaning(),
        r"aten::\w*conv(?!er)\w*|(\w+::|triton_tem_)\w*convolution\w*": Meaning(
            WorkKind.CONVOLUTION
        ),
        _ATTENTION: Meaning(WorkKind.ATTENTION, 0),
        _ATTENTION + "_backward": Meaning(WorkKind.ATTENTION, 1, is_backward=True),
        _RECURRENT: Meaning(WorkKind.RECURRENT, 0),
        _RECURRENT + "_backward": Meaning(WorkKind.RECURRENT, 0, is_backward=True),
        r"(aten::(empty|new_empty|resize_)|empty_).*": Meaning(WorkKind.ALLOCATION),
        r"aten::_(foreach|fused)_\w+|npu::\w*(fused|foreach)\w*": Meaning(WorkKind.MANY_TENSORS),
        r"triton_\w+|Torch-Compiled Region.*|CompiledFunction\w*|## Call CompiledFx.*": Meaning(
            WorkKind.COMPILED
        ),
        r"nccl\w*Kernel_Broadcast.*|(gloo|nccl):broadcast": Meaning(WorkKind.BROADCAST),
        r"aten::item": Meaning(WorkKind.VALUE_READ),
        r"torch::autograd::AccumulateGrad": Meaning(WorkKind.ACCUMULATION),
        r"aten::_is_any_true": Meaning(WorkKind.NAN_CHECK),
        r"enumerate\(Data.*SingleProcess.*": Meaning(WorkKind.LOADING),
        r"enumerate\(Data.*MultiProcessing.*": Meaning(WorkKind.LOADING_FROM_WORKERS),
    }.items()
]

_FLAGS = (
    (Flag.DATA_LOADING, re.compile(r"enumerate\(Data(Loader|Pipe)\)#")),
    (Flag.COMMUNICATION, re.compile(r"(gloo|nccl|mpi|xccl):\w|c10d::|record_param_comms$")),
    (Flag.COMPILING, re.compile(r"(dynamo|entire_frame_compile|.* \(dynamo_timed\))$")),
    # Until 2021 the engine had no range of its own around each node.
    (Flag.BACKWARD, re.compile(r"autograd::engine::|[\w:]+Backward\d*$|.*::AccumulateGrad$")),
    (Flag.OPTIMIZER, re.compile(r"Optimizer\.step#")),
    # Until 2022 annotations were filed as operators.
    (Flag.FRAMING, re.compile(r"ProfilerStep#|Optimizer\.\w+#|enumerate\(Data")),
    (Flag.STEP, re.compile(rf"{STEP_NAME.pattern}\Z")),
)


def meaning_of(name: str) -> Meaning:
    meaning = next((each for pattern, each in _MEANINGS if pattern.fullmatch(name)), Meaning())
    return meaning._replace(framework="torch") if name.startswith("aten::") else meaning


def flags_of(name: str) -> Flag:
    """For an operator or a label."""
    return Flag(sum(flag for flag, pattern in _FLAGS if pattern.match(name)))


def item_bytes(dtype: str) -> int | None:
    return ELEMENT_TYPES[dtype].size_bytes if dtype in ELEMENT_TYPES else None


def needs_scalars(name: str) -> bool:
    """Whether an operator's work depends on arguments that are not tensors."""
    return name.startswith(("aten::convolution", "aten::_cudnn_rnn_back", "aten::miopen_rnn_back"))


def runs_compiled_code(name: str) -> bool:
    """Filed as an annotation, though on a CPU it alone has the time of the fused kernels."""
    return name.startswith("## Call CompiledFxGraph")
