"""Decides when a loop is too hot to follow line by line.

Its lines are then silenced, which makes a gap in the log. Any other line ends the gap, so the
loop's total is exact. The gap's time is shared out as the time just before it was.
"""

from __future__ import annotations

from collections import defaultdict, deque
from dataclasses import dataclass
from itertools import islice
from statistics import median
from types import CodeType

from profmagic._capture.ledger.book import Shares
from profmagic._capture.ledger.log import ENTERED
from profmagic._capture.ledger.tree import Site
from profmagic._capture.source.probes import CELL_CODE

# An entry costs about 2 µs in all. Lines get a burst of them, and then 2% of the time.
_BURST, _NS_FOR_AN_ENTRY = 2100, 100_000
_MOST_EARNED_IN_A_GAP = 200  # Enough to see how the loop's lines share its time now.
# Past that, a loop is hot if its lines are quicker than this. While a profiler runs they must be
# too quick to hold an operator, since each operator is to have its line.
_HOT_LINE_NS, _HOT_LINE_IN_A_WINDOW_NS = 20_000, 2_500
_LONGEST_TURN_NS, _FEWEST_TURNS, _MOST_TURNS = 1_000_000, 6, 64
_MOVES_TO_HALVE = 200  # The weight of what a loop showed earlier.

_Place = tuple[int, int]  # The id of code, and a line.
# A site and how long the program stayed there; the entry that ended that; and the next site.
_Move = tuple[Site, int, CodeType | None, int, Site]


@dataclass(frozen=True)
class Gap:
    silenced: set[_Place]
    codes: list[CodeType]  # Those that have a silenced line.
    uncounted: set[Site]
    shares: Shares
    began_ns: int  # By the program's clock.

    @property
    def is_in_a_function(self) -> bool:
        return any(each is not CELL_CODE for each in self.codes)

    def has_lines_of(self, code: CodeType) -> bool:
        return any(each is code for each in self.codes)

    def repeats_calls_of(self, code: CodeType) -> bool:
        return (id(code), ENTERED) in self.silenced


class HotLoops:
    def __init__(self) -> None:
        self.trail: deque[_Move] = deque(maxlen=_BURST)
        self.credit = _BURST  # Entries.
        self._program_ns, self._had_a_gap = 0, False
        self._earlier: dict[frozenset[Site], dict[Site, float]] = {}  # Time, by a loop's sites.

    def is_over_budget(self, entries: int, program_ns: int) -> bool:
        """`entries` were written since the last call."""
        earned = (program_ns - (self._program_ns or program_ns)) // _NS_FOR_AN_ENTRY
        earned = min(earned, _MOST_EARNED_IN_A_GAP) if self._had_a_gap else earned
        self.credit = max(min(self.credit + earned, _BURST) - entries, -_BURST)
        self._program_ns, self._had_a_gap = program_ns, False
        return self.credit < 0

    def gap(self, program_ns: int, is_recording: bool) -> Gap | None:
        """For the loop that has just come round to its latest line, if that is hot."""
        _, _, last_code, last_line, _ = self.trail[-1]
        lines_ns: list[float] = []  # The mean of each turn, latest first.
        turn_ns = length = 0
        for count, (_, stay_ns, code, line, _) in enumerate(reversed(self.trail)):
            if count and code is last_code and line == last_line:
                lines_ns.append(turn_ns / (count - length))
                turn_ns, length = 0, count
            turn_ns += stay_ns
            if turn_ns > _LONGEST_TURN_NS or len(lines_ns) == _MOST_TURNS:
                break
        if last_code is None or len(lines_ns) < _FEWEST_TURNS:
            return None
        moves = list(islice(reversed(self.trail), length))
        mixes_operators = is_recording and len({site for site, *_ in moves}) > 1
        hot_ns = _HOT_LINE_IN_A_WINDOW_NS if mixes_operators else _HOT_LINE_NS
        return self._gap_of(moves, program_ns) if median(lines_ns) < hot_ns else None

    def note_end_of(self, gap: Gap, program_ns: int) -> None:
        """A short gap may be part of the turn of a hot loop around it."""
        span_ns, self._had_a_gap = program_ns - gap.began_ns, True
        self.trail.extend((site, int(span_ns * share), None, 0, site) for site, share in gap.shares)

    def _gap_of(self, moves: list[_Move], program_ns: int) -> Gap:
        times_ns: dict[Site, int] = defaultdict(int)
        for site, stay_ns, _, _, _ in moves:
            times_ns[site] += stay_ns
        entries = {(id(code), line, site): code for _, _, code, line, site in moves if code}
        codes = {id(code): code for code in entries.values()}
        silenced = {(code_id, line) for code_id, line, _ in entries}
        begun = {site for _, line, site in entries if line >= 0}
        # A few turns say little, so they only add to what this loop showed before.
        kept = 0.5 ** (len(moves) / _MOVES_TO_HALVE)
        earlier = self._earlier.get(frozenset(times_ns), {})
        weights = {each: ns + 1 + kept * earlier.get(each, 0) for each, ns in times_ns.items()}
        self._earlier[frozenset(times_ns)] = weights
        total = sum(weights.values())
        shares = [(each, weight / total) for each, weight in weights.items()]
        return Gap(silenced, list(codes.values()), begun, shares, program_ns)
