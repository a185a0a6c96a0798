"""Which steps are recorded, in torch's words. Steps count from 0."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

SPARE_STEPS = 4
"""The first steps are always recorded, in case the window is never reached."""


class Phase(Enum):
    WAIT = "wait"
    WARMUP = "warmup"
    ACTIVE = "active"
    OVER = "over"


@dataclass(frozen=True)
class Schedule:
    wait: int = 1
    warmup: int = 1
    active: int = 5
    repeat: int = 1  # 0: without end.
    skip_first: int = 0

    @classmethod
    def for_range(cls, first: int, stop: int) -> Schedule:
        warmup = min(first, 1)
        return cls(wait=first - warmup, warmup=warmup, active=stop - first)

    @property
    def first_active(self) -> int:
        return self.skip_first + self.wait + self.warmup

    @property
    def steps_wanted(self) -> int:
        return self.active * max(self.repeat, 1)

    def phase(self, step: int) -> Phase:
        if step < self.skip_first:
            return Phase.WAIT
        cycle, place = divmod(step - self.skip_first, self.wait + self.warmup + self.active)
        if self.repeat and cycle >= self.repeat:
            return Phase.OVER
        if place < self.wait:
            return Phase.WAIT
        return Phase.WARMUP if place < self.wait + self.warmup else Phase.ACTIVE

    def place_in_window(self, step: int) -> int:
        """For an active step, from 0."""
        return (step - self.first_active) % (self.wait + self.warmup + self.active)

    def opens_window(self, step: int) -> bool:
        return self.phase(step) is Phase.ACTIVE and (
            step == 0 or self.phase(step - 1) is not Phase.ACTIVE
        )

    def needs_profiler(self, step: int) -> bool:
        is_spare = step < min(SPARE_STEPS, self.first_active)
        return is_spare or self.phase(step) in (Phase.WARMUP, Phase.ACTIVE)
