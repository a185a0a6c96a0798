"""The object that a rewritten cell reports to, by the name `instrument.HOOKS_NAME`.

A block that can be left by a jump reports through `with`. `try`/`finally` would do, but it moves
the frame's line number, and IPython then points at the wrong line in a traceback.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import repeat
from operator import length_hint

from profmagic._capture.source.cell import Cell
from profmagic._capture.source.probes import Probe
from profmagic._capture.steps import events

_NEVER, _AT_ONCE = repeat(None), repeat(None, 0)


class CellHooks:
    def __init__(
        self,
        cell: Cell,
        muted: set[int],
        strides: Mapping[int, int],
        report: Callable[..., None],
        repeats: Callable[[int], bool],
    ) -> None:
        """`report` takes events. The loops on the `muted` lines report none, and those with a
        stride only after that many turns. `repeats` is a quick way to report a plain turn."""
        self._repeats = repeats
        self._cell, self.muted, self.strides, self.report = cell, muted, strides, report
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
        if not self._is_breaking and self._repeats(line):
            return
        loop, by_break, self._is_breaking = self.loop[line], self._is_breaking, False
        if line not in self.muted:
            self.report(events.LoopTurned(line, by_break, loop.take_turns() + 1))
        loop.arm()

    def end_iteration(self, probe: Probe) -> None:
        __tracebackhide__ = True
        if self._is_breaking or None not in probe.countdown:
            self.turned(probe.line)

    def unreported_entries(self) -> list[events.Event]:
        """A call inside a muted loop can make that loop matter again."""
        lines, self.reported = self.running[self.reported :], len(self.running)
        return [events.LoopEntered(line, self._cell.calls_step_in(line)) for line in lines]

    def arm_loops(self) -> None:
        """Call when the muted lines or the strides may have changed."""
        for line in self.running:
            self.loop[line].arm()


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
    _granted = 0  # The turns that may pass unreported, with those that have.

    def arm(self) -> None:
        """A stride that is under way goes on, unless it is no longer wanted."""
        probe, stride = self._probe, self._hooks.strides.get(self._line, 1)
        if self._line in self._hooks.muted:
            probe.countdown, self._granted = _NEVER, 0
        elif stride == 1:
            self._granted -= length_hint(probe.countdown) if self._granted else 0
            probe.countdown = _AT_ONCE
        elif not self._granted:
            probe.countdown, self._granted = repeat(None, stride - 1), stride - 1

    def take_turns(self) -> int:
        """Those that have passed unreported."""
        granted, self._granted = self._granted, 0
        return granted and granted - length_hint(self._probe.countdown)

    def __enter__(self) -> None:
        hooks = self._hooks
        hooks.running.append(self._line)
        if self._line not in hooks.muted:
            hooks.report(*hooks.unreported_entries())
            self.arm()

    def __exit__(self, failure: object, _: object, __: object) -> None:
        hooks, line = self._hooks, self._line
        del hooks.running[hooks.running.index(line) :]
        if hooks.reported > len(hooks.running):
            hooks.reported = len(hooks.running)
            turned = [events.LoopTurned(line, False, turns)] if (turns := self.take_turns()) else []
            # An exception that leaves the outermost loop should not have to wait for us.
            if hooks.running or failure is None:
                hooks.report(*turned, events.LoopLeft(line))
            elif turned:
                hooks.report(*turned)
