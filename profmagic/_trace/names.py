"""Readable forms of C++ kernel names, which run to thousands of characters."""

from __future__ import annotations

import re

_MOST_CHARACTERS, _MOST_PATH_CHARACTERS = 96, 22
_NESTED = re.compile(r"<[^<>]*>|\([^()]*\)")
_DEEPEST_TEMPLATE = 40
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*")
# Generic launchers take the real work as a template argument.
_LAUNCHER = re.compile(
    r"[Ee]lementwise|reduce_kernel|ReduceKernel|multi_tensor_apply|^(device_)?[Kk]ernel2?$"
)
_WORK = re.compile(r"Functor|Ops?$|_kernel|_cuda$|_impl$|^launch_|^cutlass_|[Gg]emm|[Aa]ttn")
_PLUMBING = re.compile(
    r"^gpu_(kernel|index)|^[AB]?UnaryFunctor$|^BinaryFunctor$|^BinaryOp\w*Functor$"
    r"|^ReduceOp$|^UnaryOpFunctor$|^CollectiveMainloop"
)


def function_name(name: str) -> str:
    """The bare function in a C++ signature; any other name as it is."""
    if name.startswith("_Z"):
        return _mangled_function(name)
    if "<" not in name and "(" not in name:
        return name
    outline = name.replace("(anonymous namespace)::", "")
    for _ in range(_DEEPEST_TEMPLATE):
        outline, found = _NESTED.subn("", outline)
        if not found:
            break
    words = re.split(r"[<(\[]", outline)[0].split()
    named = [part for part in "".join(words[-1:]).split("::") if part and not part.startswith("{")]
    return named[-1] if named else name


def _mangled_function(name: str) -> str:
    """The last of the length-prefixed words that a mangled name begins with."""
    word, rest = name, name.removeprefix("_Z").removeprefix("N")
    while length := re.match(r"L?(\d{1,4})", rest):
        end = length.end() + int(length[1])
        word, rest = rest[length.end() : end] or word, rest[end:]
    return word


def short_name(name: str) -> str:
    short = function_name(name)
    if short != name and not name.startswith("_Z") and _LAUNCHER.search(short):
        for word in _IDENTIFIER.findall(name.partition(short)[2]):
            if _WORK.search(word) and not _PLUMBING.search(word):
                short = word if short.lower().startswith("kernel") else f"{word} ({short})"
                break
    return short if len(short) <= _MOST_CHARACTERS else short[: _MOST_CHARACTERS - 1] + "…"


def short_path(path: str) -> str:
    """A module's path differs from its neighbours' at its end."""
    parts = path.split(".")
    while len(parts) > 1 and len(".".join(parts)) > _MOST_PATH_CHARACTERS:
        del parts[0]
    return ".".join(parts) if len(parts) > path.count(".") else "…" + ".".join(parts)
