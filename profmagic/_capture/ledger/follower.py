"""Follows the user's lines through the whole cell."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from operator import itemgetter
from time import perf_counter_ns
from types import CodeType, FrameType
from typing import Any

from profmagic._capture.ledger.book import Book
from profmagic._capture.ledger.hot_loops import Gap, HotLoops
from profmagic._capture.ledger.listening import Listening
from profmagic._capture.ledger.log import ENTERED, LEFT, Log
from profmagic._capture.ledger.monitoring import MONITORING, Monitoring
from profmagic._capture.ledger.notes import WindowNotes
from profmagic._capture.ledger.replay import Replay, Sighting
from profmagic._capture.ledger.stack import Places, Stack
from profmagic._capture.ledger.tracing import Tracing
from profmagic._capture.ledger.tree import Tree
from profmagic._capture.ledger.user_code import UserCode
from profmagic._capture.process.bell import Bell
from profmagic._capture.process.watchdog import Watchdog
from profmagic._capture.source.activities import Activities
from profmagic._capture.source.cell import Cell
from profmagic._capture.source.probes import CELL_CODE, report_hit
from profmagic._faults import Faults
from profmagic._trace.ledger import Activity

_BATCH, _BATCH_AFTER_A_GAP = 100, 32  # Entries.
# A hot loop is then followed again for a while, since its lines' shares may change.
_LONGEST_GAP_NS = 100_000_000
_SHORTEST_PERIOD_S = 0.0002


class Follower:
    _watchdog: Watchdog
    _faults: Faults

    def __init__(
        self,
        cell: Cell | None,
        frame: FrameType,
        activities: Activities,
        guarded: Callable[..., Any],
    ) -> None:
        """`frame` holds the `with` block. `guarded` runs some work between `pause` and `resume`."""
        user_code = UserCode(cell, None if cell else frame.f_code)
        self._activities, self._guarded = activities, guarded
        self._probes = cell.probes if cell else {}
        self._stack = Stack(user_code, frame if cell else frame.f_back)
        self.tree, self._hot = Tree(), HotLoops()
        self.book = Book(self.tree, perf_counter_ns())
        self._replay = Replay(user_code, self.tree, self.book, self._hot)
        self.log = Log(self._attend, self.book.note_cpu_time, user_code.lines_of_clean_up)
        kind = Monitoring if MONITORING else Tracing
        listening = kind(user_code, self._stack, self.log, self._replay)
        self._listening = listening if listening.has_its_slot else Listening()
        self._bell = Bell(self._period_s, self._ring)
        self._overdue: Gap | None = None
        self._callbacks = [report_hit, Log.note, Log.add, *user_code.callbacks()]
        self._gap: Gap | None = None
        self._gap_began_ns = self._batch = 0
        self._is_open = False
        self._begin_pause: Callable[[bool], None] = self.book.set_paused

    @property
    def follows_functions(self) -> bool:
        return self._listening.has_its_slot

    def start(self, watchdog: Watchdog, faults: Faults) -> None:
        """Call while paused, as all that follows unless it says otherwise."""
        self._is_open, self._watchdog, self._faults = True, watchdog, faults
        self._activities.on_switch, self._activities.on_full = self._on_switch, self._on_full
        self._sound_probes()
        self._listening.start()
        if not self._probes and self.follows_functions:
            self._note_position(is_late=False)
        self._bell.start()

    def close(self) -> None:
        """At any time. What has been logged can still be read."""
        self._is_open = False
        self._bell.stop()
        self._listening.close()
        for probe in self._probes.values():
            probe.silence()

    def hide_from(
        self, never_compile: Callable[[Any], object], opaque: Callable[[Any], Any]
    ) -> None:
        """A compiler would take our callbacks for parts of the program."""
        for each in (*self._callbacks, *self._listening.callbacks()):
            never_compile(each)
        self.log.attend = opaque(self._attend)
        self._activities.on_switch = opaque(self._on_switch)
        self._activities.on_full = opaque(self._on_full)

    def give_up_slot(self) -> None:
        if self._listening.is_deaf_in_gaps:
            self._listening.give_up_slot()
            self._listening = Listening()
            self._listening.has_its_slot = True
            self.log.add(self._replay.leave_functions, None)

    def pause(self) -> None:
        """Keeps our own work out of the program's time."""
        self.log.add(self._begin_pause, True)
        had_its_slot = self._listening.has_its_slot
        self._listening.pause()
        if had_its_slot and not self._listening.has_its_slot:
            self._listening = Listening()
            self.log.add(self._replay.leave_functions, None)

    def resume(self) -> None:
        self.log.add(self.book.set_paused, False)
        self._listening.resume()

    def approach(self, line: int) -> None:
        """The cell is about to begin that line."""
        self.log.add(self._replay.approach, line)

    def catch_up(self) -> None:
        """Brings the book up to now."""
        entries, book = iter(self.log.take()), self.book
        merged = [
            *zip(entries, entries, entries, strict=True),
            *_taken(self._activities.switches, book.set_activity),
            *_taken(self._activities.own_spans, book.skip_to),
        ]
        self._replay.read(sorted(merged, key=itemgetter(0)))

    def begin_notes(self) -> None:
        self.catch_up()
        self.book.notes = WindowNotes()
        self.book.note_position()

    def take_notes(self) -> WindowNotes:
        self.catch_up()
        notes, self.book.notes = self.book.notes, None
        return notes or WindowNotes()

    def note_event(self) -> None:
        """The program has called a model, a loader or the like."""
        if self._gap is None:
            self._listening.note_event()
        elif self._listening.is_deaf_in_gaps and not self._is_in(self._gap, self._places()):
            self._end_gap(Sighting(self._places(), True))

    # When the log has no room.

    def _attend(self, code: CodeType, line: int) -> object:
        __tracebackhide__ = True
        gap = self._gap
        if gap is not None and gap is not self._overdue and (id(code), line) in gap.silenced:
            return self._listening.silence_again()
        if gap is None or (id(code), line) in gap.silenced:  # This is not the end of a hot loop.
            self._begin_pause = self.book.set_paused_to_follow
        try:
            self._guarded(self._read_log, code, line)
        finally:
            self._begin_pause = self.book.set_paused
        return None

    def _read_log(self, code: CodeType, line: int) -> None:
        had_gap = self._gap is not None
        if had_gap:
            places = self._places()
            # The entry itself says the rest.
            if code is CELL_CODE:
                places = [(CELL_CODE, ENTERED)]
            elif line != LEFT:
                places[-1:] = [] if line == ENTERED else [(code, ENTERED)]
            self._end_gap(Sighting(places, self._listening.is_deaf_in_gaps))
        self.log.entries += perf_counter_ns(), code, line
        self.catch_up()
        count, book = self._batch - (0 if had_gap else self.log.room), self.book
        is_over = self._hot.is_over_budget(count, book.program_ns)
        self._gap = self._hot.gap(book.program_ns, book.notes is not None) if is_over else None
        self.log.room = self._batch = (
            _BATCH_AFTER_A_GAP if had_gap else max(self._hot.credit // 2, _BATCH)
        )
        if self._gap is not None:
            self._begin_gap(self._gap)

    def _begin_gap(self, gap: Gap) -> None:
        self.log.room = self._batch = 0
        self._gap_began_ns = perf_counter_ns()
        self._replay.begin_gap(gap, self._listening.is_deaf_in_gaps)
        for line, probe in self._probes.items():
            if (id(CELL_CODE), line) in gap.silenced:
                probe.silence()
        self._listening.silence(gap)
        if self._listening.is_deaf_in_gaps and gap.is_in_a_function:
            self._bell.ring_soon()

    def _end_gap(self, sighting: Sighting, time_ns: int | None = None) -> None:
        """Also serves to take up the stack anew where there was no gap."""
        gap, self._gap = self._gap, None
        self.log.entries += time_ns or perf_counter_ns(), self._replay.resume, sighting
        self.log.room = self._batch = _BATCH_AFTER_A_GAP
        if self._is_open:
            self._sound_probes()
            self._listening.listen(gap)

    def _sound_probes(self) -> None:
        for probe in self._probes.values():
            probe.sound(self.log.note)

    def _note_position(self, is_late: bool) -> None:
        self.log.add(self._replay.resume, Sighting(self._places(), is_late))

    def _places(self) -> Places:
        places = self._stack.places(sys._getframe())
        is_heard = type(self._listening) is not Listening
        return places if is_heard else [each for each in places if each[0] is CELL_CODE]

    # When the bell rings.

    def _period_s(self) -> float:
        period_s = self._listening.check_every_s
        gap = self._gap
        # The cell's own lines are heard in any case.
        if gap and self._listening.is_deaf_in_gaps and gap.is_in_a_function:
            age_s = (perf_counter_ns() - self._gap_began_ns) / 1e9
            return min(max(age_s / 50, _SHORTEST_PERIOD_S), period_s)
        return period_s

    def _ring(self, due_ns: int) -> None:
        """Runs on the bell's thread. If that had to wait until Python made the program let go of
        the GIL, then whatever it finds began at any time in that wait."""
        gap, now_ns, turn_ns = self._gap, perf_counter_ns(), int(sys.getswitchinterval() * 1e9)
        since_ns = now_ns if now_ns - due_ns < turn_ns else due_ns + turn_ns // 2
        is_overdue = now_ns - self._gap_began_ns > _LONGEST_GAP_NS
        with self._faults:
            if not self._listening.is_deaf_in_gaps:
                if gap and is_overdue:
                    self._overdue = gap
                    self._sound_probes()
                    self._listening.listen(gap)
            elif not self._watchdog.can_be_sent:
                pass
            elif gap is None:
                self._watchdog.send_on(partial(self._guarded, self._check, since_ns))
            elif not self._is_in(gap, places := self._stack.places_of(self.log.thread)):
                leave = partial(
                    self._leave, gap, places, since_ns, min(now_ns, due_ns + 2 * turn_ns)
                )
                self._watchdog.send_on(partial(self._guarded, leave))
            elif is_overdue:
                leave = partial(self._leave, gap, places, now_ns, now_ns)
                self._watchdog.send_on(partial(self._guarded, leave))

    def _check(self, since_ns: int) -> None:
        if self._gap is None and self._listening.check():
            self._end_gap(Sighting(self._places(), True), since_ns)

    def _leave(self, gap: Gap, places: Places, since_ns: int, seen_ns: int) -> None:
        """The program was seen at `places`, and may have moved on."""
        if gap is not self._gap:
            return
        if not self._is_in(gap, places):
            since_ns = max(since_ns, self._gap_began_ns)
            self._end_gap(Sighting(places, True, max(seen_ns - since_ns, 0)), since_ns)
            self._note_position(is_late=True)
        else:
            places = self._places()
            self._end_gap(Sighting(places, not self._is_in(gap, places)))

    def _is_in(self, gap: Gap, places: Places) -> bool:
        site = self._replay.site_seen(places)
        return any(site is each for each, _ in gap.shares)

    def _on_switch(self, before: Activity, after: Activity) -> None:
        """What a trainer does between its steps may call the user's code, where steps did not."""
        __tracebackhide__ = True
        if Activity.COMPILING in (before, after) or self._listening.is_passing_over_a_library():
            self._guarded(self._rest, after is Activity.COMPILING)

    def _on_full(self) -> None:
        __tracebackhide__ = True
        self._guarded(self.catch_up)

    def _rest(self, rests: bool) -> None:
        self._listening.rest(rests)
        if self._gap is None:
            self._listening.listen(None)


def _taken(pairs: list[Any], action: Callable[[Any], None]) -> Iterator[tuple[int, Any, Any]]:
    """Empties a list of times and arguments, into entries of the log."""
    taken, pairs[:] = pairs[:], ()
    return zip(taken[::2], repeat(action), taken[1::2])
