"""Recording an NPU, with torch_npu's real profiler and parser over made-up native parts."""

import json
import os
import re
import shlex
import sys
import time
import zipfile
from pathlib import Path

import ascend_files
import pytest
from support import PRELUDE, ROOT, Kernel, finding, ids, missing, numbers

import profmagic

pytestmark = pytest.mark.libraries

TESTS = ROOT / "tests"
OLDER, NEWEST = 0, -1
MIB = 2**20
WITH_NPU = f"""{PRELUDE}
import multiprocessing
os.cpu_count = lambda: 1  # torch_npu's default is then to parse with no worker.
import torch_npu
from npu_stand_in.native import state
"""
LOOP = "for n in range(9): work(n)"
RUNS_TO_THE_END = "total = 0\nfor n in range(9): total += work(n).sum().item()"
TOTAL = sum((100 + n) * 7 * 6 for n in range(9))

# Only the documented names, and an export that has nothing to do with the cell.
COPYING = """
import shutil, sys, types, torch
from types import SimpleNamespace as Names
def tensorboard_trace_handler(dir_name, worker_name=None, analyse_flag=True):
    return lambda _: shutil.copytree({finished!r}, dir_name + "/node7_1_2_ascend_pt")
def profile(*, on_trace_ready, **_):
    return Names(start=lambda: None, stop=lambda: on_trace_ready(None))
torch.npu = Names(is_available=lambda: True, synchronize=lambda: None)
sys.modules["torch_npu"] = types.ModuleType("torch_npu")
sys.modules["torch_npu.profiler"] = Names(
    profile=profile, tensorboard_trace_handler=tensorboard_trace_handler, _ExperimentalConfig=Names,
    ProfilerActivity=Names(CPU=0, NPU=1), ProfilerLevel=Names(Level1=1), ExportType=Names(Text=0),
    AiCMetrics=Names(PipeUtilization=0),
)
"""


def wheel(which):
    folder = os.environ.get("PROFMAGIC_TEST_TORCH_NPU")
    found = [each.parent for each in Path(folder).glob("*/torch_npu")] if folder else []
    if len(found) < 2:
        missing("PROFMAGIC_TEST_TORCH_NPU must name a folder filled by .ci/torch-npu-wheels")
    return sorted(found, key=lambda each: list(map(int, re.findall(r"\d+", each.name))))[which]


def npu_kernel(folder, which, prelude=WITH_NPU, autoload=False):
    """Its temporary folder is a link to a path that torch_npu and msprof both refuse."""
    msprof = [sys.executable, "-S", str(TESTS / "npu_stand_in/msprof.py")]
    files = {
        "site/torch_npu/__init__.py": "from npu_stand_in.native import install\n"
        f"install({str(wheel(which).resolve())!r})\ndef _autoload(): pass",
        "cann/tools/profiler/bin/msprof": f'#!/bin/sh\nexec {shlex.join(msprof)} "$@"',
        "cann/tools/profiler/profiler_tool/analysis/msprof/msprof.py": "",
        "me@lab (é) & co/empty": "",
    }
    if autoload:
        files["site/npu-1.dist-info/METADATA"] = "Name: npu\nVersion: 1"
        files["site/npu-1.dist-info/entry_points.txt"] = "[torch.backends]\nn = torch_npu:_autoload"
    ascend_files.write(folder, files)
    for each in (folder / "cann").rglob("*"):
        each.chmod(0o755)
    (folder / "link").symlink_to("me@lab (é) & co")
    return Kernel(
        folder,
        prelude,
        PYTHONPATH=os.pathsep.join(map(str, [folder / "site", TESTS, ROOT])),
        PATH=f"{folder / 'cann/tools/profiler/bin'}{os.pathsep}{os.environ['PATH']}",
        TMPDIR=str(folder / "link"),
        KINETO_LOG_LEVEL="99",  # The stand-in listens through Kineto, which would announce itself.
        TORCH_DEVICE_BACKEND_AUTOLOAD="1",
    )


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    started = {}

    def get(which):
        if which not in started:
            started[which] = npu_kernel(tmp_path_factory.mktemp("npu"), which)
            started[which].run("environment = dict(os.environ)")
        started[which].run("""
            fresh(); state.fault, state.available = None, True; state.paths.clear()
            os.environ.clear(); os.environ.update(environment)
        """)
        return started[which]

    yield get
    for each in started.values():
        each.close()


