"""Plotly figures."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from html import escape
from typing import Any

import numpy as np
import plotly.graph_objects as go

from profmagic._analysis.report import Report
from profmagic._analysis.tables import Table
from profmagic._errors import ProfileError
from profmagic._trace import wording
from profmagic._trace.model import Floats
from profmagic._views import absences, headline
from profmagic._views.cell.figure import history
from profmagic._views.memory_content import thinned
from profmagic._views.points import named, points
from profmagic._views.roofline import roofline

_TOP = 15
_MOST_POINTS = 6000
_MIB = 2**20
_BLUE, _ORANGE = "#0072b2", "#e69f00"
_LINE_COLOURS = (_BLUE, "#d55e00", "#009e73", "#cc79a7")
_OF_MEMORY = {
    "hovertemplate": "%{fullData.name}: %{y:,.4~r} MiB<br>at %{x:,.4~r} ms<extra></extra>",
    "meta": "time",  # A click goes to that time.
}


def figure(report: Report, name: str) -> Any:
    if name not in FIGURES:
        raise ProfileError(f"There is no figure {name!r}. Choose from {', '.join(FIGURES)}.")
    made = go.Figure(
        layout={
            "template": "plotly_white",
            "height": 380,
            "margin": {"l": 10, "r": 10, "t": 70, "b": 10},
            "legend": {"orientation": "h", "yanchor": "bottom", "y": 1.0, "traceorder": "normal"},
            "hoverlabel": {"namelength": -1, "align": "left"},
            "title": {"font": {"size": 15}, "x": 0.01, "y": 0.97},
        }
    )
    why_empty = FIGURES[name](report, made)
    if report.digest.cell and report.digest.is_stepped and name != "history":
        made.layout.title.text = f"Recorded steps · {made.layout.title.text}"
    if made.layout.title.text:
        made.layout.title.text = report.worded(made.layout.title.text)
    if not made.data:
        made.add_annotation(
            text="<br>".join(escape(each, quote=False) for each in textwrap.wrap(why_empty, 90)),
            showarrow=False,
            xref="paper",
            yref="paper",
            x=0.5,
            y=0.5,
        )
        made.update_layout(xaxis_visible=False, yaxis_visible=False)
    return made


def names_for(report: Report) -> list[str]:
    """The figures to offer, the most telling first."""
    if report.digest.cell is None:
        return [name for name in FIGURES if name != "history"]
    return list(FIGURES) if len(report.trace.slices) else ["history"]


def _steps(report: Report, made: Any) -> str:
    table = report.digest.breakdown
    stepped = report.digest.is_stepped
    x = [str(step) for step in table["step"]] if stepped else ["whole recording"]
    for part in headline.parts(report):
        made.add_bar(
            x=x,
            y=(table[part.column] / 1000).tolist(),
            name=part.label,
            marker_color=part.colour,
            **_of_steps(report, part.label, table[part.column]),
        )
    if not made.data and len(table["step"]):
        made.add_bar(
            x=x,
            y=(table["duration_us"] / 1000).tolist(),
            name="Host time",
            marker_color=_BLUE,
            **_of_steps(report, "Host time", table["duration_us"]),
        )
    made.update_layout(
        title_text="Where each step's time goes",
        barmode="stack",
        xaxis={"title": "Step" if stepped else None, "type": "category"},
        yaxis_title="ms",
    )
    return "Nothing was recorded."


def _of_steps(report: Report, label: str, time_us: Floats) -> dict[str, Any]:
    numbers = report.digest.breakdown["step"].tolist()
    steps = [f"Step {each}<br>" if report.digest.is_stepped else "" for each in numbers]
    texts = [f"{step}{label}: {_time(us)}" for step, us in zip(steps, time_us, strict=True)]
    return points(texts, [{"step": each} for each in numbers])


def _time(us: float) -> str:
    return "unknown" if np.isnan(us) else wording.duration(us)


def _ranking(made: Any, table: Table, series: dict[str, str], label: Callable[[int], str]) -> None:
    """The largest rows by the first series."""
    top = np.argsort(-table[next(iter(series))], kind="stable")[:_TOP].tolist()
    # Plotly reads tags in text, so names are escaped.
    labels = [escape(label(row), quote=False) for row in top]
    for (column, name), colour in zip(
        series.items() if top else (), (_BLUE, _ORANGE), strict=False
    ):
        made.add_bar(
            y=list(range(len(top))),
            x=(table[column][top] / 1000).tolist(),
            name=name,
            orientation="h",
            marker_color=colour,
            **points(
                [
                    f"{text}<br>{name}: {_time(table[column][row])}<br>"
                    f"{wording.counted(int(table['calls'][row]), 'call')}"
                    for text, row in zip(labels, top, strict=True)
                ],
                [named(table, row) for row in top],
            ),
        )
    made.update_layout(
        showlegend=True,
        xaxis_title="ms, summed over calls",
        yaxis={"tickvals": list(range(len(top))), "ticktext": labels, "autorange": "reversed"},
    )


def _operators(report: Report, made: Any) -> str:
    table, series = report.digest.operators, {"self_us": "Self host time"}
    if len(report.digest.kernels["name"]):
        series = {"self_device_us": "Self device time", **series}
    _ranking(made, table, series, lambda row: wording.clipped(table["name"][row], 48))
    made.update_layout(title_text="The operators that take the most time")
    return absences.no_operators(report)


def _shapes(report: Report, made: Any) -> str:
    digest = report.digest
    on_device = len(digest.kernels["name"]) > 0
    table = digest.kernels_by_shape if on_device else digest.operators_by_shape
    names = table["short_name" if on_device else "name"]

    def label(row: int) -> str:
        return wording.with_shapes(wording.clipped(names[row], 30), table["shapes"][row])

    series = {"total_us": "Device time"} if on_device else {"self_us": "Self host time"}
    _ranking(made, table, series, label)
    made.update_layout(title_text=f"{'Kernels' if on_device else 'Operators'} by input shape")
    return absences.no_operators(report)


def _memory(report: Report, made: Any) -> str:
    events = report.trace.memory
    for index, curve in enumerate(report.digest.curves):
        kept = thinned(curve.level_bytes, _MOST_POINTS)
        rows, colour = curve.rows[kept], _LINE_COLOURS[index % len(_LINE_COLOURS)]
        for part, level in headline.memory_parts(report, curve, rows) if index == 0 else ():
            made.add_scatter(
                x=(events.time_ns[rows] / 1e6).tolist(),
                y=(level / _MIB).tolist(),
                name=part.label,
                stackgroup="purposes",
                **_OF_MEMORY,
                fillcolor=part.colour,
                line={"shape": "hv", "width": 0, "color": part.colour},
            )
        levels = {
            "allocated" if curve.absolute else "change since the start": curve.level_bytes[kept]
        }
        if np.all(events.reserved_bytes[rows] >= 0):
            levels["reserved"] = events.reserved_bytes[rows]
        for what, level in levels.items():
            made.add_scatter(
                x=(events.time_ns[rows] / 1e6).tolist(),
                y=(level / _MIB).tolist(),
                name=f"{curve.device} {what}",
                mode="lines",
                **_OF_MEMORY,
                line={
                    "shape": "hv",
                    "color": colour,
                    "dash": "dash" if what == "reserved" else None,
                    "width": 1.5,
                },
            )
    made.update_layout(
        title_text="Memory",
        showlegend=True,
        xaxis_title="ms",
        yaxis={"title": "MiB", "rangemode": "tozero"},
    )
    return absences.no_memory(report)


FIGURES: dict[str, Callable[[Report, Any], str]] = {
    "history": history,
    "steps": _steps,
    "operators": _operators,
    "shapes": _shapes,
    "memory": _memory,
    "roofline": roofline,
}
"""Each fills a figure, and returns what to say if there was nothing to put in it."""
