"""For a terminal, and as the output's fallback."""

from __future__ import annotations

from profmagic._trace import wording
from profmagic._views import text
from profmagic._views.comparison.words import Pair, Words

_ALIGNMENT = [False, True, True, True]


def comparison_text(words: Words) -> str:
    head = [f"{words.verdict()} {words.explanation()}".strip()]
    blocks = [[*head, *(f"warning: {each}" for each in words.warnings())]]
    blocks += [_pairs("", words.totals()), *(_pairs(*each) for each in words.moves())]
    blocks += [[title, *(f"  {each}" for each in found)] for title, found in words.findings()]
    blocks += [
        [f"Changes in {title}", *(f"{sign or ' '} {line}" for sign, line in lines)]
        for title, lines in words.edits()
    ]
    return text.paragraphs([*blocks, words.method()])


def _pairs(title: str, pairs: list[Pair]) -> list[str]:
    rows = [
        [f"{each.label}  {wording.clipped(each.source, 48)}".strip(), *each.texts, each.change]
        for each in pairs
    ]
    return text.aligned([[title, "Before", "After", "Change"], *rows], _ALIGNMENT)
