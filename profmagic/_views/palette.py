"""The timeline's colours. Those of work are from Paul Tol's "light" scheme, safe for colour-blind
readers."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._trace.meanings import Category
from profmagic._trace.model import DEVICE_WORK, Ints, Kind, is_any_of

_OF_WORK = {
    Category.MATMUL: ("matmul", "#77aadd"),
    Category.CONVOLUTION: ("convolution", "#99ddff"),
    Category.ATTENTION: ("attention", "#44bb99"),
    Category.RECURRENT: ("recurrent", "#aaaa00"),
    Category.NORMALIZATION: ("normalization", "#bbcc33"),
    Category.ELEMENTWISE: ("elementwise", "#eedd88"),
    Category.REDUCTION: ("reduction", "#ee8866"),
    Category.INDEXING: ("indexing", "#ffaabb"),
    Category.LAYOUT: ("layout", "#d9b99b"),
    Category.COMMUNICATION: ("communication", "#d2a1dd"),
    Category.OTHER: ("other", "#d3d7dc"),
}
_COPY = ("copy", "#f7b84b")
_LAUNCH = ("launch or wait", "#a9b1bb")
_LEGEND = (*_OF_WORK.values(), _COPY, _LAUNCH)
# Your own structure stays pale. Neighbours mostly differ, since the name picks the shade.
_PALE = ("#d5cff0", "#bfd9e8", "#cde5cf")

COLOURS = (*(colour for _, colour in _LEGEND), *_PALE)


def colour_indexes(digest: Digest, rows: Ints) -> Ints:
    """For these slices, into COLOURS."""
    trace, slices = digest.trace, digest.trace.slices
    of_category = np.zeros(len(Category), np.int32)
    of_category[list(_OF_WORK)] = np.arange(len(_OF_WORK))
    names, name = np.unique(slices.name[rows], return_inverse=True)
    shades = np.array([zlib.crc32(trace.names[each].encode()) for each in names], np.int64)
    kind, category = slices.kind[rows], digest.category[rows]
    return np.select(
        [
            is_any_of(kind, (Kind.OPERATOR, Kind.KERNEL)) | (category == Category.COMMUNICATION),
            is_any_of(kind, DEVICE_WORK),
            kind == Kind.RUNTIME,
        ],
        [of_category[category], _LEGEND.index(_COPY), _LEGEND.index(_LAUNCH)],
        len(_LEGEND) + shades[name] % len(_PALE),
    )


def legend(indexes: Ints) -> list[dict[str, Any]]:
    """For the colours in use."""
    return [
        {"label": label, "colour": colour, "index": at}
        for at, (label, colour) in enumerate(_LEGEND)
        if at in indexes
    ]
