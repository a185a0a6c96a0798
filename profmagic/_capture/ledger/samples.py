"""Counts the samples that were fetched, and those that steps have trained on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from profmagic._capture.ledger.book import Book
from profmagic._capture.ledger.tree import Site


class Inputs(NamedTuple):
    """Of the outermost models."""

    calls: int = 0
    rows: int = 0


class _Turn(NamedTuple):
    """Of a loop that fetches."""

    number: int
    began_ns: int
    samples: int


class Samples:
    """`note_pass`, `note_batch` and `note_input` are actions for the log."""

    def __init__(self, book: Book, model_lines: Collection[Site]) -> None:
        """`model_lines` grows as lines are heard to call a model."""
        self._book, self._model_lines = book, model_lines
        self.fetched = self.trained_on = self.last_batch = 0
        self.inputs = Inputs(), Inputs()  # Without gradients, and with them.
        self.are_known = True
        # An evaluation has batches too, so they count only from a line that has fed a step.
        self._feeding: set[Site] = set()
        self._collecting: set[Site] = set()  # Loops that keep a batch for a later turn.
        self._batches_in_the_pass = 0  # That began last.
        # A prefetcher takes its first batch early, and none for its last step. These are the line
        # that takes the others, and the samples of the first.
        self._taken_early: tuple[Site, int] | None = None
        # These are since the last step.
        self._unused: dict[Site, int] = {}  # The latest comes last.
        self._skipped = Counter[Site]()  # Of those, the samples of turns without a model.
        self._latest_turns: dict[Site, _Turn] = {}
        self._inputs_before = Inputs()  # With gradients.

    def note_pass(self, _: None) -> None:
        self._batches_in_the_pass = 0

    def note_batch(self, samples: int) -> None:
        site = self._book.site
        self._batches_in_the_pass += 1
        if self._batches_in_the_pass == 2:
            first = next(reversed(self._unused), site)
            if first is not site and first not in self._feeding:
                self._taken_early = site, self.last_batch
        self.fetched, self.last_batch = self.fetched + samples, samples
        self._unused[site] = self._unused.pop(site, 0) + samples
        turn = self._latest_turns.get(site)
        if turn is None or turn.number != site.calls:
            if turn and self._skipped_the_model(site, turn):
                self._skipped[site] += turn.samples
            turn = _Turn(site.calls, self._book.now_ns, 0)
        self._latest_turns[site] = _Turn(turn.number, turn.began_ns, turn.samples + samples)

    def note_input(self, call: tuple[int | None, bool]) -> None:
        (rows, has_gradients), inputs = call, list(self.inputs)
        before = inputs[has_gradients]
        inputs[has_gradients] = Inputs(before.calls + 1, before.rows + (rows or 0))
        self.inputs = inputs[0], inputs[1]

    def note_step(self) -> None:
        if self._unused:
            self._feeding.add(next(reversed(self._unused)))
            self.trained_on += sum(map(self._used, self._feeding & self._unused.keys()))
            self._inputs_before = self.inputs[True]
            for each in (self._unused, self._skipped, self._latest_turns):
                each.clear()
        elif self._taken_early and self._taken_early[0] in self._feeding:
            self.trained_on += self._taken_early[1]
            self._taken_early = None

    def _skipped_the_model(self, loop: Site, turn: _Turn) -> bool:
        """As by `continue` or `break`. False unless the loop has a known line with a model."""
        lines = [each for each in self._model_lines if each.is_in_the_body_of(loop)]
        return bool(lines) and all(each.last_ns <= turn.began_ns for each in lines)

    def _used(self, site: Site) -> int:
        """Models are heard in the first steps, which show whether they get all that was fetched."""
        fetched, now, before = self._unused[site], self.inputs[True], self._inputs_before
        rows = now.rows - before.rows
        if self._skipped[site] and now.calls > before.calls and rows % fetched == 0:
            self._collecting.add(site)
        used = fetched if site in self._collecting else fetched - self._skipped[site]
        if 0 < rows < used and rows % max(self._latest_turns[site].samples, 1) == 0:
            self.are_known = False  # Whole batches are dropped where we cannot see it.
        return used
