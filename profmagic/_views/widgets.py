"""The live workbench: the viewer and a chart, among ipywidgets controls."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import ipywidgets
import numpy as np
import traitlets
from IPython.display import display

from profmagic._analysis import events
from profmagic._analysis.report import Report
from profmagic._analysis.tables import records
from profmagic._errors import ProfileError
from profmagic._views import figures, headline, inline, text
from profmagic._views.served import Chart, Viewer

_NO_CHART = "none"
_VIEW = "application/vnd.jupyter.widget-view+json"


class Services(NamedTuple):
    open: Callable[[str, int | None], Report]  # A path, and a rank.
    compare: Callable[[str, Report], str]  # Against the run at a path, as HTML.
    export: Callable[[Report, str], Path]


class Workbench(ipywidgets.VBox):  # type: ignore[misc]
    """`selected_event` is the selected slice's row of `Profile.events()`, as a dict, or None.
    `selected_range` is the selected span as (start_us, end_us), or None, and may be set."""

    last_shown: ClassVar[Workbench | None] = None

    selected_event = traitlets.Any(None)
    selected_range = traitlets.Tuple(
        traitlets.CFloat(), traitlets.CFloat(), default_value=None, allow_none=True
    )

    def __init__(self, report: Report, runs: dict[str, str], services: Services) -> None:
        """`runs` maps paths to their titles. The first is the one that `report` was opened at."""
        self._services, self._is_filling = services, False
        self._viewer, self._chart = Viewer(), Chart()
        self._viewer.stand_in = f"profmagic-{secrets.token_hex(6)}"
        options = [(title, path) for path, title in runs.items()]
        self._run_picker = _labelled(ipywidgets.Dropdown, "Run", "1 1 24em", options=options)
        self._rank_picker = _labelled(ipywidgets.Dropdown, "Rank", "0 0 8em")
        self._other_picker = _labelled(
            ipywidgets.Dropdown, "Compare with", "1 1 20em", options=[("nothing", ""), *options]
        )
        self._file = _labelled(ipywidgets.Text, "File", "0 1 16em", value="profile.html")
        export = ipywidgets.Button(
            description="Export",
            tooltip="Write the file: .html, .ipynb, .json, .json.gz or .csv",
            layout={"width": "6em"},
        )
        self._chart_picker = ipywidgets.ToggleButtons(
            options=[*figures.FIGURES, _NO_CHART],
            value=figures.names_for(report)[0],
            style={"button_width": "6.5em"},
        )
        self._message, self._comparison = ipywidgets.HTML(), ipywidgets.HTML()
        super().__init__(
            [
                _row(self._run_picker, self._rank_picker),
                _row(self._other_picker, self._file, export),
                *(self._message, self._comparison, self._viewer),
                _row(ipywidgets.Label("Chart"), self._chart_picker),
                self._chart,
            ]
        )
        self.add_class("profmagic-workbench")
        self._show(report)
        self._run_picker.observe(lambda _: self._open(rank=None), "value")
        self._rank_picker.observe(lambda change: self._open(change["new"]), "value")
        self._other_picker.observe(lambda _: self._compare(), "value")
        self._chart_picker.observe(lambda _: self._show_chart(), "value")
        export.on_click(lambda _: self._export())
        self._viewer.observe(self._on_selected_slice, "selected_slice")
        self._viewer.observe(self._on_asked_rank, "asked_rank")
        traitlets.link(
            (self._viewer, "selected_range"),
            (self, "selected_range"),
            (lambda span: span and tuple(span), lambda span: span and list(span)),
        )

    @contextmanager
    def _showing_errors(self, then: str = "") -> Iterator[None]:
        self._say("")
        try:
            yield
        except ProfileError as error:
            self._say(f"{error} {then}")

    def _say(self, message: str) -> None:
        self._message.value = headline.printable(escape(message))
        self._message.layout.display = None if message else "none"

    def _open(self, rank: int | None) -> None:
        if not self._is_filling:
            with self._showing_errors("The earlier run is still shown."):
                self._show(self._services.open(self._run_picker.value, rank))

    def _show(self, report: Report) -> None:
        self._report, self._is_filling, job = report, True, report.job
        self._rank_picker.options = job.ranks if job else []
        self._rank_picker.value = job.shown if job else None
        self._rank_picker.layout.display = None if job else "none"
        self._is_filling = False
        self._viewer.show(report)
        self._show_chart()
        self._compare()

    def _compare(self) -> None:
        self._comparison.value, other = "", self._other_picker.value
        with self._showing_errors():
            self._comparison.value = other and self._services.compare(other, self._report)
        self._comparison.layout.display = None if self._comparison.value else "none"

    def _export(self) -> None:
        with self._showing_errors():
            self._say(f"Wrote {self._services.export(self._report, self._file.value)}")

    def _show_chart(self) -> None:
        name = self._chart_picker.value
        self._chart.layout.display = "none" if name == _NO_CHART else None
        if name != _NO_CHART:
            self._chart.show(self._report, name)

    def _on_asked_rank(self, change: dict[str, Any]) -> None:
        if change["new"] in self._rank_picker.options:
            self._rank_picker.value = change["new"]

    def _on_selected_slice(self, change: dict[str, Any]) -> None:
        trace, row = self._report.trace, change["new"]
        is_slice = 0 <= row < len(trace.slices)
        self.selected_event = (
            records(events.event_table(trace, np.array([row])))[0] if is_slice else None
        )

    def _outputs(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The ordinary output, which stays when the kernel is gone, and the widget."""
        Workbench.last_shown = self
        ordinary = {
            "text/html": inline.inline_html(self._report, id=self._viewer.stand_in),
            "text/plain": text.profile_text(self._report),
        }
        return ordinary, {
            _VIEW: {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        }

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        ordinary, widget = self._outputs()
        return ordinary | widget

    def _ipython_display_(self, **_: object) -> None:
        # In one output, a notebook would show the widget's error in place of its fallback.
        ordinary, widget = self._outputs()
        display(ordinary, raw=True)
        display(widget | {"text/plain": "The live workbench needs a running kernel."}, raw=True)


def _labelled(kind: Any, label: str, flex: str, **more: Any) -> Any:
    layout = {"flex": flex, "width": "auto", "min_width": "0"}
    return kind(description=label, layout=layout, style={"description_width": "initial"}, **more)


def _row(*controls: Any) -> Any:
    return ipywidgets.HBox(controls, layout={"flex_flow": "row wrap"})
