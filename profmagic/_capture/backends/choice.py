"""Which back end records."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import NamedTuple, cast

from profmagic._capture.backends.protocol import Backend, Package
from profmagic._capture.backends.training import when_the_gpu_is_chosen
from profmagic._capture.options import Options
from profmagic._capture.process.imports import when_imported
from profmagic._errors import OptionError
from profmagic._faults import Faults
from profmagic._trace.notes import Note


class Entry(NamedTuple):
    package: str  # Ours, beside this file. It is imported only once the program has `module`.
    framework: str  # As --backend names it.
    module: str
    devices: tuple[str, ...]  # What --device may be, besides "auto".
    may_be_probed: bool = True  # False: not worth importing only to look for a device.

    def load(self) -> Package:
        return cast(Package, import_module(f"{__package__}.{self.package}"))


# For one framework, a later entry that is in use replaces an earlier one.
ENTRIES = (
    Entry("pytorch", "torch", "torch", ("cpu", "cuda", "xpu", "mps")),
    Entry("npu", "torch", "torch_npu", ("npu",)),
    Entry("torch_xla", "torch", "torch_xla", ("xla",)),
    Entry("jax", "jax", "jax", ("cpu", "cuda", "xla")),
    Entry("paddle", "paddle", "paddle", ("cpu", "cuda", "xpu", "npu"), may_be_probed=False),
)


def _allowed(options: Options) -> list[Entry]:
    return [
        each
        for each in ENTRIES
        if options.backend in ("auto", each.framework) and options.device in ("auto", *each.devices)
    ]


def check_available(options: Options) -> None:
    allowed = _allowed(options)
    asked = (
        f"--backend {options.backend}" if options.device == "auto" else f"--device {options.device}"
    )
    if not allowed:
        raise OptionError(f"--backend {options.backend} cannot record --device {options.device}.")
    probed = [each for each in allowed if each.may_be_probed or options.backend == each.framework]
    loaded = [each for each in allowed if each.module in sys.modules]
    installed = loaded or [each for each in probed if find_spec(each.module)][:1]
    if not installed and (options.backend, options.device) != ("auto", "auto"):
        needs = " or ".join(each.module for each in probed)
        raise OptionError(f"{asked} was asked for, but {needs} is not installed.")
    if options.stack and options.backend in ("auto", "torch") and stacks_crash():
        raise OptionError(
            "--stack would crash the process: torch before 2.8 cannot trace Python 3.13. "
            "Upgrade torch, or leave out --stack."
        )
    if options.device not in ("auto", "cpu"):
        _check_device(options.device, installed)


def _check_device(device: str, installed: list[Entry]) -> None:
    absences = []
    for entry in installed:
        try:
            absences.append(entry.load().why_absent(device))
        except Exception as error:
            absences.append(f"{entry.module} cannot be imported ({error})")
    if all(absences):
        raise OptionError(
            f"--device {device} was asked for, but {absences[0]}. "
            "Leave out --device to use what is present."
        )


def stacks_crash() -> bool:
    try:
        return sys.version_info >= (3, 13) and metadata.version("torch").startswith(
            ("2.6.", "2.7.")
        )
    except metadata.PackageNotFoundError:
        return False


def loaded_frameworks() -> list[str]:
    return list(dict.fromkeys(each.framework for each in ENTRIES if each.module in sys.modules))


def when_a_compiler_loads(hide: Callable[..., None], faults: Faults) -> Callable[[], None]:
    """Whichever back end records, torch.compile looks at every Python function that runs.

    `hide` is given the compiler's `never_compile` and `opaque`. Returns a function that cancels.
    """

    def loaded() -> None:
        with faults:
            compiler = import_module(f"{__package__}.pytorch.compiler")
            hide(compiler.never_compile, compiler.opaque)

    return when_imported("torch._dynamo", loaded)


class Chooser:
    """Hands over a back end once the program uses its framework, and a better one if it comes.

    Importing a framework first could change results: a cell may set CUDA_VISIBLE_DEVICES ahead.
    """

    def __init__(
        self,
        options: Options,
        uses: Callable[[], Mapping[str, int]],
        take: Callable[[Callable[[], Backend]], bool],
        faults: Faults,
        sets_up_gpus: bool = False,
    ) -> None:
        """`uses` scores each framework. `take` returns whether the back end was taken."""
        self._sets_up_gpus, self._is_waiting = sets_up_gpus, False
        self._options, self._uses, self._take, self._faults = options, uses, take, faults
        self._undo = ExitStack()
        self._at_the_start: list[tuple[Entry, Callable[[], Backend]]] | None = []
        self._chosen: Entry | None = None

    def begin(self) -> None:
        for entry in _allowed(self._options):
            self._undo.callback(when_imported(entry.module, partial(self._imported, entry)))
        ready, self._at_the_start = self._at_the_start or [], None
        if len(ready) > 1:
            # In a tie, take the framework that is listed first, and of its entries the last.
            uses, order = self._uses(), [each.framework for each in ENTRIES]
            ready.sort(key=lambda each: (uses[each[0].framework], -order.index(each[0].framework)))
        if ready:
            self._offer(*ready[-1])

    def close(self) -> None:
        self._undo.close()

    def note(self) -> Note | None:
        """Says which was taken, if the choice was ours and there was one to make."""
        if self._chosen is None and self._is_waiting:
            return Note("no-operators", "gpu-not-chosen")
        if self._chosen is None or self._options.backend != "auto":
            return None
        framework = self._chosen.framework
        if not (others := [each for each in loaded_frameworks() if each != framework]):
            return None
        return Note("backend-chosen", framework=framework, others=others, several=len(others) > 1)

    def _imported(self, entry: Entry) -> None:
        if not (self._sets_up_gpus and entry.module == "torch"):
            self._await_its_use(entry)
            return
        with self._faults:
            self._is_waiting = True
            self._undo.callback(when_the_gpu_is_chosen(partial(self._await_its_use, entry)))

    def _await_its_use(self, entry: Entry) -> None:
        self._is_waiting &= entry.module != "torch"
        offer = partial(self._offer, entry)
        with self._faults:  # This may be inside the program's own import statement.
            self._undo.callback(entry.load().when_in_use(self._options, offer))

    def _offer(self, entry: Entry, make: Callable[[], Backend]) -> None:
        if self._at_the_start is not None:
            self._at_the_start.append((entry, make))
        elif self._is_better(entry) and self._take(make):
            self._chosen = entry

    def _is_better(self, entry: Entry) -> bool:
        if self._chosen is None:
            return True
        if entry.framework == self._chosen.framework:
            return ENTRIES.index(entry) > ENTRIES.index(self._chosen)
        # Other things being equal, the one that the cell has just taken up is the one it wants.
        uses = self._uses()
        return uses[entry.framework] >= uses[self._chosen.framework]
