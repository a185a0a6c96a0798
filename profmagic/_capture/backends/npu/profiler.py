"""Starts and stops torch_npu.profiler, and has it parse what it recorded.

It is given no schedule, and does not parse by itself. It prints its errors instead of raising
them, so success is judged by its files.
"""

from __future__ import annotations

import multiprocessing
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from profmagic._capture.backends.npu import failures, folders, printing
from profmagic._capture.backends.protocol import Export
from profmagic._capture.backends.pytorch import ranges, rivals
from profmagic._capture.backends.pytorch.base import TorchProfiler
from profmagic._capture.backends.pytorch.census import Census
from profmagic._capture.backends.pytorch.profiler import holds
from profmagic._errors import ProfileError
from profmagic._trace.facts import in_hex, unarmoured
from profmagic._trace.notes import Note

# With either, CANN's one collector is msprof's.
_SET_FOR_MSPROF = ("PROFILER_SAMPLECONFIG", "PROFILING_MODE")


class NpuProfiler(TorchProfiler):
    _home: Path

    def rival(self) -> Note | None:
        for name in filter(os.environ.get, _SET_FOR_MSPROF):
            return Note("other-profiler", "msprof", variable=name)
        return super().rival()

    def label(self, name: str) -> AbstractContextManager[object]:
        # torch_npu files every range as an operator, so only our prefix shows it to be a label.
        return super().label(in_hex(unarmoured(name)))

    def _started(self) -> Any:
        self._home, self._complaints = folders.make_home(), []
        try:
            with printing.diverted(self._complaints), _output_folder_restored():
                profile = self._configured()
                profile.start()
            if errors := printing.errors(self._complaints):
                _stop(profile, [])
                raise ProfileError(f"torch_npu's profiler did not start: {errors[0]}")
        except BaseException:
            shutil.rmtree(self._home, ignore_errors=True)
            raise
        return profile

    def _configured(self) -> Any:
        api, options = import_module("torch_npu.profiler"), self._options
        return api.profile(
            activities=[api.ProfilerActivity.CPU, api.ProfilerActivity.NPU],
            on_trace_ready=api.tensorboard_trace_handler(
                str(self._home), worker_name="profmagic", analyse_flag=False
            ),
            record_shapes=self._has_shapes,
            profile_memory=options.memory,
            with_stack=options.stack,
            # The one setting with which every version keeps the kernels' shapes.
            experimental_config=api._ExperimentalConfig(
                profiler_level=api.ProfilerLevel.Level1,
                aic_metrics=api.AiCMetrics.PipeUtilization,
                export_type=api.ExportType.Text,
                data_simplification=False,  # Or msprof's log would be gone after a failure.
            ),
        )

    def stop(self, path: Path) -> Export:
        """The tensors are not counted: without addresses, the trace could not place them."""
        profile, self._profile = self._profile, None
        printed = self._complaints
        with self._while_live:
            census = Census()
            self._ranges.close_all()  # A range is recorded only when it ends.
            ranges.close_the_programs(census.ranges)
            has_optimizer = bool(census.optimizers)
            del census
            _stop(profile, printed)
        folder = folders.recording_in(self._home)
        if folder is None:
            shutil.rmtree(self._home, ignore_errors=True)
            error = failures.first_error(printed)
            reason = f'It said: "{error}"' if error else "It gave no reason."
            raise ProfileError(f"torch_npu's profiler wrote nothing. {reason}")
        if not any(folder.glob(f"{folders.OUTPUT}/*")):  # A parse begins by deleting those.
            _parse(folder, printed)
        failure, timeline = failures.judge(folder, printed), folders.timeline(folder)
        has_backward = timeline.exists() and holds(timeline, b"autograd::engine::evaluate_function")
        folders.pack(folder, path, with_raw_data=failure is not None)
        shutil.rmtree(self._home, ignore_errors=True)
        return Export(
            awaits_optimizer=has_backward and has_optimizer,
            notes=self._notes(),
            log="\n".join(dict.fromkeys(printed)),
            failure=failure,
        )


def _stop(profile: Any, printed: list[str]) -> None:
    with printing.diverted(printed):
        with suppress(RuntimeError):  # Older versions do not wait, and lose the last kernels.
            torch.npu.synchronize()  # type: ignore[attr-defined]
        profile.stop()
    profile.stopped = True  # After a failed stop its destructor would try again, aloud.


def _parse(folder: Path, printed: list[str]) -> None:
    start_method = multiprocessing.get_start_method(allow_none=True)
    try:
        folders.make_private(folder)
        with printing.diverted(printed):
            # One folder needs one worker. The default is half the cores, which may be none.
            import_module("torch_npu.profiler.profiler").analyse(str(folder), max_process_number=1)
    except Exception as error:  # The raw data is still worth keeping.
        printed.append(f"[ERROR] {type(error).__name__}: {error}")
    finally:
        multiprocessing.set_start_method(start_method, force=True)  # It switches to "fork".


@contextmanager
def _output_folder_restored() -> Iterator[None]:
    """The newest handler sets the folder for the whole process, the user's profilers included."""
    owner = rivals.npu_folder_owner()
    before = dict(vars(owner)) if owner else {}
    before.pop("is_prof_inited", None)  # That one is about the recording under way.
    try:
        yield
    finally:
        if owner:
            vars(owner).update(before)
