"""The Ascend back end: PyTorch's steps, modules and devices, recorded by torch_npu.profiler."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch
import torch_npu

from profmagic._capture.backends.npu.profiler import NpuProfiler
from profmagic._capture.backends.protocol import Backend
from profmagic._capture.backends.pytorch import TorchBackend, devices
from profmagic._capture.backends.pytorch import tiny_workload as torch_workload
from profmagic._capture.options import Options
from profmagic._trace.facts import armoured, unarmoured
from profmagic._trace.notes import Note

__all__ = ["NpuBackend", "tiny_workload", "when_in_use", "why_absent"]

# With either, CANN's one collector is msprof's.
_SET_FOR_MSPROF = ("PROFILER_SAMPLECONFIG", "PROFILING_MODE")


def when_in_use(options: Options, callback: Callable[[Backend], None]) -> Callable[[], None]:
    if why_absent("npu") is None:
        callback(NpuBackend(options))
    return lambda: None


def why_absent(device: str) -> str | None:
    return devices.why_absent(device) and f"torch_npu {_version()} finds no NPU"


def tiny_workload() -> str:
    return f"{torch_workload()} and torch_npu {_version()}"


def _version() -> str:
    return str(getattr(torch_npu, "__version__", "unknown"))


class NpuBackend(TorchBackend):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._profiler = NpuProfiler(options)

    def versions(self) -> dict[str, str]:
        return super().versions() | {"torch_npu": _version()}

    def other_profiler(self) -> Note | None:
        for name in filter(os.environ.get, _SET_FOR_MSPROF):
            return Note("other-profiler", "msprof", variable=name)
        return super().other_profiler()

    def label(self, name: str) -> AbstractContextManager[object]:
        # torch_npu files every range as an operator, so only the armour shows it to be a label.
        prefix = armoured("")
        return torch.autograd.profiler.record_function(prefix + unarmoured(name).encode().hex())
