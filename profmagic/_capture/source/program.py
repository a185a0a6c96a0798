"""The code under the profiler, as far as its variables tell about it."""

from __future__ import annotations

import ast
import inspect
import linecache
import re
import sys
from collections import Counter
from collections.abc import Mapping
from types import FrameType

from profmagic._capture.source import mentions, usage
from profmagic._capture.source.cell import Cell

_DESCRIBES = re.compile(r"\.(shape|size|dim|ndim|numel|dtype|device|b?float\d+|u?int\d+)\b")


class Program:
    def __init__(self, cell: Cell | None, frame: FrameType) -> None:
        """`frame` is that of the `with` block. Its variables count only if there is no cell."""
        self.cell = cell
        self._frame: FrameType | None = frame
        self._line = frame.f_lineno
        self._in_loop: dict[int, set[mentions.Mention]] = {}

    @property
    def frame(self) -> FrameType:
        assert self._frame is not None
        return self._frame

    def forget(self) -> None:
        """A frame keeps its variables alive."""
        self._frame = None

    def variables(self) -> Mapping[str, object]:
        if self.cell:
            return self.cell.namespace
        return _variables_in(self._frame) if self._frame else {}

    def uses(self) -> Counter[str]:
        """A score for each framework."""
        if self.cell:
            return usage.score(mentions.in_tree(self.cell.tree), self.variables())
        if self._frame is None:
            return Counter()
        block, variables = _block_at(self._frame, self._line), self.variables()
        in_block = usage.score(mentions.in_tree(block), variables) if block else None
        return in_block or usage.score(mentions.in_code(self._frame.f_code), variables)

    def loop_is_plain(self, line: int, has_run: bool) -> bool:
        """Whether no name in one of the cell's loops could compute with a framework."""
        assert self.cell is not None
        loop, variables = self.cell.loops[line], self.variables()
        if line not in self._in_loop:
            found = {
                each for each in mentions.in_tree(loop) if not _DESCRIBES.match(each.attributes)
            }
            # Going through a container runs nothing. Its items are judged by the body's names.
            source = getattr(loop, "iter", None)
            if isinstance(source, ast.Name) and type(variables.get(source.id)) in (
                dict,
                list,
                tuple,
            ):
                parts = (each for statement in loop.body for each in mentions.in_tree(statement))
                if all(each.name != source.id for each in parts):
                    found = {each for each in found if each.name != source.id}
            self._in_loop[line] = found
        return not usage.score(self._in_loop[line], variables, has_run)


def _block_at(frame: FrameType, line: int) -> ast.With | None:
    """A script may have one block for each framework."""
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except (SyntaxError, ValueError):
        return None
    blocks = (each for each in ast.walk(tree) if isinstance(each, ast.With))
    return next((each for each in blocks if each.lineno <= line <= each.body[0].lineno), None)


def _variables_in(frame: FrameType) -> dict[str, object]:
    # Before 3.13, a function's `f_locals` is a copy that keeps its values alive, and is the very
    # dict that `locals()` hands out.
    is_copy = sys.version_info < (3, 13) and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if is_copy and ({"locals", "vars"} & set(frame.f_code.co_names) or sys.gettrace()):
        return dict(frame.f_globals)
    found = {**frame.f_globals, **frame.f_locals}
    if is_copy:
        frame.f_locals.clear()
    return found
