"""What a program does, as far as it bears on steps. A loop is known by its line in the cell."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple


class RecordingBegan(NamedTuple):
    """A profiler has been chosen, perhaps in place of another. Earlier steps cannot be shown."""


class LineBegan(NamedTuple):
    """Only for the cell's statements that are outside its loops."""

    line: int


class LoopEntered(NamedTuple):
    line: int
    calls_step: bool = False  # Its text has a call of some `.step()`.


class LoopTurned(NamedTuple):
    """An iteration has ended, other than by an exception."""

    line: int
    by_break: bool = False
    turns: int = 1  # More if the loop is a quick one.


class LoopLeft(NamedTuple):
    line: int


class ModelCalled(NamedTuple):
    """Only for outermost calls."""

    model: Hashable
    site: Hashable = None  # The place in the program that calls it.
    near_a_step: bool = False  # A function under way has a call of `step` or `backward`.


class ModelReturned(NamedTuple):
    model: Hashable


class FunctionCalled(NamedTuple):
    """A compiled function. Like a model it shows which loop has the steps, but it makes none."""

    function: Hashable


class OptimizerStepped(NamedTuple):
    optimizer: Hashable
    by_the_cell: bool = False  # False: from inside a function, whose loops are not seen.


class StepMarked(NamedTuple):
    """The program called `profmagic.step()`."""


Event = (
    RecordingBegan
    | LineBegan
    | LoopEntered
    | LoopTurned
    | LoopLeft
    | ModelCalled
    | ModelReturned
    | FunctionCalled
    | OptimizerStepped
    | StepMarked
)
