"""The chart of the cell over time as SVG, for where no script runs."""

from __future__ import annotations

import numpy as np

from profmagic._trace import wording
from profmagic._views.cell import account
from profmagic._views.cell.course import COLUMNS, RECORDED, Course, Track
from profmagic._views.pictures import WIDTH, caption, svg

_TITLE, _STEPS, _TRACK = 16, 64, 22


def course(course: Course) -> str:
    """Empty if there is nothing to draw."""
    body, y = (_steps(course), _TITLE + _STEPS) if len(course.steps["number"]) else ([], 0)
    for track in course.tracks:
        y += _TITLE + _TRACK
        body += [caption(0, y - _TRACK - 3, f"{track.label}: {track.overall_in_words}")]
        body += [_area(track, y)]
    length = caption(WIDTH, 11, wording.duration(course.span_ns / 1000), "end")
    return svg(y, [*body, length]) if body else ""


def _steps(course: Course) -> list[str]:
    steps, top_ns = course.steps, course.top_ns
    left, right = (steps[key] / course.span_ns * WIDTH for key in ("startNs", "endNs"))
    height_ns = np.where(steps["hasStall"], steps["longestNs"], steps["meanNs"])
    height = np.clip(height_ns / top_ns * _STEPS, 1, _STEPS)
    kinds = (
        ("Step time", account.STEPS.colour, ~steps["hasStall"] & ~steps["isRecorded"]),
        ("stall", account.STALLS.colour, steps["hasStall"]),
        ("recorded", RECORDED, steps["isRecorded"]),
    )
    body = [caption(0, 11, f"Step time, 0 to {wording.duration(top_ns / 1000)}")]
    for at, (label, colour, chosen) in enumerate(each for each in kinds if each[2].any()):
        bars = (
            f"M{left[bar]:.0f} {_TITLE + _STEPS}v-{height[bar]:.0f}"
            f"H{max(right[bar], left[bar] + 2):.0f}v{height[bar]:.0f}z"
            for bar in np.flatnonzero(chosen)
        )
        body.append(f'<path fill="{colour}" d="{"".join(bars)}"/>')
        if colour != account.STEPS.colour:
            x = 120 + 70 * at
            body += [f'<path fill="{colour}" d="M{x} 3h9v9h-9z"/>', caption(x + 13, 11, label)]
    return body


def _area(track: Track, bottom: int) -> str:
    y = bottom - np.nan_to_num(track.values) / track.top * _TRACK
    outline = "".join(f"V{each:.0f}h{WIDTH // COLUMNS}" for each in y)
    return f'<path d="M0 {bottom}{outline}V{bottom}z" fill="{track.colour}" fill-opacity=".75"/>'
