"""No script and no style sheet, so that it survives wherever a notebook is shown."""

from __future__ import annotations

import re
from html import escape

from profmagic._views import headline
from profmagic._views.comparison.words import Pair, Words

# Legible on white and on black, and never the only cue.
_BEFORE, _BETTER, _WORSE, _AFTER = "#9aa1a9", "#009e73", "#d55e00", "#3b8fc9"
_CELL = "white-space:pre;padding:1px 8px"
_CODE = "font-family:monospace;font-size:12px"


def comparison_html(words: Words) -> str:
    colour = {"faster": _BETTER, "slower": _WORSE}.get(words.difference.verdict, _BEFORE)
    explanation = re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(words.explanation()))
    parts = [
        _box(colour, _div("font-size:15px;font-weight:600", escape(words.verdict())) + explanation),
        *(_box("#e69f00", f"<b>Warning:</b> {escape(each)}") for each in words.warnings()),
        _div(
            "margin:10px 0 4px", _swatch(_BEFORE, words.names[0]) + _swatch(_AFTER, words.names[1])
        ),
        *(_bars(each, _longest([each])) for each in words.totals()),
    ]
    longest = _longest([pair for _, pairs in words.moves() for pair in pairs])
    for title, pairs in words.moves():
        parts += [_heading(title), *(_bars(each, longest) for each in pairs)]
    for title, found in words.findings():
        parts += [_heading(title), *(_div("", escape(each)) for each in found)]
    for title, lines in words.edits():
        parts += [_heading(f"Changes in {title}"), *(_edit(*each) for each in lines)]
    rest = "".join(_div("overflow-wrap:anywhere", escape(each)) for each in words.method())
    if details := words.details():
        rest += _heading("Means per recorded step") + _table(details)
    parts.append(
        '<details style="margin-top:10px"><summary style="cursor:pointer;display:list-item">'
        f"How sure this is, and the recorded steps' operators</summary>{rest}</details>"
    )
    style = "max-width:900px;font-size:13px;line-height:1.45"
    return headline.printable(
        f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{"".join(parts)}</div>'
    )


def _div(style: str, html: str) -> str:
    return f'<div style="{style}">{html}</div>'


def _box(colour: str, html: str) -> str:
    return _div(
        f"border-left:4px solid {colour};background:{colour}18;padding:6px 10px;margin-bottom:4px",
        html,
    )


def _heading(title: str) -> str:
    return _div("font-weight:600;margin:12px 0 2px", escape(title))


def _swatch(colour: str, name: str) -> str:
    square = f'<span style="color:{colour}">■</span>'
    return f'<span style="margin-right:14px">{square} {escape(name)}</span>'


def _longest(pairs: list[Pair]) -> float:
    return max((value or 0 for each in pairs for value in each.values), default=0) or 1


def _bars(pair: Pair, longest: float) -> str:
    bars = "".join(
        _div(
            "white-space:nowrap;font-size:12px;line-height:15px",
            f'<span style="display:inline-block;height:10px;background:{colour};'
            f'width:{(value or 0) / longest * 70:.1f}%"></span> {text}',
        )
        for value, text, colour in zip(pair.values, pair.texts, (_BEFORE, _AFTER), strict=True)
    )
    source = _div(
        f"{_CODE};white-space:nowrap;overflow:hidden;text-overflow:ellipsis", escape(pair.source)
    )
    colour = {True: f"color:{_BETTER}", False: f"color:{_WORSE}", None: ""}[pair.is_better]
    return _div(
        "display:flex;align-items:center;padding:3px 0",
        _div("width:40%;padding-right:10px;overflow:hidden", escape(pair.label) + source)
        + _div("width:48%", bars)
        + _div(f"width:12%;text-align:right;font-weight:600;{colour}", pair.change),
    )


def _edit(sign: str, line: str) -> str:
    tint = {"-": f"background:{_WORSE}28", "+": f"background:{_BETTER}28"}.get(sign, "")
    return _div(f"{_CODE};white-space:pre-wrap;{tint}", escape(f"{sign or ' '} {line}"))


def _table(sections: list[list[list[str]]]) -> str:
    def row(cells: list[str], tag: str) -> str:
        sides = ["left", *["right"] * (len(cells) - 1)]
        return "".join(
            f'<{tag} style="{_CELL};text-align:{side}">{escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )

    rows = (row(cells, "td" if at else "th") for each in sections for at, cells in enumerate(each))
    return f'<table style="margin-left:0">{"".join(f"<tr>{each}</tr>" for each in rows)}</table>'
