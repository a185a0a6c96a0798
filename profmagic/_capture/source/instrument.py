"""Rewrites a cell's statements so that they report their lines and loops.

Only the cell's own statements are touched, never a function's body, so nothing that outlives
the cell refers to us and a compiler sees none of it.
"""

from __future__ import annotations

import ast
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from profmagic._capture.source.probes import placeholder
from profmagic._capture.source.statements import LOOPS, SCOPES, WITHS

HOOKS_NAME = "__profmagic__"

# A reporting loop costs up to two of the 20 nested blocks that Python allows.
_DEEPEST_LOOP = 4


class _Place(NamedTuple):
    """Where a block of statements stands."""

    depth: int = 0  # The loops around it. A `finally` counts too: `--stop` must not cut it short.
    loop: int | None = None  # The line of the one that a `break` would leave.
    loop_reports: bool = False
    is_guarded: bool = False  # Some jump in that loop must first run a `finally` or an `__exit__`.


def announcement(statement: ast.stmt) -> list[ast.stmt]:
    """What runs before a statement that is outside any loop."""
    return [_call("line_began", statement), _probe(statement)]


def instrumented(statement: ast.stmt, silent_loops: Container[int]) -> ast.stmt:
    """Changes one of the cell's top-level statements so that the blocks inside it report."""
    # Not recursive, since a chain of `elif` nests as deep as it is long.
    waiting: list[tuple[ast.stmt, _Place]] = []

    def rewritten(block: list[ast.stmt], place: _Place, line: int) -> list[ast.stmt]:
        """`line` is that of the block's header."""
        result = []
        for each in block:
            if not place.depth:
                result.append(_call("line_began", each))
            if each.lineno != line:
                result.append(_probe(each))
            if isinstance(each, ast.Break | ast.Continue):
                result += _before_a_jump(each, place)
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
            is_guarded = any(map(_has_a_guarded_jump, node.body))
            inside = _Place(place.depth + 1, node.lineno, reports(node, place), is_guarded)
            node.body = rewritten(node.body, inside, node.lineno)
            if is_guarded:  # This is slow, so no other loop gets it.
                node.body = [
                    _within("iteration" if inside.loop_reports else "block", node.body, node)
                ]
            else:
                node.body += _end_of_a_turn(node, inside)
            if inside.loop_reports:
                _count_turns(node)
            # An `else` runs before the loop is reported as left, but its `break` is the outer's.
            node.orelse = rewritten(node.orelse, place._replace(depth=inside.depth), node.lineno)
        elif isinstance(node, WITHS):
            node.body = [_within("block", rewritten(node.body, place, node.lineno), node)]
        else:
            for owner, part in _blocks_of(node):
                inside = place._replace(depth=place.depth or int(part == "finalbody"))
                setattr(owner, part, rewritten(getattr(owner, part), inside, node.lineno))
    return outermost


def _count_turns(loop: ast.For | ast.AsyncFor | ast.While) -> None:
    """Nothing counts more quickly than an iterator does."""
    at = _position(loop)
    counter = _of_a_probe(loop.lineno, "counter", at)
    if isinstance(loop, ast.For):
        counted = _of_a_probe(loop.lineno, "counted", at)
        loop.iter = ast.copy_location(ast.Call(counted, [loop.iter, counter], []), loop.iter)
    else:  # `True in counter`
        taking = ast.Compare(ast.Constant(True, **at), [ast.In()], [counter], **at)
        loop.body.insert(0, ast.Expr(taking, **at))


def _before_a_jump(jump: ast.stmt, place: _Place) -> list[ast.stmt]:
    if isinstance(jump, ast.Break):
        hook = "breaking" if place.is_guarded else "broke"
        return [_call(hook, jump, place.loop)] if place.loop_reports else []
    return [] if place.is_guarded else _end_of_a_turn(jump, place)


def _end_of_a_turn(of: ast.stmt, place: _Place) -> list[ast.stmt]:
    """`if probe.is_heard: turned(line)`, and the loop's own probe."""
    if not place.loop_reports:
        return [_probe(of, place.loop)]
    at = _position(of)
    is_due = _of_a_probe(place.loop or 0, "is_heard", at)
    # The `if` must not come last: Python 3.13.0 would compile its jump back outside the program's
    # `try`, and an interrupt there would escape that.
    return [ast.If(is_due, [_call("turned", of, place.loop)], [], **at), _probe(of, place.loop)]


def _has_a_guarded_jump(statement: ast.stmt) -> bool:
    """Whether it has a `break` or `continue` of the loop around it, in a `with` or a `try` that has
    a `finally`."""
    waiting = [(statement, False)]
    while waiting:
        node, is_guarded = waiting.pop()
        if is_guarded and isinstance(node, ast.Break | ast.Continue):
            return True
        is_guarded |= isinstance(node, WITHS) or bool(getattr(node, "finalbody", None))
        blocks = [(node, "orelse")] if isinstance(node, LOOPS) else _blocks_of(node)
        waiting += ((each, is_guarded) for owner, part in blocks for each in getattr(owner, part))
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


def _probe(of: ast.stmt, line: int | None = None) -> ast.stmt:
    at = _position(of)
    return ast.Expr(_of_a_probe(line or of.lineno, "hit", at), **at)


def _of_a_probe(line: int, name: str, at: dict[str, Any]) -> ast.expr:
    return ast.Attribute(ast.Constant(placeholder(line), **at), name, ast.Load(), **at)


def _within(table: str, body: list[ast.stmt], of: ast.stmt) -> ast.stmt:
    """`with HOOKS_NAME.table[line]: body`"""
    at = _position(of)
    manager = ast.Subscript(_hook(table, at), ast.Constant(of.lineno, **at), ast.Load(), **at)
    return ast.With([ast.withitem(manager)], body, **at)


def _hook(name: str, at: dict[str, Any]) -> ast.expr:
    return ast.Attribute(ast.Name(HOOKS_NAME, ast.Load(), **at), name, ast.Load(), **at)


def _position(of: ast.stmt) -> dict[str, Any]:
    line, column = of.lineno, of.col_offset
    return {"lineno": line, "end_lineno": line, "col_offset": column, "end_col_offset": column}
