"""Small SVG pictures of the timeline and memory, for where no script runs."""

from __future__ import annotations

from html import escape

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.events import lane_titles
from profmagic._analysis.memory import Curve
from profmagic._trace import wording
from profmagic._trace.model import Ints, Trace
from profmagic._views import palette
from profmagic._views.rows import Rows

WIDTH, _COLUMNS = 800, 400
_ROW, _TITLE = 7, 15
_MOST_LANES, _MOST_ROWS_PER_LANE = 6, 4
_ROLES = ("thread", "stream")
INK = "#7d8590"  # Legible on white and on black.


def svg(height: int, body: list[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="11">'
        f"{''.join(body)}</svg>"
    )


def caption(x: float, y: float, text: str, anchor: str = "start") -> str:
    shown = escape("".join(each if each.isprintable() else " " for each in text))
    return f'<text x="{x:.0f}" y="{y}" fill="{INK}" text-anchor="{anchor}">{shown}</text>'


def timeline(digest: Digest, rows: Rows) -> str:
    trace = digest.trace
    slices, titles = trace.slices, lane_titles(trace)
    first_ns, last_ns = int(slices.start_ns.min()), int(slices.end_ns.max())
    edges_ns = np.linspace(first_ns, last_ns, _COLUMNS + 1)
    busiest = np.argsort(-np.bincount(slices.lane, minlength=len(titles)), kind="stable")
    lanes = [lane for lane in busiest if trace.lanes[lane].role in _ROLES and lane in rows.lane]
    body, y = [caption(WIDTH, 11, wording.duration((last_ns - first_ns) / 1000), "end")], 0
    paths: dict[int, list[str]] = {}
    for lane in sorted(lanes[:_MOST_LANES]):
        body.append(caption(0, y + 11, titles[lane]))
        y += _TITLE
        for row in np.flatnonzero(rows.lane == lane)[:_MOST_ROWS_PER_LANE]:
            colours = _colour_of_columns(digest, np.flatnonzero(rows.of_slice == row), edges_ns)
            changes = np.flatnonzero(np.diff(colours, prepend=-2, append=-2))
            for left, right in zip(changes[:-1].tolist(), changes[1:].tolist(), strict=True):
                if colours[left] >= 0:
                    paths.setdefault(colours[left], []).append(
                        f"M{left * 2} {y + 3}h{(right - left) * 2}"
                    )
            y += _ROW
        y += 3
    for colour, strokes in paths.items():
        body.append(
            f'<path stroke="{palette.COLOURS[colour]}" stroke-width="6" d="{"".join(strokes)}"/>'
        )
    return svg(max(y, _TITLE), body)


def _colour_of_columns(digest: Digest, row: Ints, edges_ns: np.ndarray) -> Ints:
    slices = digest.trace.slices
    last = np.searchsorted(slices.start_ns[row], edges_ns[1:], side="right") - 1
    covers = (last >= 0) & (slices.end_ns[row[last]] >= edges_ns[:-1])
    return np.where(covers, palette.colour_indexes(digest, row[last]), -1)


def memory(trace: Trace, curve: Curve) -> str:
    height, time_ns, level = 90, trace.memory.time_ns[curve.rows], curve.level_bytes
    column = (time_ns - time_ns[0]) / max(time_ns[-1] - time_ns[0], 1) * (_COLUMNS - 1)
    column = column.astype(int)
    carried = level[np.maximum(np.searchsorted(column, np.arange(_COLUMNS)) - 1, 0)]
    np.maximum.at(carried, column, level)
    low, peak = min(int(level.min()), 0), int(level.max())
    y = height - (carried - low) / max(peak - low, 1) * (height - _TITLE - 2)
    outline = "".join(f"V{each:.0f}h2" for each in y)
    what = "peak" if curve.absolute else "largest increase"
    return svg(
        height,
        [
            f'<path d="M0 {height}{outline}V{height}z" fill="#77aadd" fill-opacity=".75"/>',
            caption(0, 11, f"Memory on {curve.device}: {what} {wording.size(peak)}"),
        ],
    )
