"""Facts that are worth telling the user. The catalogue of findings puts them into words."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, init=False)
class Note:
    """The id and the cause choose the wording.

    The values are numbers, names, paths and quoted errors or logs, never advice.
    """

    id: str
    cause: str
    values: Mapping[str, Any]

    def __init__(self, id: str, cause: str = "", **values: Any) -> None:
        vars(self).update(id=id, cause=cause, values=values)

    def with_values(self, **values: Any) -> Note:
        return type(self)(self.id, self.cause, **{**self.values, **values})
