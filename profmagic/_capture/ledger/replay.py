"""Reads the log: keeps a copy of the user's part of the stack, and moves the book along it."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from types import CodeType
from typing import Any, NamedTuple

from profmagic._capture.ledger.book import Book
from profmagic._capture.ledger.hot_loops import Gap, HotLoops
from profmagic._capture.ledger.log import ENTERED, LEFT
from profmagic._capture.ledger.stack import Places
from profmagic._capture.ledger.tree import Call, Site, Tree
from profmagic._capture.ledger.user_code import UserCode
from profmagic._capture.source.probes import CELL_CODE

_MOST_COST_NS = 2000
_ALL_LINES = range(sys.maxsize)


class Sighting(NamedTuple):
    """The user's part of the real stack."""

    places: Places
    is_late: bool = False  # Lines may have run since the last entry.
    unsure_ns: int = 0  # Of the time that follows, this much may have gone to the lines before.


class _Frame:
    __slots__ = ("call", "code", "line", "site")

    def __init__(self, code: CodeType | None, call: Call, site: Site) -> None:
        """`site` is the caller's, until the first line."""
        self.code, self.call, self.site, self.line = code, call, site, 0


class Replay:
    def __init__(self, user_code: UserCode, tree: Tree, book: Book, hot: HotLoops) -> None:
        self._user_code, self._tree, self._book, self._hot = user_code, tree, book, hot
        self._stack = [_Frame(None, tree.outside, tree.nowhere)]
        self.gap: Gap | None = None
        self.abandoned: list[CodeType] = []  # Any thread may add code that is no longer followed.
        # What writing an entry costs. The quickest line so far did next to nothing else.
        self._cost_ns = _MOST_COST_NS

    def read(self, entries: Iterable[tuple[int, Any, Any]]) -> None:
        book, stack, trail = self._book, self._stack, self._hot.trail
        while self.abandoned:
            self._tree.uncounted.add(self._user_code.routine(self.abandoned.pop()))
        last_line_ns = 0
        for time_ns, what, line in entries:
            before = book.site
            if type(what) is not CodeType:
                stay_ns = book.advance(time_ns, self._cost_ns // 2)
                if stay_ns and self.gap is None:
                    trail.append((before, stay_ns, None, 0, before))
                what(line)
                continue
            if time_ns - last_line_ns < self._cost_ns:
                self._cost_ns = time_ns - last_line_ns
            last_line_ns, stay_ns = time_ns, book.advance(time_ns, self._cost_ns)
            if self.gap is not None:
                if (id(what), line) in self.gap.silenced:
                    continue
                stay_ns = 0
                self.end_gap()
            if line >= 0:
                self._begin(stack[-1] if stack[-1].code is what else self._frame_of(what), line)
            elif line == ENTERED:
                self._enter(what)
            elif line == LEFT:
                self._leave(what)
            book.move_to(stack[-1].site)
            trail.append((before, stay_ns, what, line, book.site))

    def return_to(self, place: tuple[CodeType, int]) -> None:
        """A generator goes on with a statement that it began earlier."""
        code, line = place
        if self.gap is None and self._is_inside(code, line):
            frame = self._frame_of(code)
            frame.site, frame.line = self._site(frame, line), line
            self._book.move_to(frame.site)

    def approach(self, line: int) -> None:
        """The cell is about to begin that line."""
        if self.gap is None:
            self._book.move_to(self._site(self._frame_of(CELL_CODE), line))

    def leave_functions(self, _: None) -> None:
        """They can no longer be followed."""
        self.resume(Sighting([(CELL_CODE, ENTERED)] * bool(self._user_code.cell_file), True))

    def note_unseen_calls(self, _: None) -> None:
        """Of the function that was just entered."""
        self._stack[-1].call.missed.add(_ALL_LINES)

    def begin_gap(self, gap: Gap, is_deaf: bool) -> None:
        self.gap = gap
        if is_deaf:
            self._tree.unheard |= gap.uncounted
        for site in gap.uncounted if len(gap.shares) > 1 else ():  # One line alone is exact.
            site.is_counted = False
            if site.only_fetches:
                self._tree.deny_fetch(site)
        self._book.set_shares(gap.shares)

    def end_gap(self) -> None:
        if (gap := self.gap) is not None:
            self.gap = None
            self._hot.note_end_of(gap, self._book.program_ns)
            self._book.set_shares(None)

    def resume(self, sighting: Sighting) -> None:
        """Takes up the stack as it was seen, after a time in which it was not followed."""
        gap, stack = self.gap, self._stack
        self.end_gap()
        before, stack[1:] = stack[1:], []
        for code, line in sighting.places:
            frame, is_inside = self._enter(code), self._is_inside(code, line)
            if before and before[0].call is frame.call:
                frame = stack[-1] = before.pop(0)
                frame.code = code
                if sighting.is_late and is_inside:
                    self._note_missed(frame, gap, self._site(frame, line).line)
            else:
                self._note_left(before, gap, sighting)
            if is_inside and self._site(frame, line) is not frame.site:
                self._begin(frame, line)
        self._note_left(before, gap, sighting)
        self._book.move_to(stack[-1].site)
        stack[-1].site.estimated_ns += sighting.unsure_ns

    def site_seen(self, places: Places) -> Site | None:
        """None if the program has never been there. Any thread may ask."""
        site = self._tree.nowhere
        for code, line in places:
            call = (
                site.callees.get(self._user_code.routine(code))
                if self._user_code.knows(code)
                else None
            )
            if call is None or (self._is_inside(code, line) and line not in call.by_line):
                return None
            site = call.by_line.get(line, site)
        return site

    def _is_inside(self, code: CodeType, line: int) -> bool:
        """A function that is only starting stands on the line of its `def`."""
        if line == code.co_firstlineno and code is not CELL_CODE:
            return line in self._user_code.routine(code).statements
        return line >= 0

    def _note_left(self, frames: list[_Frame], gap: Gap | None, sighting: Sighting) -> None:
        for each in frames if sighting.is_late else ():
            self._note_missed(each, gap, sys.maxsize)
        frames.clear()

    def _note_missed(self, frame: _Frame, gap: Gap | None, reached: int) -> None:
        call = frame.call
        if not call.is_the_cell and frame.site.call is call:
            hot = [each.line for each in gap.uncounted if each.call is call] if gap else []
            first = min(hot, default=frame.site.line)
            if reached >= first:
                call.missed.add(range(first + 1, reached))
            else:  # A loop has turned.
                call.missed |= {range(first + 1, sys.maxsize), range(reached)}

    def _begin(self, frame: _Frame, line: int) -> None:
        last, site = frame.site, frame.call.by_line.get(line) or self._site(frame, line)
        is_from_inside = frame.line and site.line <= last.line <= site.last_line
        if not is_from_inside:
            site.entries += 1
        # A statement of several lines returns to its first, and a `with` does so at its end.
        if not is_from_inside or (site.is_loop and last is not site):
            site.calls += 1
        frame.site, frame.line = site, line

    def _site(self, frame: _Frame, line: int) -> Site:
        return frame.call.by_line.get(line) or self._tree.site(frame.call, line, self._book.now_ns)

    def _enter(self, code: CodeType) -> _Frame:
        caller, routine = self._stack[-1].site, self._user_code.routine(code)
        frame = _Frame(
            code, caller.callees.get(routine) or self._tree.call(caller, routine), caller
        )
        self._stack.append(frame)
        return frame

    def _leave(self, code: CodeType) -> None:
        stack = self._stack
        for depth in range(len(stack) - 1, 0, -1):
            if stack[depth].code is code:
                del stack[depth:]
                break

    def _frame_of(self, code: CodeType) -> _Frame:
        """An exception, or a gap, can cost the entry for a function's start or end."""
        stack = self._stack
        for depth in range(len(stack) - 1, 0, -1):
            if stack[depth].code is code:
                del stack[depth + 1 :]
                return stack[depth]
        if code is CELL_CODE:
            del stack[1:]
        return self._enter(code)
