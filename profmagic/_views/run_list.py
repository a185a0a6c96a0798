"""Stored runs, in a form in which people can tell them apart."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from profmagic._store.folders import short_id
from profmagic._trace import wording
from profmagic._trace.facts import RunFacts
from profmagic._views import text

COLUMNS = ("name", "created", "status", "steps", "path", "id", "first_line", "step_us", "device")

_TELLING_LINE = re.compile(r"(?m)^(?!\s*(?:#|import |from \S+ import |$))\s*(.+)")


def row(folder: Path, facts: RunFacts) -> dict[str, Any]:
    devices = dict.fromkeys(each.model or each.name for each in facts.devices)
    return {
        "name": facts.name,
        "created": facts.created[:19].replace("T", " "),
        "status": facts.status,
        "steps": len(facts.steps),
        "path": str(folder),
        "id": short_id(folder),
        "first_line": _first_line(facts),
        "step_us": facts.mean_step_us,
        "device": ", ".join(devices) or "CPU",
    }


def title(row: dict[str, Any]) -> str:
    step = row["step_us"] and f"{wording.duration(row['step_us'])} a step"
    return " · ".join(filter(None, [_label(row), step, row["device"], row["created"], row["id"]]))


def as_text(rows: list[dict[str, Any]]) -> str:
    cells = [
        [
            *(each["id"], _label(each), each["created"], each["status"]),
            wording.duration(each["step_us"]) if each["step_us"] else "–",
            *(each["device"], each["path"]),
        ]
        for each in rows
    ]
    titles = ["Id", "Run", "Created", "Status", "Step time", "Device", "Path"]
    return text.paragraphs(
        [text.aligned([titles, *cells], [each == "Step time" for each in titles])]
    )


def _label(row: dict[str, Any]) -> str:
    is_unnamed = row["name"] == "cell" and row["first_line"]
    return wording.clipped(row["first_line"] if is_unnamed else row["name"], 40)


def _first_line(facts: RunFacts) -> str | None:
    """Imports and comments tell little."""
    if facts.process:
        return facts.process.command
    found = _TELLING_LINE.search(facts.cell_source or "")
    return found[1].strip() if found else None
