"""Reads chosen columns of a table, whatever a spreadsheet did to it on the way."""

from __future__ import annotations

import csv
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import chain, islice
from typing import Any, NamedTuple

import msgspec

from profmagic._readers.ascend import numbers
from profmagic._readers.limits import Unreadable
from profmagic._readers.unpack import Content, Progress, Source

_MOST_TITLE_LINES = 50
_DELIMITERS = ",;\t|"
_SCALES = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "kb": 1 << 10, "mb": 1 << 20}
_UNIT = re.compile(r"(?:[\W_](s)|(ns|us|ms|kb|mb))\W*$")
_JSON_ROWS = re.compile(r"\s*\[\s*[{\]]")
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_ORIGINAL = "Open the file as the profiler wrote it."


class Schema(NamedTuple):
    what: str
    columns: Mapping[str, tuple[str, ...]]  # The titles of each, as bare lower-case letters.
    fits: Callable[[set[str]], bool]


class _Column(NamedTuple):
    position: int
    title: str
    scale: int | None


def has_header(start: bytes, schema: Schema) -> bool:
    lines = _lines(start[: 1 << 16].decode(errors="replace"))
    return any(_header(line, schema) for line in islice(lines, _MOST_TITLE_LINES))


class Sheet:
    def __init__(self, source: Source, schema: Schema, progress: Progress | None = None) -> None:
        self.name = source.bare_name
        self.lines: list[int] = []  # Where each row is in the file.
        self.short_lines: set[int] = set()  # With fewer cells than the header.
        self.is_cut_off = False
        self._columns: dict[str, _Column] = {}
        self._cells: dict[str, list[str]] = {}
        self._delimiter = ","
        content = Content(source, progress)
        text = _decoded(b"".join(content))
        if not text or text.isspace():
            raise Unreadable("is empty: the export failed or has not finished. Export it again.")
        (self._read_json if _JSON_ROWS.match(text) else self._read_csv)(text, schema)
        self.is_cut_off |= content.broke

    def __contains__(self, column: str) -> bool:
        return column in self._columns

    def title(self, column: str) -> str:
        return self._columns[column].title

    def texts(self, column: str) -> list[str]:
        """Blank if the column is missing."""
        return self._cells.get(column) or [""] * len(self.lines)

    def indexes(self, column: str) -> list[int | None]:
        """Small whole numbers, such as those of steps and devices."""
        cells = self.texts(column)
        found = {
            each: re.fullmatch(r"(?i)(?:npu:)?(\d{1,9})(?:[.,]0+)?", each) for each in set(cells)
        }
        return [int(match[1]) if (match := found[each]) else None for each in cells]

    def numbers(self, column: str, scale: int = 1) -> list[Decimal | None]:
        """In nanoseconds or bytes. `scale` stands in where the title names no unit."""
        if column not in self:
            return [None] * len(self.lines)
        cells, mark = self._cells[column], self._decimal_mark(column)
        scale = self._columns[column].scale or scale
        try:
            parsed = [numbers.parse(cell, mark) for cell in cells]
        except numbers.Ambiguous as error:
            raise Unreadable(
                f"has {error} under {self.title(column)} on line "
                f"{self.lines[cells.index(str(error))]}, and nothing shows whether that marks "
                f"decimals or thousands. A spreadsheet has rewritten its numbers. {_ORIGINAL}"
            ) from None
        return [None if each is None else each * scale for each in parsed]

    def _decimal_mark(self, column: str) -> str | None:
        cells = self._cells[column]
        has_commas = any("," in cell for cell in cells)
        if self._delimiter == "," and not has_commas:
            return "."
        # Timestamps end in a tab so that spreadsheets leave them alone: columns can differ.
        marks = numbers.decimal_marks(cells)
        if not marks:
            measures = (self._cells[key] for key, each in self._columns.items() if each.scale)
            marks = numbers.decimal_marks(chain.from_iterable(measures))
        if "," in marks and not has_commas and any("." in cell for cell in cells):
            return None
        if has_commas and self._delimiter == ";" and not any("." in cell for cell in cells):
            return ","
        return marks.pop() if len(marks) == 1 else None if has_commas else "."

    def _read_csv(self, text: str, schema: Schema) -> None:
        lines = _lines(text)
        for skipped, line in enumerate(islice(lines, _MOST_TITLE_LINES), 1):  # noqa: B007
            if header := _header(line, schema):
                break
        else:
            raise Unreadable(f"has no header of {schema.what}. {_ORIGINAL}")
        self._delimiter, titles = header
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)
        try:
            self._collect(titles, ((skipped + reader.line_num, row) for row in reader), schema)
        except csv.Error as error:
            line_number = skipped + reader.line_num
            raise Unreadable(f"is damaged at line {line_number} ({error}). {_ORIGINAL}") from None
        if not text.endswith(("\n", "\r")) and skipped + reader.line_num in self.short_lines:
            self.is_cut_off = True
            self.lines.pop()
            for column in self._cells.values():
                column.pop()

    def _read_json(self, text: str, schema: Schema) -> None:
        """As `msprof --summary-format=json` writes tables."""
        try:
            rows = msgspec.json.decode(text, type=list[dict[str, Any]])
        except msgspec.DecodeError as error:
            raise Unreadable(f"is damaged ({error}). Export it again.") from None
        titles = list(dict.fromkeys(chain.from_iterable(rows)))
        if rows and not schema.fits(set(_columns(titles, schema))):
            raise Unreadable(f"lacks the columns of {schema.what}. Export it again as CSV.")
        cells = ([str(row.get(title, "")) for title in titles] for row in rows)
        self._collect(titles, enumerate(cells, 1), schema)

    def _collect(
        self, titles: list[str], rows: Iterable[tuple[int, list[str]]], schema: Schema
    ) -> None:
        self._columns = _columns(titles, schema)
        for each in self._columns.values():
            if titles.count(titles[each.position]) > 1:
                raise Unreadable(f"has two columns called {each.title}. {_ORIGINAL}")
        self._cells = {key: [] for key in self._columns}
        picks = [(each.position, self._cells[key]) for key, each in self._columns.items()]
        width = max((at + 1 for at, title in enumerate(titles) if title.strip()), default=0)
        for line, row in rows:
            if row == titles or not any(map(str.strip, row)):
                continue
            if any(map(str.strip, row[len(titles) :])):
                raise Unreadable(
                    f"has {len(row)} cells on line {line} but {len(titles)} in its header, as "
                    f"when decimal commas or shapes have lost their quotes. {_ORIGINAL}"
                )
            if len(row) < width:
                self.short_lines.add(line)
                row += [""] * width
            self.lines.append(line)
            for position, cells in picks:
                cells.append(sys.intern(row[position].strip()))


