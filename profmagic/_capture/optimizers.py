"""Which optimizer's step ends a step of the program."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable

from profmagic._capture.counters import OptimizerCounter

# An optimizer that sits out this many steps of another one is not part of their cycle.
_MOST_STEPS_SAT_OUT = 32


class Optimizers:
    """With several, the last to appear closes a full cycle. One that had already repeated is
    counted on beside it, since the newcomer may belong to another phase or step only once."""

    def __init__(self) -> None:
        self.counters: dict[Hashable, OptimizerCounter] = {}
        self._known: set[Hashable] = set()

    def is_new(self, key: Hashable) -> bool:
        return key not in self._known

    def adopt(self, optimizer: object, key: Hashable, make: Callable[[], OptimizerCounter]) -> None:
        self._known.add(key)
        for old_key, counter in list(self.counters.items()):
            if counter.optimizer() is None:  # The program makes a new one as it goes.
                self.counters[key] = self.counters.pop(old_key)
                break
            if counter.count < 2:
                counter.finished, counter.established, counter.ends_with = True, False, None
                del self.counters[old_key]
        else:
            self.counters[key] = make()
        self.counters[key].optimizer = weakref.ref(optimizer)

    def stepped(self, key: Hashable) -> OptimizerCounter | None:
        """The counter whose step this ends, if any."""
        own = self.counters.get(key)
        for counter in self.counters.values():
            if counter is not own:
                counter.shares_the_cycle = True
                counter.steps_sat_out += own is not None
                counter.finished |= counter.steps_sat_out > _MOST_STEPS_SAT_OUT
        if own is not None:
            if own.shares_the_cycle and own.count:
                own.meaning = "one full cycle of the optimizers"
            own.shares_the_cycle, own.steps_sat_out = False, 0
        return own
