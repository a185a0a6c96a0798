"""Learns that the program has started a framework's runtime, which we must leave to it."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from profmagic._capture.backends.patches import patched


def when_started(
    has_started: Callable[[], object],
    calls: Iterable[tuple[Any, str]],
    callback: Callable[[], None],
    opaque: Callable[[Any], Any] = lambda function: function,
    never_compile: Callable[[Any], Any] = lambda function: function,
) -> Callable[[], None]:
    """Looks now, and after each of the `calls`. Returns a function that cancels."""
    undo, thread = ExitStack(), threading.get_ident()
    is_due = True

    def cancel() -> None:
        nonlocal is_due
        is_due = False
        undo.close()

    def check() -> None:
        if is_due and threading.get_ident() == thread and has_started():
            cancel()
            callback()

    check_unseen = opaque(check)

    def wrap(original: Any) -> Any:
        @functools.wraps(original)
        def then_check(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            result = original(*args, **kwargs)
            check_unseen()
            return result

        return never_compile(then_check)

    for owner, name in calls:
        undo.enter_context(patched(owner, name, wrap))
    check_unseen()
    return cancel
