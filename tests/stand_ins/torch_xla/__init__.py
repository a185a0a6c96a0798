"""Stands in for torch_xla, whose releases do not import beside the newest torch.

Tensors are torch's own on the CPU. `defer` queues a JAX computation as if it were a lazy graph,
`sync` launches it, and jaxlib's real profiler records it.
"""

import torch

from torch_xla import _XLAC, runtime

__all__ = ["defer", "device", "runtime", "sync"]
__version__ = "2.9.0"

defer = _XLAC.pending.append


def device():
    _XLAC._xla_get_default_device()
    return torch.device("cpu")


def sync(wait=False):
    _XLAC._xla_step_marker(_XLAC._xla_get_default_device(), [], wait=wait)
