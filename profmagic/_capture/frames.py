"""Looking up the Python stack."""

from __future__ import annotations

from collections.abc import Iterator
from types import FrameType

# Their frames stand between the program and the call that we are told of.
_GO_BETWEENS = ("torch.", "accelerate.", "profmagic.")


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    """Outwards from `frame`, up to the cell or script."""
    while frame is not None:
        yield frame
        if frame.f_code.co_name == "<module>":
            return
        frame = frame.f_back


def is_the_programs(frame: FrameType) -> bool:
    return not str(frame.f_globals.get("__name__")).startswith(_GO_BETWEENS)


def program_frame(frame: FrameType) -> FrameType:
    while frame.f_back is not None and not is_the_programs(frame):
        frame = frame.f_back
    return frame
