"""The live workbench: the viewer and plotly charts as anywidgets, among ipywidgets controls."""

from __future__ import annotations

import gzip
from collections.abc import Callable
from functools import cache
from html import escape
from typing import Any

import anywidget
import ipywidgets
import numpy as np
import plotly
import traitlets
from IPython.display import display
from plotly.offline import get_plotlyjs

from profmagic._analysis import events
from profmagic._analysis.report import Report
from profmagic._analysis.tables import records
from profmagic._errors import ProfileError
from profmagic._views import figures, inline, text
from profmagic._views.payload import Allowance, Payloads

# Colab drops its connection on large messages. The rest of the MiB is for the envelope.
_CHUNK_BYTES = 2**20 - 4096
_FIRST_SLICES = Allowance(slices=150_000)
_DETAIL_SLICES = 100_000
_MOST_OPEN_REPLIES = 8
_NO_CHART = "none"


class _Served(anywidget.AnyWidget):
    """Answers its view's questions. The view pulls each chunk, so nothing floods the channel."""

    revision = traitlets.Int(0).tag(sync=True)

    def __init__(self, render: str) -> None:
        self._esm = f"{inline.bundle()}\nexport default {{ render: profmagicViewer.{render} }};"
        super().__init__()
        self._replies: dict[str, bytes] = {}
        self.on_msg(self._on_question)

    def answer(self, question: dict[str, Any]) -> bytes:
        raise NotImplementedError

    def _on_question(self, _: object, question: dict[str, Any], __: object) -> None:
        id, offset = question["id"], question["offset"]
        try:
            if offset == 0:
                if question["revision"] != self.revision:
                    raise ProfileError("Another run has been opened since.")
                self._replies = dict(list(self._replies.items())[-_MOST_OPEN_REPLIES:])
                self._replies[id] = self.answer(question)
            reply = self._replies[id]
        except Exception as error:  # The view shows it; here nobody would see it.
            self.send({"id": id, "error": f"{type(error).__name__}: {error}"})
            return
        if offset + _CHUNK_BYTES >= len(reply):
            del self._replies[id]
        self.send({"id": id, "total": len(reply)}, [reply[offset : offset + _CHUNK_BYTES]])


class _Viewer(_Served):
    selected_slice = traitlets.Int(-1).tag(sync=True)
    selected_range: Any = traitlets.List(traitlets.Float(), None, allow_none=True).tag(sync=True)

    def __init__(self) -> None:
        super().__init__("renderViewer")

    def show(self, report: Report) -> None:
        self._payloads = Payloads(report)
        self.selected_slice, self.selected_range = -1, None
        self.revision += 1

    def answer(self, question: dict[str, Any]) -> bytes:
        if question["ask"] == "detail":
            return self._payloads.detail(*question["spanNs"], question["pinned"], _DETAIL_SLICES)  # type: ignore[call-arg]
        if question["ask"] == "sums":
            return self._payloads.sums(*question["spanNs"])
        return self._payloads.whole(_FIRST_SLICES, live=True)


class _Chart(_Served):
    """Not plotly's FigureWidget, which often comes up blank and sends 5 MB each time."""

    plotly_version = traitlets.Unicode(plotly.__version__).tag(sync=True)

    def __init__(self) -> None:
        super().__init__("renderChart")

    def show(self, report: Report, name: str) -> None:
        self._report, self._name = report, name
        self.revision += 1

    def answer(self, question: dict[str, Any]) -> bytes:
        if question["ask"] == "plotly":
            return _packed_plotly()
        return gzip.compress(figures.figure(self._report, self._name).to_json().encode())


@cache
def _packed_plotly() -> bytes:
    return gzip.compress(get_plotlyjs().encode(), compresslevel=4)


class Workbench(ipywidgets.VBox):  # type: ignore[misc]
    """`selected_event` is the selected slice's row of `Profile.events()`, as a dict, or None.
    `selected_range` is the selected span as (start_us, end_us), or None, and may be set."""

    selected_event: Any = traitlets.Dict(None, allow_none=True)
    selected_range = traitlets.Tuple(
        traitlets.CFloat(), traitlets.CFloat(), default_value=None, allow_none=True
    )

    def __init__(
        self, report: Report, runs: dict[str, str], open_report: Callable[[str, int | None], Report]
    ) -> None:
        """`runs` maps paths to their titles. The first is the one that `report` was opened at."""
        self._open_report = open_report
        self._viewer, self._chart = _Viewer(), _Chart()
        self._run_picker = ipywidgets.Dropdown(
            options=[(title, path) for path, title in runs.items()],
            description="Run",
            layout={"width": "32em", "max_width": "70%"},
            style={"description_width": "initial"},
        )
        self._rank_picker = ipywidgets.Dropdown(
            description="Rank", layout={"width": "9em"}, style={"description_width": "initial"}
        )
        self._chart_picker = ipywidgets.ToggleButtons(
            options=[*figures.FIGURES, _NO_CHART],
            value=figures.names_for(report)[0],
            style={"button_width": "7em"},
        )
        self._message = ipywidgets.HTML()
        self._is_filling = False
        pickers = ipywidgets.HBox([self._run_picker, self._rank_picker])
        chart_row = ipywidgets.HBox([ipywidgets.Label("Chart"), self._chart_picker])
        super().__init__([pickers, self._message, self._viewer, chart_row, self._chart])
        self._show(report)
        self._run_picker.observe(lambda _: self._open(rank=None), "value")
        self._rank_picker.observe(lambda change: self._open(change["new"]), "value")
        self._chart_picker.observe(lambda _: self._show_chart(), "value")
        self._viewer.observe(self._on_selected_slice, "selected_slice")
        traitlets.link(
            (self._viewer, "selected_range"),
            (self, "selected_range"),
            (lambda span: span and tuple(span), lambda span: span and list(span)),
        )

    def _open(self, rank: int | None) -> None:
        if self._is_filling:
            return
        try:
            self._show(self._open_report(self._run_picker.value, rank))
        except ProfileError as error:
            self._message.value = f"{escape(str(error))} The earlier run is still shown."

    def _show(self, report: Report) -> None:
        self._report, self._is_filling = report, True
        self._rank_picker.options = report.job.ranks if report.job else []
        self._rank_picker.value = report.job.shown if report.job else None
        self._rank_picker.layout.display = None if report.job else "none"
        self._message.value, self._is_filling = "", False
        self._viewer.show(report)
        self._show_chart()

    def _show_chart(self) -> None:
        name = self._chart_picker.value
        self._chart.layout.display = "none" if name == _NO_CHART else None
        if name != _NO_CHART:
            self._chart.show(self._report, name)

    def _on_selected_slice(self, change: dict[str, Any]) -> None:
        trace, row = self._report.trace, change["new"]
        is_slice = 0 <= row < len(trace.slices)
        self.selected_event = (
            records(events.event_table(trace, np.array([row])))[0] if is_slice else None
        )

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        return {
            "application/vnd.jupyter.widget-view+json": view,
            "text/html": inline.inline_html(self._report),
            "text/plain": text.profile_text(self._report),
        }

    def _ipython_display_(self, **_: object) -> None:
        # ipywidgets 7 would publish the widget without its fallbacks.
        display(self._repr_mimebundle_(), raw=True)
