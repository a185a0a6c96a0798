"""The code under the profiler, as far as its variables tell about it."""

from __future__ import annotations

import ast
import ctypes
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
        frame, self._frame = self._frame, None
        if frame and _has_a_copy_of_its_variables(frame) and _may_clear_the_copy(frame):
            _clear_the_copy(frame)

    def variables(self) -> Mapping[str, object]:
        if self.cell:
            return self.cell.namespace
        return _variables_in(self._frame) if self._frame else {}

    def uses(self, has_run: bool = False) -> Counter[str]:
        """A score for each framework."""
        if self.cell:
            return usage.score(mentions.in_tree(self.cell.tree), self.variables(), has_run)
        if self._frame is None:
            return Counter()
        block, variables = _block_at(self._frame, self._line), self.variables()
        in_block = usage.score(mentions.in_tree(block), variables, has_run) if block else None
        return in_block or usage.score(mentions.in_code(self._frame.f_code), variables)

    def has_run_tensorflow(self) -> bool:
        uses = self.uses(has_run=True) if "tensorflow" in sys.modules else Counter()
        return [name for name, _ in uses.most_common(1)] == ["tensorflow"]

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
    if not _has_a_copy_of_its_variables(frame) or _is_copied_at_each_line(frame):
        return {**frame.f_globals, **frame.f_locals}
    if not _may_clear_the_copy(frame):
        return dict(frame.f_globals)
    found = {**frame.f_globals, **frame.f_locals}
    _clear_the_copy(frame)
    return found


def _has_a_copy_of_its_variables(frame: FrameType) -> bool:
    """Before 3.13, a function's `f_locals` is a copy that keeps its values alive."""
    return sys.version_info < (3, 13) and bool(frame.f_code.co_flags & inspect.CO_OPTIMIZED)


def _is_copied_at_each_line(frame: FrameType) -> bool:
    """Python 3.10 makes the copy before each call of a tracer, and writes it back afterwards."""
    return sys.version_info < (3, 11) and frame.f_trace is not None


def _may_clear_the_copy(frame: FrameType) -> bool:
    """It is the very dict that `locals()` hands out."""
    is_traced = sys.gettrace() or _is_copied_at_each_line(frame)
    return not (is_traced or {"locals", "vars"} & set(frame.f_code.co_names))


def _clear_the_copy(frame: FrameType) -> None:
    frame.f_locals.clear()
    # This writes nothing back. It keeps a tracer from making the copy again.
    ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
