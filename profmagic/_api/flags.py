"""The options of a recording, as the magic and the command line spell them."""

from __future__ import annotations

import argparse
import re
from difflib import get_close_matches

from profmagic._capture.options import BACKENDS, DEVICES


def _step_range(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+):(\d+)", text)):
        raise argparse.ArgumentTypeError(f"expected A:B, such as 3:10, not {text!r}")
    return int(match[1]), int(match[2])


def add_recording_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("which steps (they count from 0)").add_argument
    add("--wait", type=int, metavar="N", help="steps to let pass before recording (1)")
    add("--warmup", type=int, metavar="N", help="steps recorded and thrown away (1)")
    add("--active", type=int, metavar="N", help="steps to record (5)")
    add(
        "--repeat",
        type=int,
        metavar="N",
        help="how often to do those three; 0 goes on to the end (1)",
    )
    add("--skip-first", type=int, metavar="N", help="steps to let pass once, at the start (0)")
    add("--steps", type=_step_range, metavar="A:B", help="instead of those: steps A to B-1")
    add("--stop", action="store_true", help="end the cell after the last recorded step")
    add(
        "--step-on",
        metavar="WHAT",
        help="what a step is: auto, loop, loop:LINE, optimizer, forward, manual "
        "(profmagic.step()) or cell. Line 1 follows the magic",
    )
    add = parser.add_argument_group("what to record").add_argument
    add("--backend", metavar="NAME", help=", ".join(BACKENDS))
    add("--device", metavar="NAME", help=", ".join(DEVICES))
    for switch, text in (
        ("shapes", "operators' input shapes (on)"),
        ("memory", "allocations (on)"),
        ("stack", "Python calls, which slows the recorded steps (off)"),
    ):
        add(f"--{switch}", action=argparse.BooleanOptionalAction, help=text)
    add(
        "--budget",
        type=float,
        metavar="MB",
        help="most memory for recording and saving (2000, or a quarter of what is free)",
    )
    add = parser.add_argument_group("where it goes").add_argument
    add(
        "--dir",
        metavar="PATH",
        help="default: $PROFMAGIC_DIR, else profmagic-runs on a mounted Drive or in this folder",
    )
    add("--name", help="profmagic.load(NAME) opens the newest run of that name")


def with_suggestion(message: str, parser: argparse.ArgumentParser) -> str:
    """Adds the option that was most likely meant to a parser's complaint, and ends the sentence."""
    flags = [flag for action in parser._actions for flag in action.option_strings]
    for unknown in re.findall(r"(?<=\s)-[\w-]+", message.partition("unrecognized arguments:")[2]):
        for meant in get_close_matches(f"--{unknown.lstrip('-')}", flags, 1, 0.7):
            return f"{message}. Did you mean {meant}?"
    return f"{message}."
