"""Watches the memory budget, shows the status and reads the load, from the watchdog's thread."""

from __future__ import annotations

from collections.abc import Callable

from profmagic._capture.process.watchdog import Watchdog
from profmagic._capture.window.budget import Budget
from profmagic._faults import Faults

_WATCHING_S, _RESTING_S = 0.02, 0.25
# Below this share of the budget the program is left entirely alone.
_SHARE_WORTH_ASKING = 0.25


class Guard:
    def __init__(
        self,
        budget: Budget,
        faults: Faults,
        chores: list[Callable[[], None]],
        on_main_thread: Callable[[], None],
    ) -> None:
        """`chores` are done at each look, until they have a fault."""
        self._budget, self._faults = budget, faults
        self._chores = chores
        self.watchdog = Watchdog(self._look, on_main_thread)
        self.has_failed = False  # The budget is not being watched, so recording must end.

    def _look(self) -> float:
        goes_on = False
        try:
            goes_on = self._try_chores_and_budget()
        finally:
            if not goes_on:
                self.has_failed = True
                self.watchdog.ask()
        return _WATCHING_S if self._budget.watching else _RESTING_S

    def _try_chores_and_budget(self) -> bool:
        for chore in list(self._chores):
            self._chores.remove(chore)
            with self._faults:
                chore()
                self._chores.append(chore)
        if not self.has_failed:
            with self._faults:
                if self._budget.watching:
                    is_close = self._budget.share_used >= _SHARE_WORTH_ASKING
                    self._budget.sample(self.watchdog.ask() if is_close else None)
                return True
        return False
