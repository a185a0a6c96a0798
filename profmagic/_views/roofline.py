"""The roofline figure: each shape's achieved rate against its arithmetic per byte."""

from __future__ import annotations

from collections.abc import Callable
from html import escape
from typing import Any

import numpy as np

from profmagic._analysis import kinds
from profmagic._analysis.device_peaks import Peak, peak_of
from profmagic._analysis.report import Report
from profmagic._trace import wording
from profmagic._views.points import named, points

_MOST_POINTS, _MOST_SERIES = 500, 8
_ROOF = "#8c939c"


def roofline(report: Report, made: Any) -> str:
    digest, devices = report.digest, report.trace.accelerators
    table, time = digest.operators_by_shape, "device_us" if devices else "total_us"
    label = table["name"]
    if not np.any(table["flops_per_s"] > 0):  # Some formats have only kernels.
        table, time = digest.kernels_by_shape, "total_us"
        label = table["short_name"]
    rows = np.flatnonzero((table["flops_per_s"] > 0) & (table["bytes"] > 0))
    rows = rows[np.argsort(-table[time][rows], kind="stable")[:_MOST_POINTS]]
    made.update_layout(title_text="Roofline")
    if not len(rows):
        return "No matrix product, convolution or attention has both its shapes and its time."
    intensity = table["flops"][rows] / table["bytes"][rows]
    largest = list(dict.fromkeys(label[rows]))[:_MOST_SERIES]
    series = np.array([each if each in largest else "others" for each in label[rows]], object)

    def text_of(row: int) -> str:
        return (
            f"{escape(label[row])}<br>{escape(wording.shapes(table['shapes'][row] or ''))}<br>"
            f"{wording.rate(table['flops_per_s'][row])}, {wording.duration(table[time][row])}"
        )

    for name in dict.fromkeys(series):
        its = rows[series == name]
        made.add_scatter(
            x=intensity[series == name].tolist(),
            y=table["flops_per_s"][its].tolist(),
            mode="markers",
            name=escape(wording.clipped(name, 48), quote=False),
            marker={"size": (6 + 20 * np.sqrt(table[time][its] / table[time][rows[0]])).tolist()},
            **points([text_of(row) for row in its], [named(table, row) for row in its]),
        )
    peak = peak_of(devices[0]) if devices else None
    if peak:
        _draw_roofs(made, peak, float(intensity.min()), float(intensity.max()))
    device = escape(devices[0].model or devices[0].name) if devices else "this CPU"
    source = f"Peaks from {peak.source}" if peak else f"The peak of {device} is not known"
    made.update_layout(
        title_text=f"Roofline. {source}<br><sup>{_left_out(report, table[time][rows].sum())}</sup>",
        showlegend=True,
        xaxis={
            "title": "Operations per byte, if each tensor moves once; a larger dot takes more time",
            **_log_axis([x for each in made.data for x in each.x], "{:g}".format),
        },
        yaxis=_log_axis([y for each in made.data for y in each.y], wording.rate),
    )
    return ""


def _left_out(report: Report, shown_us: float) -> str:
    digest = report.digest
    whole_us = max(digest.kinds["total_us"].sum(), shown_us)
    unknown = kinds.without_flops(report.trace, digest.costs, digest.category)
    lacking = [
        f"{name} ({wording.duration(us)})" for name, us in unknown.items() if us > whole_us / 100
    ]
    work = "kernel" if report.trace.accelerators else "operator"
    shown = wording.percent(shown_us / whole_us)
    text = f"It shows {shown} of {work} time. Elementwise work is not counted."
    return f"{text} The trace gives no FLOPs for {', '.join(lacking)}." if lacking else text


def _log_axis(values: list[float], label: Callable[[float], str]) -> dict[str, Any]:
    """Plotly's own minor ticks show only their first digit."""
    low, high = np.log10([min(values), max(values)])
    digits = (1, 2, 5) if high - low < 3 else (1,)
    ticks = [
        digit * 10.0**power for power in range(int(low) - 2, int(high) + 2) for digit in digits
    ]
    return {"type": "log", "tickvals": ticks, "ticktext": list(map(label, ticks))}


def _draw_roofs(made: Any, peak: Peak, least: float, most: float) -> None:
    bytes_per_s = peak.gigabytes_per_s * 1e9
    roofs = (
        ("16-bit", peak.half, None),
        ("TF32", peak.tf32, "dash"),
        ("float32", peak.float32, "dot"),
    )
    for name, teraflops, dash in roofs:
        if teraflops:
            ridge = teraflops * 1e12 / bytes_per_s
            x = [min(least, ridge) / 2, ridge, max(most, peak.half * 1e12 / bytes_per_s) * 2]
            made.add_scatter(
                x=x,
                y=[min(each * bytes_per_s, teraflops * 1e12) for each in x],
                mode="lines",
                hoverinfo="name",
                name=f"{name} peak, {wording.rate(teraflops * 1e12)}",
                line={"color": _ROOF, "dash": dash, "width": 1.5},
            )
