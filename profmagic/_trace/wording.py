"""Quantities as people read them."""

from __future__ import annotations

import re
from collections.abc import Sequence


def _scaled(value: float, base: int, units: Sequence[str]) -> str:
    for unit in units:
        if abs(value) < 999.5 or unit == units[-1]:
            break
        value /= base
    digits = (
        0 if abs(value) >= 99.95 or value == 0 or unit == "B" else 1 if abs(value) >= 9.995 else 2
    )
    return f"{value:,.{digits}f} {unit}"


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"


def duration(microseconds: float) -> str:
    return _scaled(microseconds, 1000, ("µs", "ms", "s"))


def size(count: float) -> str:
    return _scaled(count, 1024, ("B", "KiB", "MiB", "GiB", "TiB", "PiB"))


def rate(flops_per_s: float) -> str:
    return _scaled(flops_per_s, 1000, [f"{prefix}FLOP/s" for prefix in ("", *"kMGTP")])


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def step_numbers(numbers: Sequence[int]) -> str:
    """Such as "steps 2–6, 9–13"."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    spans = [str(first) if first == last else f"{first}–{last}" for first, last in runs]
    spans = spans if len(spans) <= 4 else [*spans[:2], "…", spans[-1]]
    return f"step{'' if len(numbers) == 1 else 's'} {', '.join(spans)}"


def shapes(text: str) -> str:
    """Such as "8×32, 32×1". Arguments without dimensions are left out."""
    tensors = re.findall(r"\[(\d[\d, ]*)\]", text)
    return ", ".join(each.replace(", ", "×") for each in tensors) or "no dimensions"


def with_shapes(name: str, text: str | None) -> str:
    return f"{name}  {clipped(shapes(text), 36)}" if text else name
