"""ascend_pytorch_profiler*.db and msprof_*.db. Any table or column may be missing."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from profmagic._readers import lookalikes
from profmagic._readers.ascend import vocabulary
from profmagic._readers.ascend.contents import (
    LATEST_NS,
    Block,
    Call,
    Contents,
    Level,
    Span,
    Task,
    is_plausible,
)
from profmagic._readers.ascend.files import on_disk
from profmagic._readers.ascend.side_tables import TORCH_ALLOCATOR, WHOLE_PROCESS
from profmagic._readers.ascend.signatures import OWN_TABLES, SQLITE
from profmagic._readers.limits import Unreadable
from profmagic._readers.unpack import Source, Start
from profmagic._trace import wording
from profmagic._trace.model import NONE, Kind

_TORCH_KINDS = {50001: Kind.OPERATOR, 50002: Kind.RUNTIME, 50003: Kind.PYTHON}
# As the timeline spells them.
_API_LEVELS = {5000: "Runtime@", 5500: "HCCL@", 10000: "Node@", 15000: "Model@", 20000: "AscendCL@"}


def read(source: Source) -> Contents:
    start = Start(source).data
    if not start.startswith(SQLITE):
        cause = "is no SQLite database" if start else "is empty"
        raise Unreadable(f"{cause}: the export failed or has not finished. Export it again.")
    with on_disk(source, SQLITE) as path:
        try:
            # Without `immutable`, SQLite may leave journal files beside the database.
            address = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
            with closing(sqlite3.connect(address, uri=True)) as connection:
                connection.text_factory = lambda text: text.decode(errors="replace")
                return _Database(connection).contents(source)
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise Unreadable(
                f"is a database that is damaged or cut off ({error}). Copy or export it again."
            ) from None


class _Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        listed = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        self._tables = {name for (name,) in listed}
        self._strings = {id: str(value) for id, value in self._rows("STRING_IDS", "id value")}
        self._contents = Contents()
        self._lost = 0

    def contents(self, source: Source) -> Contents:
        if self._tables.isdisjoint(OWN_TABLES):
            raise Unreadable(lookalikes.describe(source))
        if not self._strings:
            raise Unreadable("has lost STRING_IDS, the table of all its names. Export it again.")
        contents = self._contents
        self._read_tasks(self._read_torch_calls(), self._read_cann_calls())
        self._read_memory()
        steps = [Span(*row) for row in self._spans("STEP_TIME", "id") if isinstance(row[0], int)]
        contents.steps = steps or contents.steps
        contents.models = {id: str(name) for id, name in self._rows("NPU_INFO", "id name") if name}
        ranks = {rank for (rank,) in self._rows("RANK_DEVICE_MAP", "rankId")}
        if len(ranks) == 1 and isinstance(rank := ranks.pop(), int) and rank >= 0:
            contents.rank = rank
        contents.lists_tasks = "TASK" in self._tables
        contents.has_kernel_table = "COMPUTE_TASK_INFO" in self._tables
        if self._lost:
            rows = wording.counted(self._lost, "row")
            contents.damage.append(f"The database has {rows} without usable times.")
        return contents

    def _rows(self, table: str, columns: str) -> Iterator[Any]:
        if table not in self._tables:
            return iter(())
        present = {row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")}
        chosen = ", ".join(each if each in present else "NULL" for each in columns.split())
        return self._connection.execute(f"SELECT {chosen} FROM {table}")

    def _spans(self, table: str, columns: str) -> Iterator[Any]:
        """The columns, then the start and the end, which some tables store as text."""
        for *values, start, end in self._rows(table, f"{columns} startNs endNs"):
            start_ns, end_ns = _whole(start), _whole(end)
            if is_plausible(start_ns, end_ns - start_ns):
                yield *values, start_ns, end_ns
            else:
                self._lost += 1

    def _text(self, id: object) -> str | None:
        return self._strings.get(id, id if isinstance(id, str) else None)

    def _name(self, id: object) -> str:
        return vocabulary.given(self._text(id)) or "(unnamed)"

    def _read_torch_calls(self) -> dict[object, int]:
        """Returns the operator behind each connection."""
        calls, connections, sharing = self._contents.calls, defaultdict(list), defaultdict(list)
        for id, connection in self._rows("CONNECTION_IDS", "id connectionId"):
            connections[id].append(connection)
        columns = "name type globalTid connectionId inputShapes inputDtypes"
        for name, type, thread, id, shapes, dtypes, *span in self._spans("PYTORCH_API", columns):
            pid, tid = divmod(_whole(thread), 1 << 32)
            kind = _TORCH_KINDS.get(type, Kind.OTHER)
            call = Call(self._name(name), kind, str(tid), span[0], span[1])
            if kind == Kind.OPERATOR:
                texts = self._text(shapes), self._text(dtypes)
                # Some versions of torch_npu write each of these into the other's column.
                call.inputs = vocabulary.operator_inputs(*texts) or vocabulary.operator_inputs(
                    *texts[::-1]
                )
                for connection in connections.get(id, ()):
                    sharing[connection].append(len(calls))
                if step := vocabulary.STEP_NAME.fullmatch(call.name):
                    self._contents.steps.append(Span(int(step[1]), *span))
            if pid == tid:
                self._contents.main_thread = call.thread
            calls.append(call)
        # A connection between two operators joins a backward one to its forward one.
        for rows in sharing.values():
            forward, *backward = sorted(rows, key=lambda row: calls[row].start_ns)
            for row in backward:
                calls[row].forward = forward
        return {connection: rows[0] for connection, rows in sharing.items() if len(rows) == 1}

    def _read_cann_calls(self) -> dict[object, int]:
        calls, launches = self._contents.calls, {}
        columns = "name type globalTid connectionId"
        for name, level, thread, connection, start_ns, end_ns in self._spans("CANN_API", columns):
            launches[connection] = len(calls)
            title, tid = _API_LEVELS.get(level, "") + self._name(name), _whole(thread) % (1 << 32)
            calls.append(Call(title, Kind.RUNTIME, str(tid), start_ns, end_ns))
        launches.pop(None, None)
        return launches

    def _read_tasks(self, operators: dict[object, int], launches: dict[object, int]) -> None:
        columns = "globalTaskId name opType inputShapes inputDataTypes outputShapes"
        kernels = {id: rest for id, *rest in self._rows("COMPUTE_TASK_INFO", columns)}
        columns = "globalTaskId taskType dstRank"
        transfers = {
            id: (self._name(type), rank)
            for id, type, rank in self._rows("COMMUNICATION_TASK_INFO", columns)
        }
        devices, timed = {}, set()

        def add(task: Task, connection: object) -> None:
            if task.kind != Kind.DEVICE_OTHER:
                task.operator = operators.get(connection, NONE)
                task.launch = launches.get(connection, NONE)
            self._contents.tasks.append(task)

        columns = "globalTaskId taskType deviceId streamId connectionId"
        for id, type, device, stream, connection, start_ns, end_ns in self._spans("TASK", columns):
            devices[connection] = _index(device)
            name, lane = self._name(type), vocabulary.stream_lane(stream)
            task = Task(name, Kind.DEVICE_OTHER, _index(device), lane, start_ns, end_ns - start_ns)
            # Other tasks of a kernel's type only wrap a kernel or a collective.
            if id in kernels:
                timed.add(id)
                name_id, *described = kernels[id]
                operator_type, shapes, dtypes, outputs = map(self._text, described)
                task.name, task.kind = self._name(name_id), Kind.KERNEL
                task.operator_type = vocabulary.given(operator_type)
                task.inputs = vocabulary.kernel_inputs(task.operator_type, shapes, dtypes, outputs)
            elif id in transfers:
                transfer, rank = transfers[id]
                if vocabulary.waits_for_a_rank(transfer, rank):
                    self._contents.waits_for_ranks.append(Span(rank, start_ns, end_ns))
            elif vocabulary.task_kind(name, name) == Kind.COPY:
                task.kind = Kind.COPY
            add(task, connection)
        if kernels and not timed:
            self._lost += len(kernels)
        columns = "opName opType deviceId connectionId"
        for name, type, device, connection, *span in self._spans("COMMUNICATION_OP", columns):
            device = devices.get(connection) if device is None else _index(device)
            lane, duration_ns = vocabulary.COLLECTIVE_LANE, span[1] - span[0]
            task = Task(self._name(name), Kind.KERNEL, device, lane, span[0], duration_ns, True)
            task.operator_type = vocabulary.given(self._text(type))
            add(task, connection)

    def _read_memory(self) -> None:
        columns = "component deviceId timestamp totalAllocated totalReserved"
        for component, device, *values in self._rows("MEMORY_RECORD", columns):
            level = Level(_index(device), *map(_whole, values))
            is_known = NONE not in (level.time_ns, level.allocated_bytes)
            if is_known and self._text(component) == TORCH_ALLOCATOR:
                self._contents.levels.append(level)
        for owner, device, size in self._rows("NPU_MEM", "type deviceId hbm"):
            if self._name(owner).upper() == WHOLE_PROCESS:
                self._contents.process_sizes.append((_index(device), _whole(size)))
        columns = "size allocationTime allocationTotalAllocated releaseTime releaseTotalAllocated"
        for size, *values in self._rows("OP_MEMORY", columns):
            ends = [(_whole(values[at]), _whole(values[at + 1])) for at in (0, 2)]
            size_bytes = _whole(abs(size)) if isinstance(size, int | float) else NONE
            if size_bytes > 0:
                block = Block(size_bytes, *(None if NONE in end else end for end in ends))
                self._contents.blocks.append(block)


def _whole(value: Any) -> int:
    try:
        number = int(value)
    except (TypeError, ValueError, OverflowError):
        return NONE
    return number if 0 <= number < LATEST_NS else NONE


def _index(value: object) -> int | None:
    return value if isinstance(value, int) and 0 <= value < 1 << 16 else None
