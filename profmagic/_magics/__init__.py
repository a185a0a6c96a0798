"""The magics: they parse options, call the library and display. The library loads on first use."""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from IPython.core import magic
from IPython.core.error import UsageError
from traitlets import Bool, Float, Int, Unicode

from profmagic._capture.options import SCHEDULE_WORDS, checked_options
from profmagic._capture.steps.schedule import Schedule
from profmagic._errors import ProfileError
from profmagic._magics import arguments
from profmagic._magics.execution import is_coroutine
from profmagic._store import roots

if TYPE_CHECKING:
    from profmagic._magics.cell_run import CellRun

_FIRST_LINE = re.compile(r"%%(profile|profmagic)(?:\s+(.*?))?\s*")
_CONFIGURED = ("step_on", "backend", "device", "shapes", "memory", "stack", "budget", "dir")

_PROFILE_HELP = f"""Profile a deep-learning cell: see its lines, modules, kernels and memory.

    %%profile [options]
    for x, y in loader: ...

    %profile [options] STATEMENT

The code runs once, in your namespace, under the profiler of the framework that it uses: PyTorch,
JAX or PaddlePaddle. Steps are found by themselves: what profmagic.step() marks, else optimizer
steps, else the iterations of a loop, else forward calls. By default steps 2 to 6 are recorded, and
code without steps is recorded whole. The run is stored, and its absolute path is shown.

    %%profile --steps 10:20 --stop     steps 10 to 19 of a long training, which then ends
    %%profile --step-on cell           the whole cell as one step
    %%profile --name lr -o p           p is the result; a rerun says how it changed

The result has findings, summary(), figure(name), export(path) and the DataFrames lines(),
modules(), operators(), kernels(), steps(), memory(), memory_at_peak() and events(). Times are
microseconds, summed over the recorded steps. `with profmagic.label("name"):` names a range.

A script or a distributed job that the cell starts is recorded too, as with !python train.py.

Also called %%profmagic. Defaults: %config ProfileMagics. See also %profile_compare,
%profile_open, %profile_runs and %profile_doctor.

{arguments.PROFILE.format_help()}"""

_OPEN_HELP = f"""Show a stored run, by its name or path, or a trace file or folder from elsewhere.

    %profile_open [PATH] [options]

{arguments.OPEN.format_help()}"""

_COMPARE_HELP = f"""Say whether a change helped, and what got better and worse.

    %profile_compare            this kernel's last two runs
    %profile_compare A          the last run against A, or against the one before of that name
    %profile_compare A B        B against A

{arguments.COMPARE.format_help()}"""


