"""The JAX back end. JAX is imported only inside functions: asking for a device must not load it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from importlib.util import find_spec

from profmagic._capture.backends.protocol import Offer
from profmagic._capture.options import Options

# For each --device: its name, the platforms that are it, and the packages that bring one.
_ACCELERATORS = {
    "cuda": ("GPU", {"cuda", "rocm", "gpu"}, ("jax_plugins",)),
    "xla": ("TPU", {"tpu"}, ("libtpu",)),
}


def when_in_use(options: Options, offer: Offer) -> Callable[[], None]:
    from profmagic._capture.backends.jax.backend import offer_backend
    from profmagic._capture.backends.jax.runtime import when_initialised

    return when_initialised(lambda: offer_backend(options, offer))


def why_absent(device: str) -> str | None:
    """Asking JAX would initialise it. Until the program has, this goes by what is installed."""
    name, platforms, packages = _ACCELERATORS[device]
    allowed = os.environ.get("JAX_PLATFORMS")
    if jax := sys.modules.get("jax"):
        from profmagic._capture.backends.jax.runtime import clients

        if clients():
            return None if platforms & clients().keys() else f"jax finds no {name}"
        allowed = jax.config.jax_platforms
    if allowed and not platforms & set(allowed.split(",")):
        return f"jax is set to use only {allowed}"
    return None if any(map(find_spec, packages)) else f"jax has no support for a {name} installed"


def tiny_workload() -> str:
    import jax

    ones = jax.numpy.ones((8, 8))
    (ones @ ones).block_until_ready()
    return f"jax {jax.__version__}"
