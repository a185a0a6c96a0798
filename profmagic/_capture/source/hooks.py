"""The object that a rewritten cell reports to, by the name `instrument.HOOKS_NAME`.

A block that can be left by a jump reports through `with`. `try`/`finally` would do, but it moves
the frame's line number, and IPython then points at the wrong line in a traceback.
"""

from __future__ import annotations

from collections.abc import Callable

from profmagic._capture.source.cell import Cell
from profmagic._capture.source.probes import Probe
from profmagic._capture.steps import events


class CellHooks:
    def __init__(
        self,
        cell: Cell,
        muted: set[int],
        quick: set[int],
        report: Callable[..., None],
        repeats: Callable[[int], bool],
    ) -> None:
        """`report` takes events. The loops on the `muted` lines report none, and the `quick` ones
        only when they are woken. `repeats` is a cheaper way to report a single plain turn."""
        self._cell, self.muted, self.quick = cell, muted, quick
        self.report, self._repeats = report, repeats
        probes = {line: cell.probes.get(line) or Probe(line) for line in cell.block_lines}
        self.loop = {line: _Loop(self, probes[line]) for line in cell.loops}
        self.iteration = {line: _Iteration(self, probes[line]) for line in cell.loops}
        self.block = {line: _Block(self, probe) for line, probe in probes.items()}
        self.running: list[int] = []  # The lines of the loops under way, outermost first.
        self.reported = 0  # How many of those have reported their entry.
        self._is_breaking = False

    def line_began(self, line: int) -> None:
        __tracebackhide__ = True
        self.running, self.reported = [], 0
        self.report(events.LineBegan(line))

    def breaking(self, line: int) -> None:
        self._is_breaking = line not in self.muted

    def broke(self, line: int) -> None:
        __tracebackhide__ = True
        if line not in self.muted:
            self._is_breaking = True
            self.turned(line)

    def turned(self, line: int) -> None:
        __tracebackhide__ = True
        loop, by_break, self._is_breaking = self.loop[line], self._is_breaking, False
        turns = loop.take_turns()
        if by_break or turns > 1 or not self._repeats(line):
            if line not in self.muted:
                self.report(events.LoopTurned(line, by_break, turns))
            loop.arm()

    def end_iteration(self, probe: Probe) -> None:
        __tracebackhide__ = True
        if self._is_breaking or probe.is_heard:
            self.turned(probe.line)

    def unreported_entries(self) -> list[events.Event]:
        """A call inside a muted loop can make that loop matter again."""
        lines, self.reported = self.running[self.reported :], len(self.running)
        return [events.LoopEntered(line, self._cell.calls_step_in(line)) for line in lines]

    def arm_loops(self) -> None:
        """Call when the muted lines or the quick ones may have changed."""
        for line in self.running:
            self.loop[line].arm()

    def wake_quick_loops(self) -> None:
        """Any thread may call this."""
        for line in list(self.quick):
            self.loop[line].wake()


class _Block:
    """Whatever follows the block's end, such as an `__exit__` or a fetch, belongs to its line."""

    def __init__(self, hooks: CellHooks, probe: Probe) -> None:
        self._hooks, self._probe, self._line = hooks, probe, probe.line

    def __enter__(self) -> None:
        pass

    def __exit__(self, failure: object, _: object, __: object) -> None:
        self._probe.hit  # noqa: B018


class _Iteration(_Block):
    def __exit__(self, failure: object, _: object, __: object) -> None:
        __tracebackhide__ = True
        if failure is None:
            self._hooks.end_iteration(self._probe)
            self._probe.hit  # noqa: B018


class _Loop(_Block):
    _taken: int | None = None  # How many turns had begun at its last report. None while muted.

    def arm(self) -> None:
        is_muted = self._line in self._hooks.muted
        self._probe.is_heard = not (is_muted or self._line in self._hooks.quick)
        if is_muted:
            self._taken = None

    def wake(self) -> None:
        self._probe.is_heard = True

    def take_turns(self) -> int:
        """Those that have begun since it last reported."""
        taken, self._taken = self._taken, self._probe.turns
        return 1 if taken is None else self._taken - taken

    def __enter__(self) -> None:
        hooks = self._hooks
        hooks.running.append(self._line)
        if self._line not in hooks.muted:
            hooks.report(*hooks.unreported_entries())
            self._taken = self._probe.turns
            self.arm()

    def __exit__(self, failure: object, _: object, __: object) -> None:
        hooks, line = self._hooks, self._line
        del hooks.running[hooks.running.index(line) :]
        if hooks.reported > len(hooks.running):
            hooks.reported = len(hooks.running)
            # A turn that an exception cut short is no step.
            turns = 0 if self._taken is None else self.take_turns() - (failure is not None)
            turned = [events.LoopTurned(line, False, turns)] if turns > 0 else []
            # An exception that leaves the outermost loop should not have to wait for us.
            if hooks.running or failure is None:
                hooks.report(*turned, events.LoopLeft(line))
            elif turned:
                hooks.report(*turned)
