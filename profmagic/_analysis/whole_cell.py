"""The cell from its first line to its last, by its ledger."""

from __future__ import annotations

import re
from functools import cached_property

import numpy as np
from msgspec import structs

from profmagic._analysis.history import History
from profmagic._analysis.sites import Sites
from profmagic._analysis.tables import Table
from profmagic._analysis.ticks import Ticks
from profmagic._analysis.workers import Workers
from profmagic._trace.ledger import Activity, Ledger
from profmagic._trace.ledger import Ticks as StoredTicks
from profmagic._trace.model import Ints, Mask, Trace

_IMPORT = re.compile(r"^(import|from) \w[^;]*$")
_NOTHING = Ledger(
    wall_ns=0, activity_ns={}, steps=None, functions=[], sites=[], ticks=StoredTicks(1, [], [])
)


class WholeCell:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.sites = Sites(ledger)
        self.ticks = Ticks(ledger, self.sites)
        self.history = History(ledger, self.sites, self.ticks)

    @cached_property
    def host_history(self) -> History:
        """With a row for each step even where the host ran ahead of a device that has no clock."""
        log = self.ledger.steps
        if log is None or log.host_clock == "true":
            return self.history
        ledger = structs.replace(self.ledger, steps=structs.replace(log, host_clock="true"))
        return History(ledger, self.sites, self.ticks)

    @cached_property
    def workers(self) -> Workers | None:
        """Of the loader that feeds the steps."""
        loader = self.history.loader
        if loader is None or not loader.workers:
            return None
        history, work_ns = (
            self.history,
            np.array([self.own_ns - self.time_ns(Activity.DATA)], float),
        )
        if len(history):
            compiling = self.ticks.doing(Activity.COMPILING)
            work_ns = history.work_ns + self.ticks.by_span_ns(
                compiling, history.start_ns, history.end_ns
            )
        return Workers(loader, history, work_ns)

    def peak_bytes(self, field: str) -> int:
        """The highest reading of `allocated_bytes` or `process_bytes`; 0 if there is none."""
        levels = np.array([getattr(each, field) for each in self.ledger.load], np.float64)
        return int(np.nanmax(np.concatenate([levels, getattr(self.history, field)]), initial=0))

    @cached_property
    def importing(self) -> Mask:
        """For each tick."""
        return self.ticks.on(self.sites.and_callees(self.sites.matching(_IMPORT)))

    def time_ns(self, activity: Activity) -> int:
        return self.ledger.activity_ns.get(activity, 0)

    @property
    def own_ns(self) -> int:
        """The time that the cell took, without profmagic's."""
        return self.ledger.wall_ns - self.time_ns(Activity.RECORDING)

    @cached_property
    def parts_ns(self) -> dict[str, float]:
        """They add up to the wall time. A cell without steps is all "before"."""
        history, log = self.history, self.ledger.steps
        left_ns: float = self.own_ns - self.time_ns(Activity.COMPILING)
        parts = dict.fromkeys(("before", "steps", "between", "after"), 0.0)
        if log:
            # In this order, since a device that runs behind the host takes time from what follows.
            for part, time_ns in (
                ("before", log.before_ns + history.outside_ns[0]),
                ("steps", history.duration_ns.sum()),
                ("after", log.after_ns - max(history.duration_ns.sum() - history.host_ns.sum(), 0)),
            ):
                parts[part] = float(np.clip(time_ns, 0, left_ns))
                left_ns -= parts[part]
        parts["between" if log else "before"] = left_ns
        return parts | {
            "compiling": self.time_ns(Activity.COMPILING),
            "recording": self.time_ns(Activity.RECORDING),
        }


def account_table(cell: WholeCell | None) -> Table:
    parts = cell.parts_ns if cell else {}
    return {
        "part": np.array(list(parts), object),
        "total_us": np.array(list(parts.values()), np.float64) / 1000,
    }


def recorded_steps(cell: WholeCell | None, trace: Trace) -> Ints:
    """Their numbers among the ledger's steps. The window may hold steps of another kind, as when
    it is the whole cell, or when the budget allows only a part of a step."""
    log = cell and cell.ledger.steps
    is_same_kind = log and trace.run and trace.run.step_meaning == log.meaning
    return trace.steps.number[: None if is_same_kind else 0]


def history_table(cell: WholeCell | None, trace: Trace) -> Table:
    history = (cell or WholeCell(_NOTHING)).history
    return {
        "step": history.number,
        "start_us": (history.start_ns + history.outside_ns) / 1000,
        "duration_us": history.mean_ns / 1000,
        "data_us": history.data_ns / history.count / 1000,
        "recorded": history.rows_of(recorded_steps(cell, trace)),
        "allocated_bytes": history.allocated_bytes,
        "process_bytes": history.process_bytes,
        "count": history.count,
    }
