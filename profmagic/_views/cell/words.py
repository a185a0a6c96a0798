"""What the first screen says of the whole cell. The viewer and the text both take it from here."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from profmagic._analysis.history import Pace
from profmagic._analysis.report import Report
from profmagic._analysis.tables import Table
from profmagic._analysis.whole_cell import WholeCell, recorded_steps
from profmagic._trace import wording
from profmagic._trace.facts import Finding
from profmagic._trace.model import HOST
from profmagic._views import headline
from profmagic._views.cell import account, lines
from profmagic._views.cell.course import DEVICE_MEMORY, Course, Track
from profmagic._views.headline import Figure, Part

_LEAST_SHARE = 0.005  # Of the cell. A part or a line with less is not listed.
_SHORT_STEP_US = 3000
_SPARKS, _BLOCKS = 50, "▁▂▃▄▅▆▇█"
_SPENT_ON = {
    "before": "came before the first step",
    "stalls": "went on stalls in some of the steps",
    "data": "went on loading data",
    "between": "went on work between the steps",
    "evaluation": "went on evaluation",
    "saving": "went on saving checkpoints",
    "logging": "went on logging",
    "after": "came after the last step",
    "compiling": "went on compiling",
}


class Spent(NamedTuple):
    part: Part
    us: float
    share: str  # Of the cell's time without profiling. Empty for profiling itself.


class CellWords:
    def __init__(self, report: Report, cell: WholeCell) -> None:
        self.report, self.cell = report, cell
        self._recorded = recorded_steps(cell, report.trace)
        self.course = Course(cell, self._recorded, report.stalls.steps)
        self.spent = [
            Spent(part, us, "" if part == account.RECORDING else self.share(us))
            for part, us in account.spent_us(cell, report.stalls.time_ns).items()
            if us * 1000 >= _LEAST_SHARE * cell.own_ns or part == account.RECORDING
        ]

    def share(self, time_us: float) -> str:
        return _percent(time_us * 1000 / max(self.cell.own_ns, 1))

    def verdict(self) -> str:
        cell = self.cell
        own, wall = (wording.duration(each / 1000) for each in (cell.own_ns, cell.ledger.wall_ns))
        opening = f"The cell took {own}" + (f" ({wall} with profiling)" if wall != own else "")
        if cell.history.pace and cell.history.pace.is_disturbed:
            opening = f"The cell took at most {own} ({wall} with profiling, which slowed its steps)"
        largest = max((each for each in self.spent if each.share), key=_time_us, default=None)
        if largest is None:
            return f"{opening}."
        if largest.part == account.STEPS:
            where = f"{largest.share} of that went on {wording.counted(cell.history.steps, 'step')}"
        elif largest.part != account.RUNNING:
            where = f"{largest.share} of that {_SPENT_ON[largest.part.column]}"
        elif len(own_us := self.report.digest.source["self_us"]):
            line = lines.location_in(self.report.digest.source, int(np.argmax(own_us)))
            where = f"{self.share(own_us.max())} of that went on {line.in_words}"
        else:
            return f"{opening}."
        return f"{opening}, and {where}."

    def figures(self) -> list[Figure]:
        pace, has_trace = self.cell.history.pace, len(self.report.trace.slices) > 0
        figures = [pace and self._pace(pace), self._memory(), self._device()]
        return [*filter(None, figures), *([self._window()] if has_trace else [])]

    def top_lines(self, most: int) -> Table:
        """Rows of `lines.ranking`, with `share`."""
        table = lines.ranking(self.report.digest)
        most = min(most, int(np.sum(table["self_us"] * 1000 >= _LEAST_SHARE * self.cell.own_ns)))
        table = {key: values[:most] for key, values in table.items()}
        return table | {"share": np.array([*map(self.share, table["self_us"])], object)}

    def saving(self, finding: Finding) -> str | None:
        if (saving_us := finding.cell_saving_us) is None:
            return None
        return (
            f"Could save about {wording.duration(saving_us)} of the {self.report.subject}'s "
            f"{wording.duration(self.cell.own_ns / 1000)}"
        )

    def steps_over_time(self) -> str:
        """The chart of the steps in one line of text, with their stalls."""
        steps = self.course.steps
        if self.cell.history.steps < 2:
            return ""
        place = (steps["number"] - steps["number"][0]) * _SPARKS // self.cell.history.steps
        height_ns = np.where(steps["hasStall"], steps["longestNs"], steps["meanNs"])
        height_ns = np.maximum.reduceat(height_ns, np.unique(place, return_index=True)[1])
        level = np.minimum(height_ns / self.course.top_ns, 1) * (len(_BLOCKS) - 1)
        sparks = "".join(_BLOCKS[round(each)] for each in level)
        if not steps["hasStall"].any():
            return f"{sparks} (on a scale up to {wording.duration(self.course.top_ns / 1000)})"
        longest_ns = steps["longestNs"][steps["hasStall"]].max()
        return f"{sparks} (stalled steps take up to {wording.duration(longest_ns / 1000)})"

    def _pace(self, pace: Pace) -> Figure:
        help = (
            "The mean time of the steps that ran without the profiler, with their wait for data. "
            "It leaves out step 0, compiling, and what runs between steps. Timing a step and "
            "its lines adds a few tenths of a millisecond, only partly taken out."
        )
        rate = f" · {wording.rounded(pace.samples_per_s)} samples/s" if pace.samples_per_s else ""
        rate += f" per {self.report.job.noun}" if rate and self.report.job else ""
        detail = "mean in the whole cell, without the profiler"
        if pace.is_disturbed:
            detail = f"mean of {wording.counted(pace.steps, 'step')}, slowed by the profiler"
        elif pace.step_us < _SHORT_STEP_US:
            detail = "mean in the whole cell, slowed by timing it"
        return Figure("Step time", wording.duration(pace.step_us) + rate, detail, help)

    def _memory(self) -> Figure:
        help = (
            "The highest of the readings taken while the cell ran, which can miss a short peak. "
            "The Memory tab has every allocation of the recorded steps."
        )
        peaks = [each for each in self.course.tracks if each.unit == "bytes"]
        if not peaks:
            return Figure("Peak memory", "unknown", "in the whole cell", help)
        # The readings fall between steps, when a step's activations are gone.
        on_devices = [size for name, size in self.report.digest.peak_bytes.items() if name != HOST]
        if on_devices and (peaks[0].label != DEVICE_MEMORY or on_devices[0] > peaks[0].overall):
            figure = headline.memory_figure(self.report)
            return figure._replace(detail=f"{figure.detail}, in the recorded steps")
        detail = f"{peaks[0].label.lower()} in the whole cell"
        return Figure("Peak memory", wording.size(peaks[0].overall), detail, help)

    def _device(self) -> Figure:
        device = headline.device_figure(self.report)
        loads = " and ".join(
            map(_busy, (each for each in self.course.tracks if each.unit != "bytes"))
        )
        if not loads:
            return device
        loads += " busy in the whole cell"
        help = (
            f"{device.help} The CPU's load is that of this process and its children, and the GPU's "
            "that of all processes."
        )
        is_seen = all(each.traced for each in self.report.trace.accelerators)
        return device._replace(detail=loads if is_seen else f"{device.detail}; {loads}", help=help)

    def _window(self) -> Figure:
        figure = headline.steps_figure(self.report)
        help = "What the timeline, operators, shapes and allocations cover. Steps count from 0."
        total = self.cell.history.steps
        of_all = f" of {total:,}" if len(self._recorded) and total else ""
        return figure._replace(value=figure.value + of_all, help=help)


def _time_us(spent: Spent) -> float:
    return spent.us


def _percent(share: float) -> str:
    return "<1%" if 0 < share < _LEAST_SHARE else f"{share:.0%}"


def _busy(track: Track) -> str:
    if track.unit == "share":
        return f"GPU {track.overall:.0%}"
    return f"{track.overall:.1f} CPU cores"
