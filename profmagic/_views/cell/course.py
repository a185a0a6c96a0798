"""Steps, memory and load over the cell, in a number of points that does not grow with it.

Instants count from the cell's start, without the pauses in which it waited for profmagic.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from profmagic._analysis.tables import Groups, Table
from profmagic._analysis.whole_cell import WholeCell
from profmagic._trace import wording
from profmagic._trace.ledger import Activity
from profmagic._trace.model import NONE, Floats, Ints
from profmagic._views.cell import account

COLUMNS = 400
"""The cell is cut into this many equal spans."""

RECORDED = "#f0c020"
DEVICE_MEMORY = "Device memory"


class Track(NamedTuple):
    label: str
    unit: Literal["bytes", "cores", "share"]
    colour: str
    values: Floats  # For each column, or NaN.
    overall: float  # The peak of a memory, or the mean of a load.
    top: float  # Of its scale.

    @property
    def overall_in_words(self) -> str:
        if self.unit == "bytes":
            return f"peak {wording.size(self.overall)}"
        return (
            f"mean {self.overall:.0%}" if self.unit == "share" else f"mean {self.overall:.1f} cores"
        )


class Course:
    def __init__(self, cell: WholeCell, recorded: Ints, stalled: Ints) -> None:
        """`recorded` and `stalled` are numbers of steps."""
        self._cell, self._recorded, self._stalled = cell, recorded, stalled
        ticks = cell.ticks
        self._is_ours = ticks.doing(Activity.RECORDING)
        self._paused_ns = np.append(0, np.cumsum(self._is_ours)) * ticks.every_ns
        self.span_ns = max(float(self._without_pauses(np.array(cell.ledger.wall_ns))), 1)

    @cached_property
    def steps(self) -> Table:
        """Bars in order of time. Short steps that end in the same column share one."""
        history = self._cell.history
        start_ns, end_ns = map(self._without_pauses, (history.start_ns, history.end_ns))
        # A row reaches back to the one before, over whatever ran between the two.
        start_ns = np.where(
            history.count > 1, start_ns, np.fmax(start_ns, end_ns - history.host_ns)
        )
        is_wide = end_ns - start_ns > self.span_ns / COLUMNS
        opens = (np.diff(self._column(end_ns), prepend=NONE) != 0) | is_wide | np.roll(is_wide, 1)
        bars, first = Groups.by(np.cumsum(opens)), np.flatnonzero(opens)

        def most(values: NDArray[Any]) -> NDArray[Any]:
            return np.maximum.reduceat(values, first)

        count = bars.sum(history.count)
        return {
            "number": history.number[first],
            "count": count.astype(np.int64),
            "startNs": start_ns[first].astype(np.int64),
            "endNs": most(end_ns).astype(np.int64),
            "meanNs": (bars.sum(history.duration_ns) / count).astype(np.int64),
            "dataNs": (bars.sum(history.data_ns) / count).astype(np.int64),
            "longestNs": most(history.longest_ns).astype(np.int64),
            "hasStall": most(history.rows_of(self._stalled)),
            "isRecorded": most(history.rows_of(self._recorded)),
            "isPaced": most(history.counts_for_pace),
        }

    @property
    def top_ns(self) -> float:
        """Of the steps' scale. Stalls and start-up are cut off, or they would flatten the rest."""
        steps = self.steps
        usual_ns = steps["meanNs"][steps["isPaced"] & ~steps["hasStall"]].max(initial=0)
        pace = self._cell.history.pace
        most_ns = max(1.5 * usual_ns, pace.step_us * 1000 if pace else 0)
        return 1.15 * float(max(min(steps["longestNs"].max(initial=0), most_ns), 1))

    @cached_property
    def parts(self) -> Ints:
        """For each column: the row of `account.PARTS` that has most of it, or NONE."""
        return self._commonest(account.part_of_ticks(self._cell))

    @cached_property
    def sites(self) -> Ints:
        """For each column: the line that ran for most of it, or NONE."""
        return self._commonest(self._cell.ticks.site)

    @cached_property
    def tracks(self) -> list[Track]:
        """Those that were read at all. The accelerator's come before the host's."""
        ledger = self._cell.ledger
        tracks = (
            self._memory(DEVICE_MEMORY, "allocated_bytes", "#77aadd"),
            self._memory("Process memory", "process_bytes", "#44bb99"),
            self._load("GPU load", "gpu_share", "share", "#bbcc33", 1),
            self._load("CPU load", "cpu_cores", "cores", "#ee8866", min(ledger.cores or 1, 2)),
        )
        return [each for each in tracks if each]

    def _memory(self, label: str, field: str, colour: str) -> Track | None:
        """A column has the highest level in it, so that no peak is lost."""
        history = self._cell.history
        time_ns, level = self._readings(field)
        time_ns = np.append(time_ns, self._without_pauses(history.end_ns))
        level = np.append(level, getattr(history, field))
        known = np.flatnonzero(~np.isnan(level))
        if not len(known):
            return None
        known = known[np.argsort(time_ns[known], kind="stable")]
        column, level = self._column(time_ns[known]), level[known]
        values = np.append(np.nan, level)[np.searchsorted(column, np.arange(COLUMNS))]
        np.fmax.at(values, column, level)
        peak = self._cell.peak_bytes(field)
        return Track(label, "bytes", colour, values, peak, max(peak, 1))

    def _load(
        self, label: str, field: str, unit: Literal["cores", "share"], colour: str, least_top: float
    ) -> Track | None:
        """A reading is the mean since the one before, and a column the mean of those over it."""
        time_ns, load = self._readings(field)
        known_ns = np.diff(time_ns, prepend=0) * ~np.isnan(load)
        if not known_ns.sum():
            return None
        edges_ns = np.linspace(0, self.span_ns, COLUMNS + 1)
        busy_ns, covered_ns = (
            np.diff(np.interp(edges_ns, np.append(0, time_ns), np.append(0, np.cumsum(each))))
            for each in (known_ns * np.nan_to_num(load), known_ns)
        )
        values = busy_ns / np.where(covered_ns > 0, covered_ns, np.nan)
        top = max(np.nanmax(values), least_top)
        return Track(label, unit, colour, values, busy_ns.sum() / covered_ns.sum(), top)

    def _readings(self, field: str) -> tuple[Floats, Floats]:
        load = self._cell.ledger.load
        time_ns = np.array([each.time_ns for each in load], np.int64)
        values = np.array([getattr(each, field) for each in load], np.float64)
        return self._without_pauses(time_ns), values

    def _commonest(self, of_ticks: Ints) -> Ints:
        ticks = self._cell.ticks
        column = self._column(self._without_pauses(ticks.time_ns))[~self._is_ours]
        values = of_ticks[~self._is_ours]
        groups = Groups.by(column, values)
        rarest_first = groups.first[np.argsort(groups.count(), kind="stable")]
        found = dict(zip(column[rarest_first].tolist(), values[rarest_first].tolist(), strict=True))
        columns = [NONE]
        for at in range(COLUMNS):  # In a short cell, one tick lasts for several columns.
            columns.append(found.get(at, columns[-1]))
        return np.array(columns[1:], np.int64)

    def _without_pauses(self, time_ns: Ints) -> Floats:
        ticks_ns = np.arange(len(self._paused_ns)) * self._cell.ticks.every_ns
        return np.asarray(time_ns - np.interp(time_ns, ticks_ns, self._paused_ns))

    def _column(self, time_ns: Floats) -> Ints:
        return np.clip(time_ns / self.span_ns * COLUMNS, 0, COLUMNS - 1).astype(np.int64)
