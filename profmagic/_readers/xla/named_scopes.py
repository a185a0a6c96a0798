"""The user's scopes in the name that JAX gives an operation, such as `jit(f)/jvp(mlp)/mul`."""

from __future__ import annotations

import re

from profmagic._trace.model import Scope

_COMPILED_CALL = re.compile(r"\bp?(jit|map)\([^()]*\)")
_TRANSFORMATION = re.compile(r"\w+\(|\)")
# What JAX adds by itself: control flow, and the formula of an einsum.
_ITS_OWN = re.compile(
    r"|while|body|cond|branch_\d+_fun|checkpoint|remat\w*|(closed|core|custom_\w+)_call\w*"
    r"|shard_map|shmap_body|.*->.*"
)


def scope_in(name: str) -> Scope | None:
    """A fusion may list several names, and goes by the first."""
    name = name.partition(";")[0].partition("[")[0]
    *parts, _primitive = _TRANSFORMATION.sub("", _COMPILED_CALL.sub("", name)).split("/")
    path = ".".join(each for each in parts if not _ITS_OWN.fullmatch(each))
    return Scope(path, "transpose(" in name) if path else None
