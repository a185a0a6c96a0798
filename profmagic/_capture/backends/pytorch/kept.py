"""Measures the tensors that a recording kept alive.

To record shapes, torch holds a weak reference to each input. That is enough to keep the data of
tensors that wrap others, as in `torch.func` and the compressed sparse layouts.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

_NATIVE: Any = torch._C._autograd


def bytes_freed_by(release: Callable[[], None]) -> int | None:
    """On the CPU and CUDA; None if unknown. The legacy profiler leaves Kineto and CUPTI alone."""
    try:
        profiler: Any = torch._C._profiler
        memory_only = (False, True, False, False, False)  # Shapes, memory, stacks, FLOPs, modules.
        disable = _NATIVE._disable_profiler_legacy
        _NATIVE._enable_profiler_legacy(
            profiler.ProfilerConfig(
                profiler.ProfilerState.CPU, *memory_only, profiler._ExperimentalConfig()
            )
        )
    except (AttributeError, RuntimeError, TypeError):
        release()
        return None
    try:
        release()
    finally:
        threads = disable()
    events = (each for thread in threads for each in thread)
    return -sum(each.cpu_memory_usage() + each.cuda_memory_usage() for each in events)
