"""A thread that looks in on a recording, and can have the program's own thread call us.

A profiler must be stopped on the thread that started it. A program without steps never calls
us, so the watchdog has Python run a signal handler on the main thread.
"""

from __future__ import annotations

import _thread
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from time import process_time
from typing import Any

from profmagic._capture.process.threads import Unlisted, is_on_the_main_thread

# Programs seldom use these. There are two, so that one is left if the program takes the other.
_SIGNALS = [
    getattr(signal, name) for name in ("SIGURG", "SIGBREAK", "SIGRTMAX") if hasattr(signal, name)
]
# Python runs a handler between bytecodes, so a slow answer means a long native call.
_PROMPT_CPU_S = 0.0005


class Watchdog:
    def __init__(self, look: Callable[[], float], on_main_thread: Callable[[], None]) -> None:
        """`look` runs on the watchdog's thread, and returns the seconds until its next turn."""
        self._look, self._on_main_thread = look, on_main_thread
        self._woken = threading.Event()
        self._done = False
        self._asked_at: float | None = None
        self._was_prompt = True
        self._handler: Any = None
        self._errand: Callable[[], object] | None = None
        self._wakes_a_loop = False
        self._thread = Unlisted(target=self._watch, name="profmagic", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def listen(self, opaque: Callable[[Any], Any]) -> None:
        """Takes only the signals that have no handler."""
        if is_on_the_main_thread():
            free = [each for each in _SIGNALS if signal.getsignal(each) is signal.SIG_DFL]
            taken, self._handler = self._our_signals(), opaque(self._answer)
            for number in free + taken:
                signal.signal(number, self._handler)
            wakeup = signal.set_wakeup_fd(-1)
            signal.set_wakeup_fd(wakeup)
            self._wakes_a_loop = wakeup != -1

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._done = True
        if self._thread.is_alive():
            self.wake()
            self._thread.join(timeout=5)
        for number in self._our_signals():
            with suppress(ValueError):  # After a fork from another thread.
                signal.signal(number, signal.SIG_DFL)

    def ask(self) -> bool | None:
        """Has the main thread call back. Returns whether it did so promptly the last time, or None
        if it cannot be reached."""
        if not (numbers := self._our_signals()):
            return None
        is_answered = self._asked_at is None
        if is_answered:
            self._asked_at = process_time()
        _thread.interrupt_main(numbers[0])
        return self._was_prompt and is_answered

    @property
    def can_be_sent(self) -> bool:
        """Not while it is on an errand.

        Each signal writes a byte for any event loop, whose buffer would fill up while a cell runs.
        """
        return self._errand is None and not self._wakes_a_loop

    def send_on(self, errand: Callable[[], object]) -> None:
        """Has the main thread run it."""
        if numbers := self._our_signals():
            self._errand = errand
            _thread.interrupt_main(numbers[0])

    def summon(self) -> None:
        """Like `ask`, but also reaches a main thread that is waiting for a lock."""
        # That takes a real signal. Only SIGURG is harmless if it arrives after our handler is gone.
        if hasattr(signal, "SIGURG") and signal.SIGURG in self._our_signals():
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)
        else:
            self.ask()

    def _our_signals(self) -> list[signal.Signals]:
        return [
            each for each in _SIGNALS if self._handler and signal.getsignal(each) is self._handler
        ]

    def _answer(self, *_: object) -> None:
        __tracebackhide__ = True
        if self._asked_at is not None:
            self._was_prompt = process_time() - self._asked_at < _PROMPT_CPU_S
            self._asked_at = None
        errand, self._errand = self._errand, None
        if errand is not None:
            errand()
        self._on_main_thread()

    def _watch(self) -> None:
        sys.setprofile(None)  # A profiler that starts just now would trace this thread too.
        while not self._done:
            self._woken.wait(self._look())
            self._woken.clear()
