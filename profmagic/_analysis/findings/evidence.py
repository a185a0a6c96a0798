"""What the rules about the program share: shares of a step, and places in the source."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.tables import Groups
from profmagic._trace import scopes, wording
from profmagic._trace.context import line_in
from profmagic._trace.facts import Finding
from profmagic._trace.interning import follow
from profmagic._trace.model import NONE, Ints, Kind, Trace

WARNING_SHARE = 0.1
"""Of a step. A smaller saving is worth knowing of, but no fault."""

_LIBRARY_FRAME = re.compile(r"<|(.*[/\\])?torch[/\\]|.*contextlib\.py")
_MOST_SOURCE_CHARACTERS = 80


class Place(NamedTuple):
    line: int | None = None
    words: str = ""  # Such as " on line 3, `loss.item()`".


class Scale:
    """Turns totals over the recording into figures per step."""

    def __init__(self, seen: Digest) -> None:
        durations_us = seen.breakdown["duration_us"]
        self.steps = len(durations_us)
        self.total_us = float(durations_us.sum())
        self._is_stepped = seen.is_stepped
        self.per_step = " a step" if self._is_stepped else ""

    def share(self, total_us: float) -> float:
        return total_us / self.total_us if self.total_us > 0 else 0

    def time(self, total_us: float) -> str:
        """Such as "3.00 ms of a mean step of 12.0 ms (25%)"."""
        part, whole = (wording.duration(each / self.steps) for each in (total_us, self.total_us))
        what = f"a mean step of {whole}" if self._is_stepped else f"the {whole} recorded"
        return f"{part} of {what} ({self.share(total_us):.0%})"

    def count(self, total: int, noun: str) -> str:
        return wording.counted(max(round(total / self.steps), 1), noun) + self.per_step

    def finding(
        self,
        id: str,
        title: str,
        evidence: str,
        fix: str,
        saving_us: float,
        place: Place,
        slice_name: str | None = None,
    ) -> Finding:
        """`saving_us` is over the whole recording."""
        each_us = saving_us / self.steps
        return Finding(
            id,
            "warning" if self.share(saving_us) > WARNING_SHARE else "info",
            title,
            f"{evidence} At most {wording.duration(each_us)}{self.per_step} could be saved.",
            fix,
            saving_us=each_us,
            line=place.line,
            slice_name=slice_name,
        )


def in_steps(seen: Digest, rows: Ints) -> Ints:
    """An opened file may hold more than its steps."""
    return np.compress(seen.step_of_slice[rows] != NONE, rows)


def heaviest(keys: Ints, weights: Ints) -> int:
    """The key with the largest sum of weights; NONE if there are none."""
    groups = Groups.by(keys)
    return int(keys[groups.first[np.argmax(groups.sum(weights))]]) if len(keys) else NONE


def main_name(trace: Trace, rows: Ints) -> str | None:
    """Of the slices that take most of the time."""
    name = heaviest(trace.slices.name[rows], trace.slices.duration_ns[rows])
    return None if name == NONE else trace.names[name]


def place_of(trace: Trace, rows: Ints) -> Place:
    """The cell's line behind most of these slices' time, or else the Python function."""
    slices, weights = trace.slices, trace.slices.duration_ns[rows]
    cause = scopes.host_side(trace, rows)
    rows, weights = cause[cause != NONE], weights[cause != NONE]
    time_ns = scopes.middle_ns(trace, rows)
    if (place := place_at(trace, time_ns, weights)).line:
        return place
    frame = scopes.around(trace, Kind.PYTHON, slices.lane[rows], time_ns)
    is_library = np.array([bool(_LIBRARY_FRAME.match(each)) for each in trace.names] + [False])
    while (climbs := is_library[follow(slices.name, frame)]).any():
        frame[climbs] = slices.parent[frame[climbs]]
    name = heaviest(follow(slices.name, frame), weights)
    return Place() if name == NONE else Place(None, f" in `{trace.names[name][-100:]}`")


def place_at(trace: Trace, time_ns: Ints, weights: Ints) -> Place:
    name = heaviest(follow(trace.slices.name, scopes.line_at(trace, time_ns)), weights)
    if name == NONE or (line := line_in(trace.names[name])) <= 0:
        return Place()
    return place_on(line, trace.names[name].partition(": ")[2])


def place_on(line: int, source: str) -> Place:
    return Place(line, f" on line {line}, `{wording.clipped(source, _MOST_SOURCE_CHARACTERS)}`")


def in_torch(trace: Trace, advice: str, otherwise: str = "") -> str:
    """Advice in PyTorch's words is only for programs that use it."""
    return advice if trace.framework == "torch" else otherwise
