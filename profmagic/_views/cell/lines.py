"""The user's lines, as the viewer's tree of calls and as a ranking."""

from __future__ import annotations

from typing import Any

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.lines import launched_work
from profmagic._analysis.sites import Sites
from profmagic._analysis.tables import Table
from profmagic._trace import scopes, wording
from profmagic._trace.facts import Finding
from profmagic._trace.interning import follow
from profmagic._trace.ledger import Function
from profmagic._trace.locations import CELL, TOP_LEVEL, Location
from profmagic._trace.model import DEVICE_WORK, NONE, Floats, Ints, Kind, Mask
from profmagic._views.glossary import COLUMNS
from profmagic._views.pieces import Pieces

_MOST_SITES, _MOST_TEXT_LINES, _MOST_CHARACTERS = 2000, 4000, 200
_CONTEXT_LINES = 8  # Shown on each side of a line that ran.
_ONLY_WAITS = 0.8  # Of its own time in the recorded steps.
_OF_THE_WINDOW = {
    "with_hot_loops_us": "line_us",
    "device_us": "line_device_us",
    "allocated_bytes": "allocated_bytes",
    "at_peak_bytes": "at_peak_bytes",
}


def only_waits(table: Table) -> Mask:
    """For the rows of a table of sites or lines."""
    return np.asarray(table["waiting_us"] > _ONLY_WAITS * table["window_us"])


def ranking(digest: Digest) -> Table:
    """The rows of `source()`, by their own time in the whole cell, with `place` and `note`."""
    order = np.argsort(-digest.source["self_us"], kind="stable")
    table = {key: values[order] for key, values in digest.source.items()}
    places = (each.short for each in map(Location, table["file"], table["function"], table["line"]))
    notes = (
        ", ".join(["waits for the device"] * waits + ["estimated"] * is_estimated)
        for waits, is_estimated in zip(
            only_waits(table).tolist(), (table["estimated_us"] > 0).tolist(), strict=True
        )
    )
    return table | {"place": np.array([*places], object), "note": np.array([*notes], object)}


def location_in(table: Table, row: int) -> Location:
    return Location(*(table[key][row] for key in Location._fields))


