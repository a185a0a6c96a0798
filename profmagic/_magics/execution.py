"""Compiles a cell as IPython would, so that a magic can run it in place.

A nested `run_cell` would fire the shell's events twice, report a failed cell as a success, and
refuse top-level `await`.
"""

from __future__ import annotations

import ast
import inspect
import io
import tokenize
from contextlib import suppress
from types import CodeType
from typing import Any

from profmagic._capture.source.cell import Cell
from profmagic._capture.source.instrument import announcement, instrumented
from profmagic._capture.source.probes import with_probes
from profmagic._magics.commands import keep_within_reach

_UNSEEN_TOKENS = (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE, tokenize.ENDMARKER)


class CompiledCell:
    """`plain` and `reporting` hold a code object per statement. The last gives the cell's value."""

    def __init__(self, shell: Any, source: str, every_loop: bool) -> None:
        self._shell = shell
        # IPython drops leading blank lines, which would shift every line number.
        blank = source[: len(source) - len(source.lstrip())].count("\n")
        self._python = "\n" * blank + shell.transform_cell(source)
        # From IPython 9 on, the count has already moved on while a cell runs.
        running = getattr(shell.displayhook.exec_result, "execution_count", None)
        filename = shell.compile.cache(self._python, running or shell.execution_count, source)
        self.cell = Cell(source, filename, ast.parse(self._python, filename), shell.user_ns)
        self._silent_loops = () if every_loop else self.cell.loops_over_parts
        tree = shell.transform_ast(ast.parse(self._python, filename))
        keep_within_reach(tree)
        statements = tree.body
        self.plain = self.reporting = self._compiled(statements, reporting=False)
        with suppress(SyntaxError, RecursionError):  # Nested too deeply to take our blocks as well.
            self.reporting = self._compiled(statements, reporting=True)

    @property
    def awaits(self) -> bool:
        return any(map(is_coroutine, self.plain))

    def _compiled(self, statements: list[ast.stmt], reporting: bool) -> list[CodeType]:
        """With `reporting`, this changes the statements."""
        shows, codes = self._shell.ast_node_interactivity, []
        for statement in statements:
            value = self._value_of(statement) if statement is statements[-1] else None
            if reporting:
                # On its own, since a docstring or a `__future__` import must come first.
                codes.append(self._compile(ast.Module(announcement(statement), []), "exec"))
                statement = instrumented(statement, self._silent_loops)
            if not isinstance(statement, ast.Expr) or not (value or shows == "all"):
                codes.append(self._compile(ast.Module([statement], []), "exec"))
            elif not value:
                codes.append(self._compile(ast.Interactive([statement]), "single"))
            if value:
                codes.append(self._compile(ast.Expression(value), "eval"))
        return codes

    def _value_of(self, last: ast.stmt) -> ast.expr | None:
        shows = self._shell.ast_node_interactivity
        if shows == "none" or self._ends_in_semicolon():
            return None
        if shows == "last_expr_or_assign" and isinstance(last, ast.Assign | ast.AugAssign):
            target = last.targets[0] if isinstance(last, ast.Assign) else last.target
            if isinstance(target, ast.Name):
                return ast.copy_location(ast.Name(target.id, ast.Load()), target)
        return last.value if isinstance(last, ast.Expr) else None

    def _ends_in_semicolon(self) -> bool:
        with suppress(tokenize.TokenError, IndexError):
            tokens = tokenize.generate_tokens(io.StringIO(self._python).readline)
            return [each for each in tokens if each.type not in _UNSEEN_TOKENS][-1].string == ";"
        return False

    def _compile(self, tree: ast.mod, mode: str) -> CodeType:
        compiler = self._shell.compile
        with compiler.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if self._shell.autoawait else 0):
            code: CodeType = compiler(tree, self.cell.filename, mode)
        return with_probes(code, self.cell.probes)


def is_coroutine(code: CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_COROUTINE)