@pytest.fixture(params=[OLDER, NEWEST], ids=["older", "newest"])
def either(request, kernels):
    return kernels(request.param)


@pytest.fixture
def npu(kernels):
    return kernels(NEWEST)


def archive(summary):
    (path,) = Path(summary["path"]).glob("*_ascend_pt.zip")
    return path


def members(summary):
    with zipfile.ZipFile(archive(summary)) as packed:
        return packed.namelist()


def leaves_no_folder(kernel):
    return not any(Path(each).parent.exists() for each in kernel.value("state.paths"))


def test_training_is_recorded_with_kernels_shapes_and_memory(either):
    either.run("""
        umask = os.umask(0o002)
        multiprocessing.set_start_method("spawn", force=True)
    """)
    reply = either.run("""
        %%profile -o p --quiet --dir "link/runs"
        with profmagic.label("epoch"):
            for n in range(12):
                with profmagic.label("训练"):
                    train_step(n)
    """)
    either.run("os.umask(umask)")
    assert (reply.stdout, reply.stderr) == ("", "")
    summary = either.value("p.summary()")
    assert (summary["source"], summary["devices"]) == ("ascend", ["cpu", "npu:0"])
    assert numbers(summary) == either.value("iterations(p)") == [2, 3, 4, 5, 6]
    # Two products forward and three backward, in each of five steps.
    assert summary["kernel_count"] == summary["kernels_with_operator"] == 25
    assert summary["kernel_time_us"] == 50
    assert summary["peak_memory_bytes"] == {"npu:0": 5 * MIB}
    assert set(ids(summary)) <= {"launch-bound", "varying-shapes"}, summary["findings"]
    by_shape = either.value("p.kernels(by_shape=True).to_dict('list')")
    assert "[[104, 7], [7, 6]]" in by_shape["shapes"]
    assert set(by_shape["shapes_from"]) == {"kernel"}
    labels = either.value("list(p.events().query('kind == \"label\"').name)")
    assert (labels.count("epoch"), labels.count("训练")) == (1, 5)
    assert either.value("dict(zip(p.modules().module, p.modules().calls))")["model.0"] == 5
    assert either.value("float(p.lines().set_index('line').device_us[4])") == 50

    assert max(step["duration_us"] for step in summary["steps"]) < 500_000  # A parse takes longer.
    assert either.value("multiprocessing.get_start_method()") == "spawn"
    assert either.value("state.config.level") == "Level1"
    assert len(either.value("state.paths")) == 1 and leaves_no_folder(either)
    assert not [name for name in members(summary) if re.search("PROF_|FRAMEWORK|logs", name)]
    assert json.loads(json.dumps(profmagic.load(summary["path"]).summary())) == summary


def test_without_msprof_the_cause_is_named_and_the_raw_data_can_be_parsed_later(either):
    either.run("os.environ['PATH'] = environment['PATH'].partition(os.pathsep)[2]")
    summary = either.profile(RUNS_TO_THE_END)
    assert either.value("total") == TOTAL
    assert ids(summary, "error") == ["not-exported"]
    said = finding(summary, "not-exported")
    assert "msprof, which it needs, is not on" in said and str(archive(summary)) in said
    assert (summary["kernel_count"], summary["device_busy_us"]) == (None, None)
    assert "Follow the first finding" in finding(summary, "no-device-activity")
    assert numbers(summary) == either.value("iterations(p)") == [2, 3, 4, 5, 6]
    assert leaves_no_folder(either)

    chmod, analyse = re.findall("`(.*?)`", said)
    zipfile.ZipFile(archive(summary)).extractall(either.folder)
    either.run(f"os.environ.update(environment); os.system({chmod!r})\n{analyse}")
    assert profmagic.load(either.folder / "recording_ascend_pt").summary()["kernel_count"] == 7


def test_a_failed_export_is_not_taken_for_success(npu):
    npu.run("state.fault = 'export'")
    summary = npu.profile(LOOP)
    assert any(name.endswith("analyse.done") for name in members(summary))
    assert any(name.endswith(".slice_0") for name in members(summary))
    assert "Failed to export CANN TEXT" in finding(summary, "not-exported")
    assert summary["kernel_count"] is None
    log = json.loads(Path(summary["path"], "run.json").read_text())["profiler_log"]
    assert "Task [CANNExportParser] run failed" in log and "\b" not in log


