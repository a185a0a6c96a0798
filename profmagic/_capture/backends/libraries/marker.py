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
from profmagic._trace.ledger import Activity

Wrap = Callable[[Any], Any]
Then = Callable[[tuple[Any, ...], Any], None]

RAISED = object()
"""Stands for the result of a call that raised an exception."""


class Marker:
    def __init__(self, listener: Listener, opaque: Wrap, never_compile: Wrap) -> None:
        self.activities, self.faults, self._opaque = listener.activities, listener.faults, opaque
        self.undo, self.is_open = ExitStack(), True
        # It gives None to a tracing compiler.
        self.label = opaque(lambda name: listener.label(name) if self.is_open else None)
        self._never_compile = never_compile

    def close(self) -> None:
        """A wrapper that the program has kept does nothing from now on."""
        self.is_open = False
        self.activities.end(Activity.OTHER)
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
                with self.faults:
                    result = function(*args)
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
        activities = self.activities

        def outer_if_counted() -> Activity | None:
            return activities.present if self.is_open and activities.counts(activity) else None

        def finish(outer: Activity, args: tuple[Any, ...], result: Any) -> None:
            __tracebackhide__ = True
            activities.end(outer)
            if then is not None:
                then(args, result)

        ask, end = self._opaque(outer_if_counted), self._opaque(activities.end)
        begin, finish_unseen = self.safely(activities.begin), self.safely(finish)

        def wrap(original: Any) -> Any:
            def marked(*args: Any, **kwargs: Any) -> Any:
                __tracebackhide__ = True
                outer, result = ask(), RAISED
                if outer is None:
                    return original(*args, **kwargs)
                try:
                    try:
                        begin(activity)
                        result = original(*args, **kwargs)
                    finally:
                        finish_unseen(outer, args, result)
                except BaseException:
                    end(outer)  # An interrupt may have kept the line above from running.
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
