"""The PyTorch back end. Its guards need private names of torch; each is looked up when used."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch

from profmagic._capture.backends.protocol import Backend, Offer
from profmagic._capture.backends.pytorch.base import place_in_job
from profmagic._capture.backends.pytorch.calls import TorchCalls
from profmagic._capture.backends.pytorch.devices import TorchDevices, present_family, why_absent
from profmagic._capture.backends.pytorch.profiler import KinetoProfiler
from profmagic._capture.options import Options

__all__ = ["tiny_workload", "when_in_use", "why_absent"]


def when_in_use(options: Options, offer: Offer) -> Callable[[], None]:
    offer(partial(_backend, options))
    return lambda: None


def _backend(options: Options) -> Backend:
    calls, devices = TorchCalls(), TorchDevices(options.device)
    profiler = KinetoProfiler(options, calls, devices)
    return Backend(profiler, calls, devices, {"torch": str(torch.__version__)}, place_in_job)


def tiny_workload() -> str:
    """Leaves the random number generators alone."""
    ones = torch.ones(64, 64, device=present_family("auto") or "cpu")
    (ones @ ones).sum().item()
    return f"torch {torch.__version__}"
