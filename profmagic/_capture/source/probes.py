"""The objects by which a rewritten cell says which of its lines it is on.

They are constants of the compiled cell, and it only reads an attribute of theirs. So one that is
silent costs a few nanoseconds.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from itertools import compress, repeat
from operator import length_hint
from types import CodeType
from typing import Any

from profmagic._capture.process.uninterrupted import uninterrupted

CELL_CODE = compile("", "<cell>", "exec")
"""Stands for all the code objects of the cell's top level."""

_MOST_TURNS = sys.maxsize
_PLACEHOLDER = "\0profmagic probe "


class Probe:
    __slots__ = ("counted", "counter", "hit", "is_heard", "line", "note")

    note: Callable[[CodeType, int], object]

    def __init__(self, line: int) -> None:
        self.line = line
        self.hit: Any = None
        # These are for a loop on this line.
        self.is_heard = False  # Whether it is to report the end of this turn.
        self.counter = repeat(True, _MOST_TURNS)  # Each turn takes one as it begins.
        self.counted = compress  # A `for` goes through `counted(items, counter)`.

    @property
    def turns(self) -> int:
        return _MOST_TURNS - length_hint(self.counter)

    def sound(self, note: Callable[[CodeType, int], object]) -> None:
        self.note, self.__class__ = note, _Sounding

    def silence(self) -> None:
        self.__class__ = Probe


@uninterrupted
def report_hit(probe: Probe) -> None:
    __tracebackhide__ = True
    probe.note(CELL_CODE, probe.line)


class _Sounding(Probe):
    __slots__ = ()
    hit: Any = property(report_hit)


def placeholder(line: int) -> str:
    """A syntax tree cannot hold an object, so this text stands for the line's probe."""
    return f"{_PLACEHOLDER}{line}"


def with_probes(code: CodeType, probes: dict[int, Probe]) -> CodeType:
    """Puts a probe in place of each placeholder, and adds it to `probes`."""

    def constant(value: object) -> object:
        if not (isinstance(value, str) and value.startswith(_PLACEHOLDER)):
            return value
        line = int(value.removeprefix(_PLACEHOLDER))
        return probes.setdefault(line, Probe(line))

    return code.replace(co_consts=tuple(map(constant, code.co_consts)))
