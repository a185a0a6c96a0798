"""Tells the ledger what libraries do for the program.

These apply whichever back end records, since a JAX program may well use torch's DataLoader. None
of them imports its library: each is patched once the program has.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from profmagic._capture.backends.libraries import compilers, loaders, trainers
from profmagic._capture.backends.libraries.marker import Marker
from profmagic._capture.backends.protocol import Listener


@contextmanager
def followed(
    listener: Listener,
    opaque: Callable[[Any], Any] = lambda function: function,
    never_compile: Callable[[Any], Any] = lambda function: function,
    is_traced: Callable[[], bool] = lambda: False,
) -> Iterator[None]:
    """The functions hide our code from the framework's compiler, and tell when that is tracing."""
    with closing(Marker(listener, opaque, never_compile, is_traced)) as marker:
        for library in (loaders, compilers, trainers):
            library.follow(marker)
        yield