def test_a_parser_that_writes_nothing_leaves_the_raw_data_and_other_threads_print(npu):
    npu.run("""
        from unittest import mock
        def broken(*_, **__):
            thread = threading.Thread(target=print, args=["still here"])
            thread.start(); thread.join()
            raise OSError("cannot fork")
        (patch := mock.patch("torch_npu.profiler.profiler.analyse", broken)).start()
    """)
    reply = npu.run(f"%%profile -o p --quiet\n{RUNS_TO_THE_END}")
    summary = npu.value("(patch.stop(), p.summary())[1]")
    assert (reply.stdout, npu.value("total")) == ("still here\n", TOTAL)
    assert ids(summary, "error", "warning") == ["not-exported"]
    assert "cannot fork" in finding(summary, "not-exported")
    assert (summary["kernel_count"], summary["steps"]) == (None, [])
    assert "recording_ascend_pt/FRAMEWORK/torch.op_range" in members(summary)


def test_an_interrupt_during_the_parse_ends_it_and_keeps_the_raw_data(npu):
    npu.run("state.fault = 'linger'")
    request = npu.send(f"%%profile -o p --quiet\n{LOOP}")
    deadline = time.monotonic() + 60
    while not (npu.folder / "lingering").exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    npu.interrupt()
    assert npu.collect(request).error == "KeyboardInterrupt"
    summary = npu.value("p.summary()")
    assert (summary["status"], ids(summary, "error")) == ("partial", ["not-exported"])
    assert "interrupted" in finding(summary, "not-exported")
    assert any(name.endswith(".slice_0") for name in members(summary))


def test_when_cann_collects_nothing_the_host_is_still_shown(npu):
    npu.run("state.fault = 'collect'")
    summary = npu.profile(LOOP)
    assert ids(summary, "error", "warning") == ["no-device-activity"]
    assert "no PROF_* folder" in finding(summary, "no-device-activity")
    assert (summary["kernel_count"], numbers(summary)) == (None, [2, 3, 4, 5, 6])


def test_a_profiler_that_does_not_start_is_quoted(either):
    either.run("state.fault = 'start'")
    reply = either.run(f"%%profile -o p --quiet\n{RUNS_TO_THE_END}")
    assert reply.stdout + either.run("import gc; gc.collect();").stdout == ""
    assert either.value("total") == TOTAL and leaves_no_folder(either)
    assert "aclprofStart returned 500005" in finding(
        either.value("p.summary()"), "recording-failed"
    )


@pytest.mark.parametrize("name", ["PROFILER_SAMPLECONFIG", "PROFILING_MODE"])
def test_it_stands_aside_for_msprof(npu, name):
    npu.run(f"os.environ[{name!r}] = 'dynamic'")
    assert name in finding(npu.profile(LOOP), "other-profiler")
    assert npu.value("state.paths") == []


THEIRS = """
api = torch_npu.profiler
theirs = api.profile(
    schedule=api.schedule(wait={wait}, warmup=1, active=1, repeat=1),
    on_trace_ready=api.tensorboard_trace_handler({folder!r}, analyse_flag=False),
)
theirs.start()
"""


@pytest.mark.parametrize(
    ("which", "wait", "options"),
    [(OLDER, 1, ""), (NEWEST, 1, ""), (NEWEST, 0, ""), (NEWEST, 1, "--device cpu")],
    ids=["waiting-older", "waiting-newest", "warming-up", "beside-kineto"],
)
def test_the_users_own_profiler_records_into_its_own_folder(
    kernels, tmp_path, which, wait, options
):
    kernel = kernels(which)
    kernel.run(THEIRS.format(wait=wait, folder=str(tmp_path)))
    summary = kernel.profile("for n in range(3): work(n); theirs.step()\ntheirs.stop()", options)
    assert "other-profiler" in ids(summary)
    (folder,) = tmp_path.iterdir()
    assert b"aten::mm" in (folder / "FRAMEWORK/torch.op_range").read_bytes()
    assert (folder / "profiler_metadata.json").exists()


