"""Finds objects that their framework keeps no list of."""

from __future__ import annotations

import gc
from itertools import compress
from typing import Any


def instances_of(*bases: type) -> list[Any]:
    """Runs none of the objects' code, as `isinstance` could."""
    wanted, objects = {each for base in bases for each in family_of(base)}, gc.get_objects()
    return list(compress(objects, map(wanted.__contains__, map(type, objects))))


def family_of(base: type) -> list[type]:
    """The class, and all that derive from it."""
    children: list[type] = type.__subclasses__(base)
    return [base, *(each for child in children for each in family_of(child))]
