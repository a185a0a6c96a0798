"""Looking up the Python stack."""

from __future__ import annotations

import dis
import re
from collections.abc import Iterator
from types import FrameType

# Their frames stand between the program and the call that we are told of.
_GO_BETWEENS = ("torch.", "accelerate.", "paddle.nn.", "paddle.amp.", "profmagic.")
_TRAINING = re.compile(r"(^|_)(train|fit|backward|training_(step|loop))(_|$)")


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


def mentions_step(frame: FrameType) -> bool:
    """Whether a function under way has a call that is named `step` or `backward`."""
    return any({"step", "backward"} & set(each.f_code.co_names) for each in callers(frame))


def trains_later(frame: FrameType) -> bool:
    """Whether a function under way has yet to reach something that is named like training."""
    return any(
        instruction.offset > each.f_lasti
        and instruction.opname.startswith("LOAD_")
        and instruction.opname != "LOAD_CONST"
        and _TRAINING.search(str(instruction.argval))
        for each in callers(frame)
        for instruction in dis.get_instructions(each.f_code)
    )
