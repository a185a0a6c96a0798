"""The object that an instrumented cell reports to, by the name `instrument.HOOKS_NAME`.

Loops report through `with` blocks. `try`/`finally` would do, but it moves the frame's line
number, and IPython then points at the wrong line in a traceback.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any

from profmagic._capture.lines import LineLog
from profmagic._capture.tracker import Tracker

# Stands in for a loop that no longer matters: the cheapest context manager that C provides.
_SILENT = threading.RLock


class CellHooks:
    def __init__(self, tracker: Tracker, lines: LineLog, report: Callable[..., None]) -> None:
        """`report(function, *args, may_stop=...)` runs a function under the session's guard."""
        self.tracker, self.lines, self.report = tracker, lines, report
        self.iteration: dict[int, AbstractContextManager[Any]] = {}

    def statement_began(self, line: int) -> None:
        __tracebackhide__ = True
        self.report(self.tracker.statement_began, line)

    def loop(self, line: int) -> _Loop:
        return _Loop(self, line)

    def loop_breaking(self, line: int) -> None:
        self.report(self.tracker.loop_breaking, line, may_stop=False)

    def optimizer_stepped(self, optimizer: object, key: Hashable, from_the_cell: bool) -> None:
        if line := self.tracker.optimizer_stepped(optimizer, key, from_the_cell):
            self.listen_to(line)

    def listen_to(self, line: int) -> None:
        """From the loop's next iteration on."""
        if not isinstance(self.iteration.get(line), _Iteration):
            self.iteration[line] = _Iteration(self, line)


class _Loop:
    def __init__(self, hooks: CellHooks, line: int) -> None:
        self._hooks, self._line = hooks, line

    def __enter__(self) -> None:
        self._hooks.listen_to(self._line)
        self._hooks.report(self._hooks.tracker.loop_entered, self._line, may_stop=False)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        left = self._hooks.tracker.loop_left
        self._hooks.report(left, self._line, failure is not None, may_stop=False)


class _Iteration(_Loop):
    def __enter__(self) -> None:
        pass

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        __tracebackhide__ = True
        if failure is None:
            self._hooks.lines.at(self._line)  # A `finally` may have run since the `continue`.
            self._hooks.report(self._ended)

    def _ended(self) -> None:
        if not self._hooks.tracker.iteration_ended(self._line):
            self._hooks.iteration[self._line] = _SILENT()
