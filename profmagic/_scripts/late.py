"""Records a process that we did not start, from where it first uses a torch model to its end.

Such are the children of `multiprocessing`, and the commands that packages install. Most never use
a model, so all that is slow to import waits until one does.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module

from profmagic._capture import active
from profmagic._capture.backends.training import when_a_model_is_used
from profmagic._capture.process.imports import when_imported
from profmagic._capture.process.job import Job


def await_torch() -> None:
    active.end_unasked = when_imported("torch", _await_a_model)


def tell_of_failure(error: Exception) -> None:
    if job := Job.inherited():
        job.tell("failed", f"{type(error).__name__}: {error}")


def _await_a_model() -> None:
    try:
        active.end_unasked = when_a_model_is_used(_begin)
    except Exception as error:  # This runs inside the program's `import torch`.
        tell_of_failure(error)


def _begin(_: bool) -> bool:
    job = Job.inherited()
    if job and job.is_open and active.session is None:
        try:
            import_module(f"{__package__}.members").record_from_here(job, sys._getframe())
        except Exception as error:
            tell_of_failure(error)
    return True


def _after_a_fork() -> None:
    if Job.inherited():
        await_torch()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_a_fork)
