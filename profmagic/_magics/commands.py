"""Keeps a `!` command that sets PYTHONPATH within reach of the recording."""

from __future__ import annotations

import ast
import re
import shlex

from profmagic._capture.process.job import SITE_FOLDER
from profmagic._capture.source.statements import outside_functions

_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""
# Where a command begins, after any other assignments.
_ASSIGNMENT = r"""(?:^|[;&|(])\s*(?:(?:export|env|\w+=[^\s'"]*)\s+)*PYTHONPATH="""
_QUOTED_OR_ASSIGNMENT = re.compile(rf"{_QUOTED}|({_ASSIGNMENT})")


def keep_within_reach(tree: ast.Module) -> None:
    """Commands in functions are left alone, since those outlive the cell."""
    for node in outside_functions(tree):
        match node:
            case ast.Call(
                ast.Attribute(ast.Call(ast.Name("get_ipython")), "system" | "getoutput"),
                [ast.Constant(str(command)) as text],
            ):
                text.value = with_our_folder(command)


def with_our_folder(command: str) -> str:
    if command.count("PYTHONPATH") != 1:  # It may read the variable, and must not find us there.
        return command
    folder = shlex.quote(SITE_FOLDER)
    return _QUOTED_OR_ASSIGNMENT.sub(
        lambda found: f"{found[0]}{folder}:" if found[1] else found[0], command
    )
