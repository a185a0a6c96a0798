"""Puts a run's lines and modules into its trace, as slices on lanes of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import msgspec
import numpy as np

from profmagic._readers import fetches
from profmagic._readers.limits import Unreadable
from profmagic._readers.unpack import Source, Text
from profmagic._trace.context import NO_LINE, UNKNOWN_LINE, Context, Padding, source_lines
from profmagic._trace.facts import RunFacts
from profmagic._trace.interning import Interner
from profmagic._trace.intervals import Intervals
from profmagic._trace.locations import SOMEWHERE_IN_CELL, Location
from profmagic._trace.model import HOST, NONE, Flag, Ints, Kind, Lane, Slices, Stays, Steps, Trace
from profmagic._trace.nesting import nested, nesting_order

_LANES = [Lane("Cell lines", "lines", HOST), Lane("Modules", "modules", HOST)]
_FETCH = "Fetching a batch"


def read(source: Source) -> Context:
    try:
        context = msgspec.json.decode(b"".join(Text(source)), type=Context)
        for each in context.values():
            if any(row >= len(each.modules) or end < start for row, start, end in each.calls):
                raise ValueError("a call has no module, or ends before it starts")
    except (msgspec.DecodeError, ValueError) as error:
        raise Unreadable(f"is damaged ({error}), so lines and modules are unknown.") from None
    return context


def with_scopes(trace: Trace, facts: RunFacts, context: Context, steps: Steps) -> Trace:
    trace, names = replace(trace, stays=_stays(trace, facts, context)), Interner[str]()
    trace = replace(trace, padding=_padding(trace, facts, context, steps))
    offset = len(trace.names)
    notes, calls = _on_one_clock(trace, facts, context, lambda name: offset + names[name])
    if not notes:
        return trace
    name, kind, start_ns, end_ns = np.array(calls, np.int64).reshape(-1, 4).T
    modules = _slices(Kind.MODULE, 1, name, start_ns, end_ns, operation=kind)

    text = dict(enumerate(source_lines(facts.cell_source or ""), 1))
    line, start_ns, end_ns = _within(steps, *np.array(notes, np.int64).T)
    numbers, which = np.unique(line, return_inverse=True)
    locations = [
        SOMEWHERE_IN_CELL if each == UNKNOWN_LINE else Location.in_cell(each, text.get(each, ""))
        for each in numbers.tolist()
    ]
    title = offset + names.column(each.title for each in locations)[which]
    lines = _slices(Kind.LINE, 0, title, start_ns, end_ns, location=len(trace.locations) + which)
    for number in fetches.cell_lines(trace, facts.fetch_lines) & set(numbers.tolist()):
        rows = np.flatnonzero(line == number)
        is_loading = fetches.loading(trace, start_ns[rows], end_ns[rows], modules, steps)
        lines.flags[rows[is_loading]] |= Flag.DATA_LOADING
    by_site = fetches.by_the_ledger(trace, modules, steps)
    others = _other_fetches(trace, lines, by_site.values(), lambda: offset + names[_FETCH])

    added = Slices.concatenate([lines, *others, modules])
    added = nested(added.take(nesting_order(added.lane, added.start_ns, added.end_ns)))
    own_slices = trace.slices
    if calls:  # With --stack, the profiler has its own modules, named only by class.
        own_slices = own_slices.take(np.flatnonzero(own_slices.kind != Kind.MODULE))
    lane = trace.memory.lane
    return replace(
        trace,
        slices=Slices.concatenate([added, replace(own_slices, lane=own_slices.lane + len(_LANES))]),
        memory=replace(trace.memory, lane=np.where(lane == NONE, NONE, lane + len(_LANES))),
        names=[*trace.names, *names],
        locations=[*trace.locations, *locations],
        lanes=[*_LANES, *trace.lanes],
        ledger=fetches.corrected_ledger(trace, by_site),
    )


def _stays(trace: Trace, facts: RunFacts, context: Context) -> Stays:
    found = []
    for file in facts.files if trace.ledger else []:
        if (own := context.get(file.name)) and {file.first_mark, file.last_mark} <= {*trace.marks}:
            found += [(trace.marks[file.first_mark] + time_ns, site) for site, time_ns in own.sites]
            found.append((trace.marks[file.last_mark], NONE))
    since_ns, site = np.array(found, np.int64).reshape(-1, 2).T
    known = len(trace.ledger.sites) if trace.ledger else 0
    return Stays(np.maximum.accumulate(since_ns), np.where(site < known, site, NONE))


def _padding(trace: Trace, facts: RunFacts, context: Context, steps: Steps) -> tuple[Padding, ...]:
    found = [
        (trace.marks[file.first_mark] + time_ns, each)
        for file in facts.files
        if file.name in context and file.first_mark in trace.marks
        for time_ns, each in context[file.name].padding
    ]
    step = steps.at(np.array([time_ns for time_ns, _ in found], np.int64))
    return tuple(found[row][1] for row in np.flatnonzero(step != NONE))


def _on_one_clock(
    trace: Trace, facts: RunFacts, context: Context, number_of: Callable[[str], int]
) -> tuple[list[tuple[int, int]], list[tuple[int, int, int, int]]]:
    """Each line with its time, and each call's path, class, start and end."""
    notes: list[tuple[int, int]] = []
    calls: list[tuple[int, int, int, int]] = []
    paused_ns = None
    for file in facts.files:
        if (own := context.get(file.name)) and {file.first_mark, file.last_mark} <= {*trace.marks}:
            zero_ns = trace.marks[file.first_mark]
            notes += [(line, zero_ns + time_ns) for line, time_ns in own.lines]
            notes.append((NO_LINE, trace.marks[file.last_mark]))
            titles = [(number_of(path), number_of(kind)) for path, kind in own.modules]
            # A call that was under way when recording paused goes on in the next file.
            paused = (
                {call[0]: at for at, call in enumerate(calls) if call[3] == paused_ns}
                if file.continues
                else {}
            )
            paused_ns = trace.marks[file.last_mark]
            for row, start_ns, end_ns in own.calls:
                if start_ns == 0 and (at := paused.pop(titles[row][0], None)) is not None:
                    calls[at] = (*calls[at][:3], zero_ns + end_ns)
                else:
                    calls.append((*titles[row], zero_ns + start_ns, zero_ns + end_ns))
    return notes, calls


