"""Which thread this is; and our own threads, which the program must not find among its own."""

from __future__ import annotations

import threading
from typing import Any


def is_on_the_main_thread() -> bool:
    """A KeyError from a signal's handler inside `current_thread` would replace the main thread."""
    return threading.get_ident() == threading.main_thread().ident


class Unlisted(threading.Thread):
    """A script may join all that `threading.enumerate()` lists, or wait until none is left."""

    def run(self) -> None:
        listed: dict[int, Any] = vars(threading)["_active"]
        del listed[threading.get_ident()]
        try:
            super().run()
        finally:
            listed[threading.get_ident()] = self  # Python removes it when the thread ends.
