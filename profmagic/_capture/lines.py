"""Notes which of its statements the cell is on.

The notes take Python's clock, not the profiler's: a range per statement would cost ten times as
much, and one that spans a start or stop of the recording can crash the process.
"""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter_ns

from profmagic._trace.context import NO_LINE, UNKNOWN_LINE

# A loop of plain Python can run millions of statements, and must not crowd out what follows it.
_MOST_NOTES_IN_A_ROW = 50_000
_MOST_NOTES = 500_000

_IGNORE = bool  # The cheapest call there is.


class LineLog:
    def __init__(self, present_line: Callable[[], int]) -> None:
        self._present_line = present_line
        self._notes: list[tuple[int, int]] | None = None
        self._most = 0
        self.at: Callable[[int], object] = _IGNORE  # The cell calls this before each statement.

    def begin(self) -> None:
        self._notes = []
        self.resume(self._present_line())

    def take(self) -> list[tuple[int, int]]:
        notes, self._notes, self.at = self._notes, None, _IGNORE
        return notes or []

    def pause(self) -> int | None:
        """Our own work is no line's. Returns the line to resume with, if there is one."""
        if not self._notes:
            return None
        line = self._notes[-1][0]
        if len(self._notes) < _MOST_NOTES:
            self._notes.append((NO_LINE, perf_counter_ns()))
        return line

    def resume(self, line: int | None) -> None:
        if self._notes is None or line is None:
            return
        self._most = min(len(self._notes) + _MOST_NOTES_IN_A_ROW, _MOST_NOTES)
        if len(self._notes) < self._most:
            self.at = self._note
            self._note(self._present_line() if line == UNKNOWN_LINE else line)
        elif self._notes[-1][0] != UNKNOWN_LINE:
            self._note(UNKNOWN_LINE)

    def _note(self, line: int) -> None:
        notes = self._notes
        if notes is not None:
            if len(notes) >= self._most:
                line, self.at = UNKNOWN_LINE, _IGNORE
            notes.append((line, perf_counter_ns()))
