"""Reads the user's loop around a model, to tell a walk through data from a rollout."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from textwrap import dedent
from typing import NamedTuple

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings.evidence import Place, place_of_site
from profmagic._analysis.findings.mistakes.code import calls_leading_to
from profmagic._trace.model import Ints

_LoopNode = ast.For | ast.AsyncFor | ast.While


class Loop(NamedTuple):
    node: _LoopNode
    place: Place


def loop_around(seen: Digest, rows: Ints) -> Loop | None:
    """The user's innermost loop around the call of the model that ran these slices."""
    if seen.cell is None or not (chain := calls_leading_to(seen, rows)):
        return None
    sites = seen.cell.sites
    for site in sites.around(chain[-1]):
        each = sites.all[site]
        function = sites.functions[each.function]
        text = function.text[each.line - function.first_line :][: each.last_line - each.line + 1]
        if node := _loop_in("\n".join(text)):
            return Loop(node, place_of_site(sites, site))
        if each.is_loop:  # Its text is not at hand.
            break
    return None


def _loop_in(statement: str) -> _LoopNode | None:
    """The statement if it is a loop, or else its comprehension written as one."""
    with suppress(SyntaxError, ValueError, IndexError):
        node = ast.parse(dedent(statement)).body[0]
        if isinstance(node, _LoopNode):
            return node
        for each in ast.walk(node):
            if isinstance(each, ast.ListComp | ast.GeneratorExp):
                last = each.generators[-1]
                return ast.For(last.target, last.iter, [ast.Expr(each.elt)], [])
    return None


def takes_items(loop: _LoopNode) -> bool:
    """Whether each turn takes the next of some data, rather than only counts."""
    if isinstance(loop, ast.While):
        return False
    targets = {name.id for name in _names(loop.target)}
    if re.search(r"\b(t?range|count)\(", ast.unparse(loop.iter)):
        inside = (node for statement in loop.body for node in ast.walk(statement))
        readers: list[ast.AST] = [
            node.slice
            for node in inside
            if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load)
        ]
    else:
        readers = list(loop.body)
    return any(name.id in targets for each in readers for name in _names(each))


def needs_the_turn_before(loop: _LoopNode) -> bool:
    """Whether a turn reads a variable that the last one set, as with a state or a next token.

    A total that is kept with `+=` does not count.
    """
    names = [name for statement in loop.body for name in _names(statement)]
    is_set = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    if not isinstance(loop, ast.While):
        is_set -= {name.id for name in _names(loop.target)}
    first_use = {name.id: name.ctx for name in reversed(names)}
    return any(isinstance(first_use[each], ast.Load) for each in is_set)


def _names(node: ast.AST) -> Iterator[ast.Name]:
    """In the order in which they are evaluated, without the target of a `+=`."""
    if isinstance(node, ast.Name):
        yield node
    inside = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.AugAssign):
        inside = [node.value]
    elif isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr | ast.For):
        first = node.iter if isinstance(node, ast.For) else node.value
        inside.sort(key=lambda each: each is not first)
    elif isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        inside.sort(key=lambda each: not isinstance(each, ast.comprehension))
    for each in inside:
        yield from _names(each)
