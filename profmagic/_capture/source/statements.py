"""The statements of a function, or of the top level of a cell or file."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

LOOPS = (ast.For, ast.AsyncFor, ast.While)
WITHS = (ast.With, ast.AsyncWith)
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


class Statement(NamedTuple):
    line: int
    last_line: int  # With the blocks inside it.
    is_loop: bool = False
    only_fetches: bool = False  # It only takes the next item: a `for`, or `x = next(it)`.


def outside_functions(tree: ast.AST) -> Iterator[ast.AST]:
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        yield node
        waiting += (each for each in ast.iter_child_nodes(node) if not isinstance(each, SCOPES))


def statements_of(scope: ast.AST) -> dict[int, Statement]:
    """For each line, its innermost statement. Those that start on one line count as one."""
    nodes = [each for each in outside_functions(scope) if isinstance(each, ast.stmt)]
    found: dict[int, Statement] = {}
    for node in sorted(nodes, key=lambda each: (each.lineno, each.col_offset)):
        if node is not scope:
            last_line, statement = node.end_lineno or node.lineno, found.get(node.lineno)
            if statement is None or statement.line != node.lineno:
                is_loop = isinstance(node, LOOPS)
                statement = Statement(node.lineno, last_line, is_loop, _only_fetches(node))
            found |= dict.fromkeys(range(node.lineno, last_line + 1), statement)
    return found


def lines_of_clean_up(scope: ast.AST) -> Iterator[int]:
    """Those at whose start an exception would make the program miss its clean-up."""
    for node in outside_functions(scope):
        if isinstance(node, (*WITHS, ast.ExceptHandler)) or hasattr(node, "finalbody"):
            yield getattr(node, "lineno")  # noqa: B009 (mypy does not know TryStar's)
            yield from (each.lineno for each in getattr(node, "finalbody", ()))


def _only_fetches(node: ast.stmt) -> bool:
    if isinstance(node, ast.For | ast.AsyncFor):
        return node.body[0].lineno > node.lineno and not _only_counts(node.iter)
    call = node.value if isinstance(node, ast.Assign) else None
    return isinstance(call, ast.Call) and getattr(call.func, "id", None) == "next"


def _only_counts(source: ast.expr) -> bool:
    """Such as `range(9)` or `tqdm(range(9))`."""
    while isinstance(source, ast.Call):
        name = getattr(source.func, "id", None) or getattr(source.func, "attr", None)
        if name not in ("tqdm", "enumerate", "reversed") or not source.args:
            return name in ("range", "trange")
        source = source.args[0]
    return False
