"""The plotly figure of the cell over time."""

from __future__ import annotations

from typing import Any

import numpy as np

from profmagic._analysis.report import Report
from profmagic._trace import wording
from profmagic._views.cell import account
from profmagic._views.cell.course import COLUMNS, RECORDED, Course
from profmagic._views.cell.words import CellWords
from profmagic._views.points import points

_MIB = 2**20


def history(report: Report, made: Any) -> str:
    if report.digest.cell is None:
        return "Only the recorded steps are known, not the whole cell."
    course = CellWords(report, report.digest.cell).course
    if len(course.steps["number"]):
        _add_steps(course, made)
    middles_s = (np.arange(COLUMNS) + 0.5) * course.span_ns / COLUMNS / 1e9
    for track in (each for each in course.tracks if each.unit == "bytes"):
        made.add_scatter(
            x=middles_s.tolist(),
            y=(track.values / _MIB).tolist(),
            name=track.label,
            yaxis="y2",
            hovertemplate="%{fullData.name}: %{y:,.4~r} MiB<br>after %{x:,.3~r} s<extra></extra>",
            mode="lines",
            line={"color": track.colour, "width": 2},
        )
    made.update_layout(
        title_text="Step time and memory over the whole cell",
        showlegend=True,
        xaxis_title="Seconds from the start, without profiling",
        yaxis={"title": "ms a step", "rangemode": "tozero"},
        yaxis2={
            "title": "MiB",
            "rangemode": "tozero",
            "overlaying": "y",
            "side": "right",
            "showgrid": False,
            "tickmode": "auto",
        },
    )
    return "The cell made no steps, and its memory was not read."


def _add_steps(course: Course, made: Any) -> None:
    steps = course.steps
    names = np.array(
        [
            f"Step {first:,}" if count == 1 else f"Steps {first:,}–{first + count - 1:,}"
            for first, count in zip(steps["number"].tolist(), steps["count"].tolist(), strict=True)
        ]
    )
    every = np.ones(len(names), bool)
    for name, colour, mode, chosen, column in (
        ("Step time", account.STEPS.colour, "lines+markers", every, "meanNs"),
        ("Loading data", account.DATA.colour, "lines", every & steps["dataNs"].any(), "dataNs"),
        ("Recorded", RECORDED, "markers", steps["isRecorded"], "meanNs"),
        ("Stall", account.STALLS.colour, "markers", steps["hasStall"], "longestNs"),
    ):
        if chosen.any():
            made.add_scatter(
                x=(steps["endNs"][chosen] / 1e9).tolist(),
                y=(steps[column][chosen] / 1e6).tolist(),
                **points(
                    [
                        f"{step}<br>{name}: {wording.duration(ns / 1000)}"
                        for step, ns in zip(names[chosen], steps[column][chosen], strict=True)
                    ],
                    [{"step": each} for each in steps["number"][chosen].tolist()],
                ),
                name=name,
                mode=mode,
                line={"color": colour, "width": 1.5, "shape": "vh"},
                marker={"color": colour, "size": 8 if mode == "markers" else 3},
            )
