"""Learns that a process has begun to use a torch model, without recording anything."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from profmagic._capture.backends.patches import patched
from profmagic._capture.process.threads import is_on_the_main_thread


def when_a_model_is_used(callback: Callable[[bool], bool]) -> Callable[[], None]:
    """Calls back until that returns true, saying whether a backward pass is about to begin.

    Torch must be imported already. Returns a function that cancels.
    """
    torch: Any = sys.modules["torch"]
    undo, is_due = ExitStack(), True

    def cancel() -> None:
        nonlocal is_due
        is_due = False
        undo.close()

    def wrap(original: Any) -> Any:
        @functools.wraps(original)
        def announced(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if is_due and _may_record_here(torch) and callback(original.__name__ == "backward"):
                cancel()
            return original(*args, **kwargs)

        return announced

    for owner, name in (
        (torch.optim.Optimizer, "__init__"),
        (torch.nn.Module, "train"),  # `eval` calls it too.
        (torch.autograd, "backward"),
    ):
        undo.enter_context(patched(owner, name, wrap))
    return cancel


def when_the_gpu_is_chosen(callback: Callable[[], None]) -> Callable[[], None]:
    """Looking for a GPU starts its driver. After that, CUDA_VISIBLE_DEVICES has no effect, and a
    forked process cannot use a GPU. So this waits until the program has taken either step itself.
    """
    cuda: Any = sys.modules["torch"].cuda
    if cuda.is_initialized() or not cuda.device_count():  # Counting does not start the driver.
        callback()
        return lambda: None

    def look(is_backward: bool) -> bool:
        if is_chosen := bool(is_backward or cuda.is_initialized()):
            callback()
        return is_chosen

    return when_a_model_is_used(look)


def _may_record_here(torch: Any) -> bool:
    return not (
        torch.compiler.is_compiling()
        or not is_on_the_main_thread()
        or torch.utils.data.get_worker_info()
    )
