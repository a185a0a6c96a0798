"""Which code is the user's own, and what its source says."""

from __future__ import annotations

import ast
import builtins
import inspect
import linecache
import os
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType

from profmagic._capture.source.cell import Cell
from profmagic._capture.source.probes import CELL_CODE
from profmagic._capture.source.statements import (
    SCOPES,
    Statement,
    lines_of_clean_up,
    statements_of,
)
from profmagic._faults import tolerating
from profmagic._trace.context import source_lines
from profmagic._trace.ledger import Function
from profmagic._trace.locations import CELL, TOP_LEVEL

OUR_FOLDER = f"{Path(__file__).parents[2]}{os.sep}"
_PYTHONS_FOLDER = f"{Path(ast.__file__).parent}{os.sep}"
# Installed packages, and code that a library has downloaded or generated.
_OF_A_LIBRARY = re.compile(
    r"[/\\]((site|dist)-packages|\.cache|torchinductor_[^/\\]*)[/\\]|__autograph_generated_"
)
_OF_A_CELL = re.compile(r"ipython-input-(?:(\d+)-)?|[/\\]ipykernel_\d+[/\\]")
# They count toward the line that holds them, as they must from Python 3.12.
COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_REST_AFTER_A_GRAPH_BREAK = "torch_dynamo_resume_in_"


@dataclass(eq=False)
class Routine:
    function: Function
    statements: dict[int, Statement]  # By line.
    is_the_cell: bool = False  # Its top level.


class UserCode:
    def __init__(self, cell: Cell | None, block: CodeType | None) -> None:
        """`block` holds the `with` block, if there is no cell. It counts wherever it is."""
        self._cell, self._block = cell, block
        self.cell_file = cell.filename if cell else None
        self.is_users_file = UsersFiles()
        if own_file := self.cell_file or (block and block.co_filename):
            self.is_users_file[own_file] = True
        self.lines_of_clean_up: set[int] = set()  # Of any function that has run.
        self._by_id: dict[int, tuple[Routine, CodeType]] = {}  # The code keeps its id taken.
        self._by_place: dict[tuple[str, int, str], Routine] = {}
        self._files: dict[str, tuple[list[str], list[tuple[str, ast.AST]]]] = {}

    def callbacks(self) -> list[Callable[..., object]]:
        """The functions that run among the program's."""
        return [self.is_followed, self.is_the_cell, UsersFiles.__missing__]

    def is_the_cell(self, code: CodeType) -> bool:
        return code.co_name == TOP_LEVEL and code.co_filename == self.cell_file

    def is_followed(self, code: CodeType) -> bool:
        """The cell's top level is not, since it has probes. Nor is the body of a class."""
        if not self.is_users_file[code.co_filename] or code.co_name in COMPREHENSIONS:
            return False
        if code.co_name == TOP_LEVEL:
            return code.co_filename != self.cell_file
        return bool(code.co_flags & inspect.CO_OPTIMIZED) or code is self._block

    def knows(self, code: CodeType) -> bool:
        return id(code) in self._by_id

    def routine(self, code: CodeType) -> Routine:
        if (known := self._by_id.get(id(code))) is None:
            known = self._by_id[id(code)] = self._routine_of(code), code
        return known[0]

    def _routine_of(self, code: CodeType) -> Routine:
        filename = self.cell_file if code is CELL_CODE and self.cell_file else code.co_filename
        if filename not in self._files:
            self._files[filename] = self._read(filename)
        lines, scopes = self._files[filename]
        name, scope = _scope_of(code, scopes)
        first_line = _first_line(scope) if scope else code.co_firstlineno
        if (filename, first_line, name) not in self._by_place:
            last_line = getattr(scope, "end_lineno", len(lines)) if scope else 0
            text = [_encodable(each) for each in lines[first_line - 1 : last_line]]
            function = Function(_encodable(self._name_of(filename)), name, first_line, text)
            is_the_cell = (filename, name) == (self.cell_file, TOP_LEVEL)
            routine = Routine(function, statements_of(scope) if scope else {}, is_the_cell)
            self._by_place[filename, first_line, name] = routine
            self.lines_of_clean_up.update(lines_of_clean_up(scope) if scope else ())
        return self._by_place[filename, first_line, name]

    def _read(self, filename: str) -> tuple[list[str], list[tuple[str, ast.AST]]]:
        if self._cell and filename == self.cell_file:
            return source_lines(self._cell.source), list(_scopes_in(self._cell.tree))
        linecache.checkcache(filename)
        text = "".join(linecache.getlines(filename))
        with tolerating(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python has shown them once.
            return source_lines(text), list(_scopes_in(ast.parse(text))) if text else []
        return [], []

    def _name_of(self, filename: str) -> str:
        if self._cell and filename == self.cell_file and not self._cell.is_a_script:
            return CELL
        if not (match := _OF_A_CELL.search(filename)):
            return filename
        compiler = getattr(getattr(builtins, "get_ipython", object)(), "compile", None)
        number = getattr(compiler, "_filename_map", {}).get(filename, match[1])
        return "<an earlier cell>" if number is None else f"<cell {number}>"


class UsersFiles(dict[str, bool]):
    def __missing__(self, filename: str) -> bool:
        is_users = bool(_OF_A_CELL.search(filename)) or (
            filename.endswith(".py")
            and not filename.startswith("<")  # Generated, and no file.
            and not _OF_A_LIBRARY.search(filename)
            and not filename.startswith((OUR_FOLDER, _PYTHONS_FOLDER))
        )
        self[filename] = is_users
        return is_users


def _scopes_in(tree: ast.Module) -> Iterator[tuple[str, ast.AST]]:
    """With their names, such as "Net.forward". An outer one comes before those inside it."""
    yield TOP_LEVEL, tree
    waiting: list[tuple[str, ast.AST]] = [("", tree)]
    while waiting:
        prefix, node = waiting.pop()
        if isinstance(node, SCOPES):
            name = getattr(node, "name", "<lambda>")
            yield prefix + name, node
            prefix = f"{prefix}{name}."
        waiting += ((prefix, each) for each in ast.iter_child_nodes(node))


def _scope_of(code: CodeType, scopes: list[tuple[str, ast.AST]]) -> tuple[str, ast.AST | None]:
    """None if the source is not at hand, or has been edited since it was compiled."""
    line, name = code.co_firstlineno, code.co_name
    if name.startswith("<cell line:"):  # As IPython 7 calls it.
        name = TOP_LEVEL
    for full_name, scope in reversed(scopes):
        own_name, first_line = full_name.rpartition(".")[2], _first_line(scope)
        if name == own_name and (line == first_line or name == TOP_LEVEL):
            return full_name, scope
        is_inside = first_line <= line <= getattr(scope, "end_lineno", 0)
        if is_inside and name.startswith(f"{_REST_AFTER_A_GRAPH_BREAK}{own_name}_at_"):
            return full_name, scope
    return getattr(code, "co_qualname", name).replace(".<locals>", ""), None


def _first_line(scope: ast.AST) -> int:
    return min(
        getattr(each, "lineno", 1) for each in (scope, *getattr(scope, "decorator_list", ()))
    )


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
