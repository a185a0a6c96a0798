"""Mends the JSON of profilers that build their text by hand and escape nothing."""

from __future__ import annotations

import json
import re
from typing import Any

# A name may hold any number of bare quotes, so it is known by what follows it: "pid", as Kineto
# writes it; failing that, another key of the event, or the event's end.
_UP_TO_PID = r'(?:(?!"(?:ph|name|cat|ts|dur|tid|args)"\s*:)[^\n]){0,20000}?(?=",\s*"pid"\s*:)'
_KEY = r',\s*"(?:pid|tid|ph|ts|dur|cat|id|bp|args)"\s*:'
_EVENT_END = r"\}\s*(?:\}\s*)?(?:,\s*\{|\]|\Z)"
_NAME = re.compile(
    rf'("name"\s*:\s*")({_UP_TO_PID}|.{{0,20000}}?(?="\s*(?:{_KEY}|{_EVENT_END})))',
    re.DOTALL,
)
# Elsewhere a quote ends a string only if punctuation follows.
_STRING_OR_WORD = re.compile(
    r'"((?:[^"\\]|\\.|"(?!\s*(?:[:,}\]]|\Z)))*)"|-?\b(?:inf(?:inity)?|nan|N/A)\b',
    re.DOTALL | re.IGNORECASE,
)
_SUSPECT = re.compile(r'["\\\x00-\x1f]')


def repaired(text: bytes) -> bytes:
    """Events with bad bytes replaced, their strings escaped, and `inf` and the like as null."""
    mended = _NAME.sub(lambda match: match[1] + _escaped(match[2]), text.decode(errors="replace"))
    return _STRING_OR_WORD.sub(_mend_token, mended).encode()


def _mend_token(match: re.Match[str]) -> str:
    return "null" if match[1] is None else f'"{_escaped(match[1])}"'


def _escaped(content: str) -> str:
    if not _SUSPECT.search(content):
        return content
    try:
        meant = json.loads(f'"{content}"').encode(errors="replace").decode()
    except ValueError:
        meant = content
    return json.dumps(meant, ensure_ascii=False)[1:-1]


def salvaged_keys(text: bytes, keys: tuple[str, ...]) -> dict[str, Any]:
    """Those of `keys` whose values can still be read from a broken object."""
    broken = text.decode(errors="replace")
    found = {}
    for key in keys:
        if match := re.search(rf'"{key}"\s*:\s*', broken):
            try:
                found[key] = json.JSONDecoder().raw_decode(broken, match.end())[0]
            except (RecursionError, ValueError):
                continue
    return found
