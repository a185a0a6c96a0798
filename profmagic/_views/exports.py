"""Files for other people and other tools."""

from __future__ import annotations

import csv
import functools
import gzip
import io
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from html import escape
from pathlib import Path

from profmagic._analysis.report import Report
from profmagic._analysis.tables import records
from profmagic._errors import ProfileError
from profmagic._views import headline, notebook
from profmagic._views.chrome_json import chrome_json
from profmagic._views.inline import bundle, inline_html
from profmagic._views.payload import Allowance

_REPORT_ALLOWANCE = Allowance(slices=2_000_000)
_HOST_IN_NAME = re.compile(r"[\w.-]+(?=_\d+\.\d{13,19}\.pt\.trace)")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def export(report: Report, path: Path, overwrite: bool = False) -> Path:
    suffix = next((each for each in _WRITERS if path.name.lower().endswith(each)), None)
    if suffix is None:
        raise ProfileError(
            f"{path} has no suffix that says what to write. Use {', '.join(_WRITERS)}."
        )
    if _is_a_recording(report, path):
        raise ProfileError(f"{path} is a recording, or part of one. Choose another name.")
    if suffix == ".ipynb" and not overwrite and path.exists() and not notebook.is_ours(path):
        raise ProfileError(
            f"{path} is a notebook that profmagic did not write. Choose another name, or replace "
            "it with overwrite=True (--overwrite on the command line)."
        )
    # A failure halfway must not cost an older file of that name.
    partial = path.with_name(f".profmagic-{secrets.token_hex(4)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with (
                gzip.open(partial, "wb", 3)
                if suffix.endswith(".gz")
                else partial.open("wb") as file
            ):
                file.writelines(text.encode(errors="replace") for text in _WRITERS[suffix](report))
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ProfileError(
            f"{path} cannot be written: {error.strerror}. Choose another place."
        ) from None
    return path


def _is_a_recording(report: Report, path: Path) -> bool:
    own, path = report.path.resolve(), path.resolve()
    is_kin = own in path.parents[:2] or (bool(report.job) and path.parent == own.parent)
    is_trace = path.name.lower().endswith((".json", ".json.gz"))
    listed = any(Path(each).resolve() == path for each in report.other_traces)
    return path == own or (path.exists() and is_trace and (is_kin or listed))


def _for_sharing(report: Report) -> Report:
    """TensorBoard's handler puts the host's name into the file's."""
    redact = functools.partial(_HOST_IN_NAME.sub, "…")
    path = report.path.with_name(redact(report.path.name))
    return replace(report, path=path, other_traces=[], redact=redact)


def _html(report: Report) -> Iterator[str]:
    from plotly.offline import get_plotlyjs

    from profmagic._views import figures

    report = _for_sharing(report)
    yield (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
        f"<title>{escape(headline.title(report))} – profmagic</title>"
        "<style>:root{color-scheme:light dark}"
        "body{font-family:system-ui,sans-serif;max-width:1400px;margin:16px auto;padding:0 16px}"
        "#charts>div{margin-top:16px}</style></head><body>"
    )
    yield inline_html(report, _REPORT_ALLOWANCE)
    charts = ",".join(figures.figure(report, name).to_json() for name in figures.names_for(report))
    yield f'<div id="charts"></div><script>{get_plotlyjs()}</script>'
    charts = charts.replace("<", "\\u003c")
    yield f'<script>{bundle()}\nprofmagicViewer.drawCharts("charts", [{charts}]);</script>'
    yield "</body></html>"


def _csv(report: Report) -> Iterator[str]:
    """Operators and kernels by shape, told apart by `kind`. A kernel's own kind is `work`."""
    kernels = dict(report.digest.kernels_by_shape)
    kernels["work"] = kernels.pop("kind")
    tables = {"operator": report.digest.operators_by_shape, "kernel": kernels}
    columns = dict.fromkeys(name for table in tables.values() for name in table)
    text = io.StringIO()
    writer = csv.DictWriter(text, ["kind", *columns])
    writer.writeheader()
    for kind, table in tables.items():
        for row in records(table):
            writer.writerow({"kind": kind} | {key: _inert(value) for key, value in row.items()})
    yield text.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet would run such text as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


_WRITERS: dict[str, Callable[[Report], Iterable[str]]] = {
    ".html": _html,
    ".ipynb": lambda report: [notebook.as_json(report)],
    ".json": lambda report: chrome_json(report.trace),
    ".json.gz": lambda report: chrome_json(report.trace),
    ".csv": _csv,
}
