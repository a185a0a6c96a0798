"""One back end per profiler, behind the protocol in `protocol`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import metadata
from importlib.util import find_spec

from profmagic._capture.backends.protocol import Backend
from profmagic._capture.imports import when_imported
from profmagic._capture.options import Options
from profmagic._errors import OptionError


def check_available(options: Options) -> None:
    if options.backend not in ("auto", "torch"):
        raise OptionError(f"--backend {options.backend} is not supported. Only torch is.")
    if options.backend == "torch" and find_spec("torch") is None:
        raise OptionError("--backend torch was asked for, but PyTorch is not installed.")
    if options.stack and stacks_crash():
        raise OptionError(
            "--stack would crash the process: torch before 2.8 cannot trace Python 3.13. "
            "Upgrade torch, or leave out --stack."
        )
    if options.device not in ("auto", "cpu"):
        from profmagic._capture.backends.pytorch.devices import check_present

        check_present(options.device)


def stacks_crash() -> bool:
    try:
        return sys.version_info >= (3, 13) and metadata.version("torch").startswith(
            ("2.6.", "2.7.")
        )
    except metadata.PackageNotFoundError:
        return False


def when_in_use(options: Options, callback: Callable[[Backend], None]) -> Callable[[], None]:
    """Calls back once the program has imported its framework. Returns a function that cancels.

    Importing it first could change results: a cell may set CUDA_VISIBLE_DEVICES ahead of it.
    """

    def make() -> None:
        from profmagic._capture.backends.pytorch import TorchBackend

        callback(TorchBackend(options))

    return when_imported("torch", make)
