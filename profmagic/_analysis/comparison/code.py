"""Which of one run's lines stand for which of another's, when the code has been edited."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from profmagic._analysis.digest import Digest
from profmagic._trace.context import source_lines
from profmagic._trace.ledger import Function
from profmagic._trace.locations import CELL, TOP_LEVEL, Location

THE_CELL = "the cell"

_LEAST_LIKENESS = 0.5


class Piece(NamedTuple):
    """A line and what it became, or several lines that were rewritten together."""

    a: range  # Rows of each side's text.
    b: range
    is_edited: bool


def pieces(a: list[str], b: list[str]) -> Iterator[Piece]:
    """Indentation does not count."""
    texts = [[line.strip() for line in each] for each in (a, b)]
    matcher = SequenceMatcher(None, texts[0], texts[1], autojunk=False)
    for tag, a_from, a_to, b_from, b_to in matcher.get_opcodes():
        first, second = range(a_from, a_to), range(b_from, b_to)
        if not (first and second) or _are_line_for_line(
            texts[0][a_from:a_to], texts[1][b_from:b_to]
        ):
            for at in range(max(len(first), len(second))):
                yield Piece(first[at : at + 1], second[at : at + 1], tag != "equal")
        else:
            yield Piece(first, second, True)


def _are_line_for_line(a: list[str], b: list[str]) -> bool:
    """A block that was rewritten may have as many lines as before by chance."""
    return len(a) == len(b) and all(
        first == second or SequenceMatcher(None, first, second).ratio() >= _LEAST_LIKENESS
        for first, second in zip(a, b, strict=True)
    )


def title_of(function: Function) -> str:
    """It is the same when the function is defined again in another cell."""
    file = Location(function.file).short_file
    if function.name == TOP_LEVEL:
        return THE_CELL if function.file == CELL else file
    return function.name if function.file.startswith("<") else f"{function.name} in {file}"


def functions(seen: Digest) -> dict[str, Function]:
    """The cell and the named functions that it ran, by title."""
    run, found = seen.trace.run, {}
    if run and run.cell_source and not run.process:
        found[THE_CELL] = Function(CELL, TOP_LEVEL, 1, source_lines(run.cell_source))
    for each in seen.cell.ledger.functions if seen.cell else ():
        if each.text and (each.name == TOP_LEVEL or not each.name.endswith(">")):
            found.setdefault(title_of(each), each)
    return found


class Code:
    """What both sides ran."""

    def __init__(self, a: Digest, b: Digest) -> None:
        first, second = functions(a), functions(b)
        self.both = {
            title: (each, second[title]) for title, each in first.items() if title in second
        }
        self.pieces = {title: list(pieces(a.text, b.text)) for title, (a, b) in self.both.items()}
        self._keys: dict[tuple[int, str, int], tuple[str, str]] = {}
        for title, pair in self.both.items():
            for piece in self.pieces[title]:
                # By its text, so that a line which only moved is still the same one.
                rows, text = (piece.b, pair[1].text) if piece.b else (piece.a, pair[0].text)
                key = title, " ".join(text[row].strip() for row in rows)
                for side, function in enumerate(pair):
                    lines = (function.first_line + row for row in (piece.a, piece.b)[side])
                    self._keys |= {(side, title, line): key for line in lines}

    def key(self, side: int, title: str, line: int) -> tuple[str, str] | None:
        """The same for lines that stand for each other. None in a function that one side lacks."""
        return self._keys.get((side, title, line))

    def edited(self) -> list[str]:
        """Titles. A function that the cell defines is part of the cell's text."""
        return [
            title
            for title, pair in self.both.items()
            if any(each.is_edited for each in self.pieces[title])
            and (title == THE_CELL or not all(each.file == CELL for each in pair))
        ]
