"""A script or a module, set up as Python would run it, and compiled like a cell."""

from __future__ import annotations

import ast
import builtins
import pkgutil
import runpy
import sys
import tokenize
import warnings
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType, TracebackType
from typing import Any

from profmagic._capture.source.cell import Cell
from profmagic._capture.source.instrument import announcement, instrumented
from profmagic._capture.source.probes import with_probes
from profmagic._errors import OptionError

# Python clears a module that nothing refers to, and ours is still running.
_replaced: list[ModuleType] = []


class Script:
    def __init__(self, words: list[str], every_loop: bool) -> None:
        """`words` are `SCRIPT ARGS` or `-m MODULE ARGS`. This sets `sys.argv` and `sys.path`."""
        self._module = ModuleType("__main__")
        spec = self._find(words)
        self.name = spec.name.removesuffix(".__main__") if spec else Path(self.path).stem
        self._module.__dict__.update(
            __annotations__={},
            __builtins__=builtins,
            __cached__=spec and spec.cached,
            __file__=self.path,
            __loader__=spec.loader if spec else SourceFileLoader("__main__", self.path),
            __package__=spec and spec.parent,
            __spec__=spec,
        )
        try:
            with tokenize.open(self.path) as file:
                source = file.read()
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise OptionError(f"{self.path} cannot be read ({reason}). Name a .py file.") from None
        self._plain = self._reporting = compile(source, self.path, "exec", dont_inherit=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python has shown them once.
            self.cell = Cell(source, self.path, ast.parse(source), vars(self._module), True)
            with suppress(SyntaxError, RecursionError):  # Too deeply nested to take our blocks.
                self._reporting = self._instrumented(source, every_loop)

    def _find(self, words: list[str]) -> ModuleSpec | None:
        if words[0] != "-m":
            sys.argv[:] = words
            self.path = str(Path(words[0]).absolute())
            _put_first_on_the_path(Path(self.path).resolve().parent)
            return None
        name, sys.argv[:] = words[1], ["-m", *words[2:]]
        _put_first_on_the_path(Path.cwd())
        try:  # This imports the module's parent packages, as Python does.
            spec: ModuleSpec = runpy._get_module_details(name, OptionError)[1]  # type: ignore[attr-defined]
        except OptionError as error:
            raise OptionError(f"{error}. Check the name, and the folder you are in.") from None
        self.path = sys.argv[0] = str(spec.origin)
        return spec

    def _instrumented(self, source: str, every_loop: bool) -> CodeType:
        silent_loops = () if every_loop else self.cell.loops_over_parts
        tree = ast.parse(source)
        # A docstring and the `__future__` imports must stay first.
        kept = int(ast.get_docstring(tree) is not None)
        kept += sum(getattr(each, "module", None) == "__future__" for each in tree.body)
        tree.body[kept:] = [
            part
            for each in tree.body[kept:]
            for part in (*announcement(each), instrumented(each, silent_loops))
        ]
        return with_probes(compile(tree, self.path, "exec", dont_inherit=True), self.cell.probes)

    def run(self, reporting: bool) -> None:
        for name in {"__main__", "__mp_main__"} & sys.modules.keys():
            _replaced.append(sys.modules[name])
            sys.modules[name] = self._module
        exec(self._reporting if reporting else self._plain, vars(self._module))


def _put_first_on_the_path(folder: Path) -> None:
    """The user's `statistics.py` must not lose to a module of that name that we have imported."""
    if getattr(sys.flags, "safe_path", False):
        return
    sys.path.insert(0, str(folder))
    theirs = {each.name for each in pkgutil.iter_modules([str(folder)])} - {"__main__", "profmagic"}
    for name, module in list(sys.modules.items()):
        origin = getattr(getattr(module, "__spec__", None), "origin", None)
        is_overruled = name.partition(".")[0] in theirs and origin not in ("built-in", "frozen")
        if is_overruled and not Path(origin or "").is_relative_to(folder):
            _replaced.append(sys.modules.pop(name))


def hide_our_frames() -> None:
    """From the traceback that Python prints for the error that is now on its way out."""
    hook = sys.excepthook

    def without_ours(kind: Any, error: BaseException, traceback: TracebackType | None) -> None:
        entry, sys.excepthook = traceback, hook
        while entry is not None:
            if entry.tb_frame.f_code in (Script.run.__code__, Script.__init__.__code__):
                traceback = entry.tb_next
            entry = entry.tb_next
        hook(kind, error.with_traceback(traceback), traceback)

    sys.excepthook = without_ours
