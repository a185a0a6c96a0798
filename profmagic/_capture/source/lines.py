"""Notes which of its statements the cell is on.

The notes take Python's clock, not the profiler's: a range per statement would cost ten times as
much, and one that spans a start or stop of the recording can crash the process.
"""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter_ns

from profmagic._trace.context import NO_LINE, UNKNOWN_LINE

# A loop of plain Python can run millions of statements, and must not crowd out what follows it.
_MOST_NOTES_IN_A_ROW = 20_000
_MOST_NOTES = 500_000

_LINE_BITS = 24
_LINE_MASK = 2**_LINE_BITS - 1
_IGNORE = bool  # The cheapest call there is.


class LineLog:
    def __init__(self, present_line: Callable[[], int]) -> None:
        self._present_line = present_line
        # A time and a line in one number: a tuple each would set off the garbage collector.
        self._notes: list[int] = []
        self._is_live, self._most = False, 0
        self.at: Callable[[int], object] = _IGNORE  # The cell calls this before each statement.

    def begin(self) -> None:
        self._is_live, self._notes = True, []
        self.resume(self._present_line())

    @property
    def share_used(self) -> float:
        return len(self._notes) / _MOST_NOTES

    def take(self) -> list[tuple[int, int]]:
        self._is_live, self.at = False, _IGNORE
        return [(_line_in(note), note >> _LINE_BITS) for note in self._notes]

    def pause(self) -> int | None:
        """Keeps our own work out of the lines. Returns the line to resume with, if there is one."""
        if not (self._is_live and self._notes) or len(self._notes) > _MOST_NOTES:
            return None
        line, self._most = _line_in(self._notes[-1]), _MOST_NOTES
        self._note(NO_LINE)
        return line

    def resume(self, line: int | None) -> None:
        if self._is_live and line is not None and len(self._notes) <= _MOST_NOTES:
            self._most = min(len(self._notes) + _MOST_NOTES_IN_A_ROW, _MOST_NOTES)
            self.at = self._note
            self._note(self._present_line() if line == UNKNOWN_LINE else line)

    def _note(self, line: int) -> None:
        if len(self._notes) >= self._most:
            line, self.at = UNKNOWN_LINE, _IGNORE
        self._notes.append(perf_counter_ns() << _LINE_BITS | line & _LINE_MASK)


def _line_in(note: int) -> int:
    line = note & _LINE_MASK
    return UNKNOWN_LINE if line == _LINE_MASK else line