def _decoded(data: bytes) -> str:
    """Excel saves a table in its country's encoding. The first of these that fits is taken."""
    from bs4 import UnicodeDammit

    encodings = [json.detect_encoding(data), "gb18030", "cp1252", "latin-1"]
    return str(UnicodeDammit(data, user_encodings=encodings).unicode_markup) if data else ""


def _lines(text: str) -> Iterator[str]:
    """With their ends, and without the NULs that a crash can leave in a file."""
    return (line[0].replace("\0", "") for line in _LINE.finditer(text))


def _header(line: str, schema: Schema) -> tuple[str, list[str]] | None:
    for delimiter in _DELIMITERS:
        with suppress(csv.Error):
            titles = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if len(titles) < 500 and schema.fits(set(_columns(titles, schema))):
                return delimiter, titles
    return None


def _columns(titles: list[str], schema: Schema) -> dict[str, _Column]:
    present: dict[str, _Column] = {}
    for position, title in enumerate(titles):
        text = re.sub("[µμ]", "u", title[:100].lower())
        unit = _UNIT.search(text)
        scale = _SCALES[unit[1] or unit[2]] if unit else None
        letters = re.sub("[^a-z]", "", text[: unit.start()] if unit else text)
        present.setdefault(letters, _Column(position, title.strip(), scale))
    found = {
        key: next((present[name] for name in names if name in present), None)
        for key, names in schema.columns.items()
    }
    return {key: column for key, column in found.items() if column}
