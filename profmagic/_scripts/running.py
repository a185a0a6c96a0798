"""Runs a script under a recording: for `profmagic run`, or as a process of an inherited job."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from profmagic._api.comparing import with_change_noted
from profmagic._api.keeper import Destination
from profmagic._api.recording import Recording
from profmagic._capture.options import Options
from profmagic._capture.process.bystanders import threads_at_work
from profmagic._capture.process.job import Job, command_line
from profmagic._faults import Faults
from profmagic._scripts.hosting import Host
from profmagic._scripts.members import Member, folder_of_this_rank
from profmagic._scripts.script import Script, hide_our_frames
from profmagic._trace.facts import Process
from profmagic._trace.notes import Note


class _ScriptHost(Host):
    def __init__(self, options: Options, script: Script) -> None:
        super().__init__(options, script.cell)
        root, name = self._destination.root, options.name or script.name
        process = Process(command_line(), script.path)
        if folder := folder_of_this_rank(root, name):
            self._destination = Destination(folder.parent, name, folder.name, process=process)
        else:
            self._destination = Destination(root, name, process=process)


def prepare_as_a_member(words: list[str]) -> Callable[[], None]:
    job = Job.inherited()
    assert job is not None
    script = Script(words, every_loop=job.options["step_on"] == "loop")
    return partial(_run, script, Member(job, script.cell, script.name))


def prepare_with_summary(words: list[str], options: Options, is_quiet: bool) -> Callable[[], None]:
    """The script's exit, or its error, passes through the function that is returned."""
    try:
        script = Script(words, every_loop=options.step_on == "loop")
    except SyntaxError:
        hide_our_frames()
        raise
    recording, process = _ScriptHost(options, script), os.getpid()
    is_quiet |= os.environ.get("RANK", "0") != "0"

    def run() -> None:
        try:
            _run(script, recording)
        finally:
            if os.getpid() == process and not is_quiet:
                _summarise(recording, is_named=options.name is not None)

    return run


def _run(script: Script, recording: Recording) -> None:
    try:
        with recording:
            script.run(reporting=recording._hears_the_cell)
            if threads := threads_at_work():
                recording._note(Note("unrecorded-work", "threads-go-on", threads=threads[:3]))
    except BaseException:
        hide_our_frames()
        raise


def _summarise(recording: Recording, is_named: bool) -> None:
    text = ""
    with (faults := Faults()):
        text = str(with_change_noted(recording.result) if is_named else recording.result)
    with suppress(OSError, ValueError, AttributeError):  # The script may have closed them.
        sys.stdout.flush()
    with suppress(OSError, ValueError):
        print(text or f"profmagic: {faults.caught[0].summary}", file=sys.__stderr__)