@magic.magics_class
class ProfileMagics(magic.Magics):
    """The defaults of %%profile."""

    shell: Any

    wait = Int(Schedule.wait, help="Steps to let pass before recording.", config=True)
    warmup = Int(Schedule.warmup, help="Steps recorded and thrown away.", config=True)
    active = Int(Schedule.active, help="Steps to record.", config=True)
    repeat = Int(Schedule.repeat, help="How often to record; 0 goes on to the end.", config=True)
    skip_first = Int(Schedule.skip_first, help="Steps to let pass at the start.", config=True)
    step_on = Unicode("auto", help="What a step is.", config=True)
    backend = Unicode("auto", help="Which framework's profiler.", config=True)
    device = Unicode("auto", help="Which kind of device.", config=True)
    shapes = Bool(True, help="Record input shapes.", config=True)
    memory = Bool(True, help="Record allocations.", config=True)
    stack = Bool(False, help="Record Python calls.", config=True)
    budget = Float(None, allow_none=True, help="Most memory to take, in MB.", config=True)
    dir = Unicode(None, allow_none=True, help="Where runs go.", config=True)
    widget = Bool(False, help="Show the live workbench.", config=True)
    quiet = Bool(False, help="Show nothing.", config=True)

    @magic.no_var_expand
    @magic.needs_local_scope
    @magic.line_cell_magic
    def profile(self, line: str, cell: str | None = None, local_ns: Any = None) -> Any:
        __tracebackhide__ = True
        words = arguments.options_and_statement(line)[0] if cell is None else line.split()
        if arguments.asks_for_help(words, _PROFILE_HELP):
            return None
        try:
            run, value = self._prepare(line, cell), None
        except SyntaxError as error:
            error.__traceback__ = None  # IPython shows every frame of these, even hidden ones.
            raise
        if run.compiled.awaits:
            raise UsageError("Top-level await needs %%profile on the first line of its cell.")
        try:
            with run as codes:
                for code in codes:
                    value = eval(code, self.shell.user_global_ns, local_ns or self.shell.user_ns)
        finally:
            run.close()
        return value

    profile.__doc__ = _PROFILE_HELP

    async def _profile_awaiting(self, line: str, cell: str) -> Any:
        __tracebackhide__ = True
        run, value = self._prepare(line, cell), None
        try:
            with run as codes:
                for code in codes:
                    result = eval(code, self.shell.user_global_ns, self.shell.user_ns)
                    value = await result if is_coroutine(code) else result
        finally:
            run.close()
        return value

    def _reroute(self, lines: list[str]) -> list[str]:
        """A magic cannot await, so a cell that does becomes a call that the shell awaits.

        And IPython refuses a cell magic without a body, as when people ask for --help.
        """
        first, body = _FIRST_LINE.fullmatch(lines[0]) if lines else None, "".join(lines[1:])
        if not first or getattr(self.shell.find_cell_magic(first[1]), "__self__", None) is not self:
            return lines
        if arguments.HELP_FLAGS & set((first[2] or "").split()):
            return [f"%{first[1]} --help\n"]
        if not re.search(r"\b(await|async)\b", body):
            return lines
        if not self.shell.should_run_async(body, transformed_cell=self.shell.transform_cell(body)):
            return lines
        owner = f"get_ipython().find_cell_magic({first[1]!r}).__self__"
        return [f"await {owner}._profile_awaiting({first[2] or ''!r}, {body!r})\n"]

    def _prepare(self, line: str, cell: str | None) -> CellRun:
        __tracebackhide__ = True
        if cell is None:
            words, cell = arguments.options_and_statement(line)
            if not cell:
                raise UsageError("%profile needs a statement. For a whole cell, use %%profile.")
        else:
            words = arguments.words_of(line)
        given = vars(arguments.PROFILE.parse_args(words))
        output = self._output({key: given.pop(key) for key in ("variable", "widget", "quiet")})
        given |= {key: getattr(self, key) for key in _CONFIGURED if given[key] is None}
        try:
            usual = {word: getattr(self, word) for word in SCHEDULE_WORDS}
            options = checked_options(usual=usual, **given)
        except ProfileError as error:
            raise UsageError(str(error)) from None
        from profmagic._magics.cell_run import CellRun

        return CellRun(self.shell, options, output, cell)

    def _output(self, given: dict[str, Any]) -> argparse.Namespace:
        return argparse.Namespace(
            variable=given["variable"],
            widget=given["widget"] or self.widget,
            quiet=given["quiet"] or (self.quiet and not given["widget"]),
        )

    @magic.line_magic
    def profile_open(self, line: str) -> None:
        from profmagic._api import loading
        from profmagic._magics.cell_run import present

        if arguments.asks_for_help(line.split(), _OPEN_HELP):
            return
        given = arguments.OPEN.parse_intermixed_args(arguments.words_of(line))
        try:
            path = " ".join(given.path)
            profile = loading.load(path, given.rank) if path else loading.last()
        except ProfileError as error:
            raise UsageError(str(error)) from None
        present(self.shell, profile, self._output(vars(given)))

    profile_open.__doc__ = _OPEN_HELP

    @magic.line_magic
    def profile_compare(self, line: str) -> None:
        from profmagic._api import comparing
        from profmagic._magics.cell_run import present

        if arguments.asks_for_help(line.split(), _COMPARE_HELP):
            return
        given = arguments.COMPARE.parse_intermixed_args(arguments.words_of(line))
        words = given.a, given.b
        a, b = sides = [self._runs_or_path(word) for word in words]
        variables = [
            None if side is word else word for side, word in zip(sides, words, strict=True)
        ]
        try:
            result = comparing.compare_runs(a, b, given.by, variables)
        except ProfileError as error:
            raise UsageError(str(error)) from None
        present(self.shell, result, argparse.Namespace(**vars(given), widget=False))

    profile_compare.__doc__ = _COMPARE_HELP

    def _runs_or_path(self, word: str | None) -> Any:
        from profmagic._api.result import Profile

        value = self.shell.user_ns.get(word)
        runs = value if isinstance(value, list | tuple) and value else [None]
        is_a_list = all(isinstance(each, Profile | str | Path) for each in runs)
        return value if isinstance(value, Profile) or is_a_list else word

    @magic.line_magic
    def profile_runs(self, line: str) -> None:
        """List the stored runs, newest first: %profile_runs [FOLDER]"""
        from profmagic._api import loading

        print(loading.runs_as_text(" ".join(arguments.words_of(line)) or None))

    @magic.line_magic
    def profile_doctor(self, line: str) -> None:
        """Check that recording and storing work, or diagnose a path: %profile_doctor [PATH]"""
        from profmagic._api import doctor

        print(doctor.as_text(doctor.checks(" ".join(arguments.words_of(line)) or None)))


def register(shell: Any) -> None:
    roots.settle_home()
    magics = ProfileMagics(shell)
    shell.register_magics(magics)
    # Spyder and Databricks have a %profile of their own.
    shell.register_magic_function(magics.magics["cell"]["profile"], "line_cell", "profmagic")
    shell.input_transformers_cleanup.append(magics._reroute)


def unregister(shell: Any) -> None:
    manager = shell.magics_manager
    magics = manager.registry.pop(ProfileMagics.__name__)
    shell.input_transformers_cleanup.remove(magics._reroute)
    if magics in shell.configurables:
        shell.configurables.remove(magics)
    for table in manager.magics.values():
        for name in [
            name for name, each in table.items() if getattr(each, "__self__", None) is magics
        ]:
            del table[name]
