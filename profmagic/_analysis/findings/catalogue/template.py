"""The form of a catalogue entry, and the small language that its texts are written in.

`{kept:size}` is a value, in one of `_FORMATS` or in a format of Python's.
`[ in {module}]` is a clause. It is left out if one of its values is None.
`[{a} first|{b} second|last]` gives the first clause that is not left out.
`{flag:if}` and `{name:is(x)}` print nothing, and keep their clause only if they hold.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from profmagic._analysis.findings.evidence import Cost, Place, Share
from profmagic._trace import wording
from profmagic._trace.facts import Severity
from profmagic._trace.locations import TOP_LEVEL


class Entry(NamedTuple):
    # With "by saving", the note's `saving` is a Share. With "by cost", its `cost` is a Cost.
    # The evidence then ends by giving the saving.
    severity: Severity | Literal["by saving", "by cost"]
    title: str
    evidence: str
    fix: str


Entries = dict[tuple[str, str], Entry]
"""By id and cause."""

SAVING = " {saving:estimate}"

_ONCE = {
    "data": "the step would still wait for its data. Once that is fixed",
    "host": "the device would then wait for the host. Once the host is quicker",
    "profiled host": "the device would then wait for the host, which the profiler slows too. "
    "Once the host is quicker",
    "device": "the host would then wait for the device. Once the device has less to do",
}

_TOKEN = re.compile(r"\{[^}]*\}|[\[|\]]|[^{\[|\]]+")


def filled(template: str, values: Mapping[str, Any]) -> str:
    text = _clause(iter(_TOKEN.findall(template)), values)
    if text is None:
        raise ValueError(f"a value is missing for {template!r}")
    return text


def _clause(tokens: Iterator[str], values: Mapping[str, Any]) -> str | None:
    choices: list[list[Any]] = [[]]
    while (token := next(tokens, "]")) != "]":
        if token == "|":
            choices.append([])
        elif token == "[":
            choices[-1].append(_clause(tokens, values) or "")
        else:
            choices[-1].append(_value(token[1:-1], values) if token[0] == "{" else token)
    return next(("".join(each) for each in choices if None not in each), None)


def _value(field: str, values: Mapping[str, Any]) -> str | None:
    name, _, spec = field.partition(":")
    if (value := values[name]) is None:
        return None
    kind, _, argument = spec.removesuffix(")").partition("(")
    if kind not in _FORMATS:
        return format(value, spec)
    return _FORMATS[kind](value, argument) if argument else _FORMATS[kind](value)


def _share(share: Share) -> str:
    """Such as "3.00 ms of a mean recorded step of 12.0 ms (25%)"."""
    whole = wording.duration(share.step_us)
    what = f"a mean recorded step of {whole}" if share.is_stepped else f"the {whole} recorded"
    return f"{wording.duration(share.part_us)} of {what} ({share.fraction:.0%})"


def _estimate(saving: Share) -> str:
    # Recording slows a step, so a part of it can be more than the whole of an unrecorded one.
    step = "step" if saving.is_unrecorded else "recorded step"
    amount = wording.duration(saving.part_us) + (f" in each {step}" if saving.is_stepped else "")
    if saving.later_us and saving.held_up_by:
        now = f"only about {amount}" if saving.fraction >= 0.001 else "nothing"
        return (
            f"Fixing it now would save {now}, because {_ONCE[saving.held_up_by]}, this would save "
            f"about {wording.duration(saving.later_us)}."
        )
    if saving.is_a_guess:
        return f"If nothing else then held the step up, fixing it would save about {amount}."
    return f"Fixing it would save {f'about {amount}' if saving.part_us else 'nothing for now'}."


def _cost(cost: Cost) -> str:
    """Such as "2.40 s of the cell's 4.80 s (50%)"."""
    part, whole = wording.duration(cost.part_us), wording.duration(cost.cell_us)
    return f"{part} of the cell's {whole} ({cost.part_us / cost.cell_us:.0%})"


def _line(place: Place) -> str | None:
    """Only the innermost."""
    where = place.where
    return where and f"{where.in_words}, `{wording.clipped(where.source, 80)}`"


def _place(place: Place) -> str | None:
    where = place.where
    if where and not (where.cell_line and where.function == TOP_LEVEL):
        caller = f", reached from line {place.line}" if place.line else ""
        return f"on {where.in_words}, `{wording.clipped(where.source, 80)}`{caller}"
    if place.line:
        return f"on line {place.line}, `{wording.clipped(place.source, 80)}`"
    return f"in `{place.function[-100:]}`" if place.function else None


_FORMATS: dict[str, Callable[..., str | None]] = {
    "if": lambda value: "" if value else None,
    "is": lambda value, wanted: "" if str(value) == wanted else None,
    "size": wording.size,
    "duration": wording.duration,  # Of microseconds.
    "steps": wording.step_numbers,
    "count": wording.counted,  # `{n:count(row)}` gives "1 row" or "2,000 rows".
    "join": lambda texts, between: between.join(texts) or None,
    "sizes": lambda sizes: ", ".join(f"{wording.size(sizes[k])} of {k}" for k in sizes) or None,
    "python": repr,
    "shell": shlex.quote,
    "share": _share,
    "cost": _cost,
    "line": _line,
    "per_step": lambda share: " a step" if share.is_stepped else "",
    "estimate": _estimate,
    "place": _place,
}
