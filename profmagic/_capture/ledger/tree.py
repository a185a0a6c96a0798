"""The user's statements, each as reached by one chain of calls."""

from __future__ import annotations

from profmagic._capture.ledger.user_code import Routine
from profmagic._capture.source.statements import Statement
from profmagic._trace import ledger
from profmagic._trace.context import NO_LINE
from profmagic._trace.interning import Interner

# Past this, a function's lines are no longer kept apart by who called it.
_MOST_SITES = 20_000


class Site:
    """See `ledger.Site`."""

    __slots__ = (
        *("call", "callees", "calls", "cell_line", "entries", "estimated_ns", "fetch", "first_ns"),
        *("idle_ns", "index", "is_counted", "is_loop", "last_line", "last_ns", "line"),
        *("has_a_deadline", "only_fetches", "self_ns"),
    )

    def __init__(self, index: int, call: Call | None, statement: Statement, now_ns: int) -> None:
        self.index, self.call = index, call
        self.line, self.last_line, self.is_loop, self.only_fetches, self.has_a_deadline = statement
        self.callees: dict[Routine, Call] = {}
        self.calls = self.entries = self.self_ns = self.estimated_ns = self.idle_ns = 0
        self.first_ns = self.last_ns = now_ns
        self.is_counted = True
        self.cell_line: int = NO_LINE  # The cell's statement that it runs under.
        self.fetch: Site | None = None  # The outermost statement above it that only fetches.
        if call is not None:
            self.cell_line = self.line if call.is_the_cell else call.caller.cell_line
            self.has_a_deadline |= call.caller.has_a_deadline
            self.find_its_fetch()

    def is_in_the_body_of(self, loop: Site) -> bool:
        site = self
        while site.call is not None and site.call is not loop.call:
            site = site.call.caller
        return loop.is_loop and site.call is loop.call and loop.line < site.line <= loop.last_line

    def find_its_fetch(self) -> None:
        above = self.call and self.call.caller.fetch
        self.fetch = above or (self if self.only_fetches else None)


class Call:
    """A function, as called from one site."""

    __slots__ = ("by_line", "caller", "is_the_cell", "missed", "routine")

    def __init__(self, caller: Site, routine: Routine) -> None:
        self.caller, self.routine = caller, routine
        self.is_the_cell = routine.is_the_cell
        self.by_line: dict[int, Site] = {}
        self.missed: set[range] = set()  # Lines that may have run without being seen.


class Tree:
    def __init__(self) -> None:
        self.sites: list[Site] = []
        self.nowhere = Site(ledger.NO_SITE, None, Statement(0, 0), 0)
        self.outside = Call(self.nowhere, Routine(ledger.Function("", "", 0, []), {}))
        self.unheard: set[Site] = set()  # In hot loops, whose end was only looked for now and then.
        self.uncounted: set[Routine] = set()
        self._first_calls: dict[Routine, Call] = {}

    def call(self, caller: Site, routine: Routine) -> Call:
        """A recursive call is the one under way, so that no time counts twice."""
        call = caller.call
        while call is not None and call.routine is not routine:
            call = call.caller.call
        if call is None and len(self.sites) > _MOST_SITES:
            call = self._first_calls.get(routine)
        caller.callees[routine] = call = call or Call(caller, routine)
        self._first_calls.setdefault(routine, call)
        return call

    def site(self, call: Call, line: int, now_ns: int) -> Site:
        statement = call.routine.statements.get(line) or Statement(line, line)
        if (site := call.by_line.get(statement.line)) is None:
            site = Site(len(self.sites), call, statement, now_ns)
            self.sites.append(site)
        call.by_line[line] = call.by_line[statement.line] = site
        return site

    def deny_fetch(self, fetch: Site) -> None:
        """It has turned out to do the work itself, or to head a hot loop."""
        fetch.only_fetches = False
        for each in self.sites:
            each.find_its_fetch()

    def stored(self, zero_ns: int) -> tuple[list[ledger.Function], list[ledger.Site]]:
        self._note_unseen_turns()
        routines, rows, unseen = Interner[Routine](), [], set()
        for site in self.sites:
            call = site.call
            assert call is not None
            is_missed = any(site.line in each for each in call.missed)
            if is_missed or call.caller in unseen or call.routine in self.uncounted:
                unseen.add(site)
            rows.append(
                ledger.Site(
                    call.caller.index,
                    routines[call.routine],
                    site.line,
                    site.last_line,
                    site.is_loop,
                    site.calls if site.is_counted and site not in unseen else None,
                    site.entries,
                    site.self_ns,
                    min(site.estimated_ns, site.self_ns),
                    site.idle_ns,
                    site.first_ns - zero_ns,
                    site.last_ns - zero_ns,
                )
            )
        return [each.function for each in routines], rows

    def _note_unseen_turns(self) -> None:
        """A loop around such a hot loop may have turned unseen. A slow line in it is no proof
        that it did not, since only that line's slow runs would have been seen."""
        for hot in self.unheard:
            if (call := hot.call) is None or call.is_the_cell:
                continue
            for loop in call.routine.statements.values():
                if loop.is_loop and loop.line < hot.line <= loop.last_line:
                    call.missed.add(range(loop.line, loop.last_line + 1))
