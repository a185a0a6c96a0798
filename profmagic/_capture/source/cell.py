"""What a cell's text says about its loops and lines."""

from __future__ import annotations

import ast
import builtins
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from traceback import walk_stack, walk_tb
from types import FrameType

from profmagic._trace.context import NO_LINE, source_lines

LOOPS = (ast.For, ast.AsyncFor, ast.While)
WITHS = (ast.With, ast.AsyncWith)
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_MODEL_PARTS = re.compile(r"\.(named_)?(parameters|modules|children|buffers)\(|\.param_groups")
_STEPPING_METHOD = re.compile(
    r"train|fit|generate|run|main|evaluate|predict|infer|bench|step|backward|forward|valid"
)


class Cell:
    def __init__(
        self, source: str, filename: str, tree: ast.Module, namespace: Mapping[str, object]
    ) -> None:
        """`tree` is `source` with its magics turned into calls, on the same lines."""
        self.source, self.filename, self.tree, self.namespace = source, filename, tree, namespace
        self._lines = source_lines(source)
        self._nodes = list(_outside_functions(tree))
        self.loops = {node.lineno: node for node in self._nodes if isinstance(node, LOOPS)}
        inside = {line: list(ast.walk(loop)) for line, loop in self.loops.items()}
        self._stepping_loops = {line for line in inside if _method_calls(inside[line], "step")}
        self.loops_over_parts = {
            line for line, loop in self.loops.items() if _runs_through_parts(loop, inside[line][1:])
        }

    @property
    def block_lines(self) -> list[int]:
        return [node.lineno for node in self._nodes if isinstance(node, (*LOOPS, *WITHS))]

    @property
    def fetch_lines(self) -> list[int]:
        """Those that do nothing but take the next item: a `for`, or `x = next(it)`."""
        statements = (node for node in self._nodes if isinstance(node, ast.stmt))
        return sorted({node.lineno for node in statements if _only_fetches(node)})

    @property
    def is_one_pass(self) -> bool:
        """One backward pass and optimizer step after all loops, which are then part of it."""
        loops = [loop for line, loop in self.loops.items() if line not in self.loops_over_parts]
        last_line = max((loop.end_lineno or 0 for loop in loops), default=0)
        backward, step = (_method_calls(self._nodes, name) for name in ("backward", "step"))
        in_loops = any(_method_calls(ast.walk(loop), "backward") for loop in loops)
        return bool(self.loops and backward and not in_loops and min(step, default=0) > last_line)

    def calls_step_in(self, loop_line: int) -> bool:
        return loop_line in self._stepping_loops

    def text_of(self, line: int) -> str:
        return self._lines[line - 1].strip() if 0 < line <= len(self._lines) else ""

    def present_line(self) -> int:
        """Of the statement that the cell is running."""
        return self._statement_in(walk_stack(sys._getframe())) or NO_LINE

    def line_of_failure(self, error: BaseException) -> int | None:
        return self._statement_in(walk_tb(error.__traceback__))

    def _statement_in(self, frames: Iterable[tuple[FrameType, int]]) -> int | None:
        for frame, line in frames:
            if frame.f_code.co_name == "<module>" and frame.f_code.co_filename == self.filename:
                return self._statement_lines.get(line, line)
        return None

    @cached_property
    def _statement_lines(self) -> dict[int, int]:
        """For each line, where its innermost statement starts."""
        statements = (node for node in self._nodes if isinstance(node, ast.stmt))
        return {
            line: node.lineno
            for node in sorted(statements, key=lambda node: node.lineno)
            for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)
        }

    def is_import(self, line: int) -> bool:
        return self.text_of(line).startswith(("import ", "from "))

    def work_after(self, line: int, loops_only: bool) -> int | None:
        """The first line after the statement on `line` that might have steps of its own."""
        nodes = self._nodes
        statements = [node for node in nodes if isinstance(node, ast.stmt) and node.lineno == line]
        end = max((node.end_lineno or line for node in statements), default=line)
        return min(
            (
                node.lineno
                for node in nodes
                if isinstance(node, (*LOOPS, ast.Call))
                and node.lineno > end
                and (not isinstance(node, ast.Call) or (not loops_only and _may_step(node)))
            ),
            default=None,
        )


def _runs_through_parts(loop: ast.stmt, inside: list[ast.AST]) -> bool:
    """A loop over parameters, layers or optimizers is part of a step, never a step."""
    if not isinstance(loop, ast.For) or any(isinstance(node, LOOPS) for node in inside):
        return False
    items = {node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name)}
    calls = [node for node in inside if isinstance(node, ast.Call)]
    calls_its_items = any(getattr(call.func, "id", None) in items for call in calls)
    of_optimizers = {f"{item}.{method}()" for item in items for method in ("step", "zero_grad")}
    only_steps_them = bool(calls) and all(
        not call.args and ast.unparse(call) in of_optimizers for call in calls
    )
    is_over_layers = calls_its_items and not _method_calls(calls, "backward")
    return is_over_layers or only_steps_them or bool(_MODEL_PARTS.search(ast.unparse(loop.iter)))


def _outside_functions(tree: ast.AST) -> Iterator[ast.AST]:
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        yield node
        waiting += (each for each in ast.iter_child_nodes(node) if not isinstance(each, SCOPES))


def _method_calls(nodes: Iterable[ast.AST], name: str) -> list[int]:
    calls = (node for node in nodes if isinstance(node, ast.Call))
    return [call.lineno for call in calls if getattr(call.func, "attr", None) == name]


def _only_fetches(node: ast.stmt) -> bool:
    if isinstance(node, ast.For | ast.AsyncFor):
        return node.body[0].lineno > node.lineno
    call = node.value if isinstance(node, ast.Assign) else None
    return isinstance(call, ast.Call) and getattr(call.func, "id", None) == "next"


def _may_step(call: ast.Call) -> bool:
    if isinstance(call.func, ast.Attribute):
        return bool(_STEPPING_METHOD.search(call.func.attr))
    name = getattr(call.func, "id", "")
    return name in ("map", "exec", "eval") or not hasattr(builtins, name)
