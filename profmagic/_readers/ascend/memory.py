"""Memory events from the allocator's totals and the list of its blocks."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from profmagic._readers.ascend.contents import Contents
from profmagic._readers.draft import Draft
from profmagic._trace.model import NONE, Flag, Kind, Trace
from profmagic._trace.nesting import enclosing


def add(draft: Draft, contents: Contents) -> None:
    """No address is recorded, so a block's number stands in to pair it with its release."""
    changes = defaultdict(list)
    for number, block in enumerate(contents.blocks):
        changes[block.allocation].append((number, block.size_bytes))
        changes[block.release].append((number, -block.size_bytes))
    before: dict[int | None, int] = {}
    for device, time_ns, allocated, reserved in sorted(contents.levels, key=lambda e: e.time_ns):
        known = changes.get((time_ns, allocated))
        difference = allocated - before.get(device, allocated)
        address, change = known.pop(0) if known else (NONE, difference)
        before[device] = allocated
        draft.memory_event(
            time_ns,
            f"npu:{device}",
            change,
            address=address,
            allocated_bytes=allocated,
            reserved_bytes=reserved,
        )


def find_threads(trace: Trace) -> None:
    """Nor is the thread recorded. It is taken to be the one that entered an operator last."""
    slices, time_ns = trace.slices, trace.memory.time_ns
    operators = (slices.kind == Kind.OPERATOR) & ~slices.flagged(Flag.FRAMING)
    latest_ns = np.full(len(time_ns), NONE)
    for lane in np.unique(slices.lane[operators]):
        inner = enclosing(slices, operators, np.full(len(time_ns), lane), time_ns, time_ns)
        entered_ns = np.where(inner == NONE, NONE, slices.start_ns[inner])
        trace.memory.lane[entered_ns > latest_ns] = lane
        latest_ns = np.maximum(latest_ns, entered_ns)
