"""Two recordings side by side, per step, with a verdict that allows for noise."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from profmagic._analysis import noise
from profmagic._analysis.digest import Digest
from profmagic._analysis.report import Report
from profmagic._analysis.steps import PARTS
from profmagic._analysis.tables import Table, records
from profmagic._trace.model import Floats

Verdict = Literal["faster", "slower", "unclear"]

_LEAST_UNRECORDED_STEPS = 5


@dataclass(frozen=True)
class Difference:
    """`b` against `a`."""

    a: Report
    b: Report

    @cached_property
    def uses_unrecorded_steps(self) -> bool:
        counts = (len(_unrecorded_us(each.digest)) for each in (self.a, self.b))
        return min(counts) >= _LEAST_UNRECORDED_STEPS

    @cached_property
    def samples_us(self) -> tuple[Floats, Floats]:
        take = _unrecorded_us if self.uses_unrecorded_steps else _recorded_us
        return take(self.a.digest), take(self.b.digest)

    @cached_property
    def step_us(self) -> tuple[float, float] | None:
        """Medians of unrecorded steps, or means of recorded ones, as the tables have them."""
        usual = np.median if self.uses_unrecorded_steps else np.mean
        if not all(len(each) and usual(each) > 0 for each in self.samples_us):
            return None
        return float(usual(self.samples_us[0])), float(usual(self.samples_us[1]))

    @property
    def step_ratio(self) -> float | None:
        return self.step_us[1] / self.step_us[0] if self.step_us else None

    @cached_property
    def doubt(self) -> str | None:
        """Why there is no verdict, if there is none."""
        if self.step_ratio is None:
            return "one of them has no time to compare"
        sides = list(zip((self.a.digest, self.b.digest), self.samples_us, strict=True))
        (slow, slow_us), (quick, quick_us) = sides if self.step_ratio < 1 else sides[::-1]
        return noise.doubt(
            slow, quick, slow_us, quick_us, max(self.step_ratio, 1 / self.step_ratio)
        )

    @property
    def arithmetic_ratio(self) -> float | None:
        """Of the FLOPs in a step, where both have some."""
        a, b = (
            np.nansum(each.digest.of_steps_alone.operators_by_shape["flops"])
            / _step_count(each.digest)
            for each in (self.a, self.b)
        )
        return float(b / a) if a and b else None

    @property
    def verdict(self) -> Verdict:
        return "unclear" if self.doubt else "faster" if (self.step_ratio or 0) < 1 else "slower"

    @cached_property
    def breakdown(self) -> Table:
        a_us, b_us = (
            np.array([_mean(each.digest.breakdown[part]) for part in PARTS])
            for each in (self.a, self.b)
        )
        return {
            "part": np.array(PARTS, object),
            "a_us": a_us,
            "b_us": b_us,
            "change_us": b_us - a_us,
        }

    def operators(self, by_shape: bool = False) -> Table:
        """By self time: on the device if both have kernels, else on the host."""
        keys = ("name", "shapes", "dtypes") if by_shape else ("name",)
        time = "self_device_us" if self.has_kernels else "self_us"
        return self._joined(
            lambda each: each.operators_by_shape if by_shape else each.operators, keys, time
        )

    def kernels(self, by_shape: bool = False) -> Table:
        keys = ("name", "shapes", "dtypes") if by_shape else ("name",)
        return self._joined(
            lambda each: each.kernels_by_shape if by_shape else each.kernels, keys, "total_us"
        )

    def lines(self) -> Table:
        """Matched by their text, since an edit moves line numbers."""
        return self._joined(lambda each: each.lines, ("source",), "total_us")

    @property
    def has_kernels(self) -> bool:
        return all(len(each.digest.kernels["name"]) for each in (self.a, self.b))

    @property
    def peak_bytes(self) -> dict[str, tuple[int | None, int | None]]:
        first, second = (each.digest.peak_bytes for each in (self.a, self.b))
        return {device: (first.get(device), second.get(device)) for device in first | second}

    def main_change(self, table: Table) -> dict[str, Any] | None:
        """The row that moves most in the verdict's direction, if it explains a good part."""
        sign = -1 if self.verdict == "faster" else 1
        changes = np.nan_to_num(table["change_us"]) * sign
        whole_us = sign * (self.step_us[1] - self.step_us[0]) if self.step_us else 0
        if self.verdict == "unclear" or not len(changes) or not changes.max() > whole_us / 3 > 0:
            return None
        # An edited line shows as one that came and one that went, and neither is the change.
        one_sided = changes[(table["a_us"] == 0) | (table["b_us"] == 0)]
        is_offset = -one_sided.min(initial=0) > changes.max() / 4 and "source" in table
        row = records(table)[int(np.argmax(changes))]
        return None if is_offset and not (row["a_us"] and row["b_us"]) else row

    @cached_property
    def warnings(self) -> list[str]:
        first, second = (_conditions(each) for each in (self.a, self.b))
        differing = [key for key in first if key in second and first[key] != second[key]]
        found = [f"{key} differ: {first[key]} against {second[key]}." for key in differing]
        if self.a.path == self.b.path:
            found.append("A and B are the same recording.")
        for side, report in (("A", self.a), ("B", self.b)):
            if report.status != "complete":
                found.append(f"The status of {side} is {report.status}.")
            if (share := noise.core_wait_share(report.digest)) >= noise.BUSY_SHARE:
                found.append(
                    f"The machine was busy: {side} waited {share:.0%} of its time for a core."
                )
        return found

    def _joined(
        self, table_of: Callable[[Digest], Table], keys: tuple[str, ...], time: str
    ) -> Table:
        """Per step, the largest change first. What one side did not run takes 0 there."""
        sums: dict[tuple[Any, ...], list[float]] = {}
        tables = [table_of(each.digest.of_steps_alone) for each in (self.a, self.b)]
        for side, (table, report) in enumerate(zip(tables, (self.a, self.b), strict=True)):
            calls = table.get("calls", table[time] * 0)
            for *key, count, us in zip(
                *(table[each] for each in keys), calls, table[time], strict=True
            ):
                row = sums.setdefault(tuple(key), [0.0] * 4)
                row[side] += count / _step_count(report.digest)
                row[2 + side] += us / _step_count(report.digest)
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


