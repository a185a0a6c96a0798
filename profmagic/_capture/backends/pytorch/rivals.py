"""Other profilers. A second one silently cancels the first, whose export then crashes."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.autograd import profiler as autograd_profiler

from profmagic._capture.backends.patches import patched
from profmagic._errors import ProfileError
from profmagic._trace.notes import Note


def npu_folder_owner() -> Any:
    """What each of torch_npu's recordings first asks for a folder; None without torch_npu.

    Its profiler takes the same place in a thread as Kineto, so it is a rival of either.
    """
    module = sys.modules.get("torch_npu.profiler._profiler_path_creator")
    return getattr(module, "ProfPathCreator", lambda: None)()


def already_running() -> Note | None:
    if getattr(npu_folder_owner(), "is_prof_inited", False):
        return Note("other-profiler", "left-running", profiler="torch_npu profiler")
    if getattr(torch.autograd, "_profiler_enabled", lambda: False)():
        return Note("other-profiler", "left-running", profiler="torch profiler")
    # That check is blind to a profiler that is warming up, or on another thread. The module's
    # own flag sees the latter, but stays set for good after an interrupted stop.
    if _any_under_way():
        gc.collect()  # It may be garbage.
        if _any_under_way():
            return Note("other-profiler", "torch-unseen")
    return None


def _any_under_way() -> bool:
    profile = autograd_profiler.profile
    return any(
        type(each) is profile and _is_under_way(vars(each)) for each in gc.get_referrers(profile)
    )


def _is_under_way(state: dict[str, Any]) -> bool:
    stopping = state.get("_needs_processing") or state.get("kineto_results") is not None
    return bool(state.get("entered")) and not stopping


@contextmanager
def giving_way(
    make_way: Callable[[], bool], is_starting: Callable[[], bool], is_live: Callable[[], bool]
) -> Iterator[None]:
    """Has our profiler stopped before any other starts. The last two ask about ours."""

    def wrap(original: Any) -> Any:
        def begin(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if not is_starting() and not make_way():
                raise ProfileError(
                    "A second profiler cannot start here while profmagic is recording: it would "
                    "crash the process. Run this code without %%profile."
                )
            return original(*args, **kwargs)

        return begin

    def wrap_disable(original: Any) -> Any:
        """Lightning's profiler begins by switching off whichever one is running."""

        def disable() -> Any:
            return None if is_live() and make_way() else original()

        return disable

    with (
        patched(torch.autograd, "_disable_profiler", wrap_disable),
        patched(autograd_profiler.profile, "_prepare_trace", wrap),
        patched(autograd_profiler, "_prepare_profiler", wrap),
        patched(autograd_profiler, "_enable_profiler", wrap),  # Also emit_nvtx and emit_itt.
        patched(npu_folder_owner(), "create_prof_dir", wrap),
    ):
        yield
