"""Marks what the trainers of transformers, Lightning and Keras do between their training steps.

The patches last only while a trainer trains. Called on its own, an evaluation holds the cell's
steps instead of lying between them.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any

from profmagic._capture.backends.libraries.batches import first_length
from profmagic._capture.backends.libraries.marker import RAISED, Marker
from profmagic._capture.backends.patches import patched
from profmagic._trace.ledger import Activity

Marks = Iterator[tuple[Activity, Any, tuple[str, ...]]]  # With a class or module, and its names.


def follow(marker: Marker) -> None:
    training = _Training(marker)

    def around(module: str, kind: str, method: str, marks: Callable[[Any], Marks]) -> None:
        wrap = partial(training.around, marks)
        marker.when_loaded(module, lambda it: marker.patch(getattr(it, kind, None), method, wrap))

    def mark_keras_data(kind: str, module: Any) -> None:
        marker.patch(getattr(module, kind, None), "_get_iterator", partial(_keras_batches, marker))

    def label_keras_updates(module: Any) -> None:
        marker.patch(getattr(module, "TorchOptimizer", None), "apply", partial(_labelled, marker))

    around("transformers.trainer", "Trainer", "train", _of_transformers)
    for package in ("lightning.pytorch", "pytorch_lightning"):
        around(f"{package}.trainer.trainer", "Trainer", "fit", _of_lightning)
    around("keras.src.models.model", "Trainer", "fit", _of_keras)
    for backend, kind in (("torch", "TorchEpochIterator"), ("jax", "JAXEpochIterator")):
        marker.when_loaded(f"keras.src.backend.{backend}.trainer", partial(mark_keras_data, kind))
    marker.when_loaded("keras.src.backend.torch.optimizers.torch_optimizer", label_keras_updates)


def _of_transformers(trainer: Any) -> Marks:
    yield Activity.EVALUATION, type(trainer), ("evaluate", "predict")
    yield Activity.SAVING, type(trainer), ("_save_checkpoint", "save_model")
    yield Activity.LOGGING, type(trainer), ("log",)


def _of_lightning(trainer: Any) -> Marks:
    yield Activity.EVALUATION, type(trainer.fit_loop.epoch_loop.val_loop), ("run",)
    yield Activity.SAVING, type(trainer), ("save_checkpoint",)
    for kind in set(map(type, trainer.loggers)):
        yield Activity.LOGGING, kind, ("log_metrics", "save")


def _of_keras(model: Any) -> Marks:
    keras = sys.modules["keras"]
    yield Activity.COMPILING, type(model), ("_symbolic_build",)  # It tries the model on a batch.
    yield Activity.EVALUATION, type(model), ("evaluate", "predict")
    yield Activity.SAVING, type(model), ("save", "save_weights")
    for kind in (keras.callbacks.CSVLogger, keras.callbacks.TensorBoard):
        yield Activity.LOGGING, kind, ("on_epoch_end",)


def _of_torch() -> Marks:
    """For a callback's own checkpoints. `torch.save` itself stays, so that it can be pickled."""
    if serialization := sys.modules.get("torch.serialization"):
        yield Activity.SAVING, serialization, ("_save",)


class _Training:
    def __init__(self, marker: Marker) -> None:
        self._marker, self._patches = marker, ExitStack()
        self._is_under_way = False
        marker.undo.callback(self._patches.close)

    def around(self, marks: Callable[[Any], Marks], original: Any) -> Any:
        safely = self._marker.safely
        may_begin, begin, end = safely(self._may_begin), safely(self._begin), safely(self._end)

        def train(trainer: Any, /, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if not may_begin():
                return original(trainer, *args, **kwargs)
            try:
                begin(marks, trainer)
                return original(trainer, *args, **kwargs)
            finally:
                end()

        return self._marker.in_place_of(original, train)

    def _may_begin(self) -> bool:
        return not self._is_under_way and self._marker.activities.is_on_its_thread()

    def _begin(self, marks: Callable[[Any], Marks], trainer: Any) -> None:
        """Patching the object's own class covers what a subclass overrides."""
        self._is_under_way = True
        for activity, owner, names in (*marks(trainer), *_of_torch()):
            wrap = self._marker.marking(activity)
            for name in names:
                if inspect.isfunction(inspect.getattr_static(owner, name, None)):
                    self._patches.enter_context(patched(owner, name, wrap))

    def _end(self) -> None:
        self._is_under_way = False
        self._patches.close()


def _labelled(marker: Marker, original: Any) -> Any:
    """Keras has optimizers of its own. This names their work as torch does that of its own."""

    def apply(optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with marker.label(f"Optimizer.step#{type(optimizer).__name__}.apply") or nullcontext():
            return original(optimizer, *args, **kwargs)

    return marker.in_place_of(original, apply)


def _keras_batches(marker: Marker, original: Any) -> Any:
    """Keras makes batches of arrays, generators and datasets. A DataLoader speaks for itself."""

    def get_iterator(epochs: Any) -> Any:
        __tracebackhide__ = True
        batches = original(epochs)
        if type(epochs.data_adapter).__name__ == "TorchDataLoaderAdapter":
            return batches

        def count(_: object, batch: Any) -> None:
            if batch is not RAISED:
                is_single = epochs.steps_per_execution == 1  # Else several may come stacked.
                marker.activities.add_samples(first_length(batch) if is_single else None)

        fetch = marker.marking(Activity.DATA, count)(next)
        return _Batches(marker.marking(Activity.DATA)(iter)(batches), fetch)

    return marker.in_place_of(original, get_iterator)


class _Batches:
    def __init__(self, iterator: Iterator[Any], fetch: Callable[[Iterator[Any]], Any]) -> None:
        self._iterator, self._fetch = iterator, fetch

    def __iter__(self) -> _Batches:
        return self

    def __next__(self) -> Any:
        __tracebackhide__ = True
        return self._fetch(self._iterator)
