"""True totals of host memory for a run. Torch's own leave out the tensors that predate the
recording, know nothing of their being freed, and drift from run to run."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from profmagic._trace.context import Context
from profmagic._trace.facts import TraceFile
from profmagic._trace.intervals import Intervals
from profmagic._trace.model import NONE, Ints, Memory, Steps, Trace


def stretches_of(files: list[TraceFile]) -> list[list[TraceFile]]:
    """The files of each unbroken stretch of recording."""
    stretches: list[list[TraceFile]] = []
    for file in files:
        if not (file.continues and stretches):
            stretches.append([])
        stretches[-1].append(file)
    return stretches


def stretch_at(trace: Trace, stretches: list[list[TraceFile]], time_ns: Ints) -> Ints:
    starts_ns = [trace.marks.get(files[0].first_mark, 0) for files in stretches[1:]]
    return np.searchsorted(starts_ns, time_ns, side="right")


def with_true_totals(
    trace: Trace, stretches: list[list[TraceFile]], context: Context, steps: Steps
) -> Memory:
    memory, parts = trace.memory, []
    stretch = stretch_at(trace, stretches, memory.time_ns)
    is_ours = np.zeros(len(memory), bool)
    for index, files in enumerate(stretches):
        if not files[-1].host_totals_are_whole:
            rows = (memory.device == 0) & (stretch == index)
            is_ours |= rows
            freed = [
                (trace.marks[file.first_mark] + time_ns, address, size)
                for file in files
                if file.name in context and file.first_mark in trace.marks
                for time_ns, address, size in context[file.name].freed
            ]
            events = memory.take(np.flatnonzero(rows))
            parts.append(_counted(events, freed, files[-1].host_baseline_bytes, steps))
    return _in_order([memory.take(np.flatnonzero(~is_ours)), *parts])


def _counted(
    events: Memory, freed: list[tuple[int, int, int]], lasting_bytes: int | None, steps: Steps
) -> Memory:
    """`lasting_bytes` are those of the old tensors that outlive the stretch; `freed` the others."""
    events = replace(events, change_bytes=_paired_changes(events.address, events.change_bytes))
    time_ns, address, size = np.array(freed, np.int64).reshape(-1, 3).T
    # An event gives the total after it. Where a step begins with a free, an event that changes
    # nothing gives the total before, which may be the peak.
    all_ns = np.append(np.sort(np.append(events.time_ns, time_ns)), NONE)
    opens = np.flatnonzero(np.isin(time_ns, all_ns[np.searchsorted(all_ns[:-1], steps.start_ns)]))
    rows = np.append(opens, np.arange(len(size)))
    unknown = np.full(len(rows), NONE)
    frees = Memory(
        time_ns=time_ns[rows],
        device=np.zeros(len(rows), events.device.dtype),
        lane=unknown,
        change_bytes=np.append(np.zeros_like(opens), -size),
        address=address[rows],
        allocated_bytes=unknown,
        reserved_bytes=unknown,
    )
    events = _in_order([frees, events])
    if lasting_bytes is None:
        return replace(events, allocated_bytes=np.full(len(events), NONE))
    return replace(
        events, allocated_bytes=lasting_bytes + size.sum() + np.cumsum(events.change_bytes)
    )


def _in_order(parts: list[Memory]) -> Memory:
    memory = Memory.concatenate(parts)
    return memory.take(np.argsort(memory.time_ns, kind="stable"))


def _paired_changes(address: Ints, change_bytes: Ints) -> Ints:
    """Frees of blocks whose allocation was not recorded count as 0, since their sizes are stale."""
    order = np.argsort(address, kind="stable")
    address, change = address[order], change_bytes[order]
    follows_allocation = np.append(False, (address[1:] == address[:-1]) & (change[:-1] > 0))
    paired = np.empty_like(change)
    paired[order] = np.where((change > 0) | follows_allocation[: len(change)], change, 0)
    return paired


def not_reused(
    freed: list[tuple[int, int, int]], unrecorded: dict[int, int] | None
) -> list[tuple[int, int, int]]:
    """A tensor made from a NumPy array has no allocation event, and so counts from the start. Where
    it has the addresses of a freed one, those bytes must not count twice."""
    starts, sizes = np.array(list((unrecorded or {}).items()), np.int64).reshape(-1, 2).T
    time_ns, address, size = np.array(freed, np.int64).reshape(-1, 3).T
    size = size - Intervals.covering(starts, starts + sizes).within(address, address + size)
    return list(map(tuple, np.column_stack([time_ns, address, size])[size > 0].tolist()))


def live_addresses(traces: list[Trace]) -> set[int]:
    """The host blocks that successive traces allocate and do not free."""
    memory = Memory.concatenate([trace.memory for trace in traces])
    newest_first = np.flatnonzero(memory.device == 0)[::-1]
    addresses, last = np.unique(memory.address[newest_first], return_index=True)
    return set(addresses[memory.change_bytes[newest_first[last]] > 0].tolist())
