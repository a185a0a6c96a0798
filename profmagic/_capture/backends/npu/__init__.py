"""The Ascend back end: PyTorch's steps, modules and devices, recorded by torch_npu.profiler."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
import torch_npu

from profmagic._capture.backends.npu.profiler import NpuProfiler
from profmagic._capture.backends.protocol import Backend, Offer
from profmagic._capture.backends.pytorch import devices
from profmagic._capture.backends.pytorch import tiny_workload as torch_workload
from profmagic._capture.backends.pytorch.base import place_in_job
from profmagic._capture.backends.pytorch.calls import TorchCalls
from profmagic._capture.options import Options


def when_in_use(options: Options, offer: Offer) -> Callable[[], None]:
    if why_absent("npu") is None:
        offer(partial(_backend, options))
    return lambda: None


def _backend(options: Options) -> Backend:
    versions = {"torch": str(torch.__version__), "torch_npu": _version()}
    npus = devices.TorchDevices(options.device)
    return Backend(NpuProfiler(options), TorchCalls(), npus, versions, place_in_job)


def why_absent(device: str) -> str | None:
    return devices.why_absent(device) and f"torch_npu {_version()} finds no NPU"


def tiny_workload() -> str:
    return f"{torch_workload()} and torch_npu {_version()}"


def _version() -> str:
    return str(getattr(torch_npu, "__version__", "unknown"))
