"""The viewer's bars for kinds and phases, each with the rows of the table that it leads to."""

from __future__ import annotations

from typing import Any

from profmagic._analysis import kinds, phases
from profmagic._analysis.lines import causes
from profmagic._analysis.report import Report
from profmagic._analysis.sorts import SUMS
from profmagic._analysis.tables import Groups, records
from profmagic._trace.model import NONE, Ints
from profmagic._views import work


def content(report: Report, row_of_sort: Ints) -> dict[str, Any]:
    """`row_of_sort` leads into the table of kernels, or on a CPU into that of operators."""
    digest, sorts = report.digest, report.digest.sorts
    slices, _ = kinds.work(report.trace, digest.costs)
    row = row_of_sort[sorts.groups.of_row[slices]]
    slices, row = slices[row != NONE], row[row != NONE]
    phase = digest.phases.of(causes(report.trace, slices) if report.trace.accelerators else slices)

    def part(is_its: Any) -> dict[str, Any]:
        rows = Groups.by(row[is_its])
        sums = {name: rows.sum(getattr(sorts, name)[slices[is_its]]) for name in SUMS}
        return {"rows": row[is_its][rows.first], "sums": sums}

    found = work.what_if(report)
    return {
        "kindsTitle": f"{work.kinds_title(report)} by kind",
        "kinds": [
            {"label": kind, "share": share}
            | {"us": float(digest.kinds["total_us"][at])}
            | part(digest.category[slices] == kinds.NAMES.index(kind))
            for at, (kind, share) in enumerate(work.kind_shares(report))
        ],
        "outsideTheSteps": work.outside_the_steps(report),
        "utilisation": work.utilisation(report),
        "phases": [
            {"label": each["phase"], "hostUs": each["host_us"]}
            | {"deviceUs": each["device_us"] if report.trace.accelerators else None}
            | part(phase == phases.NAMES.index(each["phase"]))
            for each in records(digest.phases.table)
            if each["host_us"]
        ],
        "whatIf": found and found._asdict() | {"rows": [each._asdict() for each in found.rows]},
    }
