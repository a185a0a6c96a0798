"""Places in the user's code."""

from __future__ import annotations

from pathlib import PureWindowsPath
from typing import NamedTuple

CELL = "<cell>"
"""Stands for the profiled cell, where a file's name would."""

TOP_LEVEL = "<module>"
"""Stands for the code outside any function, where a function's name would."""


class Location(NamedTuple):
    """What is unknown is None."""

    file: str | None
    function: str | None = None
    line: int | None = None
    source: str = ""  # The line's text, without its indentation.

    @classmethod
    def in_cell(cls, line: int, source: str) -> Location:
        return cls(CELL, None, line, source.strip())

    @property
    def cell_line(self) -> int | None:
        return self.line if self.file == CELL else None

    @property
    def short_file(self) -> str:
        """Such as "this cell", "cell 3" or "model.py"."""
        name = PureWindowsPath(self.file or "").name  # This knows both kinds of slash.
        return "this cell" if name == CELL else name.strip("<>")

    @property
    def in_words(self) -> str:
        """Such as "line 12 of model.py, in Net.forward"."""
        file = "" if self.file == CELL else f" of {self.short_file}"
        function = "" if self.function in (None, TOP_LEVEL) else f", in {self.function}"
        return f"line {self.line}{file}{function}"

    @property
    def short(self) -> str:
        """Such as "line 3", "Net.forward:12" or "settings.py:4"."""
        if self.function not in (None, TOP_LEVEL):
            return f"{self.function}:{self.line}"
        return f"line {self.line}" if self.cell_line else f"{self.short_file}:{self.line}"

    @property
    def with_source(self) -> str:
        """Such as "3: train()" or "Net.forward:12: x = relu(x)"."""
        if not self.source:
            return self.title
        return f"{self.short.removeprefix('line ')}: {self.source}"

    @property
    def title(self) -> str:
        """For people to read, as on the timeline."""
        if self.file == CELL:
            return "(lines not noted)" if self.line is None else f"{self.line}: {self.source}"
        if self.file is None:
            return f"({self.function})"
        return f"{self.file}:{'?' if self.line is None else self.line} in {self.function}"


SOMEWHERE_IN_CELL = Location(CELL)
"""The cell ran too many statements to note them all."""
