"""The parts of a back end. Each has defaults, so a framework implements only what it has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple, Protocol, TypeVar

from profmagic._capture.backends.device_clock import Stamp
from profmagic._capture.options import Options
from profmagic._capture.source.activities import Activities
from profmagic._capture.source.modules import ModuleLog
from profmagic._faults import Faults
from profmagic._trace.context import Padding, Tensors
from profmagic._trace.facts import UsedDevice
from profmagic._trace.notes import Note

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Export:
    """What a profiler learned when it stopped. Times are by `perf_counter_ns`."""

    # Address to size, of the tensors in host memory. None if they were not counted.
    host_tensors: dict[int, int] | None = None
    # Time, address and size of the host's tensors that predate the recording and were freed in it.
    freed: list[tuple[int, int, int]] = field(default_factory=list)
    tensors: Tensors | None = None
    tensors_seen: list[tuple[int, Tensors]] = field(default_factory=list)  # Earlier, and when.
    padding: list[tuple[int, Padding]] = field(default_factory=list)  # And when it was seen.
    host_totals_are_whole: bool = False  # The profiler's own include earlier tensors.
    has_all_threads: bool = False  # Not only the one that started the profiler.
    awaits_optimizer: bool = False  # Gradients were computed, and an optimizer exists.
    kept_bytes: int | None = None  # Of the tensors that the profiler itself kept alive.
    notes: list[Note] = field(default_factory=list)  # What the trace lacks.
    log: str = ""
    failure: Note | None = None  # Why the file holds raw data, and less of a trace or none.
    cost_bytes: int | None = None  # Of memory, to read the file. None: as for JSON of its size.


class Listener(Protocol):
    """The callers are the frames of the program, outside the framework."""

    faults: Faults
    activities: Activities

    def model_called(self, model: Hashable, caller: FrameType) -> None: ...

    def model_returned(self, model: Hashable) -> None: ...

    def function_called(self, function: Hashable) -> None: ...

    def optimizer_stepped(self, optimizer: object, key: Hashable, caller: FrameType) -> None: ...

    def repeats(self, key: Hashable) -> bool:
        """A quick way to report an optimizer's step, by its id. Returns whether that was enough."""

    def label(self, name: str) -> AbstractContextManager[object]:
        """A range in the recording, if one is under way."""

    def make_way(self) -> bool:
        """Another profiler is about to start. Returns whether ours has stopped."""

    def restart(self) -> bool:
        """Stops the profiler and goes on recording. Returns whether that was possible here."""


class Profiler(ABC):
    # What must happen before a step's edge is marked. Without it, work must name its launch.
    finish_step: Callable[[], None] | None = None
    has_dropped_shapes = False  # Until it next starts afresh.

    @abstractmethod
    def start(self, continues: bool) -> None:
        """`continues` says that the program has stood still since the last stop."""

    @abstractmethod
    def mark(self, name: str) -> int:
        """Puts an instant into the recording, and returns its time by `perf_counter_ns`."""

    @abstractmethod
    def label(self, name: str) -> AbstractContextManager[object]: ...

    @abstractmethod
    def stop(self, path: Path) -> Export:
        """Stops, exactly once per start, and writes the trace as one file that a reader knows."""

    def rival(self) -> Note | None:
        """A profiler that is already running, if there is one."""
        return None

    def attached(self, listener: Listener) -> AbstractContextManager[object]:
        """The guards that it needs for as long as the program runs."""
        return nullcontext()

    def can_switch(self) -> bool:
        """Whether it is safe here to stop, to synchronise, or to count a step."""
        return True

    def can_start(self) -> bool:
        return True

    def can_resume(self) -> bool:
        """Whether it could start again if it stopped here."""
        return True

    def abandon(self) -> None:  # noqa: B027
        """Ends it in a forked child, where a real stop would call the parent's devices."""


class Calls:
    """Hears the program call its models and optimizers."""

    modules: ModuleLog | None = None

    def attached(self, listener: Listener) -> AbstractContextManager[object]:
        return nullcontext()

    def watch(self, models: bool, optimizers: bool, model: Hashable | None = None) -> None:
        """Calls are reported only while wanted, since watching them costs time. Those of `model`
        are wanted even if those of other models are not."""

    def log_modules(self, wanted: bool) -> None:
        pass

    def forget(self) -> None:
        """No call is under way, even if an interrupt kept one from reporting its end."""

    def opaque(self, function: Function) -> Function:
        """The function, hidden from the framework's compiler."""
        return function


class Devices:
    """The accelerators. One that the program has not used is never touched."""

    def synchronize(self) -> None:
        """Waits for the work that the program has started, and starts none of it."""

    def is_capturing(self) -> bool:
        """Whether work goes into a graph instead of running."""
        return False

    def note_allocations(self) -> None:
        pass

    def used_since_noted(self) -> list[UsedDevice]:
        return []

    def allocated_bytes(self) -> int | None:
        """What tensors hold now on the accelerators in use. It must be quick, and never wait."""
        return None

    def reserved_bytes(self) -> dict[str, int]:
        """What the allocator has taken from each accelerator in use."""
        return {}

    def stamp(self) -> Stamp | None:
        """It completes with the device's work so far. None: time that on the host.

        Call only while nothing is being captured.
        """
        return None


class Backend(NamedTuple):
    profiler: Profiler
    calls: Calls
    devices: Devices
    versions: dict[str, str]
    place_in_job: Callable[[], tuple[int, int] | None]  # Rank and world size.


Offer = Callable[[Callable[[], Backend]], None]
"""Is given a way to make a back end, which it may or may not use."""


class Package(Protocol):
    """A back end's module. It is imported only after the program has imported its framework."""

    def when_in_use(self, options: Options, offer: Offer) -> Callable[[], None]:
        """Offers once, when recording can start without changing what the program does.

        That may be at once, or never. Returns a function that cancels.
        """

    def why_absent(self, device: str) -> str | None:
        """Such as "torch 2.13 finds no such device"; None if it is present."""

    def tiny_workload(self) -> str:
        """A little work for the doctor to record. Returns what it ran on."""
