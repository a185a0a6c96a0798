"""The torch_xla back end. It is imported only inside functions: asking for a device must not
load it, as loading it sets environment variables."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib.util import find_spec

from profmagic._capture.backends.protocol import Offer
from profmagic._capture.options import Options


def when_in_use(options: Options, offer: Offer) -> Callable[[], None]:
    from profmagic._capture.backends.torch_xla.backend import backend
    from profmagic._capture.backends.torch_xla.runtime import when_initialised

    return when_initialised(lambda: offer(lambda: backend(options)))


def why_absent(device: str) -> str | None:
    """Asking torch_xla would claim the device. With PJRT_DEVICE=CPU, the CPU is one."""
    if os.environ.get("PJRT_DEVICE") or find_spec("libtpu"):
        return None
    return "torch_xla has no device: libtpu is not installed, and PJRT_DEVICE is not set"


def tiny_workload() -> str:
    """Reading one result runs its graph alone, and none that the program has pending."""
    import torch
    import torch_xla

    ones = torch.ones(8, 8).to(torch_xla.device())
    (ones @ ones).sum().item()
    return f"torch_xla {torch_xla.__version__}"
