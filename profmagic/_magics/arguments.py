"""The line after a magic's name. Nothing in it is expanded, so `{x}` and `$x` stay text."""

from __future__ import annotations

import argparse
import io
import keyword
import os
import shlex
from typing import NoReturn

from IPython.core.error import UsageError

from profmagic._api import flags

HELP_FLAGS = {"-h", "--help"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{flags.with_suggestion(message, self)} See {self.prog} --help.")


def _parser(name: str) -> _Parser:
    def formatter(prog: str) -> argparse.HelpFormatter:
        return argparse.HelpFormatter(prog, max_help_position=22, width=96)

    return _Parser(
        name, add_help=False, allow_abbrev=False, formatter_class=formatter, usage=argparse.SUPPRESS
    )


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
    flags.add_recording_options(parser)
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


def asks_for_help(words: list[str], help: str) -> bool:
    """If so, this prints it."""
    if is_asked := bool(HELP_FLAGS & set(words)):
        print(help)
    return is_asked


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
    while rest.startswith(("--", "-o", "-h")) or (rest and options and options[-1] in takes_value):
        word, rest = _first_word(rest)
        if word == "--":
            break
        options.append(word)
    return options, rest
