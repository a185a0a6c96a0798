"""What libraries do for the program: fetching batches, compiling, evaluating, saving, logging."""

from __future__ import annotations

import threading
from collections.abc import Callable
from time import perf_counter_ns

from profmagic._trace.ledger import NO_SITE, Activity, Compilation, Loader

_MOST_COMPILATIONS = 1000
_OVERRIDING = (Activity.COMPILING, Activity.RECORDING)


class Activities:
    """Only the program's own thread counts. Times are by `perf_counter_ns`."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self.present = Activity.OTHER
        self.switches: list[int] = []  # Time, activity, time, ... The ledger empties this.
        self.site: Callable[[], int] = lambda: NO_SITE  # The user's line that is running.
        # Of the batches fetched outside any other activity. None once one had an unknown size.
        self.samples: int | None = 0
        self.loaders: Callable[[], list[Loader]] = list
        self.compilations: list[Compilation] = []

    def begin(self, activity: Activity) -> Activity | None:
        """Returns what to give to `end`: None if the activity is only a part of another."""
        outer = self.present
        if threading.get_ident() != self._thread or outer is activity:
            return None
        if outer is not Activity.OTHER and activity not in _OVERRIDING:
            return None
        self.present = activity
        self.switches += perf_counter_ns(), activity
        return outer

    def end(self, outer: Activity | None) -> None:
        if outer is not None:
            self.present = outer
            self.switches += perf_counter_ns(), outer

    def note_compilation(
        self, framework: str, name: str | None, start_ns: int, reason: str | None = None
    ) -> None:
        """Call as it ends."""
        if len(self.compilations) < _MOST_COMPILATIONS and threading.get_ident() == self._thread:
            duration_ns = perf_counter_ns() - start_ns
            self.compilations.append(
                Compilation(framework, name, self.site(), start_ns, duration_ns, reason)
            )
