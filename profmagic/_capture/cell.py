"""A cell's syntax tree: its loops made to report, and what can be told by reading it.

Only the cell's own statements are touched, never a function's body, so nothing that outlives
the cell refers to us and a compiler sees none of it.
"""

from __future__ import annotations

import ast
import builtins
import copy
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, cast

HOOKS_NAME = "__profmagic__"

# Each reporting loop costs two of the 20 nested blocks that Python allows.
_DEEPEST_LOOP = 4
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_MODEL_PARTS = re.compile(r"\.(named_)?(parameters|modules|children|buffers)\(|\.param_groups")
_STEPPING_METHOD = re.compile(
    r"train|fit|generate|run|main|evaluate|predict|infer|bench|step|backward|forward|valid"
)

_Loops = tuple[int | None, ...]
"""The lines of the loops around a statement; None for those that do not report."""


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

    @cached_property
    def is_one_pass(self) -> bool:
        """One backward pass and optimizer step after all loops, which are then part of it."""
        nodes = list(self._own_nodes())
        loops = [node for node in nodes if isinstance(node, _LOOPS)]
        last_line = max((loop.end_lineno or 0 for loop in loops), default=0)
        lines = [_method_calls(nodes, name) for name in ("backward", "step")]
        in_loops = [line for loop in loops for line in _method_calls(ast.walk(loop), "backward")]
        return bool(loops and lines[0] and not in_loops and min(lines[1], default=0) > last_line)

    def calls_step_in(self, line: int) -> bool:
        loops = (
            node for node in self._own_nodes() if isinstance(node, _LOOPS) and node.lineno == line
        )
        return any(_method_calls(ast.walk(loop), "step") for loop in loops)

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


def _method_calls(nodes: Iterable[ast.AST], name: str) -> list[int]:
    calls = (node for node in nodes if isinstance(node, ast.Call))
    return [call.lineno for call in calls if getattr(call.func, "attr", None) == name]


def _walks_a_model(loop: ast.stmt) -> bool:
    """A loop over parameters or layers is part of a step, never a step."""
    if not isinstance(loop, ast.For):
        return False
    targets = {node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name)}
    calls = (node for each in loop.body for node in ast.walk(each) if isinstance(node, ast.Call))
    calls_its_items = any(getattr(call.func, "id", None) in targets for call in calls)
    has_inner_loop = any(isinstance(node, _LOOPS) for each in loop.body for node in ast.walk(each))
    return not has_inner_loop and (
        calls_its_items or bool(_MODEL_PARTS.search(ast.unparse(loop.iter)))
    )


def _may_step(call: ast.Call) -> bool:
    if isinstance(call.func, ast.Attribute):
        return bool(_STEPPING_METHOD.search(call.func.attr))
    name = getattr(call.func, "id", "")
    return name in ("map", "exec", "eval") or not hasattr(builtins, name)


def instrumented(statement: ast.stmt, every_loop: bool) -> list[ast.stmt]:
    """A copy of one of the cell's top-level statements that reports to HOOKS_NAME."""
    if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
        return [statement]
    has_blocks = hasattr(statement, "body") or isinstance(statement, ast.Match)
    if has_blocks and not isinstance(statement, _SCOPES):
        statement = copy.deepcopy(statement)
    return _block([statement], (), every_loop)


def _block(statements: list[ast.stmt], loops: _Loops, every_loop: bool) -> list[ast.stmt]:
    block = []
    for statement in statements:
        if not loops:
            block.append(_call(f"statement_began({statement.lineno})", statement))
        block += _instrument(statement, loops, every_loop)
    return block


def _instrument(node: ast.stmt, loops: _Loops, every_loop: bool) -> list[ast.stmt]:
    if isinstance(node, _SCOPES):
        return [node]
    if isinstance(node, ast.Break) and loops and loops[-1]:
        return [_call(f"loop_breaking({loops[-1]})", node), node]
    if not isinstance(node, _LOOPS):
        for owner in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for part in ("body", "orelse", "finalbody"):
                if block := getattr(owner, part, None):
                    # Reporting a statement can end the cell, which must not cut a clean-up short.
                    around = (loops or (None,)) if part == "finalbody" else loops
                    setattr(owner, part, _block(block, around, every_loop))
        return [node]
    reports = len(loops) < _DEEPEST_LOOP and (every_loop or not _walks_a_model(node))
    line = node.lineno if reports else None
    node.body = _block(node.body, (*loops, line), every_loop)
    # An `else` block runs before the loop is reported as left, and its `break` is the outer one's.
    node.orelse = _block(node.orelse, (*loops[:-1], None, *loops[-1:]), every_loop)
    if not reports:
        return [node]
    node.body = [_within(f"iteration[{line}]", node.body, node)]
    return [_within(f"loop({line})", [node], node)]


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
