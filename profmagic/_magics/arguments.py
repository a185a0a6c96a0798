"""The line after a magic's name. Nothing in it is expanded, so `{x}` and `$x` stay text."""

from __future__ import annotations

import argparse
import io
import keyword
import os
import re
import shlex
from typing import NoReturn

from IPython.core.error import UsageError

from profmagic._capture.options import BACKENDS, DEVICES


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog}? for the options.")


def _parser(name: str) -> _Parser:
    def formatter(prog: str) -> argparse.HelpFormatter:
        return argparse.HelpFormatter(prog, max_help_position=22, width=96)

    return _Parser(
        name, add_help=False, allow_abbrev=False, formatter_class=formatter, usage=argparse.SUPPRESS
    )


def _step_range(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+):(\d+)", text)):
        raise argparse.ArgumentTypeError(f"expected A:B, such as 3:10, not {text!r}")
    return int(match[1]), int(match[2])


def _variable(text: str) -> str:
    if not text.isidentifier() or keyword.iskeyword(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a variable name")
    return text


def _add_output_options(parser: _Parser) -> None:
    add = parser.add_argument_group("output").add_argument
    add("-o", dest="variable", type=_variable, metavar="VAR", help="bind the Profile to VAR")
    add("--widget", action="store_true", help="show the live workbench")
    add("--quiet", action="store_true", help="show nothing")


def _profile_parser() -> _Parser:
    parser = _parser("%%profile")
    add = parser.add_argument_group("which steps (they count from 0)").add_argument
    add("--wait", type=int, metavar="N", help="steps to let pass before each window (1)")
    add("--warmup", type=int, metavar="N", help="steps recorded and thrown away (1)")
    add("--active", type=int, metavar="N", help="steps in each window (5)")
    add("--repeat", type=int, metavar="N", help="windows; 0 goes on until the cell ends (1)")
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
    _add_output_options(parser)
    return parser


def _open_parser() -> _Parser:
    parser = _parser("%profile_open")
    parser.add_argument("path", nargs="*", help="default: the last run")
    parser.add_argument("--rank", type=int, metavar="N", help="default: the lowest")
    _add_output_options(parser)
    return parser


def _compare_parser() -> _Parser:
    parser = _parser("%profile_compare")
    parser.add_argument(
        "a",
        nargs="?",
        metavar="A",
        help="a run's name, a path, or a variable with a Profile or a list of runs",
    )
    parser.add_argument("b", nargs="?", metavar="B", help="likewise")
    add = parser.add_argument
    add("--by", default="auto", metavar="WHAT", help="auto, step, sample or cell")
    add("-o", dest="variable", type=_variable, metavar="VAR", help="bind the Comparison to VAR")
    add("--quiet", action="store_true", help="show nothing")
    return parser


PROFILE, OPEN, COMPARE = _profile_parser(), _open_parser(), _compare_parser()


def _first_word(text: str) -> tuple[str, str]:
    """The word without its quotes, and the text after it."""
    stream = io.StringIO(text)
    words = shlex.shlex(stream, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if os.name == "nt":
        words.escape = ""
    try:
        return words.get_token() or "", stream.read().lstrip()
    except ValueError as error:
        raise UsageError(f"{error} in {text!r}. Put quotes around text with quotes.") from None


def words_of(line: str) -> list[str]:
    words, rest = [], line.strip()
    while rest and not rest.startswith("# "):
        word, rest = _first_word(rest)
        words.append(word)
    return words


def options_and_statement(line: str) -> tuple[list[str], str]:
    """Splits the line of `%profile`. The statement is Python, and is left exactly as typed."""
    takes_value = {
        flag for action in PROFILE._actions if action.nargs != 0 for flag in action.option_strings
    }
    options: list[str] = []
    rest = line.strip()
    while rest.startswith(("--", "-o")) or (rest and options and options[-1] in takes_value):
        word, rest = _first_word(rest)
        if word == "--":
            break
        options.append(word)
    return options, rest
