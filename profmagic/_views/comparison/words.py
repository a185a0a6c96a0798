"""All that the screen of a comparison says, in its order."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from profmagic._analysis.comparison import conditions
from profmagic._analysis.comparison.difference import NOISE_FLOOR, Difference, Side
from profmagic._analysis.comparison.moves import Move, Moves
from profmagic._analysis.comparison.peaks import peak_bytes
from profmagic._analysis.comparison.tables import Tables
from profmagic._analysis.tables import Table, records
from profmagic._trace import wording
from profmagic._trace.facts import Finding
from profmagic._trace.locations import Location
from profmagic._trace.names import short_name
from profmagic._views import headline

_MOST_MOVES, _MOST_ROWS, _MOST_DIFF_LINES = 5, 8, 60
_NOTABLE = 1.2


class Pair(NamedTuple):
    label: str
    values: tuple[float | None, float | None]
    texts: tuple[str, str]
    change: str
    is_better: bool | None  # None where that is not established.
    source: str = ""


class Words:
    def __init__(self, difference: Difference, names: tuple[str, str], remark: str = "") -> None:
        self.difference, self.names, self._remark = difference, names, remark
        self.tables = Tables(difference.a.report.digest, difference.b.report.digest)

    @cached_property
    def _moves(self) -> Moves:
        return Moves(self.difference, self.tables)

    def verdict(self) -> str:
        difference, (a, b) = self.difference, self.names
        if difference.ratio is None:
            return f"{b} cannot be compared with {a}, since one of them has no time."
        times = f"{_arrow(difference.a.us, difference.b.us)}{self._unit()}"
        times += f" ({_change(difference.ratio)})"
        if difference.verdict == "unclear":
            return f"No clear change from {a} to {b}: {times}, {self._doubt()}."
        b = b.replace("the run of", "The run of", b.startswith("the run of"))
        return f"{b} is {difference.verdict} than {a}: {times}."

    def explanation(self) -> str:
        return " ".join(filter(None, [self._cause(), self._work(), self._leak()]))

    def _unit(self) -> str:
        difference = self.difference
        if difference.basis == "cell":
            steps = [
                each.report.digest.cell.history.steps
                for each in difference.sides
                if each.report.digest.cell
            ]
            counts = f", in {wording.counted(steps[1], 'step')} instead of {steps[0]:,}"
            return " for the whole cell" + (counts if all(steps) and steps[0] != steps[1] else "")
        if not difference.b.report.digest.is_stepped:
            return ""
        between = ", with what runs between steps" if difference.with_between else ""
        return f" a {difference.basis}{between}"

    def _doubt(self) -> str:
        difference = self.difference
        ratio, (low, high) = difference.ratio or 1, difference.chance
        if 1 / NOISE_FLOOR <= ratio <= NOISE_FLOOR:
            return f"which is within the noise floor of {NOISE_FLOOR - 1:.0%}"
        slower = difference.sides[ratio > 1]
        if _busy_share(slower):
            return f"but the machine was busy during {self.names[ratio > 1]}"
        if not ratio * low <= 1 <= ratio * high:
            return "but the machine's own speed may have changed by as much"
        if any(each.timing.is_timed_once for each in difference.sides):
            return "but there are too few steps to tell that from chance or a cold start"
        return "but the steps vary by as much"

    def _cause(self) -> str:
        if (move := self._moves.cause) is None:
            return ""
        times, on = _arrow(move.a_us, move.b_us), ""
        times += " on the device" if self._moves.of == "device" and not move.is_loading else ""
        a_us, b_us = (each.us for each in self.difference.sides)
        if abs(move.change_us / (b_us - a_us) - 1) > _NOTABLE - 1:
            rest = _arrow(max(a_us - move.a_us, 0), max(b_us - move.b_us, 0))
            times += f", while the rest went {rest}"
        if isinstance(move.what, Location):
            on = f"{move.what.in_words}, `{wording.clipped(move.what.source, 60)}`"
        if move.is_loading:
            return f"The reason is the data loader{on and f' ({on})'}: {times}."
        if on:
            return f"The largest change is on {on}: {times}."
        return f"The largest change is in {self._label(move)}: {times}."

    def _work(self) -> str:
        difference = self.difference
        if difference.has_another_batch:
            batches = " to ".join(f"{each.timing.batch:,.0f}" for each in difference.sides)
            rates = " → ".join(self._throughput().texts)
            return f"A step went from {batches} samples, and throughput is {rates}."
        work = difference.arithmetic_ratio or 1
        if difference.basis != "step" or abs(work - 1) <= 0.1:
            return ""
        return f"A step does {work:.2g} times the arithmetic."

    def _leak(self) -> str:
        """A run that did not record memory may still hide a small leak."""
        if any(each.id == "memory-growth" for each in self.difference.findings_new):
            return "Memory now grows with every step."
        is_gone = any(each.id == "memory-growth" for each in self.difference.findings_gone)
        is_known = self.difference.b.report.digest.curves
        return "Memory grew with every step, and is now flat." if is_gone and is_known else ""

    def warnings(self) -> list[str]:
        difference, found = self.difference, []
        for name, side in zip(self.names, difference.sides, strict=True):
            if share := _busy_share(side):
                found.append(
                    f"The machine was busy: {name} waited {share:.0%} of its time for a core."
                )
            for status in sorted({each.status for each in side.reports} - {"complete"}):
                found.append(f"The status of {name} is {status}.")
        differing: dict[str, tuple[str, str]] = {}
        for each in (*difference.a.reports[1:], *difference.b.reports):
            differing |= conditions.differing(difference.a.reports[0].digest, each.digest)
        if difference.basis == "cell":
            differing = {
                key: both
                for key, both in differing.items()
                if key not in ("Spans", "Kinds of step")
            }
        found += [f"{key} differ: {a} against {b}." for key, (a, b) in differing.items()]
        if {each.path for each in difference.a.reports} & {
            each.path for each in difference.b.reports
        }:
            found.append("A and B are the same recording.")
        return [*filter(None, [self._remark, *found, self._outside_the_steps()])]

    def _outside_the_steps(self) -> str:
        cells = [each.report.digest.cell for each in self.difference.sides]
        a, b = cells
        if not a or not b or self.difference.basis == "cell":
            return ""
        counted = ("steps", "between") if self.difference.with_between else ("steps",)
        a_ns, b_ns = (each.own_ns - sum(map(each.parts_ns.__getitem__, counted)) for each in (a, b))
        # More steps may bring more of it, in proportion.
        least_ns, most_ns = sorted([a_ns, a_ns * max(b.history.steps, 1) / max(a.history.steps, 1)])
        if max(least_ns - b_ns, b_ns - most_ns) < (_NOTABLE - 1) * max(a.own_ns, b.own_ns):
            return ""
        return (
            f"Set-up, compiling and the rest outside the steps went "
            f"{_arrow(a_ns / 1000, b_ns / 1000)}. The verdict leaves that out; "
            "compare by cell to count it."
        )

    def totals(self) -> list[Pair]:
        difference = self.difference
        is_better = {"faster": True, "slower": False}.get(difference.verdict)
        label = {"step": "Step", "sample": "Sample", "cell": "Whole cell"}[difference.basis]
        if difference.basis == "step" and not difference.b.report.digest.is_stepped:
            label = "Recording"
        found = [
            _pair(
                label, difference.a.us or None, difference.b.us or None, wording.duration, is_better
            )
        ]
        if difference.has_another_batch:
            if difference.basis != "step":
                found.append(
                    _pair("Step", difference.a.step_us, difference.b.step_us, wording.duration)
                )
            found.append(self._throughput())
        peaks = peak_bytes(difference.a.report.digest, difference.b.report.digest)
        return found + [_pair(label, *both, wording.size) for label, both in peaks.items()]

    def _throughput(self) -> Pair:
        a, b = (each.timing.samples / each.us * 1e6 for each in self.difference.sides)
        return _pair("Throughput", a, b, lambda rate: f"{wording.rounded(rate)} samples/s")

    def moves(self) -> list[tuple[str, list[Pair]]]:
        """None without a verdict, since they may all be noise."""
        if self.difference.verdict == "unclear":
            return []
        on = " on the device" if self._moves.of == "device" else ""
        groups = []
        for title, is_better in (("Better", True), ("Worse", False)):
            pairs = [
                _pair(
                    self._label(each), each.a_us, each.b_us, wording.duration, is_better
                )._replace(source=each.what.source if isinstance(each.what, Location) else "")
                for each in self._moves.largest
                if (each.change_us < 0) == is_better
            ]
            groups += [(title + on, pairs[:_MOST_MOVES])] if pairs else []
        return groups

    def _label(self, move: Move) -> str:
        if isinstance(move.what, Location):
            return move.what.short
        return wording.clipped(self._part_labels.get(move.what, move.what), 60)

    @cached_property
    def _part_labels(self) -> dict[str, str]:
        # A device's words also fit a CPU, but not the other way round.
        reports = sorted(
            (each.report for each in self.difference.sides),
            key=lambda each: bool(each.trace.accelerators),
        )
        return {part.column: part.label for each in reports for part in headline.parts(each)}

    def findings(self) -> list[tuple[str, list[str]]]:
        groups = {
            "Findings gone": self.difference.findings_gone,
            "New findings": self.difference.findings_new,
        }
        return [(title, list(map(_finding, found))) for title, found in groups.items() if found]

    def edits(self) -> list[tuple[str, list[tuple[str, str]]]]:
        """For each function that changed: its lines with a sign, and one line around each edit."""
        code, found = self.tables.code, []
        for title in code.edited():
            (a, b), pieces, lines = code.both[title], code.pieces[title], []
            for at, piece in enumerate(pieces):
                if piece.is_edited:
                    lines += [("-", a.text[row]) for row in piece.a]
                    lines += [("+", b.text[row]) for row in piece.b]
                elif any(each.is_edited for each in pieces[max(at - 1, 0) : at + 2]):
                    lines.append((" ", b.text[piece.b[0]]))
                elif lines and lines[-1][0]:
                    lines.append(("", "…"))
            lines = lines if lines[-1][0] else lines[:-1]
            more = [("", "…")] * (len(lines) > _MOST_DIFF_LINES)
            found.append((title, lines[:_MOST_DIFF_LINES] + more))
        return found

    def method(self) -> list[str]:
        difference, lines = self.difference, []
        if interval := difference.interval:
            counts = " and ".join(
                f"{sum(t.steps for t in each.timings):,}" for each in difference.sides
            )
            which = (
                "steps that ran without the profiler"
                if difference.is_unrecorded
                else "recorded steps"
            )
            basis = f"It rests on {counts} {which}."
            if any(each.timing.is_timed_once for each in difference.sides):
                basis = "It rests on too few steps to measure their noise, and so allows for much."
            lines.append(f"The change is between {' and '.join(map(_change, interval))}. {basis}")
            drift = max(difference.drifts, key=lambda each: abs(np.log(each)))
            if abs(np.log(drift)) > np.log(NOISE_FLOOR):
                lines[-1] += (
                    f" It allows for the machine's own speed: the same work took {_change(drift)}."
                )
        for name, side in zip(self.names, difference.sides, strict=True):
            lines += [f"{name}: {each.path}" for each in side.reports]
        return lines

    def details(self) -> list[list[list[str]]]:
        """Tables of the recorded steps, each with its titles first."""

        def section(
            title: str, table: Table, label: Callable[[dict[str, Any]], str]
        ) -> list[list[str]]:
            rows = [row for row in records(table, most=_MOST_ROWS) if row["a_us"] or row["b_us"]]
            pairs = (
                _pair(wording.clipped(label(row), 64), row["a_us"], row["b_us"], wording.duration)
                for row in rows
            )
            return [
                [title, "Before", "After", "Change"],
                *([each.label, *each.texts, each.change] for each in pairs),
            ]

        tables, labels = self.tables, self._part_labels
        time = "self device time" if tables.has_kernels else "self time"
        by_shape, what = tables.operators(by_shape=True), "Operator and shapes"
        if tables.has_kernels and not len(by_shape["name"]):
            by_shape, what = tables.kernels(by_shape=True), "Kernel and shapes"
        found = [
            section(
                "Part of the step", tables.breakdown(), lambda row: labels.get(row["part"], "")
            ),
            section("The cell's line, host time", tables.lines(), lambda row: row["source"]),
            section(f"Operator, {time}", tables.operators(), lambda row: row["name"]),
            section(
                what,
                by_shape,
                lambda row: wording.with_shapes(short_name(row["name"]), row["shapes"]),
            ),
        ]
        return [each for each in found if len(each) > 1]


def _busy_share(side: Side) -> float:
    share = max(conditions.core_wait_share(each.digest) for each in side.reports)
    return share if share >= conditions.BUSY_SHARE else 0


def _arrow(a_us: float, b_us: float) -> str:
    return f"{wording.duration(a_us)} → {wording.duration(b_us)}"


def _change(ratio: float) -> str:
    digits = 1 if ratio < 0.02 else 0
    return f"{max(ratio, 0.001) - 1:+,.{digits}%}".replace("-", "−")


def _pair(
    label: str,
    a: float | None,
    b: float | None,
    unit: Callable[[float], str],
    is_better: bool | None = None,
) -> Pair:
    change = (
        "–"
        if a is None or b is None
        else "new"
        if b and not a
        else "gone"
        if a and not b
        else _change(b / a if a else 1)
    )
    first, second = ("–" if each is None else unit(each) for each in (a, b))
    return Pair(label, (a, b), (first, second), change, is_better)


def _finding(finding: Finding) -> str:
    where = f", on {finding.where.in_words}" if finding.where and finding.where.line else ""
    return f"{finding.title}{where} [{finding.id}]"
