"""Numbers as CANN writes them, and as spreadsheets of any locale write them back."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

_PLAIN = re.compile(r"[+-]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([eE][+-]?\d{1,2})?")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[+-]?\d{1,3}(([.,])\d{2,3})*([.,])\d{3}")
_PADDING = re.compile(r"""[\s'’"=]""")


class Ambiguous(ValueError):
    """Such as 1,234 where nothing shows whether the comma marks decimals or thousands."""


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """Those that the cells prove to be in use."""
    return {mark for cell in cells if (mark := _own_mark(_PADDING.sub("", cell)))}


def parse(cell: str, mark: str | None) -> Decimal | None:
    """None if it is no number. `mark` decides where the cell could be read either way."""
    if mark == "." and _PLAIN.fullmatch(cell):
        return Decimal(cell)
    text = _PADDING.sub("", unicodedata.normalize("NFKC", cell))
    if mark is None and _EITHER.fullmatch(text):
        raise Ambiguous(cell)
    whole, point, fraction = text.partition(_own_mark(text) or mark or ".")
    if _GROUPED.fullmatch(whole):
        whole = whole.replace(",", "").replace(".", "")
    text = f"{whole}.{fraction}" if point else whole
    return Decimal(text) if _PLAIN.fullmatch(text) else None


def _own_mark(text: str) -> str | None:
    last = max(text.rfind("."), text.rfind(","))
    if last < 0 or _EITHER.fullmatch(text) or not text[last + 1 : last + 2].isdecimal():
        return None
    mark = text[last]
    return mark if text.count(mark) == 1 else ",."[mark == ","]
