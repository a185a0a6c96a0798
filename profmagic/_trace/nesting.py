"""Which slice lies inside which. Rows must be sorted by lane, then start, outer first."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from profmagic._trace.interning import follow
from profmagic._trace.model import NONE, ON_DEVICE, Flag, Ints, Mask, Slices

_INHERITED = (Flag.COMPILING, Flag.DATA_LOADING, Flag.COMMUNICATION, Flag.BACKWARD, Flag.OPTIMIZER)


def nesting_order(lane: Ints, start_ns: Ints, end_ns: Ints) -> Ints:
    """Few slices start together, so only those are sorted by their ends."""
    order = np.lexsort((start_ns, lane))
    ties = np.flatnonzero(np.diff(start_ns[order]) == 0)
    rows = order[places := np.union1d(ties, ties + 1)]
    order[places] = rows[np.lexsort((-end_ns[rows], start_ns[rows], lane[rows]))]
    return order


def nested(slices: Slices) -> Slices:
    """With parents found, and with the flags that hold for all inside a slice handed down."""
    parent = parents(slices.lane, slices.start_ns, slices.end_ns)
    # Kernels overlap on a stream without being part of one another.
    parent[slices.of_kind(*ON_DEVICE)] = NONE
    for flag in _INHERITED:
        if (is_flagged := slices.flagged(flag)).any():
            slices.flags[nearest(parent, is_flagged) != NONE] |= flag
    return replace(slices, parent=parent)


def parents(lane: Ints, start_ns: Ints, end_ns: Ints) -> Ints:
    """Each row's innermost enclosing row. An instant at a slice's end lies outside it."""
    return _previous_reaching(lane, end_ns, end_ns + (start_ns == end_ns))


def _previous_reaching(lane: Ints, reach: Ints, needed: Ints) -> Ints:
    """For each row, the nearest earlier row of its lane with `reach` of at least `needed`."""
    found = np.arange(-1, len(lane) - 1)
    found[1:][lane[1:] != lane[:-1]] = NONE
    reach = np.append(reach, np.iinfo(np.int64).max)  # So that a search ends at NONE.
    searching = np.flatnonzero(reach.take(found) < needed)
    # Jumping to the candidate's own candidate skips only rows that end sooner still, and
    # doubles the stride each round.
    while len(searching):
        found[searching] = further = found.take(found.take(searching))
        searching = searching.compress(reach.take(further) < needed.take(searching))
    return found.astype(np.int32)


def enclosing(slices: Slices, among: Mask, lane: Ints, start_ns: Ints, end_ns: Ints) -> Ints:
    """The innermost of the slices `among` around each given span, ends included, or NONE."""
    if not len(lane):
        return np.full(0, NONE)
    rows = np.flatnonzero(among)
    lanes, starts, ends = slices.lane[rows], slices.start_ns[rows], slices.end_ns[rows]
    found = np.full(len(lane), NONE)
    for each in np.flatnonzero(np.bincount(lane + 1)[1:]):
        first, last = np.searchsorted(lanes, [each, each + 1])
        asked = np.flatnonzero(lane == each)
        started = np.searchsorted(starts[first:last], start_ns[asked], side="right")
        found[asked] = np.where(started > 0, first + started - 1, NONE)
    outer = _previous_reaching(lanes, ends, ends)
    searching = np.flatnonzero(found != NONE)
    while len(searching):
        searching = searching[ends[found[searching]] < end_ns[searching]]
        found[searching] = outer[found[searching]]
        searching = searching[found[searching] != NONE]
    return follow(rows, found)


def depths(parent: Ints) -> Ints:
    depth: Ints = (parent != NONE).astype(np.int32)
    ancestor = parent.copy()
    while len(rows := np.flatnonzero(ancestor != NONE)):
        depth[rows] += depth[ancestor[rows]]
        ancestor[rows] = ancestor[ancestor[rows]]
    return depth


def nearest(parent: Ints, wanted: Mask) -> Ints:
    """Each row itself if it is wanted, else its innermost wanted ancestor, else NONE."""
    if not wanted.any():
        return np.full(len(parent), NONE, np.int32)
    # Each round doubles the distance looked at. The entry at the end is where NONE leads.
    found = np.append(np.where(wanted, np.arange(len(parent)), parent), NONE)
    while not np.array_equal(further := found.take(found), found):
        found = further
    return found[:-1].astype(np.int32)


def nearest_of(parent: Ints, wanted: Mask, rows: Ints) -> Ints:
    """`nearest`, for a few rows. They may be NONE."""
    found, goes_on = rows.copy(), np.append(~wanted, False)
    searching = np.flatnonzero(goes_on.take(found))
    while len(searching):
        found[searching] = further = parent.take(found.take(searching))
        searching = searching.compress(goes_on.take(further))
    return found


def outermost(parent: Ints, wanted: Mask) -> Ints:
    """The outermost wanted row around each row, itself included, or NONE."""
    inner = nearest(parent, wanted)
    is_outermost = wanted & (follow(inner, parent) == NONE)
    # A row's descendants follow it directly.
    latest = np.maximum.accumulate(np.where(is_outermost, np.arange(len(parent)), NONE))
    return np.where(inner == NONE, NONE, latest)


def subtree_sums(parent: Ints, values: NDArray[Any]) -> NDArray[Any]:
    """Each row's value plus those of all rows inside it. A NaN spoils only its own sums."""
    if (is_unknown := np.isnan(values)).any():
        sums = subtree_sums(parent, np.nan_to_num(values))
        return np.where(subtree_sums(parent, is_unknown), np.nan, sums)
    # A row's descendants follow it directly, up to its last child's last descendant.
    last = np.arange(len(parent))
    children = np.flatnonzero(parent != NONE)
    np.maximum.at(last, parent[children], children)
    while not np.array_equal(further := last[last], last):
        last = further
    through = np.cumsum(values)
    return np.asarray(through[last] - through + values)


def self_times(slices: Slices) -> Ints:
    """Each slice's duration less the time that its children cover."""
    children = np.flatnonzero(slices.parent != NONE)
    children = children[np.argsort(slices.parent[children], kind="stable")]
    parent, start_ns, end_ns = (
        column[children] for column in (slices.parent, slices.start_ns, slices.end_ns)
    )
    # Ranges of concurrent tasks overlap without nesting; count shared time once.
    follows_sibling = parent[1:] == parent[:-1]
    start_ns[1:] = np.where(follows_sibling, np.maximum(start_ns[1:], end_ns[:-1]), start_ns[1:])
    own_ns = slices.duration_ns
    np.subtract.at(own_ns, parent, np.maximum(end_ns - start_ns, 0))
    return own_ns
