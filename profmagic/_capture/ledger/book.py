"""Gives each moment of the cell to one site and one activity."""

from __future__ import annotations

import sys

from profmagic._capture.ledger.notes import WindowNotes
from profmagic._capture.ledger.tree import Site, Tree
from profmagic._trace.ledger import NO_SITE, Activity, Ticks

_FIRST_TICK_NS, _MOST_TICKS = 50_000, 2**16
# Below this, a fetch is Python's own work or a progress bar's.
_LEAST_FETCH_NS = 200_000
# A hook that takes longer was held up by the program: a signal's handler, its garbage or a thread.
_LONGEST_HOOK_NS = 200_000
_OTHER, _DATA, _RECORDING = Activity.OTHER, Activity.DATA, Activity.RECORDING

Shares = list[tuple[Site, float]]


class Book:
    def __init__(self, tree: Tree, zero_ns: int) -> None:
        self._tree = tree
        self.zero_ns = self.now_ns = zero_ns
        self.wall_ns = 0  # Once it is closed.
        self.totals_ns = [0] * len(Activity)
        self.site, self.activity = tree.nowhere, _OTHER
        self.is_paused = True  # The program waits for profmagic.
        self.shares: Shares | None = None  # While they are set, time goes to them and not `site`.
        self.notes: WindowNotes | None = None
        self.waits = 0  # For the device.
        self._last_stay_ns = 0
        self._before_awaiting: tuple[Site, Shares | None] = (self.site, None)
        self._cpu: tuple[int, int] | None = None  # When the CPU's clock was last read, and it.
        self._tick_ns, self._next_tick_ns = _FIRST_TICK_NS, zero_ns
        self._tick_sites: list[int] = []
        self._tick_activities: list[Activity] = []
        self._fetch: Site | None = None
        self._fetch_began = (0, 0)  # The time, and the total of OTHER.

    @property
    def program_ns(self) -> int:
        """A clock that stands still while the program waits for profmagic."""
        return self.now_ns - self.totals_ns[_RECORDING]

    def advance(self, now_ns: int, cost_ns: int = 0) -> int:
        """`cost_ns` of the time since the last call was ours. Returns the rest."""
        span_ns = now_ns - self.now_ns
        if span_ns <= 0:
            return 0
        if self.site.has_a_deadline:  # Following it makes for fewer turns, not for more time.
            cost_ns = 0
        own_ns = span_ns if self.is_paused or cost_ns > span_ns else cost_ns
        stay_ns = self._last_stay_ns = span_ns - own_ns
        self.totals_ns[_RECORDING] += own_ns
        self.totals_ns[self.activity] += stay_ns
        if self.shares is None or self.is_paused:
            self.site.self_ns += stay_ns
            self.site.last_ns = now_ns
        else:
            self._share_out(self.shares, stay_ns)
        self.now_ns = now_ns
        if now_ns > self._next_tick_ns:
            self._tick_until(now_ns, self.site)
        return stay_ns

    def skip_to(self, now_ns: int) -> None:
        """One of our hooks ran until then."""
        now_ns = min(now_ns, self.now_ns + _LONGEST_HOOK_NS)
        self.advance(now_ns, now_ns - self.now_ns)

    def move_to(self, site: Site) -> None:
        self.site = site
        if site.fetch is not self._fetch:
            self._end_fetch()
            self._fetch, self._fetch_began = site.fetch, (self.now_ns, self.totals_ns[_OTHER])
        if self.notes is not None and not self.is_paused:
            self.notes.at(self.now_ns, site)

    def set_activity(self, activity: Activity) -> None:
        self.activity = activity

    def set_paused(self, is_paused: bool) -> None:
        self.is_paused = is_paused
        self.note_position()

    def set_paused_to_follow(self, _: bool) -> None:
        self.set_paused(not self.site.has_a_deadline)

    def set_awaiting(self, awaits: bool) -> None:
        """In a pause, time passes for the program again, though on none of its lines."""
        self.is_paused = not awaits
        if awaits:
            self.waits += 1
            self._before_awaiting = self.site, self.shares
        site, shares = (self._tree.nowhere, None) if awaits else self._before_awaiting
        self.move_to(site)  # The wait is no part of a fetch that is under way.
        self.set_shares(shares)

    def set_shares(self, shares: Shares | None) -> None:
        self.shares = shares
        if shares and any(site.fetch is not self._fetch for site, _ in shares):
            self._fetch = None  # It is only one line of a hot loop.
        self.note_position()

    def note_position(self) -> None:
        if self.notes is None:
            return
        if self.is_paused:
            self.notes.paused_at(self.now_ns, self.site)
        elif self.shares is None:
            self.notes.at(self.now_ns, self.site)
        else:
            self.notes.among(self.now_ns, [site for site, _ in self.shares])

    def note_cpu_time(self, cpu_ns: int) -> None:
        """The clock is read after each long stay, so time off the CPU was in the last one."""
        if self._cpu is not None:
            idle_ns = min(self.now_ns - self._cpu[0] - (cpu_ns - self._cpu[1]), self._last_stay_ns)
            for site, share in self.shares or [(self.site, 1)]:
                site.idle_ns += max(int(idle_ns * share), 0)
        self._cpu = self.now_ns, cpu_ns

    def note_computing(self) -> None:
        """No `for` around this place loads data. Nor do steps hold our time, whatever ends them."""
        for each in self._tree.sites if self.site.has_a_deadline else ():
            each.has_a_deadline = False
        while self.site.fetch is not None:
            self._tree.deny_fetch(self.site.fetch)
        self._fetch = None

    def close(self) -> None:
        """From here on, time stands still."""
        self._end_fetch()
        self._fetch, self.wall_ns, self.now_ns = None, self.now_ns - self.zero_ns, sys.maxsize

    def ticks(self) -> Ticks:
        return Ticks(self._tick_ns, self._tick_sites, self._tick_activities)

    def _share_out(self, shares: Shares, stay_ns: int) -> None:
        reached_ns = self.now_ns
        for site, share in shares:
            part_ns = int(stay_ns * share)
            reached_ns += part_ns
            site.self_ns += part_ns
            site.estimated_ns += part_ns
            site.last_ns = reached_ns
            if reached_ns > self._next_tick_ns:
                self._tick_until(reached_ns, site)

    def _end_fetch(self) -> None:
        began_ns, other_ns = self._fetch_began
        fetch_ns = self.totals_ns[_OTHER] - other_ns
        if self._fetch is not None and fetch_ns >= _LEAST_FETCH_NS:
            self.totals_ns[_OTHER] -= fetch_ns
            self.totals_ns[_DATA] += fetch_ns
            first = self._ticks_before(began_ns)
            since = self._tick_activities[first:]
            self._tick_activities[first:] = [each or _DATA for each in since]

    def _tick_until(self, time_ns: int, site: Site) -> None:
        sites, activities = self._tick_sites, self._tick_activities
        while time_ns - self.zero_ns > _MOST_TICKS * self._tick_ns:
            self._tick_ns *= 2
            del sites[1::2], activities[1::2]
            self._next_tick_ns = self.zero_ns + len(sites) * self._tick_ns
        count = -((self._next_tick_ns - time_ns) // self._tick_ns)
        sites += [NO_SITE if self.is_paused else site.index] * count
        activities += [_RECORDING if self.is_paused else self.activity] * count
        self._next_tick_ns += count * self._tick_ns

    def _ticks_before(self, time_ns: int) -> int:
        return -((self.zero_ns - time_ns) // self._tick_ns)
