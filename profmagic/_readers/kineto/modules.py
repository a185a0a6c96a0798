"""Module calls, which a trace with stacks has among its Python frames."""

from __future__ import annotations

import numpy as np

from profmagic._readers.draft import Table
from profmagic._trace.interning import Interner, lookup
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
    rows = np.flatnonzero(slices.kind == Kind.MODULE)
    parents = lookup(rows, slices.parent[rows])
    chains, chain_of_row = Interner[tuple[int, int]](), list[int]()
    for parent, name in zip(parents.tolist(), slices.name[rows].tolist(), strict=True):
        chain_of_row.append(chains[NONE if parent == NONE else chain_of_row[parent], name])
    paths: list[list[str]] = []
    for caller, name in chains:
        own, outer = names[name].removeprefix(_PREFIX), [] if caller == NONE else paths[caller]
        paths.append(outer if outer[-1:] == [own] else [*outer[:_DEEPEST_PATH], own])
    added = Interner[str]()
    classes = (path[-1].rpartition("_")[0] or path[-1] for path in paths)
    slices.name[rows] = len(names) + added.column(map(".".join, paths))[chain_of_row]
    slices.operation[rows] = len(names) + added.column(classes)[chain_of_row]
    names += added
