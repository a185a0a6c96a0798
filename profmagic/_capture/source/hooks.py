"""The object that a rewritten cell reports to, by the name `instrument.HOOKS_NAME`.

A block that can be left by a jump reports through `with`. `try`/`finally` would do, but it moves
the frame's line number, and IPython then points at the wrong line in a traceback.
"""

from __future__ import annotations

from collections.abc import Callable

from profmagic._capture.source.cell import Cell
from profmagic._capture.source.lines import LineLog
from profmagic._capture.steps import events


class CellHooks:
    def __init__(
        self, cell: Cell, lines: LineLog, muted: set[int], report: Callable[..., None]
    ) -> None:
        """`report` takes events. The loops on the `muted` lines report none, and so run fast."""
        self._cell, self.lines, self.muted, self.report = cell, lines, muted, report
        self.loop = {line: _Loop(self, line) for line in cell.loops}
        self.iteration = {line: _Iteration(self, line) for line in cell.loops}
        self.block = {line: _Block(self, line) for line in cell.block_lines}
        self.running: list[int] = []  # The lines of the loops under way, outermost first.
        self.reported = 0  # How many of those have reported their entry.
        self._is_breaking = False

    def line_began(self, line: int) -> None:
        __tracebackhide__ = True
        self.running, self.reported = [], 0
        self.report(events.LineBegan(line))

    def breaking(self, line: int) -> None:
        self._is_breaking = line not in self.muted

    def turned(self, line: int) -> None:
        __tracebackhide__ = True
        self.lines.at(line)
        by_break, self._is_breaking = self._is_breaking, False
        self.report(events.LoopTurned(line, by_break))

    def unreported_entries(self) -> list[events.Event]:
        """A call inside a muted loop can make that loop matter again."""
        lines, self.reported = self.running[self.reported :], len(self.running)
        return [events.LoopEntered(line, self._cell.calls_step_in(line)) for line in lines]


class _Block:
    """Whatever follows the block's end, such as an `__exit__` or a fetch, belongs to its line."""

    def __init__(self, hooks: CellHooks, line: int) -> None:
        self._hooks, self._line = hooks, line

    def __enter__(self) -> None:
        pass

    def __exit__(self, failure: object, _: object, __: object) -> None:
        self._hooks.lines.at(self._line)


class _Iteration(_Block):
    def __exit__(self, failure: object, _: object, __: object) -> None:
        __tracebackhide__ = True
        if failure is None and self._line not in self._hooks.muted:
            self._hooks.turned(self._line)
        elif failure is None:
            self._hooks.lines.at(self._line)


class _Loop(_Block):
    def __enter__(self) -> None:
        self._hooks.running.append(self._line)
        if self._line not in self._hooks.muted:
            self._hooks.report(*self._hooks.unreported_entries())

    def __exit__(self, failure: object, _: object, __: object) -> None:
        hooks = self._hooks
        del hooks.running[hooks.running.index(self._line) :]
        if hooks.reported > len(hooks.running):
            hooks.reported = len(hooks.running)
            # An exception that leaves the outermost loop should not have to wait for us.
            if hooks.running or failure is None:
                hooks.report(events.LoopLeft(self._line))
