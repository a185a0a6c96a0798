"""Turns the calls that a framework reports into events, which hold no frame or object."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from types import FrameType

from profmagic._capture.process.frames import mentions_step
from profmagic._capture.source.cell import Cell
from profmagic._capture.steps import events


class CallEvents:
    def __init__(self, cell: Cell | None) -> None:
        self._filename = cell.filename if cell else None
        self._is_near_a_step: dict[Hashable, bool] = {}  # By call site.
        self._numbers: dict[Hashable, int] = {}  # By an optimizer's key.
        self._optimizers: list[weakref.ref[object]] = []  # By number.

    def model_called(self, model: Hashable, caller: FrameType) -> events.Event:
        site = caller.f_code, caller.f_lasti
        if site not in self._is_near_a_step:
            self._is_near_a_step[site] = mentions_step(caller)
        return events.ModelCalled(model, site, self._is_near_a_step[site])

    def optimizer_stepped(
        self, optimizer: object, key: Hashable, caller: FrameType
    ) -> events.Event:
        """`key` stays the same when an optimizer is made anew for the same parameters."""
        if key not in self._numbers:
            # One that takes the place of a deleted one continues its steps.
            deleted = (number for number, each in enumerate(self._optimizers) if each() is None)
            self._numbers[key] = next(deleted, len(self._optimizers))
        number, code = self._numbers[key], caller.f_code
        self._optimizers[number : number + 1] = [weakref.ref(optimizer)]
        by_the_cell = code.co_name == "<module>" and code.co_filename == self._filename
        return events.OptimizerStepped(number, by_the_cell)
