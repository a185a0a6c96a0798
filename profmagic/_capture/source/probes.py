"""The objects by which a rewritten cell says which of its lines it is on.

They are constants of the compiled cell, and it only reads an attribute of theirs. So one that is
silent costs a few nanoseconds.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import repeat
from types import CodeType
from typing import Any

from profmagic._capture.process.uninterrupted import uninterrupted

CELL_CODE = compile("", "<cell>", "exec")
"""Stands for all the code objects of the cell's top level."""

_PLACEHOLDER = "\0profmagic probe "


class Probe:
    __slots__ = ("countdown", "hit", "line", "note")

    note: Callable[[CodeType, int], object]

    def __init__(self, line: int) -> None:
        self.line = line
        self.hit: Any = None
        # A loop on this line takes one item at each turn, and reports the turn if there is none.
        self.countdown: Iterator[None] = repeat(None)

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
