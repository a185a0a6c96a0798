"""Patches a library's functions so that each call is marked as an activity."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from threading import get_ident
from time import perf_counter_ns
from typing import Any

from profmagic._capture.backends.patches import patched
from profmagic._capture.backends.protocol import Listener
from profmagic._capture.process.imports import when_imported
from profmagic._capture.source.activities import Activities
from profmagic._trace.ledger import Activity

Wrap = Callable[[Any], Any]
Then = Callable[[tuple[Any, ...], Any], None]

RAISED = object()
"""Stands for the result of a call that raised an exception."""


class Marker:
    def __init__(
        self, listener: Listener, opaque: Wrap, never_compile: Wrap, is_traced: Callable[[], bool]
    ) -> None:
        self.activities, self.faults, self._opaque = listener.activities, listener.faults, opaque
        self.undo, self.is_open = ExitStack(), True
        # It gives None to a tracing compiler.
        self.label = opaque(lambda name: listener.label(name) if self.is_open else None)
        self._never_compile, self._is_traced = never_compile, is_traced
        for each in (Activities.counts, Activities.switch):
            never_compile(each)

    def close(self) -> None:
        """A wrapper that the program has kept does nothing from now on."""
        self.is_open = False
        self.activities.switch(Activity.OTHER)
        self.undo.close()

    def when_loaded(self, name: str, callback: Callable[[Any], None]) -> None:
        """Gives the module to `callback` once the program has imported all of it."""

        def call_back() -> None:
            if self.is_open:
                with self.faults:  # This may be inside the program's own import statement.
                    callback(sys.modules[name])

        spec: Any = getattr(sys.modules.get(name), "__spec__", None)
        if type(spec) is ModuleSpec and getattr(spec, "_initializing", False):
            _when_finished(spec, call_back)
        else:
            self.undo.callback(when_imported(name, call_back))

    def patch(self, owner: Any, name: str, wrap: Wrap) -> None:
        self.undo.enter_context(patched(owner, name, wrap))

    def safely(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """For our code inside a wrapper, whose time is not the program's. It gives None after a
        fault, and to a tracing compiler."""
        activities = self.activities

        def guarded(*args: Any) -> Any:
            __tracebackhide__ = True
            began_ns, result = perf_counter_ns(), None
            if self.is_open:
                try:
                    result = function(*args)
                except Exception as error:
                    if not self.faults.keep(error):
                        raise
                if get_ident() == activities.thread:
                    activities.own_spans += began_ns, perf_counter_ns()
            return result

        return self._opaque(guarded)  # type: ignore[no-any-return]

    def in_place_of(self, original: Any, wrapper: Callable[..., Any]) -> Any:
        return self._never_compile(functools.wraps(original)(wrapper))

    def noting(self, then: Then) -> Wrap:
        """`then` is given the arguments and the result of each call that returns."""
        then_safely = self.safely(then)

        def wrap(original: Any) -> Any:
            def noted(*args: Any, **kwargs: Any) -> Any:
                __tracebackhide__ = True
                result = original(*args, **kwargs)
                then_safely(args, result)
                return result

            return self.in_place_of(original, noted)

        return wrap

    def marking(self, activity: Activity, then: Then | None = None) -> Wrap:
        """`then` is given the arguments and the result of each call that counted."""
        activities, is_traced = self.activities, self._is_traced
        then_safely = then and self.safely(then)

        def wrap(original: Any) -> Any:
            def marked(*args: Any, **kwargs: Any) -> Any:
                __tracebackhide__ = True
                if is_traced() or not (self.is_open and activities.counts(activity)):
                    return original(*args, **kwargs)
                outer, result = activities.present, RAISED
                try:
                    try:
                        activities.switch(activity)
                        result = original(*args, **kwargs)
                    finally:
                        activities.switch(outer)
                        if then_safely:
                            then_safely(args, result)
                except BaseException:
                    activities.switch(outer)  # An interrupt may have kept that from happening.
                    raise
                return result

            return self.in_place_of(original, marked)

        return wrap


def _when_finished(spec: Any, callback: Callable[[], None]) -> None:
    """A library that is the first to import its framework is half made when a back end attaches.

    The only sign of the end of its import is that Python clears a flag on its spec.
    """

    class Watched(ModuleSpec):
        def __setattr__(self, name: str, value: object) -> None:
            super().__setattr__(name, value)
            if name == "_initializing":
                spec.__class__ = ModuleSpec
                callback()

    spec.__class__ = Watched
