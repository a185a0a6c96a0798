"""Decides when the profiler runs: while a candidate that could still be shown needs it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from time import perf_counter_ns

from profmagic._capture.ledger.readings import Reading
from profmagic._capture.options import Options
from profmagic._capture.process.signals import alarm_stopped
from profmagic._capture.source.program import Program
from profmagic._capture.steps import events
from profmagic._capture.steps.candidates import Boundary, Candidate, Certainty, Step
from profmagic._capture.steps.finder import StepFinder
from profmagic._capture.window.keeping import Keeper
from profmagic._capture.window.recorder import Mark, Recorder
from profmagic._capture.window.tally import Marks, Tallies
from profmagic._trace.facts import StepSignal

# A window starts a recording of its own if what went before has used this much of the budget.
_SHARE_BEFORE_THE_WINDOW = 0.25
_MOST_DEFERRED = 128
_OF_LOOPS = {events.LoopEntered, events.LoopTurned}
# The others could end a step, and are dropped where that is not safe, as in a backward pass.
_ALWAYS_FOLLOWED = {events.RecordingBegan, events.LineBegan, events.LoopEntered, events.LoopLeft}
_SIGNALS: dict[type, StepSignal] = {
    events.OptimizerStepped: "optimizer",
    events.StepMarked: "manual",
    events.ModelCalled: "forward",
    events.FunctionCalled: "forward",
}


class State(Enum):
    NO_PROFILER = auto()  # The program has not used a framework yet.
    WHOLE_CELL = auto()  # Recording without a break since the start, in case there are no steps.
    WINDOW = auto()  # Recording, after a break.
    RESTING = auto()  # Not recording, until a candidate needs it.
    STOOD_DOWN = auto()  # Nothing more will be recorded.


class Controller:
    def __init__(
        self,
        options: Options,
        program: Program,
        recorder: Recorder,
        keeper: Keeper,
        on_start: Callable[[], None],
        on_stop: Callable[[], None],
    ) -> None:
        self._options, self._program = options, program
        self.schedule, self.recorder, self.budget = options.schedule, recorder, recorder.budget
        self.keeper, self._on_start, self._on_stop = keeper, on_start, on_stop
        is_one_pass = program.cell is not None and program.cell.is_one_pass
        self.finder = StepFinder(options.schedule, options.step_on, options.loop_line, is_one_pass)
        self.tallies = Tallies(options.schedule)
        self.state = State.NO_PROFILER
        self._times = recorder.clerk.steps
        self._hears_calls = False
        self._deferred: list[tuple[events.Event, Reading, Mark]] = []
        self._most_deferred = _MOST_DEFERRED
        self._loop_began_ns = 0  # Of the latest outermost one.
        self.first_segment = 0  # Those before it are another back end's.
        self.whole_cell_overran = False

    def may_change_backend(self) -> bool:
        self.catch_up()
        has_steps_of_a_model = any(
            each.certainty > Certainty.LOOP and each.count > 1
            for each in self.finder.candidates.established()
        )
        return self.can_switch() and not has_steps_of_a_model

    def begin(self) -> None:
        """Sets aside all that was recorded, since the recorder has a new back end."""
        self.first_segment, self.whole_cell_overran = len(self.recorder.segments), False
        self.tallies.clear()
        self.state, self._hears_calls = State.WHOLE_CELL, True
        self.follow(events.RecordingBegan())

    def follow(self, event: events.Event) -> bool:
        """Returns whether the event counted."""
        now_ns = self.recorder.now_ns()
        self.catch_up()
        can_switch = self.can_switch()
        if not (can_switch or type(event) in _ALWAYS_FOLLOWED):
            return False
        finder, recorder = self.finder, self.recorder
        boundary, ended = finder.feed(event, now_ns)
        if finder.candidates.top <= Certainty.MODEL_LOOP and type(event) in _OF_LOOPS:
            self._judge_loop()
        if boundary is not None:
            self._take_in(boundary, ended, _SIGNALS.get(type(event)), can_switch)
        elif signal := _SIGNALS.get(type(event)):
            self._times.read(signal)
        # Most steps change nothing, and must cost next to nothing.
        is_routine = not (recorder.live or finder.candidates.have_changed)
        is_routine &= bool(ended) or boundary is None
        for step in ended:
            is_routine &= self._count(step)
        if not is_routine and self._settle(boundary) and boundary is not None:
            boundary.marks = boundary.marks._replace(beginning=self._mark())
        if type(event) is events.LoopLeft and not finder.loops.running and recorder.awaits_steps:
            self._await_the_loop()
        elif type(event) is events.LoopEntered and len(finder.loops.running) == 1:
            self._loop_began_ns = recorder.now_ns()
        return True

    def expect_repeats(self) -> bool:
        """Returns whether more of the same steps would change nothing about the window."""
        recorder, self._most_deferred = self.recorder, _MOST_DEFERRED
        if self.keeper.is_busy or self._options.stop:
            return False
        contenders, running = self.finder.contenders(), self.finder.loops.running
        if not recorder.live:
            return all(each.is_done for each in contenders)
        if contenders or not running or recorder.awaits_steps:
            return False
        loop = running[-1]
        if not loop.is_done:  # The last turn of its window says whether it is quick.
            left = self.schedule.first_active + self.schedule.steps_wanted - loop.count - 1
            self._most_deferred = min(left, _MOST_DEFERRED)
        return loop.is_idle and loop.turns > 0

    def defer(self, event: events.Event) -> bool:
        """Only notes an event that was expected. Returns whether it could.

        Following many together costs a fraction, since the program's work empties the processor's
        caches between any two.
        """
        if len(self._deferred) >= self._most_deferred or not self.can_switch():
            return False
        reading = self._times.read(_SIGNALS.get(type(event)), True)
        self._deferred.append((event, reading, self.recorder.mark()))
        return True

    def catch_up(self) -> None:
        if not self._deferred:
            return
        deferred, self._deferred, recorder = self._deferred, [], self.recorder
        for event, reading, mark in deferred:
            boundary, ended = self.finder.feed(event, reading.taken_ns - recorder.own_ns)
            if boundary is not None:
                boundary.reading, boundary.marks = reading, Marks(mark, mark)
            for step in ended:
                self._count(step)

    def _take_in(
        self, boundary: Boundary, ended: list[Step], signal: StepSignal | None, can_switch: bool
    ) -> None:
        if self.recorder.live and (wait_ns := self.recorder.finish_step()) is not None:
            for step in ended:
                self._times.note_wait(step.candidate, wait_ns)
        boundary.reading, mark = self._times.read(signal, can_switch), self._mark()
        boundary.marks = Marks(mark, mark)

    def _mark(self) -> Mark | None:
        """None while the keeper slows the program down."""
        return None if self.keeper.is_busy and not self.recorder.live else self.recorder.mark()

    def _count(self, step: Step) -> bool:
        """Returns whether it leaves all as it was."""
        # An interrupt may have left a boundary without marks.
        begin = step.begin.marks and step.begin.marks.beginning
        end = step.end.marks and step.end.marks.ending
        ran_alone = bool(begin and end and begin.stretch == end.stretch and end.name is None)
        if ran_alone and self.recorder.place_in_job and step.begin.marks:
            # After a pause of ours, a rank waits for the others to end theirs.
            ran_alone = step.begin.marks.ending == begin
        self._times.add(step, not ran_alone)
        if step.candidate.is_done:
            return True
        tally = self.tallies[step.candidate]
        tally.add(step, begin, end)
        return not (step.candidate.is_done or tally.needs_profiler())

    def _await_the_loop(self) -> None:
        """If the host has run ahead of a device without a clock, one wait makes the sum true."""
        leader = self.finder.leader()
        is_its_loop = leader and leader.last_ns >= self._loop_began_ns
        if leader and is_its_loop and not self.recorder.live and self._times.runs_ahead(leader):
            wait_ns = self.recorder.finish_step() if self.can_switch() else None
            self._times.note_final_wait(leader, wait_ns)

    def can_switch(self) -> bool:
        """Whether it is safe here to stop, to synchronise, or to count a step."""
        backend = self.recorder.backend
        return backend is None or (
            backend.profiler.can_switch() and not backend.devices.is_capturing()
        )

    def check_budget(self) -> None:
        """Called between any two bytecodes of the program."""
        self.catch_up()
        backend, share = self.recorder.backend, self.budget.share_used
        if self.state is State.STOOD_DOWN:
            self.stand_down()
        # The estimate may be too high, so wait a while for a place where recording can resume.
        elif backend and (share >= 2 or (share >= 1 and backend.profiler.can_resume())):
            self._settle(None)

    def restart(self) -> bool:
        """Has the profiler let go of all that it holds, and go on. Returns whether it could."""
        if not (self.recorder.live and self.can_switch()):
            return False
        with self._program_waiting():
            self.recorder.stop()
            self._start(continues=True)
        return True

    def stand_down(self) -> None:
        """Where stopping is not safe, the profiler runs on until this is called again."""
        self.state = State.STOOD_DOWN
        if self.recorder.live and self.can_switch():
            with self._program_waiting():
                self.recorder.stop()

    def stop_counting(self) -> None:
        if self._hears_calls and self.recorder.backend is not None:
            self.recorder.backend.calls.watch(models=False, optimizers=False)
        self._hears_calls = False

    def _judge_loop(self) -> None:
        """A profiler tells whether operators ran only once it is stopped, which takes long. So a
        loop that seems to be plain Python is taken for idle, and checked when the cell ends."""
        for loop in self.finder.loops.running[-1:]:
            is_new = loop.certainty == Certainty.LOOP and loop.turns <= 1
            if is_new and self.recorder.backend and not self._options.stack:
                loop.is_idle = self._program.loop_is_plain(loop.line, has_run=loop.turns > 0)
                self.finder.candidates.rate()

    def _settle(self, boundary: Boundary | None) -> bool:
        """Switches the profiler as needed. Returns whether the program had to wait for that."""
        finder, backend = self.finder, self.recorder.backend
        if backend is None or not self._hears_calls or not self.can_switch():
            return False
        calls = backend.calls
        calls.watch(finder.needs_model_calls, finder.needs_optimizer_steps, finder.counted_model)
        if self.state is State.STOOD_DOWN:
            return False
        opening = self._opening_a_window(boundary) if boundary and self.recorder.live else None
        is_right = self.recorder.live == self._is_wanted()
        restarts = bool(opening and self._needs_a_fresh_start(opening))
        restarts = restarts and backend.profiler.can_resume()
        if is_right and not restarts and self.budget.share_used < 1:
            return False
        with self._program_waiting():
            self._switch(restarts)
        return True

    def _opening_a_window(self, boundary: Boundary) -> Candidate | None:
        for each in self.finder.contenders():
            begin = each.possible_end if each.under_way > each.count else each.begin
            if begin is boundary and self.schedule.opens_window(each.under_way):
                return each
        return None

    def _is_wanted(self) -> bool:
        if self.state is State.WHOLE_CELL and self.finder.candidates.top == Certainty.NONE:
            return True
        return any(self.tallies[each].needs_profiler() for each in self.finder.contenders())

    def _switch(self, restarts: bool) -> None:
        recorder = self.recorder
        continues = recorder.live
        if recorder.live and not self._is_wanted():
            recorder.stop()
            self._on_stop()  # This may find a loop idle, so that more is wanted.
        elif restarts:
            recorder.stop()
            continues, self.state = False, State.RESTING
        elif self.budget.share_used >= 1:
            recorder.stop()
        if not recorder.live:
            if self._is_wanted():
                self._start(continues)
            else:
                self.state = State.RESTING

    def _needs_a_fresh_start(self, opening: Candidate) -> bool:
        is_first = opening.established and opening.count == self.schedule.first_active > 0
        backend = self.recorder.backend
        notes = self.recorder.clerk.follower.book.notes
        share_used = max(self.budget.share_used, notes.share_used if notes else 0)
        is_worn = share_used > _SHARE_BEFORE_THE_WINDOW
        return is_first and (is_worn or bool(backend and backend.profiler.has_dropped_shapes))

    def _start(self, continues: bool) -> None:
        assert self.recorder.backend is not None
        spent_bytes, was_whole = self._spent_bytes(continues), self.state is State.WHOLE_CELL
        is_spent = self.budget.is_spent(spent_bytes)
        self.state = State.RESTING
        if not is_spent and self.recorder.backend.profiler.can_start():
            self.keeper.wait_while_busy()
            self.recorder.start(spent_bytes, continues)
            self.state = State.WHOLE_CELL if was_whole else State.WINDOW
            self._on_start()
        elif continues or is_spent:
            self.whole_cell_overran |= was_whole
            for each in self.finder.contenders():
                self.tallies[each].note_overrun()
            self._on_stop()

    def _spent_bytes(self, continues: bool) -> int:
        """The cost of what would be stored together with the next segment."""
        segments = self.recorder.segments
        stretches = {segments[-1].stretch} if continues else set()
        for each in self.finder.contenders():
            stretches |= {step.end.stretch for step in self.tallies[each].in_window()}
        return sum(each.cost_bytes for each in segments if each.stretch in stretches)

    @contextmanager
    def _program_waiting(self) -> Iterator[None]:
        began_ns = perf_counter_ns()
        try:
            with alarm_stopped():
                yield
        finally:
            self.recorder.own_ns += perf_counter_ns() - began_ns
