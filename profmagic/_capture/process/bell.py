"""Has the main thread call us now and then, between two of its bytecodes.

A signal would do too, but each one also writes a byte for any event loop, whose buffer fills up
while a cell runs.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from time import perf_counter_ns

from profmagic._capture.process.uninterrupted import uninterrupted

_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)
# Python wants a native function. This one calls `__bool__`, and lets an interrupt pass.
_ASK_IF_TRUE = ctypes.cast(ctypes.pythonapi.PyObject_IsTrue, ctypes.c_void_p)


class Bell:
    def __init__(
        self, period_s: Callable[[], float], ring: Callable[[int], Callable[[], object]]
    ) -> None:
        """`ring` runs on the bell's thread, and returns what the main thread is to call. It is
        given the time when it was due, which is earlier if the program held the interpreter."""
        self._period_s, self._ring = period_s, ring
        self._woken = threading.Lock()  # Quicker than an Event.
        self._woken.acquire()
        self._due_ns, self._is_on = 0, False
        self._thread = threading.Thread(target=self._run, name="profmagic", daemon=True)

    def start(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._is_on = True
            self._thread.start()

    def ring_soon(self) -> None:
        self._due_ns = perf_counter_ns()
        if self._woken.locked():
            self._woken.release()

    def stop(self) -> None:
        was_on, self._is_on = self._is_on, False
        if self._thread.is_alive():
            self.ring_soon()
            self._thread.join(timeout=5)
        if was_on:
            _door.answer = None

    def _run(self) -> None:
        while self._is_on:
            period_s = self._period_s()
            self._due_ns = perf_counter_ns() + int(period_s * 1e9)
            self._woken.acquire(timeout=period_s)
            if self._is_on and _door.answer is None:
                _door.answer = self._ring(self._due_ns)
                if _add_pending_call(_ASK_IF_TRUE, _door):
                    _door.answer = None


class Door:
    """There is one for good, since Python keeps no reference to a pending call's argument."""

    answer: Callable[[], object] | None = None

    @uninterrupted
    def __bool__(self) -> bool:
        __tracebackhide__ = True
        answer, self.answer = self.answer, None
        if answer is not None:
            answer()
        return False


_door = Door()
