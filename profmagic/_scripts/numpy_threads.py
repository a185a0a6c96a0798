"""Loads NumPy as a script would have.

We need NumPy before the script begins. Its BLAS reads variables such as `OMP_NUM_THREADS` only as
it loads, and many scripts set those in their first lines.
"""

from __future__ import annotations

import ast
import os
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

# Without these, and without Python's built-in functions, a statement is sure to end.
_MAY_NOT_END = (ast.While, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def load_numpy_for(words: list[str]) -> None:
    """`words` are `SCRIPT ARGS` or `-m MODULE ARGS`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are shown when the script is compiled to be run.
        wanted, before = _variables_set_first(_statements(words)), dict(os.environ)
    changed = {name: value for name, value in wanted.items() if name.endswith("_NUM_THREADS")}
    os.environ.update({name: str(value) for name, value in changed.items()})
    try:
        import_module("numpy")
    finally:
        for name in changed:
            del os.environ[name]
        os.environ.update(before)


def _statements(words: list[str]) -> list[ast.stmt]:
    """A script that cannot be read is reported later."""
    stem = words[1].replace(".", os.sep) if words[0] == "-m" else None
    for path in (f"{stem}/__main__.py", f"{stem}.py") if stem else words[:1]:
        with suppress(OSError, SyntaxError, ValueError, RecursionError):
            return ast.parse(Path(path).read_bytes()).body
    return []


def _variables_set_first(statements: list[ast.stmt]) -> dict[str, str]:
    """Tries the lines before the first import of a package, on a copy of the environment.

    That copy is all that they can reach, so they have no effect.
    """
    environ, packages = dict(os.environ), []
    copy_of_os = SimpleNamespace(environ=environ, getenv=environ.get, cpu_count=os.cpu_count)

    def stand_in_for(name: str, *_: object) -> object:
        if name.partition(".")[0] not in sys.stdlib_module_names:
            packages.append(name)
            raise ImportError(name)
        return copy_of_os if name == "os" else None

    names = {"__name__": "__main__", "__builtins__": {"__import__": stand_in_for, "str": str}}
    for statement in statements:
        if not any(isinstance(each, _MAY_NOT_END) for each in ast.walk(statement)):
            with suppress(Exception):
                exec(compile(ast.Module([statement], []), "<script>", "exec"), names)
        if packages:
            break
    return environ
