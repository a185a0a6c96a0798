"""See why a deep-learning cell is slow: `%load_ext profmagic`, then `%%profile` above the cell."""

from __future__ import annotations

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

# These are imported at once so that torch.compile finds them without a graph break.
from profmagic._capture.marking import is_recording, label, step
from profmagic._errors import ProfileError
from profmagic._version import __version__ as __version__

if _TYPE_CHECKING:
    from profmagic._api.comparing import Comparison, compare
    from profmagic._api.loading import last, last_widget, load, ranks, runs
    from profmagic._api.recording import profile
    from profmagic._api.result import Profile

__all__ = [
    "Comparison",
    "Profile",
    "ProfileError",
    "compare",
    "is_recording",
    "label",
    "last",
    "last_widget",
    "load",
    "profile",
    "ranks",
    "runs",
    "step",
]

# Loaded on first use, so that `%load_ext profmagic` imports neither NumPy nor pandas.
_HOMES = {
    "Comparison": "comparing",
    "Profile": "result",
    "compare": "comparing",
    "last": "loading",
    "last_widget": "loading",
    "load": "loading",
    "profile": "recording",
    "ranks": "loading",
    "runs": "loading",
}


def __getattr__(name: str) -> _Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'profmagic' has no attribute {name!r}")
    return getattr(_import_module(f"profmagic._api.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__", "load_ipython_extension", "unload_ipython_extension"]


def load_ipython_extension(shell: _Any) -> None:
    _import_module("profmagic._magics").register(shell)


def unload_ipython_extension(shell: _Any) -> None:
    _import_module("profmagic._magics").unregister(shell)
