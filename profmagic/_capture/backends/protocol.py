"""What capture needs from a profiler, and what it wants to hear from a framework."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, Protocol, TypeVar

from profmagic._capture.modules import ModuleCalls
from profmagic._capture.options import Options
from profmagic._trace.context import Tensors
from profmagic._trace.facts import UsedDevice
from profmagic._trace.notes import Note

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Export:
    """What a back end learned when it stopped."""

    devices: list[UsedDevice] = field(default_factory=list)
    # Address to size, of the tensors in host memory. None if they were not counted.
    host_tensors: dict[int, int] | None = None
    tensors: Tensors | None = None
    modules: ModuleCalls = field(default_factory=ModuleCalls)
    host_totals_are_whole: bool = False  # The profiler's own include earlier tensors.
    has_all_threads: bool = False  # Not only the one that started the profiler.
    limits: tuple[Note, ...] = ()  # What was asked for, and this profiler cannot do.
    awaits_optimizer: bool = False  # Gradients were computed, and an optimizer exists.
    device_buffer_full: bool = False
    kept_bytes: int | None = None  # Of the tensors that the profiler itself kept alive.
    log: str = ""
    failure: Note | None = None  # Why the file holds raw data, and less of a trace or none.
    cost_bytes: int | None = None  # Of memory, to read the file. None: as for JSON of its size.


class Listener(Protocol):
    """The callers are the frames of the program, outside the framework."""

    def model_called(self, model: Hashable, caller: FrameType) -> None: ...

    def model_returned(self, model: Hashable) -> None: ...

    def function_called(self, function: Hashable) -> None:
        """A compiled one. It shows which loop has the steps, but makes none itself."""

    def optimizer_stepped(self, optimizer: object, key: Hashable, caller: FrameType) -> None: ...

    def variables(self) -> Mapping[str, object]:
        """The program's, by which its modules are named."""

    def make_way(self) -> bool:
        """Another profiler is about to start. Returns whether ours has stopped."""


class Backend(Protocol):
    def versions(self) -> dict[str, str]: ...

    def place_in_job(self) -> tuple[int | None, int | None]:
        """Rank and world size."""

    def other_profiler(self) -> Note | None:
        """Describes a profiler that is already running, if there is one."""

    def attach(self, listener: Listener) -> None: ...

    def detach(self) -> None: ...

    def abandon_after_fork(self) -> None: ...

    def watch(self, models: bool, optimizers: bool) -> None:
        """Calls are reported only while wanted, since watching them costs time."""

    def forget_calls(self) -> None:
        """No model call is under way, whatever an interrupt made it seem."""

    def opaque(self, function: Function) -> Function:
        """The function, hidden from the framework's compiler."""

    def can_switch(self) -> bool:
        """Whether it is safe here to stop, to synchronise, or to count a step."""

    def can_start(self) -> bool: ...

    def can_resume_after_stop(self) -> bool: ...

    def start(self) -> None: ...

    @property
    def finish_step(self) -> Callable[[], None] | None:
        """What must happen before a step's edge is marked, if anything."""

    def mark(self, name: str) -> int:
        """Puts an instant into the recording, and returns its time by `perf_counter_ns`."""

    def label(self, name: str) -> AbstractContextManager[object]: ...

    def stop(self, path: Path) -> Export:
        """Stops, exactly once per start, and writes the trace as one file that a reader knows."""

    def synchronize(self) -> None: ...

    def device_stamp(self) -> object | None:
        """Something that completes with the device's work so far, without waiting for it."""

    def between_stamps_us(self, first: Any, second: Any) -> float | None: ...


class Package(Protocol):
    """A back end's module. It is imported only after the program has imported its framework."""

    def when_in_use(
        self, options: Options, callback: Callable[[Backend], None]
    ) -> Callable[[], None]:
        """Calls back once, when recording can start without changing what the program does.

        That may be at once, or never. Returns a function that cancels.
        """

    def why_absent(self, device: str) -> str | None:
        """Such as "torch 2.13 finds no such device"; None if it is present."""

    def tiny_workload(self) -> str:
        """A little work for the doctor to record. Returns what it ran on."""
