"""One line that says what is going on, shown only if that takes a while."""

from __future__ import annotations

import sys
import threading
from contextlib import ExitStack
from time import monotonic
from typing import Any

_SILENT_S = 2.0
_LEAST_GAP_S = {"notebook": 0.2, "terminal": 0.2, "log": 5.0}


def has_rich_output() -> bool:
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    return shell is not None and "text/html" in shell.display_formatter.active_types


def _goes_to_a_widget() -> bool:
    """Whether an Output widget is catching the cell's output just now."""
    module = sys.modules.get("ipywidgets.widgets.widget")
    widgets = module and (getattr(module, "_instances", None) or module.Widget.widgets)
    return any(getattr(each, "msg_id", "") for each in list((widgets or {}).values()))


class StatusLine:
    """`show` may be called from any thread."""

    def __init__(self, shown: bool = True) -> None:
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._medium = "notebook" if has_rich_output() else "terminal" if is_terminal else "log"
        self._due = monotonic() + _SILENT_S if shown else float("inf")
        self._text = ""
        self._handle: Any = None
        self._is_lost = False  # The cell has cleared its output.
        self._undo = ExitStack()
        self._lock = threading.RLock()

    def show(self, text: str) -> None:
        with self._lock:
            # The last word before a long silence, "saving", must not be dropped.
            is_due = monotonic() >= self._due or (text == "saving" and self._text)
            if is_due and (text != self._text or self._is_lost):
                self._text, self._due = text, monotonic() + _LEAST_GAP_S[self._medium]
                self._write(f"profmagic: {text}")

    def clear(self) -> None:
        with self._lock:
            self._undo.close()
            if self._text and self._medium != "log" and not self._is_lost:
                self._write("")
            self._text, self._due = "", float("inf")

    def _write(self, text: str) -> None:
        if self._medium == "terminal":
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
        elif self._medium == "log":
            print(text, file=sys.stderr, flush=True)
        elif self._handle is None or self._is_lost:
            from IPython.display import display

            if self._handle is None:
                self._watch_for_clearing()
            self._handle = display({"text/plain": text}, raw=True, display_id=True)
            self._is_lost = False
        else:
            self._handle.update({"text/plain": text}, raw=True)

    def _watch_for_clearing(self) -> None:
        publisher = sys.modules["IPython"].get_ipython().display_pub
        clear_output = publisher.clear_output

        def noting(wait: bool = False) -> None:
            clear_output(wait)
            if not _goes_to_a_widget():
                self._is_lost = True
                # With `wait`, the next output does the clearing. That should be the program's.
                self._due = monotonic() + _LEAST_GAP_S[self._medium]

        publisher.clear_output = noting
        self._undo.callback(vars(publisher).pop, "clear_output", None)

    def __enter__(self) -> StatusLine:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()
