"""Reports layer calls and optimizer steps, and opens a range for each phase.

Paddle has no global hooks, so its methods are wrapped while they matter.
"""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import paddle
from paddle.base import core
from paddle.io.dataloader import dataloader_iter
from paddle.jit.dy2static.program_translator import StaticFunction
from paddle.optimizer import Optimizer
from paddle.profiler import TracerEventType

from profmagic._capture.backends.libraries import followed
from profmagic._capture.backends.paddle import census, compiler
from profmagic._capture.backends.paddle.ranges import Ranges
from profmagic._capture.backends.patches import patched
from profmagic._capture.backends.protocol import Calls, Function, Listener
from profmagic._capture.process.frames import program_frame
from profmagic._capture.process.heap import family_of
from profmagic._capture.source.modules import ModuleLog
from profmagic._trace.facts import armoured

_NATIVE: Any = core
_STEPPING = ("step", "minimize")
_armoured = functools.lru_cache(1024)(armoured)


class PaddleCalls(Calls):
    modules: ModuleLog

    def __init__(self) -> None:
        self.ranges = Ranges()
        self._thread: int | None = threading.get_ident()  # None once detached.
        self._layer_patch: ExitStack | None = None
        self._optimizer_patches, self._patched_classes = ExitStack(), set[type]()
        self._wants_models = self._wants_optimizers = self._logs_modules = False
        self._in_model = self._in_step = self._in_compiled = self.in_backward = False
        self.saw_backward = False
        self.modules = ModuleLog(paddle.nn.Layer, "_sub_layers")
        self.stepped = weakref.WeakSet[Any]()

    @contextmanager
    def attached(self, listener: Listener) -> Iterator[None]:
        self._report_call = compiler.opaque(listener.model_called)
        self._report_return = compiler.opaque(listener.model_returned)
        self._report_step = compiler.opaque(listener.optimizer_stepped)
        compiler.skip_our_frames()
        loaders = family_of(dataloader_iter._DataLoaderIterBase)[1:]
        patches: list[tuple[Any, str, Callable[..., Any]]] = [
            (Optimizer, "__init__", self._make_optimizer),
            (StaticFunction, "__call__", self._run_compiled),
            (_NATIVE.eager, "run_backward", self._run_backward),
            (_NATIVE.eager, "run_partial_grad", self._run_backward),
            *((each, "__next__", self._fetch) for each in loaders if "__next__" in vars(each)),
        ]
        with ExitStack() as undo:
            undo.callback(self._detach)
            for owner, name, around in patches:
                undo.enter_context(patched(owner, name, _through(around)))
            undo.enter_context(followed(listener, compiler.opaque))
            self._patch_optimizers()
            yield

    def _detach(self) -> None:
        # The program may keep a wrapper, as in `step = opt.step`. From now on that does nothing.
        self._thread = None
        self._update_patches()
        self._optimizer_patches.close()

    def watch(self, models: bool, optimizers: bool, model: Hashable | None = None) -> None:
        self._wants_models, self._wants_optimizers = models or model is not None, optimizers
        self._update_patches()

    def log_modules(self, wanted: bool) -> None:
        self._logs_modules = wanted
        self._update_patches()

    def opaque(self, function: Function) -> Function:
        return compiler.opaque(function)

    def forget(self) -> None:
        self._in_model = self._in_step = self.in_backward = False

    def _update_patches(self) -> None:
        """Layers are called too often to stay wrapped when nothing is wanted of them."""
        wanted = (self._wants_models or self._logs_modules) and not self._in_compiled
        if not wanted or self._thread is None:
            patch, self._layer_patch = self._layer_patch, None
            if patch is not None:
                patch.close()
        elif self._layer_patch is None:
            patch = self._layer_patch = ExitStack()
            patch.enter_context(patched(paddle.nn.Layer, "__call__", _through(self._call_layer)))

    def _is_ours(self) -> bool:
        """In static mode, a call only adds to a graph."""
        return threading.get_ident() == self._thread and paddle.in_dynamic_mode()

    def _call_layer(self, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        # A call that `recompute` repeats counts toward the backward pass.
        if not self._is_ours() or self.in_backward:
            return original(*args, **kwargs)
        layer = args[0]
        is_outermost = self._wants_models and not self._in_model and _is_a_model(layer)
        if is_outermost:
            self._report_call(id(layer), program_frame(sys._getframe()))
            self._in_model = True
        try:
            if self._logs_modules:
                self.modules.entered(layer)
            with self.ranges.open(_armoured(type(layer).__name__), TracerEventType.Forward):
                result = original(*args, **kwargs)
        finally:
            if self._logs_modules:
                self.modules.left(layer)
            if is_outermost:
                self._in_model = False
        if is_outermost:
            self._report_return(id(layer))
        return result

    def _run_compiled(self, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The translator reads `Layer.__call__` as it reads the program, so it must be Paddle's."""
        __tracebackhide__ = True
        if self._in_compiled or threading.get_ident() != self._thread:
            return original(*args, **kwargs)
        try:
            self._in_compiled = True
            self._update_patches()
            return original(*args, **kwargs)
        finally:
            self._in_compiled = False
            self._update_patches()

    def _run_backward(self, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        if self.in_backward or not self._is_ours():
            return original(*args, **kwargs)
        try:
            self.in_backward = self.saw_backward = True
            with self.ranges.open("Gradient Backward", TracerEventType.Backward):
                return original(*args, **kwargs)
        finally:
            self.in_backward = False

    def _fetch(self, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        if not self._is_ours():
            return original(*args, **kwargs)
        with self.ranges.open(type(args[0]).__name__, TracerEventType.Dataloader):
            return original(*args, **kwargs)

    @contextmanager
    def optimizers_unpatched(self) -> Iterator[None]:
        self._optimizer_patches.close()
        self._patched_classes.clear()
        try:
            yield
        finally:
            self._patch_optimizers()

    def _make_optimizer(self, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        if type(args[0]) not in self._patched_classes:  # The cell has defined it.
            self._patch_optimizers()
        return original(*args, **kwargs)

    def _patch_optimizers(self) -> None:
        if self._thread is None:
            return
        # A gradient scaler skips the optimizer while it looks for its scale.
        for kind in {*family_of(Optimizer), *family_of(paddle.amp.AmpScaler)}:
            if kind not in self._patched_classes:
                self._patched_classes.add(kind)
                for name in vars(kind).keys() & _STEPPING:
                    self._optimizer_patches.enter_context(patched(kind, name, _through(self._step)))

    def _step(self, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        # An optimizer that wraps or extends another makes one step, not two.
        if self._in_step or self.in_backward or not self._is_ours():
            return original(*args, **kwargs)
        try:
            self._in_step = True
            with self.ranges.open("Optimization Step", TracerEventType.Optimization):
                result = original(*args, **kwargs)
        finally:
            self._in_step = False
        optimizer = args[0]
        if isinstance(optimizer, paddle.amp.AmpScaler):
            optimizer = args[1] if len(args) > 1 else kwargs["optimizer"]
        if self._wants_optimizers:
            with suppress(TypeError):
                self.stepped.add(optimizer)
            self._report_step(optimizer, _key_of(optimizer), program_frame(sys._getframe()))
        return result


def _through(around: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]) -> Callable[[Any], Any]:
    def wrap(original: Any) -> Any:
        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return around(original, args, kwargs)

        return wrapper

    return wrap


def _is_a_model(layer: Any) -> bool:
    """As opposed to a loss, or a transform that runs once per sample."""
    return bool(vars(layer).get("_sub_layers") or vars(layer).get("_parameters"))


def _key_of(optimizer: Any) -> int:
    return id(next(census.parameters_of(optimizer), optimizer))
