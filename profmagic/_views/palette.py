"""Slice colours: Paul Tol's "light" scheme, which is safe for colour-blind readers."""

from __future__ import annotations

import zlib

from profmagic._trace.model import Kind

_BY_NAME = ("#77aadd", "#ee8866", "#eedd88", "#ffaabb", "#99ddff", "#44bb99", "#bbcc33", "#aaaa00")
_BY_KIND = {Kind.LABEL: "#c9c3e6", Kind.RUNTIME: "#bfc5cc", Kind.OTHER: "#bfc5cc"}

COLOURS = (*_BY_NAME, *dict.fromkeys(_BY_KIND.values()))


def colour_index(name: str, kind: int) -> int:
    """The same name has the same colour in every trace."""
    if kind in _BY_KIND:
        return COLOURS.index(_BY_KIND[Kind(kind)])
    return zlib.crc32(name.encode()) % len(_BY_NAME)
