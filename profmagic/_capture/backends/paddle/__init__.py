"""The PaddlePaddle back end."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import paddle

from profmagic._capture.backends.paddle.calls import PaddleCalls
from profmagic._capture.backends.paddle.devices import PaddleDevices, why_absent
from profmagic._capture.backends.paddle.profiler import PaddleProfiler
from profmagic._capture.backends.protocol import Backend, Offer
from profmagic._capture.options import Options

__all__ = ["tiny_workload", "when_in_use", "why_absent"]


def when_in_use(options: Options, offer: Offer) -> Callable[[], None]:
    offer(partial(_backend, options))
    return lambda: None


def _backend(options: Options) -> Backend:
    calls, devices = PaddleCalls(), PaddleDevices(options.device)
    profiler = PaddleProfiler(options, calls, devices)
    return Backend(profiler, calls, devices, {"paddle": str(paddle.__version__)}, _place_in_job)


def _place_in_job() -> tuple[int, int] | None:
    job = paddle.distributed
    return (job.get_rank(), job.get_world_size()) if job.is_initialized() else None


def tiny_workload() -> str:
    """Leaves the random number generators alone."""
    ones = paddle.ones([64, 64])
    (ones @ ones).sum().item()
    return f"paddle {paddle.__version__}"
