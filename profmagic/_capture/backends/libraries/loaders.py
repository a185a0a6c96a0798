"""Marks the wait for the batches of torch's and Paddle's DataLoader, and keeps their totals."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from operator import sub
from threading import get_ident
from types import FrameType
from typing import Any, Generic, NamedTuple, TypeVar

from profmagic._capture.backends.libraries.batches import Rows
from profmagic._capture.backends.libraries.marker import RAISED, Marker
from profmagic._capture.backends.libraries.workers import WorkerClock
from profmagic._capture.process.frames import callers
from profmagic._trace.ledger import Activity, Loader

_MOST_LOADERS = 1000  # Later ones share a row if they have the same line and settings.
_DATA = Activity.DATA

Value = TypeVar("Value")


class _Settings(NamedTuple):
    site: int
    workers: int
    are_persistent: bool
    prefetched: int


@dataclass
class _Totals:
    settings: _Settings
    clock: WorkerClock | None
    passes: int = 0
    batches: int = 0
    wait_ns: int = 0
    first_wait_ns: int = 0

    def __post_init__(self) -> None:
        self._clock_before = self.clock.read() if self.clock else []

    def of_a_batch_ns(self) -> tuple[int | None, int | None]:
        """What a worker takes for it, and how much of that is sleep or I/O."""
        if self.clock:
            time_ns, awake_ns, batches = map(sub, self.clock.read(), self._clock_before)
            if batches:
                return time_ns // batches, max(time_ns - awake_ns, 0) // batches
        return None, None


@dataclass
class _Pass:
    rows: Rows
    totals: _Totals | None = None
    awaits_first: bool = False
    is_read_ahead: bool = False  # The program gets each batch only once the next is fetched.
    withheld: int | None = 0  # The samples of that batch.
    sizes: dict[int, int] = field(default_factory=dict)  # Of the batches asked for, by number.


class _ByIdentity(Generic[Value]):
    """A WeakKeyDictionary would run Python code when a key dies, and an interrupt there is lost."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], Value]] = {}

    def get(self, key: object) -> Value | None:
        entry = self._entries.get(id(key))
        return entry[1] if entry and entry[0]() is key else None

    def put(self, key: object, value: Value) -> Value:
        self._entries = {at: each for at, each in self._entries.items() if each[0]() is not None}
        self._entries[id(key)] = weakref.ref(key), value
        return value


_CLOCKS = _ByIdentity[WorkerClock]()  # By iterator. Persistent workers outlive a recording.


def follow(marker: Marker) -> None:
    log = _LoaderLog(marker)
    marker.when_loaded("torch.utils.data.dataloader", log.patch_torch)
    marker.when_loaded("paddle.io", log.patch_paddle)


