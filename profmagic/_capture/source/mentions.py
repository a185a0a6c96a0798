"""The dotted names that a piece of code reads, such as `torch.utils.data.DataLoader`."""

from __future__ import annotations

import ast
import dis
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LOADS_A_VARIABLE = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FAST", "LOAD_DEREF", "STORE_FAST_LOAD_FAST")

_Place = tuple[int, int]  # Line and column.


class Mention(NamedTuple):
    name: str  # A variable's, or the module's if the code itself imports it.
    is_imported: bool
    attributes: str = ""  # Each after its dot.
    is_set_before: bool = False  # By the same code, so its value is stale until that has run.


def in_tree(tree: ast.AST) -> Iterator[Mention]:
    nodes = list(ast.walk(tree))  # Outer nodes come first.
    imported = dict(_imports(nodes))
    set_at = dict(sorted(_assignments(tree), key=lambda each: each[1], reverse=True))
    attributes: dict[ast.AST, str] = {}
    for node in nodes:
        if isinstance(node, ast.Attribute):
            attributes[node.value] = f".{node.attr}{attributes.get(node, '')}"
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            name, after = node.id, attributes.get(node, "")
            is_set = name in set_at and (node.lineno, node.col_offset) >= set_at[name]
            is_imported = name in imported
            yield Mention(imported.get(name, name), is_imported, after, is_set and not is_imported)


def _imports(nodes: list[ast.AST]) -> Iterator[tuple[str, str]]:
    for node in nodes:
        if isinstance(node, ast.Import):
            for each in node.names:
                top = each.name.partition(".")[0]
                yield (each.asname, each.name) if each.asname else (top, top)
        elif isinstance(node, ast.ImportFrom):
            yield from (
                (each.asname or each.name, f"{node.module}.{each.name}") for each in node.names
            )


def _assignments(tree: ast.AST) -> Iterator[tuple[str, _Place]]:
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, _DEFINITIONS):
            yield node.name, _end_of(node)
        elif isinstance(node, ast.Assign):
            yield from ((name, _end_of(node)) for each in node.targets for name in _stored(each))
        else:
            if isinstance(node, ast.For):
                yield from ((name, _end_of(node.iter)) for name in _stored(node.target))
            children = ast.iter_child_nodes(node)
            waiting += (each for each in children if not isinstance(each, ast.expr))


def _stored(target: ast.AST) -> list[str]:
    names = (each for each in ast.walk(target) if isinstance(each, ast.Name))
    return [each.id for each in names if isinstance(each.ctx, ast.Store)]


def _end_of(node: ast.stmt | ast.expr) -> _Place:
    return node.end_lineno or node.lineno, node.end_col_offset or 0


def in_code(code: CodeType, imported: dict[str, str] | None = None) -> list[Mention]:
    """For code whose source is not at hand."""
    imported = dict(imported or {})
    found: list[Mention] = []
    module, importing, follows_a_name = "", "", False
    for each in dis.get_instructions(code):
        names: tuple[str, ...] = each.argval if isinstance(each.argval, tuple) else (each.argval,)
        if each.opname == "IMPORT_NAME":
            module, importing = each.argval, each.argval.partition(".")[0]
        elif each.opname == "IMPORT_FROM":
            importing = f"{module}.{each.argval}"
        elif importing and each.opname.startswith("STORE_"):
            imported[names[0]], importing = importing, ""
        if each.opname.startswith(_LOADS_A_VARIABLE):
            found += [Mention(imported.get(name, name), name in imported) for name in names]
            follows_a_name = True
        elif follows_a_name and each.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            found[-1] = found[-1]._replace(attributes=f"{found[-1].attributes}.{each.argval}")
        elif each.opname != "EXTENDED_ARG":
            follows_a_name = False
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return found + [mention for each in inner for mention in in_code(each, imported)]
