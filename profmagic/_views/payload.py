"""Everything that the viewer shows, packed. frontend/src/content.ts describes the same fields."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from profmagic._analysis.kernels import OWNERLESS
from profmagic._analysis.report import Report
from profmagic._trace import wording
from profmagic._trace.interning import Interner, follow
from profmagic._trace.model import NONE, Flag, Ints, Kind
from profmagic._trace.names import short_name, short_path
from profmagic._views import (
    absences,
    headline,
    memory_content,
    palette,
    pieces,
    ranks,
    scope_content,
    table_content,
    work_content,
)
from profmagic._views.cell import content as cell_content
from profmagic._views.cell.lines import CallTree
from profmagic._views.columns import pack
from profmagic._views.first_screen import FirstScreen
from profmagic._views.rows import Rows, lay_out

_MOST_CHARACTERS = 6000  # Of one name or list of shapes.
_MOST_OTHER_TRACES = 20


@dataclass(frozen=True)
class Allowance:
    slices: int
    table_rows: int = 10**9
    memory_points: int = 300_000
    pieces: int = 10**6  # Of the modules, and of the lines.


class Payloads:
    def __init__(self, report: Report) -> None:
        self.report = report
        self._trace, self._sorts = report.trace, report.digest.sorts
        self.screen = FirstScreen(report)
        cell = report.digest.cell
        self._tree = CallTree(report.digest, cell.sites, report.findings) if cell else None

    @cached_property
    def rows(self) -> Rows:
        return lay_out(self._trace)

    @cached_property
    def _step_rows(self) -> Ints:
        return self._trace.step_rows()

    @cached_property
    def _cell(self) -> dict[str, Any] | None:
        words, window = self.screen.cell, self.screen.window
        if words is None or self._tree is None:
            return None
        return cell_content.content(words, self._tree) | {"window": window and window._asdict()}

    def whole(self, allowance: Allowance, live: bool = False) -> bytes:
        """A live viewer can ask for more later, so it is told of every sort of slice."""
        report, trace, strings = self.report, self._trace, Interner[str]()
        curves = report.digest.curves
        peaks = [memory_content.peak_operator(report, curve) for curve in curves]
        shown = self._longest(np.arange(len(trace.slices)), allowance.slices)
        # With one slice of each sort, "Show in timeline" finds something for every row.
        examples = self._longest(self._sorts.groups.first, allowance.slices // 10)
        block_rows = self._with(shown, examples, np.array(peaks, np.int64))
        every_sort = np.arange(len(self._sorts.groups.first))
        sorts = every_sort if live else np.unique(self._sorts.groups.of_row[block_rows])
        tables = [
            make(report, allowance.table_rows)
            for make in (table_content.operators, table_content.kernels, scope_content.modules)
        ]
        *tables_content, lines = (
            table_content.content(table, strings, self._table_rows(table, sorts))
            for table in (*tables, scope_content.lines(report))
        )
        sort_columns, most = self._sort_columns(sorts, strings), allowance.pieces
        of_modules = scope_content.module_pieces(report, tables[2])
        of_lines = self._tree.pieces() if self._tree else None
        tables_content[2]["pieces"] = of_modules and pieces.content(of_modules, most)
        content = {
            **self._words(),
            "cell": self._cell,
            "linePieces": of_lines and pieces.content(of_lines, most),
            "steps": self._steps(),
            "spanNs": self._span_ns(),
            "sliceCount": len(trace.slices),
            "lanes": [lane._asdict() | {"thread": ""} for lane in trace.lanes],
            "laneOfRow": self.rows.lane,
            "colours": palette.COLOURS,
            "legend": palette.legend(sort_columns["colour"]),
            "kinds": [kind.name.lower() for kind in Kind],
            "dtypeNames": {key: each.name for key, each in trace.element_types.items()},
            "deviceUnknown": trace.device_work_unknown,
            "sorts": sort_columns,
            "block": self._block(block_rows, sorts, complete=len(shown) == len(trace.slices)),
            "tables": tables_content,
            "work": work_content.content(
                report, self._table_rows(tables[bool(trace.accelerators)], every_sort)
            ),
            "listing": scope_content.listing(report) | {"table": lines},
            "memory": [
                memory_content.content(
                    report, curve, strings, allowance.memory_points, allowance.table_rows
                )
                for curve in curves
            ],
        }
        short = {name: short_name(name) for name in report.digest.kernels["name"]}
        short |= {path: short_path(path) for path in report.digest.modules["module"]}
        content["strings"] = [each[:_MOST_CHARACTERS] for each in strings]
        content["shortNames"] = {at: short[name] for name, at in strings.items() if name in short}
        return pack(content)

    def detail(self, start_ns: float, end_ns: float, pinned: int, most: int) -> bytes:
        """The slices of a span, for a live viewer. `pinned` is the selected one, or NONE."""
        slices = self._trace.slices
        inside = np.flatnonzero((slices.end_ns >= start_ns) & (slices.start_ns <= end_ns))
        shown = self._longest(inside, most)
        extra = [slices.operator[shown], slices.launch[shown]]
        if 0 <= pinned < len(slices):
            family = slices.lane == slices.lane[pinned]
            family &= slices.start_ns >= slices.start_ns[pinned]
            family &= slices.end_ns <= slices.end_ns[pinned]
            is_kin = np.append(family, False)
            linked = np.flatnonzero(is_kin[slices.operator] | is_kin[slices.forward])[:1000]
            linked = np.append(linked, pinned)
            extra += [
                linked,
                slices.operator[linked],
                slices.forward[linked],
                slices.launch[linked],
            ]
        every_sort = np.arange(len(self._sorts.groups.first))
        return pack(self._block(self._with(shown, *extra), every_sort, len(shown) == len(inside)))

    def sums(self, start_ns: float, end_ns: float) -> bytes:
        starts = self._trace.slices.start_ns
        return pack(self._sorts.sums(np.flatnonzero((starts >= start_ns) & (starts < end_ns))))

    def _longest(self, rows: Ints, most: int) -> Ints:
        if len(rows) <= most:
            return rows
        slices = self._trace.slices
        # Python frames can outnumber all else, and matter least.
        weight = (slices.end_ns[rows] - slices.start_ns[rows]) / np.where(
            slices.kind[rows] == Kind.PYTHON, 10, 1
        )
        return rows[np.argpartition(-weight, most)[:most]]

    def _with(self, *groups: Ints) -> Ints:
        """All the given slices, in drawing order."""
        wanted = np.zeros(len(self._trace.slices) + 1, bool)
        for rows in groups:
            wanted[rows] = True
        return self.rows.order[wanted[self.rows.order]]

    def _block(self, rows: Ints, sorts: Ints, complete: bool) -> dict[str, Any]:
        slices, figures = self._trace.slices, self._sorts
        place = np.full(len(slices), NONE, np.int32)
        place[rows] = np.arange(len(rows))
        duration_ns = slices.end_ns[rows] - slices.start_ns[rows]

        def link(targets: Ints) -> Ints:
            return follow(place, targets[rows])

        return {
            "complete": complete,
            "rowLengths": np.bincount(self.rows.of_slice[rows], minlength=len(self.rows.lane)),
            "idGap": np.diff(rows, prepend=0),
            "gapNs": slices.start_ns[rows] - np.append(0, slices.end_ns[rows])[:-1],
            "durationNs": duration_ns,
            "sort": np.searchsorted(sorts, figures.groups.of_row[rows]),
            "step": self._step_rows[rows],
            "site": self._tree.rows_of_slices(rows) if self._tree else np.empty(0, np.int32),
            "childrenNs": duration_ns - figures.self_ns[rows],
            "selfDeviceNs": figures.self_device_ns[rows],
            "deviceNs": figures.device_ns[rows],
            "sizeBytes": slices.size_bytes[rows],
            "operator": link(slices.operator),
            "launch": link(slices.launch),
            "forward": link(slices.forward),
        }

    def _identities(self, sorts: Ints) -> list[tuple[Any, ...]]:
        """Name, shapes, types and owner."""
        rows = self._sorts.groups.first[sorts]
        shapes, owners = [*self._sorts.shapes, (None, None)], [*self._trace.names, *OWNERLESS, None]
        return [
            (self._trace.names[name], *shapes[signature], owners[owner])
            for name, signature, owner in zip(
                self._trace.slices.name[rows].tolist(),
                self._sorts.signature[rows].tolist(),
                self._sorts.owner[rows].tolist(),
                strict=True,
            )
        ]

    def _sort_columns(self, sorts: Ints, strings: Interner[str]) -> dict[str, Any]:
        slices, rows = self._trace.slices, self._sorts.groups.first[sorts]
        identities, kinds = self._identities(sorts), slices.kind[rows]
        notes = (
            _launch_note(self.report, config, flags)
            for config, flags in zip(
                slices.config[rows].tolist(), slices.flags[rows].tolist(), strict=True
            )
        )

        def interned(texts: Any) -> Ints:
            return np.array([NONE if each is None else strings[each] for each in texts], np.int32)

        keys = ("name", "shapes", "dtypes", "owner")
        return {
            **{key: interned(each[at] for each in identities) for at, key in enumerate(keys)},
            "kind": kinds,
            "counts": self._sorts.calls[rows],
            "isUntimed": self.report.digest.costs.is_untimed[rows].astype(np.int8),
            "colour": palette.colour_indexes(self.report.digest, rows),
            "note": interned(notes),
        }

    def _table_rows(self, table: table_content.TreeTable, sorts: Ints) -> Ints:
        rows = self._sorts.groups.first[sorts]
        kind, width = self._trace.slices.kind[rows], 3 + (table.kind == Kind.KERNEL)
        belongs = kind == table.kind
        if table.kind in (Kind.OPERATOR, Kind.KERNEL):
            belongs |= (kind == Kind.LABEL) & (table.kind == Kind.OPERATOR)
            belongs &= self._sorts.calls[rows] == 1
        belongs &= (kind != Kind.KERNEL) | ~self.report.digest.costs.is_untimed[rows]
        found = table.row_of_key
        places = [
            found.get(key[:width], found.get(key[:1], NONE)) for key in self._identities(sorts)
        ]
        return np.where(belongs, np.array(places, np.int32), NONE)

    def _span_ns(self) -> int:
        trace = self._trace
        ends = (trace.slices.end_ns, trace.steps.end_ns, trace.memory.time_ns)
        return max(1, *(int(each.max(initial=0)) for each in ends))

    def _steps(self) -> dict[str, Any]:
        report, table = self.report, self.report.digest.breakdown
        spans = report.digest.as_steps.steps
        return {
            "areReal": report.digest.is_stepped,
            "number": spans.number,
            "startNs": spans.start_ns,
            "endNs": spans.end_ns,
            "durationUs": table["duration_us"],
            "parts": [
                part._asdict() | {"us": table[part.column]} for part in headline.parts(report)
            ],
        }

    def _words(self) -> dict[str, Any]:
        report = self.report
        return {
            "title": headline.printable(headline.title(report)),
            "subject": report.subject,
            "job": report.job and ranks.content(report.job),
            "verdict": self.screen.verdict,
            "status": headline.status_note(report),
            "change": report.change and headline.printable(report.change),
            "path": headline.printable(str(report.path)),
            "openLine": headline.open_line(report),
            "otherTraces": [
                headline.printable(each) for each in report.other_traces[:_MOST_OTHER_TRACES]
            ],
            "figures": [each._asdict() for each in self.screen.figures],
            "findings": report.findings,
            "whyNoMemory": absences.no_memory(report),
            "whyNoOperators": absences.no_operators(report),
        }


def _launch_note(report: Report, config: int, flags: int) -> str | None:
    notes = []
    if config != NONE:
        grid, block, occupancy = report.trace.configs[config]
        notes += [
            f"{what} {wording.shapes(each)}"
            for what, each in (("grid", grid), ("block", block))
            if each
        ]
        notes += [f"occupancy {occupancy:.0f}%"] if occupancy else []
    for flag, text in (
        (Flag.TENSOR_CORES, "tensor cores"),
        (Flag.CLIPPED, "reaches beyond the recorded time"),
        (Flag.EARLIER, "launched before these steps, and not in the tables"),
        (Flag.COMPILING, "part of compiling, and not in the tables"),
    ):
        notes += [text] if flags & flag.value else []
    return ", ".join(notes) or None
