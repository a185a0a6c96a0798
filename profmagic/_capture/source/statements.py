"""The statements of a function, or of the top level of a cell or file."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

LOOPS = (ast.For, ast.AsyncFor, ast.While)
WITHS = (ast.With, ast.AsyncWith)
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_CLOCK = re.compile(r"(time|perf_counter|monotonic|process_time|thread_time)(_ns)?|now")


class Statement(NamedTuple):
    line: int
    last_line: int  # With the blocks inside it.
    is_loop: bool = False
    only_fetches: bool = False  # It only takes the next item: a `for`, or `x = next(it)`.
    has_a_deadline: bool = False  # It is part of a loop that ends by the clock.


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
                has_a_deadline = _ends_by_the_clock(node) or bool(
                    statement and statement.has_a_deadline
                )
                statement = Statement(
                    node.lineno, last_line, is_loop, _only_fetches(node), has_a_deadline
                )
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
        return node.body[0].lineno > node.lineno and not _loads_nothing(node.iter)
    call = node.value if isinstance(node, ast.Assign) else None
    return isinstance(call, ast.Call) and getattr(call.func, "id", None) == "next"


def _loads_nothing(source: ast.expr) -> bool:
    """Such as `range(9)`, `tqdm(range(9))` or `metrics().items()`."""
    while isinstance(source, ast.Call):
        if _name_called(source) not in ("tqdm", "enumerate", "reversed") or not source.args:
            return _name_called(source) in ("range", "trange", "items", "keys", "values")
        source = source.args[0]
    return False


def _ends_by_the_clock(node: ast.stmt) -> bool:
    """Such as `while time.time() < end`, or `while True` around `if time.time() > end: break`."""
    if not isinstance(node, ast.While):
        return False
    exits = (each for each in node.body if isinstance(each, ast.If))
    tests = [each.test for each in exits if isinstance(each.body[-1], ast.Break | ast.Return)]
    test = tests[0] if isinstance(node.test, ast.Constant) and len(tests) == 1 else node.test
    return isinstance(test, ast.Compare) and any(
        isinstance(each, ast.Call) and _CLOCK.fullmatch(_name_called(each))
        for each in ast.walk(test)
    )


def _name_called(call: ast.Call) -> str:
    return str(getattr(call.func, "id", None) or getattr(call.func, "attr", ""))