def test_forked_workers_are_told_from_the_parsers_processes(npu):
    summary = npu.profile("""
        loader = torch.utils.data.DataLoader(
            range(9), batch_size=None, num_workers=1, multiprocessing_context="fork"
        )
        for n in loader: work(n)
    """)
    assert (summary["kernel_count"], numbers(summary)) == (5, [2, 3, 4, 5, 6])
    assert "hild process" in finding(summary, "unrecorded-work")
    assert "threads (" not in finding(summary, "unrecorded-work")


def test_it_gives_way_to_torchs_profiler(npu):
    summary = npu.profile("work(0)\nwith torch.autograd.profiler.profile() as theirs: work(1)")
    assert "other-profiler" in ids(summary) and summary["kernel_count"] == 1
    assert npu.value("[each.name for each in theirs.function_events].count('aten::mm')") == 1


def test_torchs_profiler_records_without_an_npu_or_when_asked(npu):
    summary = npu.profile(LOOP, "--device cpu")
    assert (summary["source"], summary["devices"]) == ("kineto", ["cpu", "npu:0"])
    assert summary["kernel_count"] is None
    npu.run("state.available = False")
    summary = npu.profile(LOOP)
    assert (summary["source"], summary["devices"]) == ("kineto", ["cpu"])
    assert ids(summary, "error", "warning") == []
    reply = npu.attempt("%%profile --device npu\nprint('ran')")
    assert "finds no NPU" in reply.stderr + reply.traceback and not reply.stdout
    assert npu.value("state.paths") == []


@pytest.mark.parametrize("autoload", [False, True], ids=["imported", "autoloaded"])
def test_it_is_chosen_when_the_cell_brings_it_in(tmp_path, autoload):
    with npu_kernel(tmp_path, NEWEST, "import sys", autoload) as kernel:
        assert not kernel.value("'torch' in sys.modules")
        summary = kernel.profile(f"""
            {"import torch" if autoload else "import torch_npu, torch"}
            for n in range(9): torch.ones(n + 1, 3) @ torch.ones(3, 2)
        """)
    assert (summary["source"], summary["kernel_count"]) == ("ascend", 5)
    assert (numbers(summary), ids(summary, "error")) == ([2, 3, 4, 5, 6], [])


def test_an_npu_that_poses_as_cuda_is_named_as_an_npu(npu):
    npu.run("cuda, torch.cuda = torch.cuda, torch.npu")
    try:
        assert npu.profile(LOOP)["devices"] == ["cpu", "npu:0"]
        reply = npu.attempt("%%profile --device cuda\nwork(0)")
        assert "no such device" in reply.stderr + reply.traceback
    finally:
        npu.run("torch.cuda = cuda")


def test_a_trace_without_our_marks_is_shown_whole(own_kernel, tmp_path):
    finished = ascend_files.torch_folder(tmp_path / "finished")
    levels = "Component,Timestamp(us),Total Allocated(MB),Total Reserved(MB),Device Type\n"
    levels += f"PTA,{ascend_files.stamp(15)},3,4,NPU:0\n"
    ascend_files.write(finished / "ASCEND_PROFILER_OUTPUT", {"memory_record.csv": levels})
    own_kernel.run(COPYING.format(finished=str(finished)))
    for cell in (LOOP, "train(3)", "work(0)"):
        summary = own_kernel.profile(cell)
        assert "shown whole" in finding(summary, "steps-not-located")
        assert "short-run" not in ids(summary)
        assert (summary["kernel_count"], summary["step_signal"], numbers(summary)) == (
            4,
            "cell",
            [0],
        )
        assert summary["peak_memory_bytes"] == {"npu:0": 3 * MIB}
        assert "[[8, 32], [32, 4]]" in own_kernel.value(
            "list(p.kernels(by_shape=True).shapes.dropna())"
        )
    assert "the whole recording" in own_kernel.value("repr(p)")
    assert b"node7" not in archive(summary).read_bytes()
    assert profmagic.load(summary["path"]).summary()["kernel_count"] == 4

    (finished / "ASCEND_PROFILER_OUTPUT/trace_view.json").unlink()
    summary = own_kernel.profile(LOOP)
    assert (summary["kernel_count"], ids(summary, "error")) == (4, [])
    assert "lacks a whole trace_view.json" in finding(summary, "not-exported")
