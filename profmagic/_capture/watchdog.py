"""A thread that watches the budget and the status, and can get the program's attention.

A profiler must be stopped on the thread that started it. A program with no steps never calls
us, so the watchdog has Python run a signal handler on the main thread.
"""

from __future__ import annotations

import _thread
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from time import process_time
from typing import Any

from profmagic._capture.budget import Budget

# Neither has a meaning that programs rely on.
_SIGNAL: int = getattr(signal, "SIGURG", None) or getattr(signal, "SIGBREAK")  # noqa: B009
_WATCHING_S, _RESTING_S = 0.02, 0.25
# Python runs a handler between bytecodes, so a slow answer means a long native call.
_PROMPT_CPU_S = 0.0005
# Below this share of the budget the program is left entirely alone.
_SHARE_WORTH_ASKING = 0.25


class Watchdog:
    def __init__(
        self, budget: Budget, on_main_thread: Callable[[], None], tick: Callable[[], None]
    ) -> None:
        self._budget = budget
        self._on_main_thread = on_main_thread
        self._tick = tick
        self._woken = threading.Event()
        self._done = False
        self._asked_at: float | None = None
        self._was_prompt = True
        self._former_handler: Any = None
        self._thread = threading.Thread(target=self._watch, name="profmagic", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def listen(self, opaque: Callable[[Any], Any]) -> None:
        if threading.current_thread() is threading.main_thread():
            former = signal.signal(_SIGNAL, opaque(self._answer)) or signal.SIG_DFL
            self._former_handler = former if self._former_handler is None else self._former_handler

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._done = True
        if self._thread.is_alive():
            self.wake()
            self._thread.join(timeout=5)
        if self._former_handler is not None:
            with suppress(ValueError):  # After a fork from another thread.
                signal.signal(_SIGNAL, self._former_handler)
            self._former_handler = None

    def summon(self) -> None:
        """Runs the callback on the main thread, even if that is waiting for a lock."""
        main = threading.main_thread().ident
        if self._former_handler is None or main is None:
            return
        if hasattr(signal, "pthread_kill"):
            signal.pthread_kill(main, _SIGNAL)
        else:
            _thread.interrupt_main(signal.Signals(_SIGNAL))

    def _answer(self, *_: object) -> None:
        if self._asked_at is not None:
            self._was_prompt = process_time() - self._asked_at < _PROMPT_CPU_S
            self._asked_at = None
        self._on_main_thread()

    def _watch(self) -> None:
        while not self._done:
            with suppress(Exception):  # A fault here must not print into the user's cell.
                self._tick()
                if self._budget.watching:
                    self._sample()
            self._woken.wait(_WATCHING_S if self._budget.watching else _RESTING_S)
            self._woken.clear()

    def _sample(self) -> None:
        if self._former_handler is None or self._budget.share_used < _SHARE_WORTH_ASKING:
            self._budget.sample(is_prompt=None)
            return
        unanswered = self._asked_at is not None
        self._budget.sample(is_prompt=self._was_prompt and not unanswered)
        if not unanswered:
            self._asked_at = process_time()
        _thread.interrupt_main(signal.Signals(_SIGNAL))
