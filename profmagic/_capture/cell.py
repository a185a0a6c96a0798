"""A cell's syntax tree: its loops made to report, and what can be told by reading it.

Only the cell's own statements are touched, never a function's body, so nothing that outlives
the cell refers to us and a compiler sees none of it.
"""

from __future__ import annotations

import ast
import builtins
import copy
import re
from collections.abc import Iterator
from typing import Any, cast

HOOKS_NAME = "__profmagic__"

# Each reporting loop costs two of the 20 nested blocks that Python allows.
_DEEPEST_LOOP = 4
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_STEPPING_METHOD = re.compile(
    r"train|fit|generate|run|main|evaluate|predict|infer|bench|step|backward|forward|valid"
)


class Cell:
    def __init__(self, source: str, filename: str, python: str) -> None:
        """`python` is `source` with its magics turned into calls, on the same lines."""
        self.source = source
        self.filename = filename
        self._tree = ast.parse(python, filename)
        self._lines = source.splitlines()

    @property
    def loop_lines(self) -> list[int]:
        return sorted({node.lineno for node in self._own_nodes() if isinstance(node, _LOOPS)})

    def text_of(self, line: int) -> str:
        return self._lines[line - 1].strip() if 0 < line <= len(self._lines) else ""

    def is_import(self, line: int) -> bool:
        return self.text_of(line).startswith(("import ", "from "))

    def work_after(self, line: int, loops_only: bool) -> int | None:
        """The first line after the statement on `line` that might have steps of its own."""
        nodes = list(self._own_nodes())
        statements = [node for node in nodes if isinstance(node, ast.stmt) and node.lineno == line]
        end = max((node.end_lineno or line for node in statements), default=line)
        return min(
            (
                node.lineno
                for node in nodes
                if isinstance(node, (*_LOOPS, ast.Call))
                and node.lineno > end
                and (not isinstance(node, ast.Call) or (not loops_only and _may_step(node)))
            ),
            default=None,
        )

    def _own_nodes(self) -> Iterator[ast.AST]:
        waiting: list[ast.AST] = [self._tree]
        while waiting:
            node = waiting.pop()
            yield node
            waiting += (
                each for each in ast.iter_child_nodes(node) if not isinstance(each, _SCOPES)
            )


def _may_step(call: ast.Call) -> bool:
    if isinstance(call.func, ast.Attribute):
        return bool(_STEPPING_METHOD.search(call.func.attr))
    return not (isinstance(call.func, ast.Name) and hasattr(builtins, call.func.id))


def instrumented(statement: ast.stmt) -> list[ast.stmt]:
    """A copy of one of the cell's top-level statements that reports to HOOKS_NAME."""
    if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
        return [statement]
    is_simple = isinstance(statement, _SCOPES) or not hasattr(statement, "body")
    keeps = is_simple and not isinstance(statement, ast.Match)
    return _block([statement if keeps else copy.deepcopy(statement)], loops=())


def _instrument(node: ast.stmt, loops: tuple[int | None, ...]) -> list[ast.stmt]:
    """`loops` are the lines of the loops around `node`, or None for those that do not report."""
    if isinstance(node, _SCOPES):
        return [node]
    if isinstance(node, ast.Break) and loops and loops[-1]:
        return [_call(f"loop_breaking({loops[-1]})", node), node]
    if not isinstance(node, _LOOPS):
        for owner in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for part in ("body", "orelse", "finalbody"):
                if block := getattr(owner, part, None):
                    setattr(owner, part, _block(block, loops))
        return [node]
    line = node.lineno if len(loops) < _DEEPEST_LOOP else None
    node.body = _block(node.body, (*loops, line))
    # An `else` block runs before the loop is reported as left, and its `break` is the outer one's.
    node.orelse = _block(node.orelse, (*loops[:-1], None, *loops[-1:]))
    if line is None:
        return [node]
    node.body = [_within(f"iteration[{line}]", node.body, node)]
    return [_within(f"loop({line})", [node], node)]


def _block(statements: list[ast.stmt], loops: tuple[int | None, ...]) -> list[ast.stmt]:
    block = []
    for statement in statements:
        if not loops:
            block.append(_call(f"statement_began({statement.lineno})", statement))
        block += _instrument(statement, loops)
    return block


def _call(text: str, at: ast.stmt) -> ast.stmt:
    return _placed(f"{HOOKS_NAME}.{text}", at)


def _within(manager: str, body: list[ast.stmt], at: ast.stmt) -> ast.stmt:
    block = cast(ast.With, _placed(f"with {HOOKS_NAME}.{manager}: pass", at))
    block.body = body
    return block


def _placed(source: str, at: ast.stmt) -> ast.stmt:
    statement = ast.parse(source).body[0]
    node: Any
    for node in ast.walk(statement):
        node.lineno = node.end_lineno = at.lineno
        node.col_offset = node.end_col_offset = at.col_offset
    return statement
