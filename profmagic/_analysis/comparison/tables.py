"""The recorded steps of two runs side by side, as means per step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from profmagic._analysis.comparison.code import THE_CELL, Code
from profmagic._analysis.digest import Digest
from profmagic._analysis.steps import PARTS
from profmagic._analysis.tables import Table


class Tables:
    def __init__(self, a: Digest, b: Digest) -> None:
        self._sides, self.code = (a, b), Code(a, b)

    def breakdown(self) -> Table:
        a_us, b_us = (
            np.array([each.breakdown[part].sum() / _steps(each) for part in PARTS])
            + (0 if len(each.breakdown["duration_us"]) else np.nan)
            for each in self._sides
        )
        return {
            "part": np.array(PARTS, object),
            "a_us": a_us,
            "b_us": b_us,
            "change_us": b_us - a_us,
        }

    def operators(self, by_shape: bool = False) -> Table:
        """By self time: on the device if both have kernels, else on the host."""
        time = "self_device_us" if self.has_kernels else "self_us"
        tables = self._each(lambda seen: seen.operators_by_shape if by_shape else seen.operators)
        return self._joined(tables, _keys(by_shape), time)

    def kernels(self, by_shape: bool = False) -> Table:
        tables = self._each(lambda seen: seen.kernels_by_shape if by_shape else seen.kernels)
        return self._joined(tables, _keys(by_shape), "total_us")

    def lines(self) -> Table:
        """An edited line has its later text."""
        a, b = self._each(lambda seen: seen.lines)
        keys = [
            [self.code.key(side, THE_CELL, line) for line in each["line"].tolist()]
            for side, each in enumerate((a, b))
        ]
        later = dict(zip(keys[1][::-1], b["source"][::-1], strict=True))
        later.pop(None, None)
        kept = set(b["source"])
        sources = [
            source if source in kept else later.get(key, source)
            for key, source in zip(keys[0], a["source"], strict=True)
        ]
        return self._joined([a | {"source": np.array(sources, object)}, b], ("source",), "total_us")

    @property
    def has_kernels(self) -> bool:
        return all(len(each.kernels["name"]) for each in self._sides)

    def _each(self, table_of: Callable[[Digest], Table]) -> list[Table]:
        return [table_of(each.of_steps_alone) for each in self._sides]

    def _joined(self, tables: list[Table], keys: tuple[str, ...], time: str) -> Table:
        """The largest change first. What one side did not run takes 0 there."""
        sums: dict[tuple[Any, ...], list[float]] = {}
        for side, (table, seen) in enumerate(zip(tables, self._sides, strict=True)):
            calls = table.get("calls", table[time] * 0)
            for *key, count, us in zip(
                *(table[each] for each in keys), calls, table[time], strict=True
            ):
                row = sums.setdefault(tuple(key), [0.0] * 4)
                row[side] += count / _steps(seen)
                row[2 + side] += us / _steps(seen)
        figures = np.array(list(sums.values())).reshape(-1, 4)
        for side, table in enumerate(tables):
            if not len(table[time]):  # It was not recorded there.
                figures[:, [side, 2 + side]] = np.nan
        joined: Table = {
            name: np.array([key[at] for key in sums], object) for at, name in enumerate(keys)
        }
        if "calls" in tables[0]:
            joined |= {"calls_a": figures[:, 0], "calls_b": figures[:, 1]}
        change_us = figures[:, 3] - figures[:, 2]
        joined |= {"a_us": figures[:, 2], "b_us": figures[:, 3], "change_us": change_us}
        order = np.argsort(-np.abs(change_us), kind="stable")
        return {name: values[order] for name, values in joined.items()}


def _keys(by_shape: bool) -> tuple[str, ...]:
    return ("name", "shapes", "dtypes") if by_shape else ("name",)


def _steps(seen: Digest) -> int:
    return max(len(seen.trace.steps), 1)
