"""The rule about memory that grows, judged on the whole cell."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from profmagic._analysis.findings import memory
from profmagic._analysis.findings.cell.costs import Costs
from profmagic._analysis.findings.evidence import Place, in_torch, place_of_site
from profmagic._analysis.growth import Growth, Levels, growth, levels
from profmagic._trace.model import HOST, NONE
from profmagic._trace.notes import Note

_LEAST_DEVICE_BYTES = 2**20
_LEAST_PROCESS_BYTES = 32 * 2**20  # Allocators hold on to freed memory, and use it again.
_LEAST_VISIBLE_BYTES = 8 * 2**20
_LEAST_UNEXPLAINED_BYTES = 128 * 2**20  # Of a process in which no line seems to keep anything.

_ADDS = re.compile(r"\.(append|appendleft|extend|insert|add|put|push|setdefault)\(")
_KEEPS = re.compile(rf"{_ADDS.pattern}|\.update\(|^[\w.]+\[.+\]\s*=[^=]|\+=|^([\w.]+) = .*\b\2\b")
_NUMBER = re.compile(r"\.item\(\)|\b(float|int|len)\(|\.size\(|(\+= *|\()[\d.]*\)?$")
_COPIES = re.compile(r"\b(cat|concat|concatenate|[vh]stack)\(")  # That is slowing-down.
_NAME = re.compile(r"[A-Za-z_]\w*")


def memory_growth(costs: Costs) -> Iterator[Note]:
    history, trace = costs.cell.host_history, costs.seen.trace
    in_window = memory.memory_growth(costs.seen)
    seen = in_window.values if in_window else {}
    device = trace.accelerators[0].name if trace.accelerators else None
    on_device = levels(history, history.allocated_bytes)
    in_process = levels(history, history.process_bytes)
    if in_window and in_window.cause in ("replaced", "optimizer"):
        yield in_window
        return
    grown = growth(on_device, _LEAST_DEVICE_BYTES)
    if grown is None:
        grown, device = growth(in_process, _LEAST_PROCESS_BYTES), None
    maker: Place = seen.get("place", Place())
    keeper = _keeper(costs, grown, maker) if grown or in_window else Place()
    if grown and (device or in_window or keeper.where or grown.size >= _LEAST_UNEXPLAINED_BYTES):
        capacity = trace.accelerators[0].capacity_bytes if device else None
        yield Note(
            "memory-growth",
            "cell",
            saving_us=0,
            place=keeper if keeper.where else maker,
            keeper=keeper,
            maker=maker,
            slice_name=seen.get("slice_name"),
            device=device,
            rise=grown.rise,
            first=grown.first,
            first_step=grown.first_step,
            last=grown.last,
            last_step=grown.last_step,
            steps_left=max(capacity - grown.last, 0) / grown.rise if capacity else None,
            in_torch=in_torch(trace),
        )
    elif in_window:
        is_host = seen["device"] == HOST
        readings, least = (in_process, _LEAST_VISIBLE_BYTES) if is_host else (on_device, 0)
        place = keeper if keeper.where else maker
        if _has_ended(readings, seen["rise"], least):
            yield Note("memory-growth", "ended", saving_us=0, place=place, rise=seen["rise"])
        else:
            yield in_window.with_values(place=place, keeper=keeper)


def _has_ended(readings: Levels, rise: float, least_bytes: int) -> bool:
    """Whether growth at that rate would have shown in the second half, and did not."""
    if len(readings.step) < 4:
        return False
    middle = len(readings.step) // 2
    expected = rise * (readings.step[-1] - readings.step[middle])
    return bool(expected > least_bytes and readings.size[-1] - readings.size[middle] < expected / 4)


class _Signs(NamedTuple):
    """That a line keeps the memory, the surest first."""

    began_with_it: bool
    takes_what_is_made: bool
    adds_to_a_container: bool
    time_ns: float  # New memory takes time to fill.


def _keeper(costs: Costs, grown: Growth | None, maker: Place) -> Place:
    """The likeliest of the lines that store something, and ran for as long as memory grew."""
    sites, history = costs.cell.sites, costs.cell.host_history
    if not len(history):
        return Place()
    since_ns, until_ns = history.start_ns[0], history.end_ns[-1]
    since_ns = grown.since_ns if grown else since_ns
    margin_ns = (until_ns - since_ns) / 3
    is_late = since_ns - history.end_ns[history.is_disturbed].max(initial=0) > margin_ns / 4
    is_candidate = sites.matching(_KEEPS) & ~sites.matching(_NUMBER) & (sites.column("entries") > 2)
    is_candidate &= ~sites.matching(_COPIES) | sites.matching(_ADDS)
    is_candidate &= sites.column("last_ns") >= until_ns - margin_ns
    is_candidate &= sites.column("first_ns") <= since_ns + margin_ns
    made = {*_NAME.findall(maker.source.partition("=")[0])}
    made |= {*_NAME.findall(maker.where.source.partition("=")[0])} if maker.where else set()
    total_ns = sites.with_callees(sites.column("self_ns"))

    def signs(site: int) -> _Signs:
        where = sites.location(site)
        return _Signs(
            is_late and sites.all[site].first_ns >= since_ns - margin_ns / 4,
            where == maker.where or bool(made & {*_NAME.findall(where.source)[1:]}),
            bool(_ADDS.search(where.source)),
            total_ns[site],
        )

    return place_of_site(sites, max(np.flatnonzero(is_candidate).tolist(), key=signs, default=NONE))
