"""What each block of memory is for.

Parameters and optimizer state are known only from a census of the program's tensors. The rest
follows from when a block was allocated and freed.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple

from profmagic._trace.context import Tensors
from profmagic._trace.interning import follow, lookup
from profmagic._trace.intervals import Intervals
from profmagic._trace.meanings import WorkKind
from profmagic._trace.model import (
    NONE,
    Holdings,
    Ints,
    Kind,
    Mask,
    Memory,
    Purpose,
    Refusal,
    Trace,
)
from profmagic._trace.nesting import enclosing
from profmagic._trace.passes import backward_passes

AT_THE_END = _NEVER = np.iinfo(np.int64).max


class Census(NamedTuple):
    time_ns: int
    tensors: Tensors


def free_rows(memory: Memory, rows: Ints) -> Ints:
    """For one device's events: the position of the event that frees each allocation.

    It is `len(rows)` for a block that is never freed, and NONE for an event that allocates
    nothing.
    """
    address, change = memory.address[rows], memory.change_bytes[rows]
    order = np.argsort(address, kind="stable")
    same_block = np.append(address[order][1:] == address[order][:-1], False)
    freed_at = np.empty(len(rows), np.int64)
    freed_at[order] = np.where(same_block[: len(rows)], np.roll(order, -1), len(rows))
    return np.where((change > 0) & (address != NONE), freed_at, NONE)


def holdings(trace: Trace, stretch: Ints, censuses: list[list[Census]]) -> Holdings:
    """`stretch` numbers each memory event's unbroken recording; `censuses` has a list for each."""
    memory, found = trace.memory, Holdings.unknown(len(trace.memory))
    if not len(memory):
        return found
    phases = _Phases(trace)
    for index, taken in enumerate(censuses):
        for device in np.unique(memory.device).tolist():
            rows = np.flatnonzero((memory.device == device) & (stretch == index))
            if len(rows) and np.all(memory.address[rows] != NONE) and (taken or phases.tell):
                name = trace.devices[device].name
                found.purpose[rows], found.held_bytes[rows] = _of(trace, rows, phases, taken, name)
    return found


class _Phases:
    def __init__(self, trace: Trace) -> None:
        slices = trace.slices
        self.modules = Intervals.of(slices, slices.kind == Kind.MODULE)
        passes = backward_passes(slices)
        self.pass_start_ns = np.append(passes.start_ns, _NEVER)
        self.pass_end_ns = np.append(passes.end_ns, _NEVER)
        self.tell = bool(len(passes.start_ns) or self.modules.total_ns)

    def purposes(self, made_ns: Ints, freed_ns: Ints) -> Ints:
        following = np.searchsorted(self.pass_end_ns, made_ns)
        start_ns, end_ns = self.pass_start_ns[following], self.pass_end_ns[following]
        in_backward = made_ns >= start_ns
        is_saved = (start_ns <= freed_ns) & (freed_ns <= end_ns) & (freed_ns != _NEVER)
        in_module = self.modules.within(made_ns, made_ns + 1) > 0
        return np.select(
            [in_backward & (freed_ns > end_ns), ~in_backward & (is_saved | in_module)],
            [Purpose.GRADIENTS, Purpose.ACTIVATIONS],
            Purpose.OTHER,
        )


