"""The one session that is recording, if any."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from profmagic._capture.session import Session

session: Session | None = None
