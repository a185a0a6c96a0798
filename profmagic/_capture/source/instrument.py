"""Rewrites a cell's statements so that they report their lines and loops.

Only the cell's own statements are touched, never a function's body, so nothing that outlives
the cell refers to us and a compiler sees none of it.
"""

from __future__ import annotations

import ast
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from profmagic._capture.source.cell import LOOPS, SCOPES, WITHS

HOOKS_NAME = "__profmagic__"

# A reporting loop costs up to two of the 20 nested blocks that Python allows.
_DEEPEST_LOOP = 4


class _Place(NamedTuple):
    """Where a block of statements stands."""

    depth: int = 0  # The loops around it. A `finally` counts too: `--stop` must not cut it short.
    broken_loop: int | None = None  # The reporting loop that a `break` would leave.


def announcement(statement: ast.stmt) -> list[ast.stmt]:
    """What runs before a statement that is outside any loop."""
    return [_call("line_began", statement), _call("lines.at", statement)]


def instrumented(statement: ast.stmt, silent_loops: Container[int]) -> ast.stmt:
    """Changes one of the cell's top-level statements so that the blocks inside it report."""
    # Not recursive, since a chain of `elif` nests as deep as it is long.
    waiting: list[tuple[ast.stmt, _Place]] = []

    def rewritten(block: list[ast.stmt], place: _Place) -> list[ast.stmt]:
        result, line = [], None
        for each in block:
            if not place.depth:
                result += announcement(each)
            elif each.lineno != line and not isinstance(each, ast.Continue):
                result.append(_call("lines.at", each))
            if isinstance(each, ast.Break) and place.broken_loop:
                result.append(_call("breaking", each, place.broken_loop))
            line = each.lineno
            result.append(taken_up(each, place))
        return result

    def taken_up(node: ast.stmt, place: _Place) -> ast.stmt:
        waiting.append((node, place))
        return _within("loop", [node], node) if reports(node, place) else node

    def reports(node: ast.stmt, place: _Place) -> bool:
        is_loop = isinstance(node, LOOPS) and place.depth < _DEEPEST_LOOP
        return is_loop and node.lineno not in silent_loops

    outermost = taken_up(statement, _Place())
    while waiting:
        node, place = waiting.pop()
        if isinstance(node, LOOPS):
            line = node.lineno if reports(node, place) else None
            jumps = any(map(_jumps_out, node.body))
            body = rewritten(node.body, _Place(place.depth + 1, line))
            node.body = _loop_body(body, node, jumps, reports=line is not None)
            # An `else` runs before the loop is reported as left, but its `break` is the outer's.
            node.orelse = rewritten(node.orelse, place._replace(depth=place.depth + 1))
        elif isinstance(node, WITHS):
            node.body = [_within("block", rewritten(node.body, place), node)]
        else:
            for owner, part in _blocks_of(node):
                depth = place.depth or int(part == "finalbody")
                setattr(owner, part, rewritten(getattr(owner, part), place._replace(depth=depth)))
    return outermost


def _loop_body(body: list[ast.stmt], loop: ast.stmt, jumps: bool, reports: bool) -> list[ast.stmt]:
    """A hot loop must stay fast, so only a body that can jump past its end gets a `with`."""
    if jumps:
        return [_within("iteration" if reports else "block", body, loop)]
    if reports:  # `if line not in muted: turned(line)`
        at = _position(loop)
        is_heard = ast.Compare(
            ast.Constant(loop.lineno, **at), [ast.NotIn()], [_hook("muted", at)], **at
        )
        body.append(ast.If(is_heard, [_call("turned", loop)], [], **at))
    # The `if` must not come last: Python 3.13.0 would compile its jump back outside the program's
    # `try`, and an interrupt there would escape that.
    return [*body, _call("lines.at", loop)]


def _jumps_out(statement: ast.stmt) -> bool:
    """Whether it holds a `break` or `continue` of the loop around it."""
    waiting = [statement]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Break | ast.Continue):
            return True
        blocks = [(node, "orelse")] if isinstance(node, LOOPS) else _blocks_of(node)
        waiting += (each for owner, part in blocks for each in getattr(owner, part))
    return False


def _blocks_of(node: ast.stmt) -> Iterator[tuple[ast.AST, str]]:
    if not isinstance(node, SCOPES):
        for owner in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            parts = ("body", "orelse", "finalbody")
            yield from ((owner, part) for part in parts if getattr(owner, part, None))


def _call(hook: str, of: ast.stmt, line: int | None = None) -> ast.stmt:
    """`HOOKS_NAME.hook(line)`, by default with the line of the statement that it is about."""
    at = _position(of)
    return ast.Expr(
        ast.Call(_hook(hook, at), [ast.Constant(line or of.lineno, **at)], [], **at), **at
    )


def _within(table: str, body: list[ast.stmt], of: ast.stmt) -> ast.stmt:
    """`with HOOKS_NAME.table[line]: body`"""
    at = _position(of)
    manager = ast.Subscript(_hook(table, at), ast.Constant(of.lineno, **at), ast.Load(), **at)
    return ast.With([ast.withitem(manager)], body, **at)


def _hook(path: str, at: dict[str, Any]) -> ast.expr:
    node: ast.expr = ast.Name(HOOKS_NAME, ast.Load(), **at)
    for name in path.split("."):
        node = ast.Attribute(node, name, ast.Load(), **at)
    return node


def _position(of: ast.stmt) -> dict[str, Any]:
    line, column = of.lineno, of.col_offset
    return {"lineno": line, "end_lineno": line, "col_offset": column, "end_col_offset": column}
