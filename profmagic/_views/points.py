"""What the points of a plotly figure say under the pointer, and what a click on one selects.

frontend/src/picking.ts reads the second.
"""

from __future__ import annotations

from typing import Any

from profmagic._analysis.tables import Table


def points(texts: list[str], picks: list[dict[str, Any]]) -> dict[str, Any]:
    """Arguments for a series. The texts must be escaped."""
    return {"hoverinfo": "text", "hovertext": texts, "customdata": picks}


def named(table: Table, row: int) -> dict[str, Any]:
    """Picks the operators or kernels of a table's row."""
    return {key: table[key][row] for key in ("name", "shapes") if key in table}
