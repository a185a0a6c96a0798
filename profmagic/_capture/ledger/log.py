"""The raw entries that the program writes as it runs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Container
from time import perf_counter_ns, thread_time_ns
from types import CodeType
from typing import Any

from profmagic._capture.process.uninterrupted import CLOCK, CPU_CLOCK, THREAD, uninterrupted

ENTERED, LEFT = -1, -2
"""These stand in place of a line, where a function starts or ends."""

# Reading the CPU's clock is slow, so it is done only after a line that took this long.
_LONG_NS = 400_000
_MOST_OVERDUE = 1000


class Log:
    """An entry is three items: a time, and either code and its line, or an action and its argument.

    Tuples would set off the garbage collector.
    """

    __slots__ = (
        *("_last_ns", "_of_clean_up", "_on_cpu_time", "attend", "entries", "on_another_thread"),
        *("room", "thread"),
    )

    def __init__(
        self,
        attend: Callable[[CodeType, int], object],
        on_cpu_time: Callable[[int], None],
        lines_of_clean_up: Container[int],
    ) -> None:
        """Once there is no `room`, `attend` is called in place of writing a line's entry."""
        self.attend, self._on_cpu_time, self._of_clean_up = attend, on_cpu_time, lines_of_clean_up
        self.on_another_thread: Callable[[CodeType], None] = lambda _: None
        self.entries: list[Any] = []
        self.room, self._last_ns, self.thread = 0, 0, threading.get_ident()

    @uninterrupted
    def note(self, code: CodeType, line: int) -> object:
        __tracebackhide__ = True
        for thread in THREAD:  # noqa: B007
            break
        if thread != self.thread:
            return self.on_another_thread(code)
        self.room -= 1
        if self.room < 0 and (line not in self._of_clean_up or self.room < -_MOST_OVERDUE):
            return self.attend(code, line)
        for now_ns in CLOCK:  # noqa: B007
            break
        if now_ns - self._last_ns > _LONG_NS:
            for cpu_ns in CPU_CLOCK:
                self.entries += now_ns, self._on_cpu_time, cpu_ns
                break
        self._last_ns = now_ns
        self.entries += now_ns, code, line
        return None

    def add(self, action: Callable[[Any], object], argument: Any) -> None:
        """The action is taken when the log is read, with all figures as of now."""
        now_ns = perf_counter_ns()
        if now_ns - self._last_ns > _LONG_NS:
            self.entries += now_ns, self._on_cpu_time, thread_time_ns()
        self._last_ns = now_ns
        self.entries += now_ns, action, argument

    def take(self) -> list[Any]:
        taken, self.entries = self.entries, []
        return taken
