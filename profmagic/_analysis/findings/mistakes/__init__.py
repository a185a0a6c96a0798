"""Common mistakes that the window's operators reveal."""

from __future__ import annotations

from collections.abc import Callable

from profmagic._analysis.digest import Digest
from profmagic._trace.notes import Note

RULES: tuple[Callable[[Digest], Note | None], ...] = ()
