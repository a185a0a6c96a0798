"""XLA's profiler, of which JAX and torch_xla each have a copy, and what their back ends share.

Its native session is used directly: `stop_trace` would also write the JSON form, which takes
seconds, and `start_trace` would take the one slot that the program's own calls look at.
"""

from __future__ import annotations

import gzip
import re
import shutil
import sys
import tempfile
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from pathlib import Path
from time import perf_counter_ns
from typing import Any

from profmagic._capture.backends import native_log
from profmagic._capture.backends.patches import patched
from profmagic._capture.backends.protocol import Devices, Export, Listener, Profiler
from profmagic._capture.options import Options
from profmagic._trace.facts import WAIT, in_hex

_LOG_LINE = re.compile(
    rb"[IWE]\d{4} \d\d:\d\d:|\d{4}-\d\d-\d\d [\d:.]+: [IWE] |WARNING: All log messages before"
)
_ROUTINE = (b"I", b"WARNING: All")
# Recording and reading a loop of tiny operators took 25 times the file's size, with jax 0.10.
_PEAK_PER_XPLANE_BYTE = 30
# XLA leaves these alone. It reads others, such as "a:b", as an operator's name and type.
_PLAIN_LABEL = re.compile(r"profmagic::text#\w*|[^:]*[^:\s]")

# Dropping a session stops it, and a forked child must not call the parent's device libraries.
_abandoned: list[object] = []


class XlaProfiler(Profiler):
    def __init__(self, options: Options, devices: Devices, native: Any, session_name: str) -> None:
        """`native` is the module with TraceMe, and with a session class of the given name."""
        self._options, self._devices = options, devices
        self._native, self._session_name = native, session_name
        self._session_class: Any = getattr(native, session_name, None)
        self._session: Any = None
        self._open_labels: list[Any] = []
        self._complaints: list[str] = []

    @abstractmethod
    def _new_session(self) -> Any: ...

    def attached(self, listener: Listener) -> AbstractContextManager[object]:
        return self._giving_way(listener.make_way)

    def _giving_way(self, make_way: Callable[[], bool]) -> AbstractContextManager[object]:
        """Has our session stopped before any other starts, since a process can have only one."""

        def wrap(original: Any) -> Any:
            def new_session(*args: Any, **kwargs: Any) -> Any:
                __tracebackhide__ = True
                make_way()
                return original(*args, **kwargs)

            return new_session

        return patched(self._native, self._session_name, wrap)

    def abandon(self) -> None:
        _abandoned.append(self._session)
        if self._options.stack:
            sys.setprofile(None)

    def start(self, continues: bool) -> None:
        with self._log_diverted(), _python_tracer_contained():
            self._session = self._new_session()

    def finish_step(self) -> None:
        with self._native.TraceMe(WAIT):
            self._devices.synchronize()

    def mark(self, name: str) -> int:
        with self._native.TraceMe(name):
            return perf_counter_ns()

    @contextmanager
    def label(self, name: str) -> Iterator[None]:
        name = name if _PLAIN_LABEL.fullmatch(name) else in_hex(name)
        # XLA would take a final "#" for the end of arguments. The space is dropped on reading.
        range_ = self._native.TraceMe(f"{name} " if name.endswith("#") else name)
        self._open_labels.append(range_)
        try:
            with range_:
                yield
        finally:
            self._open_labels.remove(range_)

    def stop(self, path: Path) -> Export:
        session, self._session = self._session, None
        # A range is written when it ends, so an open one would be lost. A second end does nothing.
        for each in self._open_labels[::-1]:
            each.__exit__(None, None, None)
        cost_bytes = None
        with self._log_diverted(), _python_tracer_contained():
            xplane = session.stop()
            if _has_protobuf():
                cost_bytes = path.write_bytes(xplane) * _PEAK_PER_XPLANE_BYTE
            else:
                _write_json(session, xplane, path)
        log = "\n".join(
            each for each in dict.fromkeys(self._complaints) if "import tensorflow" not in each
        )
        return Export(log=log, cost_bytes=cost_bytes)

    def _log_diverted(self) -> Any:
        return native_log.diverted(_LOG_LINE, _ROUTINE, self._complaints)


@contextmanager
def _python_tracer_contained() -> Iterator[None]:
    """XLA's Python tracer replaces the hook for new threads and never puts it back. For that
    tracer, jax 0.7 would also import TensorFlow."""
    hook = threading.getprofile()
    modules: dict[str, Any] = sys.modules
    is_barred = "tensorflow" not in modules
    modules.setdefault("tensorflow", None)
    try:
        yield
    finally:
        threading.setprofile(hook)
        if is_barred:
            del modules["tensorflow"]


def _has_protobuf() -> bool:
    try:
        import_module("google.protobuf.message")
    except ImportError:
        return False
    return True


def _write_json(session: Any, xplane: bytes, path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        session.export(xplane, folder)
        (packed,) = Path(folder).rglob("*.trace.json.gz")
        with gzip.open(packed) as text, path.open("wb") as file:
            shutil.copyfileobj(text, file)