def _mean(values: Floats) -> float:
    return float(values.mean()) if len(values) else np.nan


def _step_count(digest: Digest) -> int:
    return max(len(digest.trace.steps), 1)


def _recorded_us(digest: Digest) -> Floats:
    return np.asarray(digest.breakdown["duration_us"], np.float64)


def _unrecorded_us(digest: Digest) -> Floats:
    timed = digest.trace.run.unrecorded_steps_us if digest.trace.run else []
    return np.array([us for step, us in timed if step], np.float64)


def _conditions(report: Report) -> dict[str, str]:
    trace, run = report.trace, report.trace.run
    devices = ", ".join(each.model or each.name for each in trace.accelerators)
    found = {"Devices": devices or "CPU", "Profilers": trace.source}
    if run is None:
        has_stacks = any(lane.role == "python" for lane in trace.lanes)
        switches = [bool(trace.inputs), bool(len(trace.memory)), has_stacks]
    else:
        switches = [bool(run.options.get(name)) for name in noise.COSTLY_OPTIONS]
        found["Versions"] = ", ".join(
            f"{name} {number}"
            for name, number in run.versions.items()
            if name not in ("profmagic", "ipython")
        )
        found["Kinds of step"] = run.step_signal
        found["Schedules"] = " ".join(
            f"--{word.replace('_', '-')} {run.options.get(word)}"
            for word in ("skip_first", "wait", "warmup", "active", "repeat")
        )
    named = zip(noise.COSTLY_OPTIONS, switches, strict=True)
    found["Options"] = " ".join(f"--{name}" if is_on else f"--no-{name}" for name, is_on in named)
    return found | {"Spans": "steps" if report.digest.is_stepped else "a whole recording"}