class CallTree:
    """The sites with the most time, and those that findings name. Each has a row."""

    def __init__(self, digest: Digest, sites: Sites, findings: list[Finding]) -> None:
        self._digest, self._sites = digest, sites
        self._total_ns = sites.with_callees(sites.column("self_ns"))
        named = [self._site_at(_place_of(each), each.line) for each in findings]
        is_kept = np.zeros(len(sites), bool)
        # A caller has at least the time of what it calls, and comes before it.
        is_kept[np.argsort(-self._total_ns, kind="stable")[:_MOST_SITES]] = True
        is_kept[[each for site in named for each in sites.chain(site)]] = True
        self._kept = np.flatnonzero(is_kept)
        self._row = np.where(is_kept, np.cumsum(is_kept) - 1, NONE)
        self.rows_of_findings = self.rows_of(np.array(named, np.int64))

    def rows_of(self, sites: Ints) -> Ints:
        """NONE for a site that is left out."""
        return follow(self._row, sites)

    def rows_of_slices(self, slices: Ints) -> Ints:
        """The innermost line that called each operator, or that launched each kernel."""
        trace = self._digest.trace
        cause = scopes.host_side(trace, slices)
        is_work = trace.slices.of_kind(Kind.OPERATOR, Kind.RUNTIME, *DEVICE_WORK)[slices]
        site = trace.stays.at(scopes.middle_ns(trace, cause))
        return self.rows_of(np.where(is_work & (cause != NONE), site, NONE))

    def row_at(self, location: Location) -> int:
        return int(self.rows_of(np.array([self._site_at(location, None)]))[0])

    def content(self) -> dict[str, Any]:
        sites, kept, by_site = self._sites, self._kept, self._digest.by_site
        functions, function = np.unique(sites.column("function")[kept], return_inverse=True)
        line = sites.column("line")[kept]
        window = {key: self._with_callees(by_site[key])[kept] for key in _OF_THE_WINDOW}
        if not self._digest.trace.accelerators:
            del window["device_us"]
        return {
            "functions": _texts([sites.functions[each] for each in functions], function, line),
            "caller": self.rows_of(sites.caller[kept]),
            "function": function,
            "line": line,
            "selfNs": sites.column("self_ns")[kept],
            "idleNs": sites.column("idle_ns")[kept],
            "estimatedNs": sites.column("estimated_ns")[kept],
            "onlyWaits": only_waits(by_site)[kept],
            "ofCell": [
                _column("cell_line_us", self._total_ns[kept] / 1000),
                _column("line_calls", np.array([sites.all[each].calls for each in kept], float)),
            ],
            "ofWindow": [
                _column(_OF_THE_WINDOW[key], values)
                for key, values in window.items()
                if not np.isnan(values).all()
            ],
            "leftOut": len(sites) - len(kept),
        }

    def pieces(self) -> list[Pieces] | None:
        """Those of the columns about the recorded steps. None if some lines are left out."""
        if len(self._kept) < len(self._sites):
            return None
        trace, stays = self._digest.trace, self._digest.trace.stays
        lengths_us = np.diff(stays.since_ns) / 1000
        row = self.rows_of(stays.site[:-1])
        found = [Pieces(row, stays.since_ns[:-1], {"line_us": lengths_us}, stays.since_ns[1:])]
        cause, work_ns = launched_work(trace)
        start_ns = scopes.middle_ns(trace, cause)
        row = np.where(cause == NONE, NONE, self.rows_of(stays.at(start_ns)))
        found.append(Pieces(row, start_ns, {"line_device_us": work_ns / 1000}))
        for curve in self._digest.curves[:1]:
            events = curve.rows[trace.memory.change_bytes[curve.rows] > 0]
            time_ns, sizes = trace.memory.time_ns[events], trace.memory.change_bytes[events]
            is_live = np.isin(events, curve.live_rows(trace) if curve.has_addresses(trace) else [])
            values = {"allocated_bytes": sizes, "at_peak_bytes": sizes * is_live}
            found.append(Pieces(self.rows_of(stays.at(time_ns)), time_ns, values))
        return found

    def _with_callees(self, own: Floats) -> Floats:
        return np.where(np.isnan(own), np.nan, self._sites.with_callees(np.nan_to_num(own)))

    def _site_at(self, location: Location, cell_line: int | None) -> int:
        """The costliest way to that line, from that line of the cell if there is one."""
        sites = self._sites
        found = [
            row
            for row, site in enumerate(sites.all)
            if site.line == location.line
            and sites.functions[site.function].file == location.file
            and location.function in (None, sites.functions[site.function].name)
        ]

        def fitness(site: int) -> tuple[bool, float]:
            return sites.all[sites.chain(site)[0]].line == cell_line, self._total_ns[site]

        return max(found, key=fitness, default=NONE)


def _place_of(finding: Finding) -> Location:
    return finding.where or Location(CELL, TOP_LEVEL, finding.line)


def _column(entry: str, values: Floats) -> dict[str, Any]:
    return {"key": entry, **COLUMNS[entry]._asdict(), "values": values}


def _texts(functions: list[Function], function: Ints, line: Ints) -> list[dict[str, Any]]:
    """Each function's lines that ran, and as many of their neighbours as there is room for."""
    distance: dict[tuple[int, int], int] = {}
    for at, ran in {*zip(function.tolist(), line.tolist(), strict=True)}:
        first, count = functions[at].first_line, len(functions[at].text)
        near = range(max(ran - _CONTEXT_LINES, first), min(ran + _CONTEXT_LINES + 1, first + count))
        for number in (ran, *near):
            distance[at, number] = min(
                distance.get((at, number), _CONTEXT_LINES), abs(number - ran)
            )
    shown: list[list[tuple[int, str]]] = [[] for _ in functions]
    for at, number in sorted(sorted(sorted(distance), key=distance.__getitem__)[:_MOST_TEXT_LINES]):
        text, row = functions[at].text, number - functions[at].first_line
        source = text[row].rstrip() if 0 <= row < len(text) else ""
        shown[at].append((number, wording.clipped(source, _MOST_CHARACTERS)))
    return [
        {
            "name": None
            if each.name == TOP_LEVEL
            else wording.clipped(each.name, _MOST_CHARACTERS),
            "file": None if each.file == CELL else Location(each.file).short_file,
            "lines": lines,
        }
        for each, lines in zip(functions, shown, strict=True)
    ]
