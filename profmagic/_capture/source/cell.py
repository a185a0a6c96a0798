"""What the text of a cell, or of a script, says about its loops and lines."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterable, Mapping
from traceback import walk_tb

from profmagic._capture.source.probes import Probe
from profmagic._capture.source.statements import LOOPS, WITHS, outside_functions, statements_of

_MODEL_PARTS = re.compile(r"\.(named_)?(parameters|modules|children|buffers)\(|\.param_groups")
# It chooses the GPUs, or forks the processes that will use them.
_SETS_UP_GPUS = re.compile(
    r"_VISIBLE_DEVICES['\"]|\b(notebook_launcher|start_processes|Process|Pool)\(|ddp_(fork|notebook)"
)
_STEPPING_METHOD = re.compile(
    r"train|fit|generate|run|main|evaluate|predict|infer|bench|step|backward|forward|valid"
)


class Cell:
    def __init__(
        self,
        source: str,
        filename: str,
        tree: ast.Module,
        namespace: Mapping[str, object],
        is_a_script: bool = False,
    ) -> None:
        """`tree` is `source` with its magics turned into calls, on the same lines."""
        self.is_a_script = is_a_script
        self.sets_up_gpus = bool(_SETS_UP_GPUS.search(source))
        self.source, self.filename, self.tree, self.namespace = source, filename, tree, namespace
        self._nodes = list(outside_functions(tree))
        self._statements = statements_of(tree)
        self.probes: dict[int, Probe] = {}  # By line. Compiling the cell adds them.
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
        return sorted({each.line for each in self._statements.values() if each.only_fetches})

    @property
    def is_one_pass(self) -> bool:
        """One backward pass and optimizer step after all loops, which are then part of it."""
        loops = [loop for line, loop in self.loops.items() if line not in self.loops_over_parts]
        last_line = max((loop.end_lineno or 0 for loop in loops), default=0)
        backward, step = (_method_calls(self._nodes, name) for name in ("backward", "step"))
        in_loops = any(_method_calls(ast.walk(loop), "backward") for loop in loops)
        return bool(self.loops and backward and not in_loops and min(step, default=0) > last_line)

    @property
    def starts_a_command(self) -> bool:
        """With `!`, or with `subprocess`."""
        return bool(_method_calls(self._nodes, "system")) or "subprocess." in self.source

    def calls_step_in(self, loop_line: int) -> bool:
        return loop_line in self._stepping_loops

    def line_of_failure(self, error: BaseException) -> int | None:
        for frame, line in walk_tb(error.__traceback__):
            if frame.f_code.co_name == "<module>" and frame.f_code.co_filename == self.filename:
                return self._statements[line].line if line in self._statements else line
        return None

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


def _method_calls(nodes: Iterable[ast.AST], name: str) -> list[int]:
    calls = (node for node in nodes if isinstance(node, ast.Call))
    return [call.lineno for call in calls if getattr(call.func, "attr", None) == name]


def _may_step(call: ast.Call) -> bool:
    if isinstance(call.func, ast.Attribute):
        return bool(_STEPPING_METHOD.search(call.func.attr))
    name = getattr(call.func, "id", "")
    return name in ("map", "exec", "eval") or not hasattr(builtins, name)
