"""What a run knows that its profiler does not: lines, modules, and what tensors are for.

It is stored beside the trace files, whichever vendor's they are.
"""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta, Struct

CONTEXT = "context.json.gz"

NO_LINE = 0
"""profmagic itself was at work."""

UNKNOWN_LINE = -1
"""The cell ran too many statements to note them all."""

_Count = Annotated[int, Meta(ge=0, le=2**53)]
_Line = Annotated[int, Meta(ge=UNKNOWN_LINE, le=2**31)]

Block = tuple[str, int, _Count]
"""A tensor's storage: device, address and size."""


class Tensors(Struct, frozen=True):
    """The model's, at one moment."""

    parameters: list[Block]
    gradients: list[Block]
    optimizer: list[Block]


class Padding(Struct, frozen=True, array_like=True):
    """Of a batch of sequences, by its attention mask."""

    rows: _Count
    length: _Count  # Of each row, with its padding.
    tokens: _Count  # In all rows, without it.
    longest: _Count  # The most tokens in one row.


class FileContext(Struct, frozen=True):
    """For one trace file. Times are nanoseconds from its first mark."""

    lines: list[tuple[_Line, _Count]]  # Each line that the cell turned to, and when.
    modules: list[tuple[str, str]]  # Attribute path and class.
    calls: list[tuple[_Count, _Count, _Count]]  # Row in `modules`, start and end.
    tensors: Tensors | None  # When recording stopped.
    tensors_seen: list[tuple[_Count, Tensors]] = []  # Earlier, each with its time.
    # Time, address and size of the host's tensors that predate the recording and were freed in it.
    freed: list[tuple[_Count, int, _Count]] = []
    sites: list[tuple[_Line, _Count]] = []  # Like `lines`, but the innermost, as the ledger's rows.
    padding: list[tuple[_Count, Padding]] = []  # Each with the time at which it was seen.


Context = dict[str, FileContext]
"""By the trace file's name."""


def source_lines(source: str) -> list[str]:
    """As Python numbers them, which `splitlines` does not."""
    return source.replace("\r\n", "\n").replace("\r", "\n").rstrip().split("\n")
