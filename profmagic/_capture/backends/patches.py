"""Temporary replacements of a framework's attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def patched(owner: Any, name: str, wrap: Callable[[Any], Any]) -> Iterator[None]:
    """Does nothing if this version of the framework has no such attribute."""
    original = getattr(owner, name, None)
    if original is None:
        yield
        return
    was_own = name in vars(owner)
    replacement = wrap(original)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        # If the program has put in a replacement of its own since, that one stays.
        if vars(owner).get(name) is replacement:
            setattr(owner, name, original) if was_own else delattr(owner, name)
