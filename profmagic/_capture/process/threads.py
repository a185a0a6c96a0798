"""Our own threads, which the program must not find among its own."""

from __future__ import annotations

import threading
from typing import Any


class Unlisted(threading.Thread):
    """A script may join all that `threading.enumerate()` lists, or wait until none is left."""

    def run(self) -> None:
        listed: dict[int, Any] = vars(threading)["_active"]
        del listed[threading.get_ident()]
        try:
            super().run()
        finally:
            listed[threading.get_ident()] = self  # Python removes it when the thread ends.
