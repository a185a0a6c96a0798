"""Rewrites a cell's statements so that they report their lines and loops.

Only the cell's own statements are touched, never a function's body, so nothing that outlives
the cell refers to us and a compiler sees none of it.
"""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Iterator
from typing import Any, cast

from profmagic._capture.cell import LOOPS, SCOPES

HOOKS_NAME = "__profmagic__"

# Each reporting loop costs two of the 20 nested blocks that Python allows.
_DEEPEST_LOOP = 4
_WITH = (ast.With, ast.AsyncWith)
_MODEL_PARTS = re.compile(r"\.(named_)?(parameters|modules|children|buffers)\(|\.param_groups")

_Loops = tuple[int | None, ...]
"""The lines of the loops around a statement; None for those that do not report."""


def instrumented(statement: ast.stmt, every_loop: bool) -> list[ast.stmt]:
    """A copy of one of the cell's top-level statements that reports to HOOKS_NAME."""
    if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
        return [statement]
    has_blocks = hasattr(statement, "body") or isinstance(statement, ast.Match)
    if has_blocks and not isinstance(statement, SCOPES):
        statement = copy.deepcopy(statement)
    return _block([_noting_returns(statement)], (), every_loop)


def _noting_returns(node: ast.stmt, loop: ast.stmt | None = None) -> ast.stmt:
    """Has a loop note its own line as it goes round and fetches, and a `with` as it exits."""
    if not isinstance(node, SCOPES):
        for owner, part, block in _blocks_of(node):
            is_body = isinstance(node, LOOPS) and part == "body"
            around, noted = node if is_body else loop, []
            for statement in block:
                if isinstance(statement, ast.Continue) and around:
                    noted.append(_note(around))
                noted.append(_noting_returns(statement, around))
            setattr(owner, part, noted + [_note(node)] * (is_body or isinstance(node, _WITH)))
    return node


def _blocks_of(node: ast.stmt) -> Iterator[tuple[ast.AST, str, list[ast.stmt]]]:
    for owner in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        for part in ("body", "orelse", "finalbody"):
            if block := getattr(owner, part, None):
                yield owner, part, block


def _block(statements: list[ast.stmt], loops: _Loops, every_loop: bool) -> list[ast.stmt]:
    block, line = [], None
    for statement in statements:
        if getattr(statement, "is_ours", False):
            block.append(statement)
            continue
        if not loops:
            block.append(_call(f"statement_began({statement.lineno})", statement))
        if statement.lineno != line and not isinstance(statement, ast.Continue):
            line = statement.lineno
            block.append(_note(statement))
        block += _instrument(statement, loops, every_loop)
    return block


def _instrument(node: ast.stmt, loops: _Loops, every_loop: bool) -> list[ast.stmt]:
    if isinstance(node, SCOPES):
        return [node]
    if isinstance(node, ast.Break) and loops and loops[-1]:
        return [_call(f"loop_breaking({loops[-1]})", node), node]
    if not isinstance(node, LOOPS):
        for owner, part, block in _blocks_of(node):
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


def _note(of: ast.stmt) -> ast.stmt:
    note: Any = _call(f"lines.at({of.lineno})", of)
    note.is_ours = True
    return cast(ast.stmt, note)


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


def _walks_a_model(loop: ast.stmt) -> bool:
    """A loop over parameters or layers is part of a step, never a step."""
    if not isinstance(loop, ast.For):
        return False
    targets = {node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name)}
    calls = (node for each in loop.body for node in ast.walk(each) if isinstance(node, ast.Call))
    calls_its_items = any(getattr(call.func, "id", None) in targets for call in calls)
    has_inner_loop = any(isinstance(node, LOOPS) for each in loop.body for node in ast.walk(each))
    return not has_inner_loop and (
        calls_its_items or bool(_MODEL_PARTS.search(ast.unparse(loop.iter)))
    )
