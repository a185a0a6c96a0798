"""Marks the work of torch.compile and of JAX's compiler, and notes each compilation."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter_ns
from types import CodeType
from typing import Any

from profmagic._capture.backends.libraries.marker import RAISED, Marker
from profmagic._capture.process.frames import callers
from profmagic._trace.ledger import Activity

_LONGEST_REASON = 300
_RESUMED = re.compile(r"torch_dynamo_resume_in_(?:torch_dynamo_resume_in_)*(.+?)(?:_at_(\d+))+$")
_COMPILE_ID = re.compile(r"^[\d/_!-]+: ")
_WRAPPED = re.compile(r"^(?:jit|pmap)\((.*)\)$")


def follow(marker: Marker) -> None:
    torch = _TorchCompiler(marker)
    marker.when_loaded("torch._dynamo.convert_frame", torch.patch_dynamo)
    marker.when_loaded("torch._functorch._aot_autograd.runtime_wrappers", torch.patch_backward)
    marker.when_loaded("jax._src.dispatch", _JaxCompiler(marker).patch)


class _TorchCompiler:
    def __init__(self, marker: Marker) -> None:
        self._marker, self._activities = marker, marker.activities
        self._reason: str | None = None

    def patch_dynamo(self, module: Any) -> None:
        self._marker.patch(module, "_compile", self._marker.marking(Activity.COMPILING, self._done))
        # Dynamo works out the reasons whether or not it logs them. Torch 2.6 has the first name.
        keep = self._marker.noting(self._keep_reason)
        for name in ("reason", "reasons"):
            self._marker.patch(module, f"get_and_maybe_log_recompilation_{name}", keep)

    def patch_backward(self, module: Any) -> None:
        self._marker.patch(module, "track_graph_compiling", self._around_backward)

    def _keep_reason(self, _: object, reasons: list[str]) -> None:
        """The first is about the graph that was used last."""
        if reasons and self._activities.is_on_its_thread():
            first_line = _COMPILE_ID.sub("", reasons[0]).partition("\n")[0]
            self._reason = first_line.partition("  # ")[0].strip()[:_LONGEST_REASON]

    def _done(self, args: tuple[Any, ...], result: Any) -> None:
        reason, self._reason = self._reason, None
        if result is not RAISED:
            began_ns = self._activities.compiling_began_ns
            self._activities.note_compilation("torch", _name_of(args[0]), began_ns, reason)

    def _around_backward(self, original: Any) -> Any:
        """A backward graph is compiled when it first runs."""
        activities = self._activities

        @contextmanager
        def track(*args: Any, **kwargs: Any) -> Iterator[Any]:
            __tracebackhide__ = True
            # On an accelerator, that is on a thread of autograd's, for which the program waits.
            with (
                activities.on_this_thread(_is_in_backward(activities.thread)),
                _compiling(self._marker) as began_ns,
                original(*args, **kwargs) as value,
            ):
                yield value
                if began_ns is not None:
                    self._marker.safely(activities.note_compilation)("torch", None, began_ns)

        return track


class _JaxCompiler:
    """JAX times three phases: tracing, lowering and compiling. It has a reason only for its log."""

    def __init__(self, marker: Marker) -> None:
        self._marker = marker
        self._phases_ns: dict[str, int] = {}  # Of the function that is on its way.
        self._name: str | None = None

    def patch(self, module: Any) -> None:
        self._marker.patch(module, "log_elapsed_time", self._around_phase)

    def _around_phase(self, original: Any) -> Any:
        done = self._marker.safely(self._done)

        @contextmanager
        def phase(fmt: str, fun_name: str, event: str | None = None) -> Iterator[Any]:
            __tracebackhide__ = True
            with _compiling(self._marker) as began_ns, original(fmt, fun_name, event) as value:
                yield value
                if began_ns is not None:
                    done(_WRAPPED.sub(r"\1", str(fun_name)), str(event), began_ns)

        return phase

    def _done(self, name: str, event: str, began_ns: int) -> None:
        if name != self._name:
            self._name, self._phases_ns = name, {}
        self._phases_ns[event] = perf_counter_ns() - began_ns
        if "backend_compile" in event:
            # The program may have run between the phases, as in `f.lower(x)` and a later `compile`.
            start_ns, self._name = perf_counter_ns() - sum(self._phases_ns.values()), None
            self._marker.activities.note_compilation("jax", name, start_ns)


@contextmanager
def _compiling(marker: Marker) -> Iterator[int | None]:
    """Gives the time, or None if this is only a part of another compilation."""
    __tracebackhide__ = True
    activities = marker.activities
    if not (marker.is_open and activities.counts(Activity.COMPILING)):
        yield None
        return
    outer = activities.present
    try:
        try:
            activities.switch(Activity.COMPILING)
            yield perf_counter_ns()
        finally:
            activities.switch(outer)
    except BaseException:
        activities.switch(outer)  # An interrupt may have kept the line above from running.
        raise


def _is_in_backward(thread: int) -> bool:
    frames = callers(sys._current_frames().get(thread))
    return any(each.f_code.co_name == "_engine_run_backward" for each in frames)


def _name_of(code: CodeType) -> str:
    """After a graph break, dynamo makes a function of what is left."""
    if resumed := _RESUMED.match(code.co_name):
        return f"{resumed[1]} (from line {resumed[2]})"
    return str(getattr(code, "co_qualname", code.co_name))
