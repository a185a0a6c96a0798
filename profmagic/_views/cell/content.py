"""What the viewer is given of the whole cell. frontend/src/cell/content.ts has the same fields."""

from __future__ import annotations

from typing import Any

from profmagic._trace import wording
from profmagic._trace.facts import Finding
from profmagic._views.cell import account, course, lines
from profmagic._views.cell.words import CellWords

_TOP_LINES = 4


def content(words: CellWords, tree: lines.CallTree) -> dict[str, Any]:
    report, history = words.report, words.cell.history
    first = report.first_to_change
    return {
        "ownUs": words.cell.own_ns / 1000,
        "wallUs": words.cell.ledger.wall_ns / 1000,
        "account": [part._asdict() | {"us": us, "share": share} for part, us, share in words.spent],
        "firstFinding": report.findings.index(first) if first else None,
        "findings": [
            _about(words, finding, int(row))
            for finding, row in zip(report.findings, tree.rows_of_findings, strict=True)
        ],
        "topLines": _top_lines(words, tree),
        "course": {
            "spanNs": words.course.span_ns,
            "steps": words.course.steps,
            "topNs": words.course.top_ns,
            "paceNs": history.pace and history.pace.step_us * 1000,
            "colours": {
                "step": account.STEPS.colour,
                "data": account.DATA.colour,
                "stall": account.STALLS.colour,
                "recorded": course.RECORDED,
            },
            "parts": [part._asdict() for part in account.PARTS],
            "partOfColumn": words.course.parts,
            "siteOfColumn": tree.rows_of(words.course.sites),
            "tracks": [
                track._asdict() | {"overall": track.overall_in_words}
                for track in words.course.tracks
            ],
        },
        "tree": tree.content() | {"followsFunctions": words.cell.ledger.follows_functions},
    }


def _about(words: CellWords, finding: Finding, site: int) -> dict[str, Any]:
    where = finding.where
    return {
        "site": site,
        "place": where and where.in_words,
        "source": where and wording.clipped(where.source, 80),
        "saving": words.saving(finding),
    }


def _top_lines(words: CellWords, tree: lines.CallTree) -> list[dict[str, Any]]:
    table = words.top_lines(_TOP_LINES)
    return [
        {
            "site": tree.row_at(lines.location_in(table, row)),
            "source": wording.clipped(table["source"][row], 200),
            "us": table["self_us"][row],
            **{key: table[key][row] for key in ("place", "share", "note")},
        }
        for row in range(len(table["line"]))
    ]
