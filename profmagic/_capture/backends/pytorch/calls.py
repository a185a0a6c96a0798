"""Reports module calls and optimizer steps, through torch's global hooks."""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

import torch
from torch.nn.modules import module as modules
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.hooks import RemovableHandle

from profmagic._capture.backends.libraries import followed
from profmagic._capture.backends.patches import patched
from profmagic._capture.backends.protocol import Calls, Function, Listener
from profmagic._capture.backends.pytorch import compiler
from profmagic._capture.backends.pytorch.one_model import OneModel, has_batches_first, rows_in
from profmagic._capture.backends.pytorch.padding import PaddingLog
from profmagic._capture.backends.pytorch.ranges import in_backward
from profmagic._capture.process.frames import callers, program_frame
from profmagic._capture.source.modules import ModuleLog


class TorchCalls(Calls):
    modules: ModuleLog
    _listener: Listener

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self._model_hooks: list[RemovableHandle] = []
        self._optimizer_hooks: list[RemovableHandle] = []
        self._wants_optimizers = self._wants_models = self._hidden = False
        self._logs_modules = False
        self.padding = PaddingLog()
        # Is given a model's modules, or an optimizer, when a recording first sees them called.
        self.on_first_use: Callable[[list[Any]], None] = lambda _: None
        self.modules = ModuleLog(torch.nn.Module, "_modules", lambda new: self.on_first_use(new))
        # By id. A WeakSet would run Python code when one dies, and an interrupt there is lost.
        self._optimizers: dict[int, weakref.ref[Any]] = {}
        self._outermost: object | None = None
        self._reentries = 0
        self._models: dict[Hashable, weakref.ref[torch.nn.Module]] = {}  # The outermost, by id.
        self._time_first: set[int] = set()  # Of those, the ones whose input starts with the time.
        self._only_model: Hashable | None = None
        self._latest: Hashable | None = None
        self._one_model = OneModel(self._returned)
        self._optimizer_steps = 0
        self._before_forward = compiler.opaque(self._on_call)
        self._after_forward = compiler.opaque(self._on_return)
        self._after_step = compiler.opaque(self._on_step)

    @contextmanager
    def attached(self, listener: Listener) -> Iterator[None]:
        self._listener = listener
        with ExitStack() as undo:
            undo.enter_context(patched(torch.amp.GradScaler, "step", self._counting_skips))
            undo.enter_context(patched(modules, "_has_any_global_hook", self._ignoring_ours))
            undo.enter_context(compiler.hiding_hooks(self._set_hidden))
            undo.enter_context(
                followed(listener, compiler.opaque, compiler.never_compile, compiler.is_traced)
            )
            undo.callback(self.watch, models=False, optimizers=False)
            undo.callback(self.log_modules, False)
            yield

    def in_use(self) -> list[Any]:
        """The modules and optimizers that the program was seen to call."""
        optimizers = (each() for each in self._optimizers.values())
        return [*self.modules.in_use(), *(each for each in optimizers if each is not None)]

    def opaque(self, function: Function) -> Function:
        return compiler.opaque(function)

    def watch(self, models: bool, optimizers: bool, model: Hashable | None = None) -> None:
        if models != self._wants_models:
            self.forget()
        wanted = models, optimizers, model
        if wanted != (self._wants_models, self._wants_optimizers, self._only_model):
            self._wants_models, self._wants_optimizers, self._only_model = wanted
            self._update_hooks()

    def log_modules(self, wanted: bool) -> None:
        self._logs_modules = wanted
        self._listener.activities.on_batch = self.padding.note_batch if wanted else None
        self._update_hooks()

    def forget(self) -> None:
        self._outermost, self._reentries = None, 0

    def _set_hidden(self, hidden: bool) -> None:
        self._hidden = hidden
        self._update_hooks()

    def _update_hooks(self) -> None:
        if self._hidden or not (self._wants_optimizers or self._logs_modules):
            _remove(self._optimizer_hooks)
        elif not self._optimizer_hooks:
            self._optimizer_hooks = [register_optimizer_step_post_hook(self._after_step)]
        if self._hidden or not (self._wants_models or self._logs_modules):
            _remove(self._model_hooks)
        elif not self._model_hooks:
            self._model_hooks = [
                modules.register_module_forward_pre_hook(self._before_forward),
                modules.register_module_forward_hook(
                    self._after_forward, with_kwargs=True, always_call=True
                ),
            ]
        # Its calls are steps, or tell their samples where no loader does.
        is_needed = self._only_model or (self._wants_optimizers and not self._has_a_loader())
        is_heard = is_needed and not (self._hidden or self._model_hooks)
        self._one_model.hear(
            self._models.get(self._only_model or self._latest) if is_heard else None
        )

    def _has_a_loader(self) -> bool:
        return self._listener.activities.samples != 0

    def _ignoring_ours(self, original: Any) -> Any:
        """A compiled module warns about global hooks."""

        def has_others() -> Any:
            if not self._model_hooks:
                return original()
            ours = {handle.id for handle in self._model_hooks}
            tables = (value for name, value in vars(modules).items() if name.startswith("_global_"))
            return any(set(table) - ours for table in tables if isinstance(table, dict) and table)

        return compiler.opaque(has_others)

    def _on_call(self, module: torch.nn.Module, _: object) -> None:
        if threading.get_ident() != self._thread:
            return
        if self._outermost is not None:
            self._reentries += module is self._outermost
        elif _is_a_model(module) and not in_backward():
            self._note_model(module)
            if self._wants_models:
                self._listener.model_called(id(module), program_frame(sys._getframe()))
            self._outermost = module
        # A call that a checkpoint repeats counts toward the backward pass.
        if self._logs_modules and not in_backward():
            self.modules.entered(module)

    def _note_model(self, module: torch.nn.Module) -> None:
        known, self._latest = self._models.get(id(module)), id(module)
        if known is None or known() is not module:
            self._models[id(module)] = weakref.ref(module)
            (self._time_first.discard if has_batches_first(module) else self._time_first.add)(
                id(module)
            )

    def _on_return(self, module: torch.nn.Module, *call: Any) -> None:
        __tracebackhide__ = True
        if threading.get_ident() != self._thread:
            return
        if self._logs_modules and not in_backward():
            self.modules.left(module)
            if (
                len(call) == 3 and call[1]
            ):  # Arguments, keywords and result. A failed call has no keywords.
                self.padding.note_call(module, call[1])
        if module is not self._outermost:
            return
        if self._reentries:
            self._reentries -= 1
            return
        self._outermost = None
        # Torch calls this from its exception handler if the forward pass failed.
        if not _is_failing(sys._getframe(2)):
            self._returned(module, call[0], call[1] if len(call) == 3 else {})

    def _returned(self, model: torch.nn.Module, args: tuple[Any, ...], kwargs: Any) -> None:
        __tracebackhide__ = True
        if threading.get_ident() == self._thread:
            rows = None if id(model) in self._time_first else rows_in(args, kwargs)
            self._listener.activities.on_input((rows, torch.is_grad_enabled()))
            if self._wants_models or id(model) == self._only_model:
                self._listener.model_returned(id(model))

    def _on_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        __tracebackhide__ = True
        if self._listener.repeats(id(optimizer)):
            self._optimizer_steps += 1
            return
        stepping = sys._getframe(2)
        # An optimizer that wraps or extends another makes one step, not two.
        if not any(each.f_code is stepping.f_code for each in callers(stepping.f_back)):
            self._report_step(optimizer)

    def _report_step(self, optimizer: Any) -> None:
        __tracebackhide__ = True
        self._optimizer_steps += 1
        known = self._optimizers.get(id(optimizer))
        if self._logs_modules and (known is None or known() is not optimizer):
            self._optimizers[id(optimizer)] = weakref.ref(optimizer)
            self.on_first_use([optimizer])
        if self._wants_optimizers:
            groups = [each["params"] for each in getattr(optimizer, "param_groups", ())]
            key = tuple((id(each[0]), len(each)) for each in groups if each) or id(optimizer)
            self._listener.optimizer_stepped(optimizer, key, program_frame(sys._getframe()))

    def _counting_skips(self, original: Any) -> Any:
        """A gradient scaler skips the optimizer while it looks for its scale."""
        report = compiler.opaque(self._report_step)

        @functools.wraps(original)
        def step(scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            before = self._optimizer_steps
            result = original(scaler, optimizer, *args, **kwargs)
            if self._optimizer_steps == before:
                report(optimizer)
            return result

        return compiler.never_compile(step)


def _remove(hooks: list[RemovableHandle]) -> None:
    while hooks:
        hook = hooks.pop()
        hook.remove()
        modules._global_forward_hooks_with_kwargs.pop(hook.id, None)  # Torch forgets this one.


def _is_a_model(module: torch.nn.Module) -> bool:
    """As opposed to a loss, or a transform that runs once per sample."""
    return bool(
        module._modules
        or module._parameters
        or isinstance(module, torch.jit.ScriptModule | torch.fx.GraphModule)
    )


def _is_failing(hook_caller: FrameType) -> bool:
    error = sys.exc_info()[1]
    return bool(error and error.__traceback__ and error.__traceback__.tb_frame is hook_caller)
