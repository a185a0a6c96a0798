"""What libraries do for the program: fetching batches, compiling, evaluating, saving, logging."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter_ns

from profmagic._trace.ledger import NO_SITE, Activity, Compilation, Loader

_MOST_COMPILATIONS = 1000
_MOST_UNREAD = 4000
_SAVING_THE_BEST = (Activity.EVALUATION, Activity.SAVING)  # A callback saves as evaluation ends.
# Looking up an enum's member is slow.
_OTHER, _DATA, _COMPILING = Activity.OTHER, Activity.DATA, Activity.COMPILING
_FETCHING = (_OTHER, _DATA)


class Activities:
    """Only the program's own thread counts. Times are by `perf_counter_ns`."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self.present = Activity.OTHER
        self.switches: list[int] = []  # Time, activity, time, ... The ledger empties this.
        self.own_spans: list[int] = []  # Start, end, start, ... of our hooks' work. Likewise.
        self.site: Callable[[], int] = lambda: NO_SITE  # The user's line that is running.
        # Of the batches fetched outside any other activity. None once one had an unknown size.
        self.samples: int | None = 0
        self.on_batch: Callable[[object], None] | None = None  # Set while recording.
        self.on_samples: Callable[[int], None] = lambda _: None
        self.on_pass: Callable[[], None] = lambda: None  # A loader begins one.
        # Is given the rows of a model's input, if known, and whether gradients were on.
        self.on_input: Callable[[tuple[int | None, bool]], None] = lambda _: None
        # Is given the former activity and the new one, except around a plain fetch.
        self.on_switch: Callable[[Activity, Activity], None] = lambda *_: None
        # A library may fetch for ever without a step or a line of the user's.
        self.on_full: Callable[[], object] = lambda: None
        self.loaders: Callable[[], list[Loader]] = list
        self.compilations: list[Compilation] = []
        self.compiling_began_ns = 0
        self.last_wait_ns = 0  # For data, without the compiling inside it.
        self._switched_ns = 0

    def is_on_its_thread(self) -> bool:
        return threading.get_ident() == self.thread

    @contextmanager
    def on_this_thread(self, is_awaited: bool) -> Iterator[None]:
        """Lets another thread count in place of the program's, which is waiting for it."""
        thread = self.thread
        try:
            self.thread = threading.get_ident() if is_awaited else thread
            yield
        finally:
            if is_awaited:
                self.thread = thread

    def counts(self, activity: Activity) -> bool:
        """False if it would be only a part of another, or on another thread."""
        outer = self.present
        if threading.get_ident() != self.thread or outer is activity:
            return False
        return outer is _OTHER or activity is _COMPILING or (outer, activity) == _SAVING_THE_BEST

    def switch(self, activity: Activity) -> None:
        """To one that `counts`, and then back to what was `present`. That may be done twice."""
        now_ns, before = perf_counter_ns(), self.present
        if activity is before:
            return
        # No call comes between these lines, so no signal handler can run half way.
        if before is _DATA:
            self.last_wait_ns += now_ns - self._switched_ns
        elif before is _OTHER:
            self.last_wait_ns = 0
        if activity is _COMPILING:
            self.compiling_began_ns = now_ns
        self.present, self._switched_ns = activity, now_ns
        self.switches += now_ns, activity
        if before not in _FETCHING or activity not in _FETCHING:
            self.on_switch(before, activity)
        elif activity is _OTHER and len(self.switches) > _MOST_UNREAD:
            self.on_full()

    def add_samples(self, count: int | None) -> None:
        self.samples = None if count is None or self.samples is None else self.samples + count
        if count is not None:
            self.on_samples(count)

    def note_compilation(
        self, framework: str, name: str | None, start_ns: int, reason: str | None = None
    ) -> None:
        """Call as it ends."""
        if len(self.compilations) < _MOST_COMPILATIONS and self.is_on_its_thread():
            duration_ns = perf_counter_ns() - start_ns
            self.compilations.append(
                Compilation(framework, name, self.site(), start_ns, duration_ns, reason)
            )
