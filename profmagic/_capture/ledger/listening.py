"""What all ways of hearing the user's functions have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from profmagic._capture.ledger.hot_loops import Gap


class Listening:
    """This one hears nothing, as when another tool has the only slot."""

    has_its_slot = False
    is_deaf_in_gaps = False  # It does not hear the line that ends a gap.
    check_every_s = 0.05

    def start(self) -> None:
        pass

    def close(self) -> None:
        pass

    def callbacks(self) -> list[Callable[..., Any]]:
        """The functions that run among the program's."""
        return []

    def pause(self) -> None:
        """Our own work begins. The methods below are called before it resumes."""

    def resume(self) -> None:
        pass

    def silence(self, gap: Gap) -> None:
        pass

    def silence_again(self) -> object:
        """A silenced line was heard. Returns the answer to Python."""
        return None

    def listen(self, after: Gap | None) -> None:
        """Hears everything from here on."""

    def check(self) -> bool:
        """Returns whether it has been missing the user's code."""
        return False

    def note_event(self) -> None:
        """A library has called a model or a loader, and so may well call the user's code."""

    def rest(self, rests: bool) -> None:
        """While a compiler runs, listening may be worth nothing and cost much."""

    def is_passing_over_a_library(self) -> bool:
        return False

    def give_up_slot(self) -> None:
        """If it has the one that `sys.settrace` fills."""
