"""The viewer and the plotly charts as anywidgets, which fetch what they show from the kernel."""

from __future__ import annotations

import gzip
from functools import cache
from typing import Any

import anywidget
import plotly
import traitlets
from plotly.offline import get_plotlyjs

from profmagic._analysis.report import Report
from profmagic._errors import ProfileError
from profmagic._views import figures, inline
from profmagic._views.payload import Allowance, Payloads

# Colab drops its connection on large messages. The rest of the MiB is for the envelope.
_CHUNK_BYTES = 2**20 - 4096
_FIRST_SLICES = Allowance(slices=150_000, pieces=100_000)
_DETAIL_SLICES = 100_000
_MOST_OPEN_REPLIES = 8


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
                if question["revision"] != self.revision and question["ask"] != "attention":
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


class Viewer(_Served):
    asked_rank = traitlets.Int(None, allow_none=True).tag(sync=True)
    stand_in = traitlets.Unicode().tag(sync=True)  # The id of the output that it replaces.
    selected_slice = traitlets.Int(-1).tag(sync=True)
    selected_range: Any = traitlets.List(traitlets.Float(), None, allow_none=True).tag(sync=True)

    def __init__(self) -> None:
        super().__init__("renderViewer")

    def show(self, report: Report) -> None:
        self._payloads = Payloads(report)
        self.selected_slice, self.selected_range, self.asked_rank = -1, None, None
        self.revision += 1

    def answer(self, question: dict[str, Any]) -> bytes:
        if question["ask"] == "attention":
            return b"!"
        if question["ask"] == "detail":
            return self._payloads.detail(*question["spanNs"], question["pinned"], _DETAIL_SLICES)  # type: ignore[call-arg]
        if question["ask"] == "sums":
            return self._payloads.sums(*question["spanNs"])
        return self._payloads.whole(_FIRST_SLICES, live=True)


class Chart(_Served):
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
