"""The user's part of the real stack."""

from __future__ import annotations

import dis
import gc
import inspect
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType

from profmagic._capture.ledger.log import ENTERED
from profmagic._capture.ledger.user_code import UserCode
from profmagic._capture.source.probes import CELL_CODE

Places = list[tuple[CodeType, int]]
"""Code and line, outermost first."""

CAN_AWAIT = inspect.CO_COROUTINE | inspect.CO_ITERABLE_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Stack:
    def __init__(self, user_code: UserCode, outside: FrameType | None) -> None:
        """`outside` and its callers are around the cell or block, and no part of it."""
        self._user_code = user_code
        self._outside: set[tuple[int, int]] = set()
        self._outside = {
            (id(each), id(each.f_code))
            for each in self.frames(outside)
            if user_code.is_followed(each.f_code)
        }

    def frames(self, frame: FrameType | None) -> Iterator[FrameType]:
        """From `frame` outwards, those of libraries too."""
        while frame is not None and (id(frame), id(frame.f_code)) not in self._outside:
            yield frame
            frame = None if self._user_code.is_the_cell(frame.f_code) else frame.f_back

    def is_awaited(self, frame: FrameType | None) -> bool:
        """By the cell. While such a frame is suspended, the cell is waiting on its line."""
        while frame is not None and frame.f_code.co_flags & CAN_AWAIT:
            if self._user_code.is_the_cell(frame.f_code):
                return True
            frame = frame.f_back
        return False

    def places(self, frame: FrameType | None) -> Places:
        found: Places = []
        for each in self.frames(frame):
            if self._user_code.is_followed(each.f_code):
                found.append((each.f_code, _line_of(each)))
            elif self._user_code.is_the_cell(each.f_code):
                return [(CELL_CODE, _line_of(each)), *reversed(found)]
        # A cell that awaits is off the stack while other tasks run.
        return [*[(CELL_CODE, ENTERED)] * bool(self._user_code.cell_file), *reversed(found)]

    def places_of(self, thread: int) -> Places:
        was_collecting = gc.isenabled()
        gc.disable()  # Python 3.11 can deadlock if it collects garbage in here.
        try:
            return self.places(sys._current_frames().get(thread))
        finally:
            if was_collecting:
                gc.enable()


def _line_of(frame: FrameType) -> int:
    return frame.f_lineno or _line_jumped_to(frame.f_code, frame.f_lasti)


@lru_cache(256)
def _line_jumped_to(code: CodeType, offset: int) -> int:
    """A loop's jump back may have no line, and is just where Python lets others look in."""
    jump = next(each for each in dis.get_instructions(code) if each.offset >= offset)
    target = jump.argval if jump.opcode in dis.hasjrel + dis.hasjabs else offset
    return next((line for _, end, line in code.co_lines() if end > target and line), ENTERED)
