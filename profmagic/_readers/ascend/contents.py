"""What the files of one recording hold. The text and SQLite forms both come down to this."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from profmagic._trace.model import NONE, Inputs, Kind
from profmagic._trace.notes import Note

# So that times and their differences fit in 64 bits.
LATEST_NS = 2**62
LONGEST_NS = 10**16


@dataclass(slots=True)
class Call:
    """A slice on a host thread."""

    name: str
    kind: Kind
    thread: str
    start_ns: int
    end_ns: int
    inputs: Inputs | None = None
    forward: int = NONE  # Into Contents.calls.


@dataclass(slots=True)
class Task:
    """A slice on a device."""

    name: str
    kind: Kind
    device: int | None
    lane: str
    start_ns: int
    duration_ns: float  # The device's clock is finer than a nanosecond.
    is_collective: bool = False
    inputs: Inputs | None = None
    operator_type: str | None = None
    step: int | None = None
    launch: int = NONE  # Into Contents.calls, as is the next.
    operator: int = NONE

    @property
    def end_ns(self) -> int:
        return self.start_ns + round(self.duration_ns)


class Span(NamedTuple):
    number: int
    start_ns: int
    end_ns: int


class Level(NamedTuple):
    """The totals of PyTorch's allocator at one time."""

    device: int | None
    time_ns: int
    allocated_bytes: int
    reserved_bytes: int


class Block(NamedTuple):
    """An allocation. Each end is a time and the allocated total just afterwards."""

    size_bytes: int
    allocation: tuple[int, int] | None
    release: tuple[int, int] | None


@dataclass
class Contents:
    calls: list[Call] = field(default_factory=list)
    tasks: list[Task] = field(default_factory=list)
    steps: list[Span] = field(default_factory=list)  # As the host saw them.
    iterations: list[Span] = field(default_factory=list)  # As the device saw them.
    levels: list[Level] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    process_sizes: list[tuple[int | None, int]] = field(default_factory=list)  # Device and bytes.
    waits_for_ranks: list[Span] = field(default_factory=list)  # Each numbered by the rank.
    models: dict[int, str] = field(default_factory=dict)
    main_thread: str | None = None
    rank: int | None = None
    lists_tasks: bool = False  # Some file lists the device's tasks, even if there were none.
    has_kernel_table: bool = False
    damage: list[str] = field(default_factory=list)  # An error message for each loss.
    notes: list[Note] = field(default_factory=list)

    @property
    def has_kernels(self) -> bool:
        return any(task.kind == Kind.KERNEL for task in self.tasks)

    @property
    def has_operators(self) -> bool:
        return any(call.kind == Kind.OPERATOR for call in self.calls)

    @property
    def is_empty(self) -> bool:
        return not (self.calls or self.tasks or self.levels)


def is_plausible(start_ns: float, duration_ns: float) -> bool:
    return 0 <= start_ns < LATEST_NS and 0 <= duration_ns < LONGEST_NS
