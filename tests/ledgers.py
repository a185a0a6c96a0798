"""Runs with a ledger, made to order. A test acts out a cell on a clock of its own:

cell = Cell("for n in range(50):\\n    train()")
train = function("train", "def train():\\n    model(x)\\n    opt.step()")
for n in cell.loop(1, 50):
    with cell.call(2, train):
        cell.run(2, ms=8)
        cell.run(3, ms=2)
        cell.step()
profile = cell.profile(tmp_path)
"""

import ast
import gzip
from bisect import bisect_right
from collections import Counter
from contextlib import contextmanager
from textwrap import dedent

import msgspec
import traces

import profmagic
from profmagic._trace import ledger
from profmagic._trace.context import CONTEXT, FileContext
from profmagic._trace.facts import MANIFEST, MARK_PREFIX, RecordedStep, RunFacts, TraceFile
from profmagic._trace.ledger import NO_SITE, Activity
from profmagic._trace.locations import CELL, TOP_LEVEL

MS = 1_000_000
_TICKS = 4000
_TRACE = "window-0.pt.trace.json"


def function(name, text, file="<cell 1>", first_line=1):
    return ledger.Function(file, name, first_line, dedent(text).strip().split("\n"))


class Cell:
    def __init__(self, source, recorded=range(2, 7), meaning="one optimizer step"):
        self.source, self.recorded, self.meaning = dedent(source).strip(), recorded, meaning
        self.now_ns, self.process_bytes, self.allocated_bytes = 0, 2**29, None
        self.loaders, self.compilations, self.load = [], [], []
        self.kernel_ms = None  # With this, a GPU is busy for so long in each recorded step.
        self.events = []  # More for the trace, on a clock that is 1000 µs ahead.
        self._functions = [function(TOP_LEVEL, self.source, CELL)]
        self._frame = (NO_SITE, 0)  # The caller's site, and the function.
        self._sites, self._counts = {}, []
        self._stays = []  # Start, end, site, activity and kind of work.
        self._activity, self._spent = Activity.OTHER, Counter()
        self._rows, self._stepping, self._step_start = [], set(), None

    def site(self, line):
        """Of that line in the function that is running."""
        key = (*self._frame, line)
        if key not in self._sites:
            self._sites[key] = len(self._sites)
            self._counts.append(Counter(first_ns=self.now_ns))
        return self._sites[key]

    def run(self, line, ms=0.0, work="operator", estimated=False, goes_on=False):
        """Runs a statement, or goes on with it. Its work is "operator", "python" or "idle"."""
        site, time_ns = self.site(line), round(ms * MS)
        self._stays.append((self.now_ns, self.now_ns + time_ns, site, self._activity, work))
        self.now_ns += time_ns
        self._spent[self._activity] += time_ns
        own_ns, counts = time_ns * (self._activity != Activity.RECORDING), self._counts[site]
        counts.update(calls=1 - goes_on, entries=1 - goes_on, self_ns=own_ns)
        counts.update(estimated_ns=own_ns * estimated, idle_ns=own_ns * (work == "idle"))
        counts["last_ns"] = self.now_ns

    def loop(self, line, turns):
        """Yields each turn's number. Step 0 begins with the outermost loop around it."""
        self._counts[self.site(line)]["passes"] += 1
        if not self._rows and not self._frame_is_in_a_loop(line):
            self.begin_steps()
        for turn in range(turns):
            self.run(line)
            yield turn

    @contextmanager
    def call(self, line, callee):
        """Inside the block, lines are those of `callee`."""
        self.run(line)
        if callee not in self._functions:
            self._functions.append(callee)
        outer, self._frame = self._frame, (self.site(line), self._functions.index(callee))
        yield
        self._frame = outer

    @contextmanager
    def doing(self, activity):
        outer, self._activity = self._activity, activity
        yield
        self._activity = outer

    def fetch(self, line, ms, work="idle"):
        with self.doing(Activity.DATA):
            self.run(line, ms, work)

    def compile(self, line, ms, name="forward", reason=None, framework="torch"):
        self.compilations.append(
            ledger.Compilation(
                framework, name, self.site(line), self.now_ns, round(ms * MS), reason
            )
        )
        with self.doing(Activity.COMPILING):
            self.run(line, ms, "python")

    def begin_steps(self):
        self._step_start = (self.now_ns, self._spent.copy())

    def step(self, samples=None, by_a_statement=True):
        """Ends a step, with the statement that ran last or else with a turn of a loop."""
        start_ns, before = self._step_start or (0, Counter())
        spent, number = self._spent - before, len(self._rows)
        duration_ns = spent[Activity.OTHER] + spent[Activity.DATA]
        if not self._rows:
            self._before_ns = start_ns - before[Activity.COMPILING] - before[Activity.RECORDING]
        self._rows.append(
            ledger.StepRow(
                *(number, 1, start_ns, self.now_ns, duration_ns, spent[Activity.DATA], duration_ns),
                *(None, samples, number in self.recorded),
                *(self.allocated_bytes, self.process_bytes),
            )
        )
        self._stepping |= {self._stays[-1][2]} if by_a_statement else set()
        self.load.append(
            ledger.Load(self.now_ns, 1.0, None, self.process_bytes, self.allocated_bytes)
        )
        self.begin_steps()

    def ledger(self, **changes):
        every_ns, starts_ns = max(self.now_ns // _TICKS, 1), [each[0] for each in self._stays]
        ticks = [
            self._stays[bisect_right(starts_ns, time_ns) - 1]
            for time_ns in range(0, self.now_ns, every_ns)
        ]
        made = ledger.Ledger(
            wall_ns=self.now_ns,
            activity_ns={key: ns for key, ns in self._spent.items() if key != Activity.OTHER},
            steps=self._step_log(),
            functions=self._functions,
            sites=[self._site(*each) for each in zip(self._sites, self._counts, strict=True)],
            ticks=ledger.Ticks(every_ns, [each[2] for each in ticks], [each[3] for each in ticks]),
            loaders=self.loaders,
            compilations=self.compilations,
            load=self.load,
            cores=8,
        )
        return msgspec.structs.replace(made, **changes)

    def profile(self, folder, core_wait_share=None, **changes):
        """Stores the run in the folder, and opens it. `changes` are to the ledger."""
        rows = [row for row in self._rows if row.is_disturbed]
        edges_ns = [rows[0].start_ns, *(row.end_ns for row in rows)] if rows else [0, self.now_ns]
        steps = [RecordedStep(row.number, str(at), str(at + 1)) for at, row in enumerate(rows)]
        stays = [each for each in self._stays if edges_ns[0] <= each[0] < each[1] <= edges_ns[-1]]
        facts = RunFacts(
            name="made-to-order",
            created="2026-01-01T00:00:00+00:00",
            status="complete",
            cell_source=self.source,
            options={},
            versions={"torch": "2.13.0"},
            devices=[],
            step_signal="cell" if not rows else "optimizer" if self._stepping else "loop",
            step_meaning=self.meaning if rows else "the whole cell",
            steps=steps or [RecordedStep(0, "0", "1")],
            unrecorded_steps_us=[
                (row.number, row.duration_ns / 1000) for row in self._rows[7:27] if rows
            ],
            files=[TraceFile(_TRACE, False, "0", str(len(edges_ns) - 1), None)],
            context=CONTEXT,
            ledger=ledger.LEDGER,
            findings=[],
            core_wait_share=core_wait_share,
        )
        lines = [(self._cell_line(each[2]), each[0] - edges_ns[0]) for each in stays]
        sites = [(each[2], each[0] - edges_ns[0]) for each in stays]
        context = {_TRACE: FileContext(lines, [], [], None, sites=sites)}
        folder.mkdir(exist_ok=True)
        events = _events(edges_ns, stays) + self.events
        for row in rows if self.kernel_ms else ():
            at_us = 1010 + row.start_ns / 1000
            events += traces.launched("gemm", row.number, at_us, at_us + 5, self.kernel_ms * 1000)
        traces.write(folder / _TRACE, events, deviceProperties=[])
        (folder / MANIFEST).write_bytes(msgspec.json.encode(facts))
        for name, content in ((CONTEXT, context), (ledger.LEDGER, self.ledger(**changes))):
            (folder / name).write_bytes(gzip.compress(msgspec.json.encode(content), 1))
        return profmagic.load(folder)

    def _step_log(self):
        if not self._rows:
            return None
        spent = self._spent - self._step_start[1]
        after_ns = spent.total() - spent[Activity.COMPILING] - spent[Activity.RECORDING]
        stepping = sorted(self._stepping)
        return ledger.StepLog(self.meaning, self._rows, stepping, self._before_ns, after_ns)

    def _site(self, key, counts):
        caller, row, line = key
        statement = self._statement(row, line)
        is_loop = isinstance(statement, ast.For | ast.While)
        return ledger.Site(
            *(caller, row, line, line + statement.end_lineno - statement.lineno, is_loop),
            *(counts["calls"], counts["passes" if is_loop else "entries"]),
            *(counts[name] for name in ("self_ns", "estimated_ns", "idle_ns")),
            *(counts["first_ns"], counts["last_ns"]),
        )

    def _statement(self, row, line):
        text, first_line = self._functions[row].text, self._functions[row].first_line
        nodes = ast.walk(ast.parse("\n".join(text)))
        return next(
            each
            for each in nodes
            if isinstance(each, ast.stmt) and each.lineno == line - first_line + 1
        )

    def _frame_is_in_a_loop(self, line):
        """Whether that line runs inside another loop, in its own function or a caller's."""
        keys, (caller, row) = list(self._sites), self._frame
        while True:
            for site, (other_caller, other_row, start) in enumerate(keys):
                if (other_caller, other_row) == (caller, row) and self._counts[site]["passes"]:
                    statement = self._statement(row, start)
                    if start < line <= start + statement.end_lineno - statement.lineno:
                        return True
            if caller == NO_SITE:
                return False
            caller, row, line = keys[caller]

    def _cell_line(self, site):
        caller, _, line = list(self._sites)[site]
        return line if caller == NO_SITE else self._cell_line(caller)


def _events(edges_ns, stays):
    events = [
        traces.span("user_annotation", f"{MARK_PREFIX}{at}", 1000 + time_ns / 1000, 0)
        for at, time_ns in enumerate(edges_ns)
    ]
    for start_ns, end_ns, _, activity, work in stays:
        span = (1000 + start_ns / 1000, (end_ns - start_ns) / 1000)
        if activity == Activity.DATA:
            kind = "MultiProcessing" if work == "idle" else "SingleProcess"
            name = f"enumerate(DataLoader)#_{kind}DataLoaderIter.__next__"
            events.append(traces.span("user_annotation", name, *span))
        elif work == "operator":
            events.append(traces.operator("aten::mm", *span, [[64, 256], [256, 256]]))
    return events


def training(steps=200):
    """A cell with something of everything: set-up, functions, data, evaluations and a leak."""
    cell = Cell("""
        model = build()
        for step, batch in enumerate(loader):
            if step % 50 == 49:
                evaluate()
            update(batch)
        torch.save(model, path)
    """)
    update = function(
        "update",
        """
        def update(batch):
            loss = model(batch)
            loss.backward()
            optimizer.step()
        """,
    )
    forward = function("Net.forward", "def forward(self, x):\n    return self.fc(x)", "net.py", 11)
    evaluate = function("evaluate", "def evaluate():\n    model(held_out)", first_line=6)
    cell.run(1, 300, "python")
    for step in cell.loop(2, steps):
        if step in (1, 7):
            with cell.doing(Activity.RECORDING):
                cell.run(2, 80)
        cell.fetch(2, 0.5)
        if step % 50 == 49:
            with cell.call(4, evaluate):
                cell.run(7, 600)
        with cell.call(5, update):
            with cell.call(2, forward):
                cell.run(12, 3 + step % 3 / 4)
            cell.run(3, 5)
            cell.run(4, 1)
            cell.process_bytes += 2**21
            cell.step(samples=32)
    cell.run(6, 150, "idle")
    return cell
