"""Ends the program after the last recorded step, for `--stop`."""

from __future__ import annotations

import dis
import sys
from types import FrameType
from typing import Any

from profmagic._capture.process.frames import callers, is_the_programs

_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)


class Stopped(BaseException):
    """Not an Exception, so that `except Exception` lets it pass."""


class _StoppedProcess(Stopped, SystemExit):
    """Ends a process without a traceback, and as a success."""


_ends_the_process = False


def end_the_process_at_a_stop() -> None:
    """For a recording that has no `with` block around the program to catch it."""
    global _ends_the_process
    _ends_the_process = True


def stopped() -> Stopped:
    return _StoppedProcess(0) if _ends_the_process else Stopped()


class StopAfterIteration:
    """Raises Stopped when a loop around the present call begins another iteration.

    Stopping inside the optimizer's hook would skip the rest of the iteration, and leave stale
    gradients, or a gradient scaler that refuses to go on. An inner `for` may be one over optimizers
    or micro-batches, so it is first allowed to find out whether it has another item.
    """

    def __init__(self, frame: FrameType) -> None:
        if sys.gettrace() is not None:  # A debugger or coverage tool has the only slot.
            raise stopped()
        self._position = {each: each.f_lasti for each in callers(frame) if is_the_programs(each)}
        loops = [(each, start) for each in reversed(self._position) for start in _loop_starts(each)]
        self._inner_fetches = {
            (each, at) for each, start in loops[1:] for at in _fetch(each, start)
        }
        for each in self._position:
            each.f_trace, each.f_trace_opcodes = self._on_instruction, True
        sys.settrace(_ignore_new_frames)

    def _on_instruction(self, frame: FrameType, event: str, _: object) -> Any:
        __tracebackhide__ = True
        went_back = event in ("line", "opcode") and frame.f_lasti < self._position.get(frame, -1)
        if went_back and (frame, frame.f_lasti) not in self._inner_fetches:
            self.cancel()
            raise stopped()
        return self._on_instruction

    def cancel(self) -> None:
        if sys.gettrace() is _ignore_new_frames:
            sys.settrace(None)
        for frame in self._position:
            frame.f_trace, frame.f_trace_opcodes = None, False
        self._position.clear()
        self._inner_fetches.clear()


def _loop_starts(frame: FrameType) -> list[int]:
    """The offsets that the loops around the frame's position jump back to, outermost first."""
    jumps = (each for each in dis.get_instructions(frame.f_code) if each.opcode in _JUMPS)
    return sorted({each.argval for each in jumps if each.argval <= frame.f_lasti <= each.offset})


def _fetch(frame: FrameType, start: int) -> range:
    """The offsets of the instruction that takes a `for` loop's next item. Empty for a `while`."""
    rest = (each for each in dis.get_instructions(frame.f_code) if each.offset >= start)
    first = next(each for each in rest if each.opname != "EXTENDED_ARG")
    return range(start, first.offset + 1 if first.opname == "FOR_ITER" else start)


def _ignore_new_frames(*_: object) -> None:
    return None
