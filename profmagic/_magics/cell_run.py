"""One run of `%%profile` or `%profile`, and how its result is shown."""

from __future__ import annotations

import argparse
import sys
from types import CodeType, TracebackType
from typing import Any

from IPython.core.error import UsageError
from IPython.display import display

from profmagic._api.comparing import with_change_noted
from profmagic._capture.options import Options
from profmagic._capture.process.signals import signals_deferred
from profmagic._errors import OptionError
from profmagic._faults import Faults
from profmagic._magics.execution import CompiledCell
from profmagic._scripts.hosting import Host
from profmagic._views.status import StatusLine, has_rich_output


class CellRun:
    """Entering gives the code objects to evaluate."""

    def __init__(
        self, shell: Any, options: Options, output: argparse.Namespace, source: str
    ) -> None:
        __tracebackhide__ = True
        self._shell, self._output = shell, output
        self.compiled = CompiledCell(shell, source, every_loop=options.step_on == "loop")
        self._status = StatusLine(shown=not output.quiet and has_rich_output())
        self._is_open, self._is_named = False, options.name is not None
        try:
            self._recording = Host(options, self.compiled.cell, self._status.show)
        except OptionError as error:
            raise UsageError(str(error)) from None

    def __enter__(self) -> list[CodeType]:
        with signals_deferred():
            self._recording.__enter__()
            self._is_open = True
        return self.compiled.reporting if self._recording._hears_the_cell else self.compiled.plain

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> bool:
        __tracebackhide__ = True
        with signals_deferred():
            if not self._is_open:
                return False
            self._is_open = False
            was_stopped = self._recording.__exit__(kind, error, None)
            if self._output.variable:  # Whatever fails now, it must not hold an earlier run.
                self._shell.user_ns[self._output.variable] = None
            with (faults := Faults()):  # The cell's own result or error matters more.
                self._show()
            for fault in faults.caught:
                print(f"profmagic: {fault.summary}", file=sys.stderr)
            return was_stopped

    def _show(self) -> None:
        self._status.clear()
        profile = self._recording.result
        if self._is_named and not self._output.quiet:
            profile = with_change_noted(profile)
        present(self._shell, profile, self._output)

    def close(self) -> None:
        """For an interrupt that came as the block began or ended, and so skipped `__exit__`."""
        self.__exit__(*sys.exc_info())


def present(shell: Any, result: Any, output: argparse.Namespace) -> None:
    if output.variable:
        shell.user_ns[output.variable] = result
    if output.quiet:
        return
    if not has_rich_output():
        print(result)
    else:
        display(result.widget() if output.widget else result)