def _of(
    trace: Trace, rows: Ints, phases: _Phases, censuses: list[Census], device: str
) -> tuple[Ints, Ints]:
    memory = trace.memory
    time_ns, change = memory.time_ns[rows], memory.change_bytes[rows]
    freed_at = free_rows(memory, rows)
    made = np.flatnonzero(freed_at != NONE)
    purpose = np.full(len(rows), Purpose.OTHER)
    purpose[made] = phases.purposes(time_ns[made], np.append(time_ns, _NEVER)[freed_at[made]])
    lasting = made[freed_at[made] == len(rows)]
    purpose[lasting[_are_workspaces(trace, rows[made], rows[lasting])]] = Purpose.OTHER

    blocks = [
        (address % 2**63, census.time_ns, its_purpose, size)
        for census in censuses
        for its_purpose, listed in zip(Purpose, astuple(census.tensors), strict=False)
        for place, address, size in listed
        if place == device
    ]
    address, seen_ns, its_purpose, size = np.array(blocks, np.int64).reshape(-1, 4).T
    before, after = _events_around(memory, rows, address, seen_ns)
    is_recorded = follow(change, before) > 0
    purpose[before[is_recorded]] = its_purpose[is_recorded]
    # The others predate the recording. Several censuses may have seen the same one.
    older = np.column_stack([address, after, its_purpose, size])[~is_recorded]
    _, after, its_purpose, size = np.unique(older, axis=0).T

    changes = np.zeros((len(rows) + 1, len(Purpose)), np.int64)
    np.add.at(changes, (0, its_purpose), size)
    np.add.at(changes, (after, its_purpose), -size)
    np.add.at(changes, (made, purpose[made]), change[made])
    np.add.at(changes, (freed_at[made], purpose[made]), -change[made])
    held = np.cumsum(changes[:-1, : Purpose.OTHER], axis=0)
    if not censuses:
        held[:, [Purpose.PARAMETERS, Purpose.OPTIMIZER]] = NONE
    return purpose, held


def _are_workspaces(trace: Trace, allocations: Ints, lasting: Ints) -> Mask:
    """For those of the allocations that are never freed. A matrix product first allocates its
    result. What else it leaves behind is cuBLAS's, which keeps a workspace for each thread."""
    memory, time_ns = trace.memory, trace.memory.time_ns[lasting]
    is_product = trace.slices.of_kind(Kind.OPERATOR) & trace.meaning_is(
        lambda meaning: meaning.work == WorkKind.MATMUL
    )
    product = enclosing(trace.slices, is_product, memory.lane[lasting], time_ns, time_ns)
    before = np.searchsorted(allocations, lasting) - 1
    is_second = memory.time_ns[allocations[before]] >= follow(trace.slices.start_ns, product)
    return np.asarray((product != NONE) & (before >= 0) & is_second & (memory.device[lasting] != 0))


def _events_around(memory: Memory, rows: Ints, address: Ints, time_ns: Ints) -> tuple[Ints, Ints]:
    """The positions of the last event at each address until each time, or NONE; and of the next
    one, or `len(rows)`."""
    distinct, which = np.unique(memory.address[rows], return_inverse=True)
    count, wanted = len(rows), lookup(distinct, address)
    keys = np.sort(which * count + np.arange(count))
    position = np.searchsorted(memory.time_ns[rows], time_ns, side="right")
    place = np.searchsorted(keys, wanted * count + position)
    before, after = (
        np.append(keys, -2 * count)[each] - wanted * count for each in (place - 1, place)
    )
    is_before, is_after = (
        (wanted != NONE) & (each >= 0) & (each < count) for each in (before, after)
    )
    return np.where(is_before, before, NONE), np.where(is_after, after, count)


def explained(trace: Trace, held: Holdings, refusal: Refusal) -> Refusal:
    """With what the program was doing and holding at that moment."""
    slices, memory, time_ns = trace.slices, trace.memory, refusal.time_ns
    running = np.flatnonzero((slices.start_ns <= time_ns) & (time_ns <= slices.end_ns))
    running = running[np.argsort(slices.start_ns[running], kind="stable")]
    operators = running[(slices.kind[running] == Kind.OPERATOR) & (slices.inputs[running] != NONE)]
    for row in operators[:1]:
        shapes = trace.inputs[slices.inputs[row]].shapes
        refusal = refusal._replace(operator=trace.names[slices.name[row]], shapes=shapes)
    for row in running[slices.kind[running] == Kind.MODULE][-1:]:
        refusal = refusal._replace(module=trace.names[slices.name[row]])
    is_its = np.array([each.name == refusal.device for each in trace.devices])[memory.device]
    for row in np.flatnonzero(is_its & (memory.time_ns <= time_ns))[-1:]:
        refusal = refusal._replace(
            allocated_bytes=int(memory.allocated_bytes[row]),
            held_bytes=tuple(held.held_bytes[row].tolist()),
        )
    return refusal
