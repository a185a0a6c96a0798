"""The one session that is recording, if any."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol


class Active(Protocol):
    mark_step: Callable[[], None]

    def is_recording(self) -> bool: ...

    def label(self, name: str) -> AbstractContextManager[object]: ...


session: Active | None = None

end_unasked: Callable[[], None] | None = None
"""Ends a recording that this process did not ask for, so that one that it asks for can begin."""
