"""Module calls, which a trace with stacks has among its Python frames."""

from __future__ import annotations

import numpy as np

from profmagic._readers.draft import Table
from profmagic._trace.interning import Interner
from profmagic._trace.model import NONE, Kind, Slices

_PREFIX = "nn.Module: "
_DEEPEST_PATH = 32


def add_module_spans(spans: Table, names: list[str]) -> bool:
    """Repeats each module's frame as a module. Returns whether there were any."""
    is_module = np.array([name.startswith(_PREFIX) for name in names], bool)[spans["name"]]
    rows = np.flatnonzero(is_module & (spans["kind"] == Kind.PYTHON))
    if not len(rows) or np.any(spans["kind"] == Kind.MODULE):
        return False
    for key, column in spans.items():
        spans[key] = np.append(column, column[rows])
    spans["kind"][-len(rows) :] = Kind.MODULE
    return True


def name_by_callers(slices: Slices, names: list[str]) -> None:
    """Torch knows only a class and a number, so the path is one of callers: `Net_0.Linear_2`."""
    added, paths = Interner[str](), dict[int, list[str]]()
    rows = np.flatnonzero(slices.kind == Kind.MODULE)
    columns = (rows, slices.parent[rows], slices.name[rows])
    for row, parent, name in zip(*(each.tolist() for each in columns), strict=True):
        own = names[name].removeprefix(_PREFIX)
        outer = [] if parent == NONE else paths[parent]
        paths[row] = outer if outer[-1:] == [own] else [*outer[:_DEEPEST_PATH], own]
        slices.name[row] = len(names) + added[".".join(paths[row])]
        slices.operation[row] = len(names) + added[own.rpartition("_")[0] or own]
    names += added
