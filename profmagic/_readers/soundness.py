"""Finds the device work that a profiler lost, or whose times cannot be true.

It is flagged `UNTIMED`: the work itself, which is left with no length, or else its launch.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from profmagic._trace.extents import extents_ns, untimed_steps
from profmagic._trace.intervals import Intervals
from profmagic._trace.model import (
    DEVICE_WORK,
    NONE,
    Flag,
    Ints,
    Kind,
    Mask,
    Slices,
    Trace,
    is_any_of,
)
from profmagic._trace.notes import Note

# The host's clock and the device's agree only so far. Ascend's were seen 21 µs apart.
_CLOCK_ERROR_NS = 200_000
_LONGEST_GAP_IN_A_QUEUE_NS = 100_000
_LEAST_SHARE_OF_THE_LEDGER = 0.75

_DEVICE_SYNC = re.compile(r"(cuda|hip)DeviceSynchronize|cuCtxSynchronize")
_CAPTURE_BEGINS, _CAPTURE_ENDS = (
    re.compile(rf"(cuda|cu|hip)Stream{edge}Capture") for edge in ("Begin", "End")
)
_FOR_EVER_NS = np.iinfo(np.int64).max


def drop_impossible_times(columns: Mapping[str, Ints], names: list[str], is_alone: bool) -> None:
    """For the columns of Slices, in any order. `is_alone`: all work ran on the default device,
    which is then the one that a synchronisation waits for."""
    start_ns, end_ns, flags = columns["start_ns"], columns["end_ns"], columns["flags"]
    work = np.flatnonzero(is_any_of(columns["kind"], DEVICE_WORK) & (columns["lane"] != NONE))
    launch = columns["launch"][work]
    has_launch = launch != NONE
    is_wrong = (flags[work] & Flag.CLIPPED.value) != 0  # It lacks its start or its end.
    is_wrong |= has_launch & (start_ns[work] < start_ns[launch] - _CLOCK_ERROR_NS)

    # A stream runs its kernels in the order of their launches. A graph's need not.
    is_queued = flags[launch] & (Flag.LAUNCHES | Flag.GRAPH).value == Flag.LAUNCHES.value
    is_queued &= has_launch & ~is_wrong
    for lane in np.unique(columns["lane"][work[is_queued]]):
        its = np.flatnonzero(is_queued & (columns["lane"][work] == lane))
        done_ns = _first_end_ns(start_ns[launch[its]], end_ns[work[its]], end_ns[launch[its]])
        is_wrong[its] = end_ns[work[its]] - _CLOCK_ERROR_NS > done_ns
    if is_alone:
        syncs = _named(_DEVICE_SYNC, names)[columns["name"]] & (columns["kind"] == Kind.RUNTIME)
        done_ns = _first_end_ns(start_ns[syncs], end_ns[syncs], end_ns[launch])
        is_wrong |= has_launch & (end_ns[work] - _CLOCK_ERROR_NS > done_ns)

    wrong = work[is_wrong]
    start_ns[wrong] = end_ns[wrong] = np.where(has_launch, end_ns[launch], start_ns[work])[is_wrong]
    flags[wrong] = flags[wrong] & ~Flag.CLIPPED.value | Flag.UNTIMED.value


def _first_end_ns(asked_ns: Ints, ended_ns: Ints, after_ns: Ints) -> Ints:
    """For each of `after_ns`: the first end among what was asked for later, and so had to wait."""
    order = np.argsort(asked_ns)
    first_ns = np.minimum.accumulate(np.append(ended_ns[order], _FOR_EVER_NS)[::-1])[::-1]
    return first_ns[np.searchsorted(asked_ns[order], after_ns, side="right")]


def flag_lost_work(slices: Slices, names: list[str]) -> None:
    """Without any launched work, the device was not traced at all, which is another matter."""
    work = np.flatnonzero(slices.of_kind(*DEVICE_WORK))
    launched = work[slices.launch[work] != NONE]
    if not len(launched):
        return

    def calls(pattern: re.Pattern[str]) -> Ints:
        return np.flatnonzero(_named(pattern, names)[slices.name] & slices.of_kind(Kind.RUNTIME))

    # A call of the driver's can lie inside one of the runtime's, and either may have the link.
    has_work = np.zeros(len(slices) + 1, bool)
    has_work[slices.launch[launched]] = True
    launches = np.flatnonzero(slices.flagged(Flag.LAUNCHES))
    is_answered = has_work[launches] | has_work[slices.parent[launches]]
    is_answered |= np.isin(launches, slices.parent[slices.launch[launched]])
    is_answered |= np.isin(slices.parent[launches], launches)
    # What is launched while a graph is being captured does not run.
    begins_ns, ends_ns = (
        np.sort(slices.start_ns[calls(each)]) for each in (_CAPTURE_BEGINS, _CAPTURE_ENDS)
    )
    time_ns = slices.start_ns[launches]
    is_answered |= np.searchsorted(begins_ns, time_ns) > np.searchsorted(ends_ns, time_ns)
    slices.flags[launches[~is_answered]] |= Flag.UNTIMED.value
    slices.flags[_partial_replays(slices, work, launched)] |= Flag.UNTIMED.value


def _partial_replays(slices: Slices, work: Ints, launched: Ints) -> Ints:
    """Some drivers report only a few of a graph's kernels. The others leave holes, in which the
    whole device seems to stand still although its next work has long been launched."""
    is_replayed = slices.flagged(Flag.GRAPH)
    replayed = launched[is_replayed[launched]]
    before, after = launched[:-1], launched[1:]
    is_hole = (is_replayed[before] | is_replayed[after]) & (
        slices.lane[before] == slices.lane[after]
    )
    is_hole &= slices.end_ns[slices.launch[after]] < slices.end_ns[before]
    before, after = before[is_hole], after[is_hole]
    if not len(before):
        return np.empty(0, np.int64)
    start_ns, end_ns = slices.end_ns[before], slices.start_ns[after]
    idle_ns = end_ns - start_ns - Intervals.of(slices, work).within(start_ns, end_ns)
    is_long = idle_ns > _LONGEST_GAP_IN_A_QUEUE_NS
    replays = np.unique(slices.launch[replayed])
    beside_one = np.isin(replays, slices.launch[np.append(before[is_long], after[is_long])])
    is_partial = beside_one.mean() > 0.5
    is_partial &= idle_ns[is_long].sum() > slices.duration_ns[replayed].sum()
    return np.asarray(replays if is_partial else replays[:0])


def checked_against_the_ledger(trace: Trace) -> Trace:
    """For a run. A profiler that loses launches with their kernels leaves no sign in its trace.

    The ledger times one stream only, so a trace that is longer may be right.
    """
    log, slices = trace.ledger and trace.ledger.steps, trace.slices
    is_work = slices.of_kind(*DEVICE_WORK)
    if not (log and trace.run and log.meaning == trace.run.step_meaning and is_work.any()):
        return trace
    by_number = {row.number: row.device_ns for row in log.rows if row.count == 1}
    ledger_ns = np.array([by_number.get(each) for each in trace.steps.number.tolist()], float)
    begin_ns, end_ns = extents_ns(trace)
    is_compared = ~np.isnan(ledger_ns) & ~untimed_steps(trace)
    true_ns, seen_ns = ledger_ns[is_compared].sum(), (end_ns - begin_ns)[is_compared].sum()
    if seen_ns >= _LEAST_SHARE_OF_THE_LEDGER * true_ns - _CLOCK_ERROR_NS * is_compared.sum():
        return trace
    is_doubted = is_work | slices.of_kind(Kind.OPERATOR, Kind.LINE)  # Any may have launched more.
    slices = replace(
        slices,
        end_ns=np.where(is_work, slices.start_ns, slices.end_ns),
        flags=np.where(is_doubted, slices.flags | Flag.UNTIMED.value, slices.flags),
    )
    return replace(trace, slices=slices).with_notes(
        Note(
            "device-times-damaged",
            "against-the-ledger",
            ledger_us=true_ns / 1000,
            trace_us=seen_ns / 1000,
        )
    )


def _named(pattern: re.Pattern[str], names: list[str]) -> Mask:
    return np.array([pattern.match(name) is not None for name in names], bool)
