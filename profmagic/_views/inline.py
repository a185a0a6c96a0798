"""A cell's output: a static summary that its own script turns into the viewer.

It needs no server, widget manager or network, so it stays interactive in a saved notebook.
"""

from __future__ import annotations

import base64
import json
import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.resources import files

from profmagic._analysis.report import Report
from profmagic._errors import ProfileError
from profmagic._views import ranks
from profmagic._views.payload import Allowance, Payloads
from profmagic._views.static_summary import summary_html

MOST_OUTPUT_BYTES = 2_900_000
_FIRST_TRY = Allowance(slices=300_000, memory_points=20_000, pieces=60_000)
_FEW_SLICES = 20_000
_MOST_RANKS = 8


@cache
def bundle() -> str:
    """Defines `profmagicViewer`."""
    return files("profmagic._views").joinpath("static/viewer.js").read_text(encoding="utf-8")


def inline_html(report: Report, allowance: Allowance | None = None, id: str | None = None) -> str:
    """Without an allowance, as much as fits into MOST_OUTPUT_BYTES."""
    payloads = Payloads(report)
    summary = summary_html(payloads.screen, payloads.rows)
    room = (MOST_OUTPUT_BYTES - len(bundle()) - len(summary.encode())) * 3 // 4
    packed = dict(_other_ranks(report, room // 2))
    room -= sum(map(len, packed.values()))
    payload = payloads.whole(allowance) if allowance else _fitted(payloads, room)
    others = [{rank: _text(each) for rank, each in packed.items()}] if packed else []
    id = id or f"profmagic-{secrets.token_hex(6)}"
    arguments = ", ".join(map(json.dumps, [id, _text(payload), *others]))
    return (
        f'<div id="{id}" class="profmagic tex2jax_ignore mathjax_ignore">{summary}</div>'
        f"<script>(() => {{{bundle()}\n"
        f"profmagicViewer.upgrade({arguments});}})();</script>"
    )


def _text(payload: bytes) -> str:
    return base64.b64encode(payload).decode()


def _other_ranks(report: Report, room: int) -> Iterator[tuple[int, bytes]]:
    """Those that a saved notebook can switch to. One at a time is in memory."""
    if report.job and report.job.figures:
        others = ranks.most_telling(report.job, _MOST_RANKS)[1:]
        for rank in others:
            with suppress(ProfileError):  # Its files may be gone by now.
                other = replace(report.job.report_of(rank), redact=report.redact)
                payload = _fitted(Payloads(other), room // len(others))
                if len(payload) <= room // len(others):
                    yield rank, payload


def _fitted(payloads: Payloads, room: int) -> bytes:
    """Drops the shortest slices first, and the tables' smallest rows only as a last resort."""
    digest = payloads.report.digest
    slices = min(_FIRST_TRY.slices, len(digest.trace.slices))
    rows = max(len(digest.operators_by_shape["name"]), len(digest.kernels_by_shape["name"]))
    rows = max(
        rows,
        len(digest.modules["module"]),
        *(len(each["name"]) for each in digest.at_peak_by_innermost_line.values()),
    )
    points, pieces = _FIRST_TRY.memory_points, _FIRST_TRY.pieces
    while len(payload := payloads.whole(Allowance(slices, max(rows, 1), points, pieces))) > room:
        shrink = 0.93 * room / len(payload)
        if not slices and not rows:
            break
        if slices <= _FEW_SLICES:
            rows, points = int(rows * shrink), max(int(points * shrink), 300)
        slices, pieces = (int(each * min(shrink, 0.85)) for each in (slices, pieces))
    return payload
