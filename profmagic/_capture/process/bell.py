"""A thread that calls a function now and then, and can be told to do so at once."""

from __future__ import annotations

import threading
from collections.abc import Callable
from time import perf_counter_ns

from profmagic._capture.process.threads import Unlisted


class Bell:
    def __init__(self, period_s: Callable[[], float], ring: Callable[[int], None]) -> None:
        """`ring` is given the time when it was due, which is past if the program held the GIL."""
        self._period_s, self._ring = period_s, ring
        self._woken = threading.Lock()  # Quicker than an Event.
        self._woken.acquire()
        self._due_ns, self._is_stopped = 0, False
        self._thread = Unlisted(target=self._run, name="profmagic", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def ring_soon(self) -> None:
        self._due_ns = perf_counter_ns()
        if self._woken.locked():
            self._woken.release()

    def stop(self) -> None:
        self._is_stopped = True
        if self._thread.is_alive():
            self.ring_soon()
            self._thread.join(timeout=5)

    def _run(self) -> None:
        while not self._is_stopped:
            period_s = self._period_s()
            self._due_ns = perf_counter_ns() + int(period_s * 1e9)
            self._woken.acquire(timeout=period_s)
            if not self._is_stopped:
                self._ring(self._due_ns)