class _LoaderLog:
    def __init__(self, marker: Marker) -> None:
        self._marker, self._activities = marker, marker.activities
        self._loaders, self._passes = _ByIdentity[_Totals](), _ByIdentity[_Pass]()
        self._clocks = _ByIdentity[WorkerClock]()  # By loader.
        self._totals: dict[object, _Totals] = {}
        earlier = self._activities.loaders()  # Under a back end that this one replaces.
        self._activities.loaders = lambda: earlier + list(map(_fact, self._totals.values()))

    def patch_torch(self, module: Any) -> None:
        base = module._BaseDataLoaderIter
        self._mark(module.DataLoader, "__iter__", self._began)
        self._mark(base, "__next__", self._fetched)
        self._mark(module._MultiProcessingDataLoaderIter, "_shutdown_workers", self._shut_down)
        self._marker.patch(module._MultiProcessingDataLoaderIter, "__init__", self._timing_workers)
        self._marker.patch(base, "_next_index", self._marker.noting(self._note_size))

    def patch_paddle(self, module: Any) -> None:
        self._mark(module.DataLoader, "__iter__", self._began)
        for kind in module.dataloader.dataloader_iter._DataLoaderIterBase.__subclasses__():
            self._mark(kind, "__next__", self._fetched)

    def _mark(self, owner: type, name: str, then: Callable[..., None]) -> None:
        self._marker.patch(owner, name, self._marker.marking(_DATA, then))

    def _timing_workers(self, original: Any) -> Any:
        def clock_of(iterator: Any, loader: Any) -> WorkerClock:
            clock = self._clocks.get(loader) or self._clocks.put(loader, WorkerClock())
            return _CLOCKS.put(iterator, clock)

        clock_safely = self._marker.safely(clock_of)

        def start(iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
            __tracebackhide__ = True
            clock = clock_safely(iterator, loader)
            with clock.starting_workers() if clock else nullcontext():
                original(iterator, loader, *args, **kwargs)

        return self._marker.in_place_of(original, start)

    def _began(self, args: tuple[Any, ...], iterator: Any) -> None:
        if iterator is not RAISED:
            loader, current = args[0], self._pass_of(iterator)
            totals = self._loaders.get(loader) or self._loaders.put(loader, self._new(iterator))
            current.totals, current.awaits_first = totals, True
            current.is_read_ahead = any(map(_reads_ahead, callers(sys._getframe())))
            totals.passes += 1
            self._activities.on_pass()
            self._add_wait(totals, is_first=True)

    def _fetched(self, args: tuple[Any, ...], batch: Any) -> None:
        iterator = args[0]
        current = self._pass_of(iterator)
        if (totals := current.totals) is None:  # The pass began before the cell did.
            totals = current.totals = self._new(iterator)
            totals.passes += 1
        # The call that ends a pass stops the workers.
        self._add_wait(totals, current.awaits_first or batch is RAISED)
        current.awaits_first = False
        if batch is RAISED:
            if current.is_read_ahead:
                self._add_samples(current, 0)
            return
        if not totals.batches:  # Its iterator may have been made on another line.
            totals.settings = totals.settings._replace(site=self._activities.site())
        totals.batches += 1
        if self._activities.on_batch:
            self._activities.on_batch(batch)
        if self._activities.samples is not None:
            size = current.sizes.pop(getattr(iterator, "_rcvd_idx", 1) - 1, None)
            self._add_samples(current, current.rows.of(batch) if size is None else size)

    def _add_samples(self, current: _Pass, count: int | None) -> None:
        if current.is_read_ahead:
            count, current.withheld = current.withheld, count
        self._activities.add_samples(count)

    def _shut_down(self, args: tuple[Any, ...], _: object) -> None:
        """The program has dropped an iterator."""
        if (current := self._passes.get(args[0])) and current.totals:
            self._add_wait(current.totals, is_first=True)

    def _add_wait(self, totals: _Totals, is_first: bool) -> None:
        totals.wait_ns += self._activities.last_wait_ns
        totals.first_wait_ns += self._activities.last_wait_ns * is_first

    def _note_size(self, args: tuple[Any, ...], indices: Any) -> None:
        """A sampler's indices tell a batch's size, whatever is made of the samples."""
        iterator, activities = args[0], self._activities
        if (
            activities.present is _DATA
            and get_ident() == activities.thread
            and activities.samples is not None
            and iterator._dataset_kind == 0  # An iterable dataset may end short of its indices.
            and getattr(iterator, "_in_order", True)
            and (size := _count(indices, iterator._auto_collation)) is not None
        ):
            self._pass_of(iterator).sizes[getattr(iterator, "_send_idx", 0)] = size

    def _pass_of(self, iterator: Any) -> _Pass:
        return self._passes.get(iterator) or self._passes.put(iterator, _Pass(_rows_for(iterator)))

    def _new(self, iterator: Any) -> _Totals:
        workers = getattr(iterator, "_num_workers", 0)
        settings = _Settings(
            self._activities.site(),
            workers,
            bool(workers and getattr(iterator, "_persistent_workers", False)),
            workers * (getattr(iterator, "_prefetch_factor", None) or 0),
        )
        key = len(self._totals) if len(self._totals) < _MOST_LOADERS else settings
        return self._totals.setdefault(key, _Totals(settings, _CLOCKS.get(iterator)))


def _reads_ahead(frame: FrameType) -> bool:
    """Accelerate's loaders do, and so Hugging Face's Trainer, to know which batch is the last."""
    is_theirs = frame.f_globals.get("__name__") == "accelerate.data_loader"
    return is_theirs and "next_batch" in frame.f_code.co_varnames


def _fact(totals: _Totals) -> Loader:
    counts = totals.passes, totals.batches, totals.wait_ns, totals.first_wait_ns
    return Loader(*totals.settings, *counts, *totals.of_a_batch_ns())


def _count(indices: Any, is_collated: bool) -> int | None:
    """A dataset may also be given a whole list of indices at once, and make the batch itself."""
    if type(indices) is list or (is_collated and type(indices) in (tuple, range)):
        return len(indices)
    shape: Any = indices.shape if hasattr(type(indices), "shape") else ()
    return int(shape[0]) if len(shape) == 1 else None


def _rows_for(iterator: Any) -> Rows:
    """Paddle's names differ a little from torch's."""
    known = vars(iterator)
    if not (known.get("_auto_collation") or known.get("_auto_collate_batch")):
        return Rows(None, is_batch_first=False, are_all_full=False)
    sampler = known.get("_batch_sampler", known.get("_index_sampler"))
    size = getattr(sampler, "batch_size", None)
    collate = getattr(known.get("_collate_fn"), "__name__", None)
    return Rows(
        size if type(size) is int else None,
        is_batch_first=collate in ("default_collate", "default_collate_fn"),
        are_all_full=bool(known.get("_drop_last")),
    )