def _slices(
    kind: Kind, lane: int, name: Ints, start_ns: Ints, end_ns: Ints, **more: Ints
) -> Slices:
    same = {"kind": np.full(len(name), kind), "lane": np.full(len(name), lane)}
    return Slices.of(len(name), name=name, start_ns=start_ns, end_ns=end_ns, **same, **more)


def _within(steps: Steps, line: Ints, since_ns: Ints) -> tuple[Ints, Ints, Ints]:
    """Each stay on a line, cut at the steps' edges: one statement may run through them all."""
    edges_ns = np.unique(np.concatenate([since_ns, steps.start_ns, steps.end_ns]))
    start_ns, end_ns = edges_ns[:-1], edges_ns[1:]
    note = np.searchsorted(since_ns, start_ns, side="right") - 1
    kept = (note >= 0) & (line[note] != NO_LINE)
    return line[note][kept], start_ns[kept], end_ns[kept]


def _other_fetches(
    trace: Trace, lines: Slices, found: Iterable[Intervals], name: Callable[[], int]
) -> Iterator[Slices]:
    """Labels below the cell's lines, for those that neither a line nor a DataLoader marks."""
    known = Intervals.of(lines, lines.flagged(Flag.DATA_LOADING))
    known |= Intervals.of(trace.slices, trace.slices.flagged(Flag.DATA_LOADING))
    for each in found:
        is_new = known.within(each.start_ns, each.end_ns) == 0
        if count := np.count_nonzero(is_new):
            spans = each.start_ns[is_new], each.end_ns[is_new]
            flags = np.full(count, Flag.DATA_LOADING | Flag.FRAMING)
            yield _slices(Kind.LABEL, 0, np.full(count, name()), *spans, flags=flags)
