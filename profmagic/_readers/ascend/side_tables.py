"""The tables beside the kernel table: memory, host calls and totals."""

from __future__ import annotations

from decimal import Decimal

from profmagic._readers.ascend.contents import LATEST_NS, Block, Call, Contents, Level, is_plausible
from profmagic._readers.ascend.sheets import Schema, Sheet
from profmagic._readers.unpack import Source
from profmagic._trace import wording
from profmagic._trace.model import NONE, Kind

TORCH_ALLOCATOR = "PTA"  # The other components are CANN's pools and sums.
WHOLE_PROCESS = "APP"

_US, _KB, _MB = 1000, 1 << 10, 1 << 20

_LEVELS = Schema(
    "a memory record",
    {
        "component": ("component",),
        "time": ("timestamp",),
        "allocated": ("totalallocated",),
        "reserved": ("totalreserved",),
        "device": ("devicetype", "device", "deviceid"),
    },
    {"component", "time", "allocated"}.issubset,
)
_BLOCKS = Schema(
    "a table of allocations",
    {
        "size": ("size",),
        "allocation": ("allocationtime",),
        "release": ("releasetime",),
        "after_allocation": ("allocationtotalallocated",),
        "after_release": ("releasetotalallocated",),
    },
    {"size", "allocation"}.issubset,
)
_CALLS = Schema(
    "a table of AscendCL calls",
    {
        "name": ("name", "apiname"),
        "start": ("starttime",),
        "duration": ("duration",),
        "thread": ("threadid",),
    },
    {"name"}.issubset,
)
_COUNTS = Schema(
    "a table of totals",
    {"name": ("apiname", "optype", "name"), "count": ("count", "calls")},
    {"name"}.issubset,
)


def read_levels(source: Source, contents: Contents) -> None:
    sheet = Sheet(source, _LEVELS)
    unusable = 0
    for component, device, time_ns, allocated, reserved in zip(
        sheet.texts("component"),
        sheet.indexes("device"),
        _whole(sheet.numbers("time", _US)),
        _whole(sheet.numbers("allocated", _MB)),
        _whole(sheet.numbers("reserved", _MB)),
        strict=True,
    ):
        if component.upper() == WHOLE_PROCESS:
            contents.process_sizes.append((device, reserved))
        if component.upper() != TORCH_ALLOCATOR:
            continue
        if NONE in (time_ns, allocated):
            unusable += 1
        else:
            contents.levels.append(Level(device, time_ns, allocated, reserved))
    if sheet.is_cut_off or unusable:
        loss = f"has {wording.counted(unusable, 'unreadable row')}" if unusable else "ends early"
        contents.damage.append(f"{sheet.name} {loss}, so the peak of memory may be missing.")


def read_blocks(source: Source, contents: Contents) -> None:
    sheet = Sheet(source, _BLOCKS)

    def ends(name: str) -> list[tuple[int, int] | None]:
        times, totals = sheet.numbers(name, _US), sheet.numbers(f"after_{name}", _MB)
        pairs = zip(_whole(times), _whole(totals), strict=True)
        return [None if NONE in pair else pair for pair in pairs]

    # A negative size is that of a block from before the recording.
    sizes = _whole([size and abs(size) for size in sheet.numbers("size", _KB)])
    rows = zip(sizes, ends("allocation"), ends("release"), strict=True)
    contents.blocks += [Block(*row) for row in rows if row[0] > 0]


def read_calls(source: Source, contents: Contents) -> None:
    """Old exports list each call, with its start in nanoseconds."""
    sheet = Sheet(source, _CALLS)
    starts, durations = _whole(sheet.numbers("start")), _whole(sheet.numbers("duration", _US))
    for name, thread, start_ns, duration_ns in zip(
        sheet.texts("name"), sheet.texts("thread"), starts, durations, strict=True
    ):
        if is_plausible(start_ns, duration_ns):
            call = Call(name, Kind.RUNTIME, thread or "0", start_ns, start_ns + duration_ns)
            contents.calls.append(call)


def read_counts(source: Source) -> dict[str, int]:
    """How often each call was made, or each type of kernel ran."""
    sheet = Sheet(source, _COUNTS)
    counts: dict[str, int] = {}
    for name, count in zip(sheet.texts("name"), sheet.indexes("count"), strict=True):
        counts[name] = counts.get(name, 0) + (1 if count is None else count)
    return counts


def _whole(values: list[Decimal | None]) -> list[int]:
    return [round(each) if each is not None and 0 <= each < LATEST_NS else NONE for each in values]
