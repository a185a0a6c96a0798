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
