"""`profmagic run`, with real processes."""

import os
import subprocess
import sys
import zipfile

import pytest
from scripts import BIN, SLOW_LINE, TRAIN, loopback, python, write
from support import finding, ids, need_packages, numbers

import profmagic

RUN = ("-m", "profmagic", "run")

SELF_PORTRAIT = """
    "Its docstring."
    import gc, json, pickle, sys
    class Kept: pass
    main = sys.modules["__main__"]
    spec = __spec__ and __spec__.name
    print(json.dumps([
        sys.argv, sys.path, __name__, __file__, __doc__, __package__, spec, vars(main) is globals(),
        sorted(globals()), type(pickle.loads(pickle.dumps(Kept()))).__module__, gc.get_threshold(),
        sys.stdin.read(), "torch" in sys.modules,
    ]))
    sys.exit(7)
"""
FIRST_VARIABLES = "import os\nprint([name for name in os.environ if 'NUM_THREADS' in name])\n"
BLAS_THREADS = """
import numpy, threadpoolctl
print([each["num_threads"] for each in threadpoolctl.threadpool_info()])
if False:
    import torch.optim
"""


def only_run(folder):
    (path,) = profmagic.runs(folder / "profmagic-runs").path
    return profmagic.load(path)


@pytest.mark.parametrize("target", [["package/show.py"], ["-m", "package.show"], ["-m", "package"]])
def test_a_script_finds_all_as_python_leaves_it(tmp_path, target):
    (tmp_path / "package").mkdir()
    write(tmp_path / "package", __init__="", show=SELF_PORTRAIT, __main__=SELF_PORTRAIT)
    plain, recorded = (
        subprocess.run(
            [sys.executable, *before, *target, "--name", "a b", "-m", "--help"],
            cwd=tmp_path,
            input="typed",
            capture_output=True,
            text=True,
        )
        for before in ((), RUN)
    )
    assert (recorded.returncode, recorded.stdout) == (7, plain.stdout)
    assert "The script took" in recorded.stderr and "Traceback" not in recorded.stderr


@pytest.mark.parametrize("text", ["def f():\n    1 / 0\nfor i in range(2):\n    f()\n", "x = (\n"])
def test_an_error_reads_as_it_does_without_us(tmp_path, text):
    write(tmp_path, broken=text)
    plain, recorded = python(tmp_path, "broken.py"), python(tmp_path, *RUN, "--quiet", "broken.py")
    assert (recorded.returncode, recorded.stderr) == (1, plain.stderr)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to run"),
        (["absent.py"], "absent.py cannot be read"),
        (["-m", "absent"], "No module named absent"),
        (["--active", "0", "x.py"], "--active must be"),
        (["--activ=3", "--warmpu", "x.py"], "Did you mean --warmup?"),
    ],
)
def test_bad_input_is_named(tmp_path, arguments, message):
    done = python(tmp_path, *RUN, *arguments)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


def test_the_users_modules_and_threads_are_their_own(tmp_path):
    script = """
        import secrets, statistics, threading, time
        print(secrets.TOKEN, statistics.mean([1, 2]), threading.active_count())
        threading.Thread(target=time.sleep, args=[1], name="late").start()
    """
    write(tmp_path, go=script, secrets="TOKEN = 'abc'", statistics="def mean(x): return 'mine'")
    done = python(tmp_path, BIN / "profmagic", "run", "--stop", "go.py")
    assert done.stdout == "abc mine 1\n" and "late went on" in done.stderr


@pytest.mark.parametrize(
    ("opening", "target"),
    [
        ("import sys, os\nos.environ['OMP_NUM_THREADS'] = '1'", ["blas.py"]),
        ("from os import environ\nenviron.setdefault('OMP_NUM_THREADS', '1')", ["-m", "blas"]),
        (
            "import os\nn = 1\nprint('once \\d')\nfor name in ('MKL', 'OPENBLAS'):\n"
            "    os.environ[f'{name}_NUM_THREADS'] = str(n)",
            ["blas.py"],
        ),
        ("import os\nos.environ.update(OMP_NUM_THREADS='1')", ["parent.py"]),
        ("import os, numpy\nos.environ['OMP_NUM_THREADS'] = '1'", ["blas.py"]),
        (
            "import os\nif 'ABSENT' in os.environ:\n    os.environ['OMP_NUM_THREADS'] = '1'",
            ["blas.py"],
        ),
    ],
)
def test_numpy_has_the_threads_that_the_script_asks_for(tmp_path, monkeypatch, opening, target):
    need_packages("threadpoolctl")
    write(tmp_path, parent="import subprocess, sys\nsubprocess.run([sys.executable, 'blas.py'])")
    for name in ("OMP", "OPENBLAS", "MKL"):
        monkeypatch.delenv(f"{name}_NUM_THREADS", raising=False)
    write(tmp_path, blas=FIRST_VARIABLES + opening + BLAS_THREADS)
    plain, recorded = python(tmp_path, *target), python(tmp_path, *RUN, "--quiet", *target)
    assert plain.returncode == 0, plain.stderr
    assert (recorded.stdout, recorded.stderr) == (plain.stdout, plain.stderr)


def test_a_script_gets_all_that_a_cell_gets(tmp_path):
    write(tmp_path, train=TRAIN)
    plain, done = python(tmp_path, "train.py"), python(tmp_path, *RUN, "--steps", "3:6", "train.py")
    assert (done.returncode, done.stdout) == (0, plain.stdout)
    assert " cell" not in done.stderr.replace("--step-on cell", "")
    profile = only_run(tmp_path)
    summary = profile.summary()
    assert numbers(summary) == [3, 4, 5] and summary["cell"]["steps"] == 12
    lines = profile.source().set_index("source")
    assert set(lines.file) == {str(tmp_path / "train.py")} and lines.calls["loss.backward()"] == 12
    assert len(profile.modules()) == 4 and summary["peak_memory_bytes"]["cpu"] > 0


def test_a_loop_without_an_optimizer_has_steps_and_stops(tmp_path):
    write(
        tmp_path,
        infer="""
        import torch
        try:
            for n in range(10_000):
                torch.ones(8, 8) @ torch.ones(8, 8)
            print("not stopped")
        finally:
            print(n)
        """,
    )
    done = python(tmp_path, *RUN, "--stop", "infer.py")
    assert (done.returncode, done.stdout) == (0, "6\n")
    summary = only_run(tmp_path).summary()
    assert (summary["step_signal"], numbers(summary)) == ("loop", [2, 3, 4, 5, 6])


@pytest.fixture(scope="module")
def spawned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spawned")
    write(folder, train=TRAIN)
    done = python(folder, *RUN, "train.py", "spawn", **loopback())
    assert done.returncode == 0, done.stderr
    return only_run(folder), done.stderr


def test_the_late_rank_and_its_line_come_first(spawned):
    profile, text = spawned
    first = profile.findings[0]
    assert (first.id, first.title) == ("straggler", "The other ranks wait for rank 1")
    assert (first.where["function"], first.where["line"]) == ("log_slowly", SLOW_LINE)
    step_us = profile.summary()["cell"]["mean_step_us"]
    assert step_us / 2 < first.saving_us < step_us
    assert "exposed-communication" not in ids(profile.summary())
    assert text.startswith("train · rank 0 of 2") and "1 (late)" in text


def test_a_rank_that_is_late_only_after_the_recorded_steps(tmp_path):
    write(tmp_path, train=TRAIN.replace("steps=12", "steps=50"))
    assert python(tmp_path, *RUN, "train.py", "spawn", "later", **loopback()).returncode == 0
    first = only_run(tmp_path).findings[0]
    assert (first.title, first.where["line"]) == ("The other ranks wait for rank 1", SLOW_LINE)
    assert first.cell_saving_us == pytest.approx(42 * 50_000, rel=0.25)


def test_the_result_reaches_the_other_ranks(spawned):
    profile, _ = spawned
    assert profile.summary()["rank"] == 0
    assert profmagic.load(profile.path, rank=1).summary()["rank"] == 1
    table = profmagic.ranks(profile.path)
    assert " ".join(table) == "rank steps step_us compute_us communication_us copy_us idle_us path"
    assert list(table["rank"]) == [0, 1] and table.communication_us[0] > table.communication_us[1]
    assert profmagic.load(profile.path.parent).path == profile.path


def test_a_zipped_job_opens_as_one_run(spawned, tmp_path):
    run = spawned[0].path
    with zipfile.ZipFile(tmp_path / "job.zip", "w") as archive:
        for each in run.rglob("*.*"):
            archive.write(each, each.relative_to(run.parent))
    summary = profmagic.load(tmp_path / "job.zip").summary()
    assert (summary["rank"], summary["other_traces"]) == (0, []) and "straggler" in ids(summary)


def start_ranks(folder, scripts, *options):
    """As on several machines: no process knows of the others' recordings."""
    shared = os.environ | loopback() | {"WORLD_SIZE": str(len(scripts))}
    ranks = [
        subprocess.Popen(
            [sys.executable, *RUN, "--quiet", "--name", "job", *options, script],
            cwd=folder,
            env=shared | {"RANK": str(rank)},
        )
        for rank, script in enumerate(scripts)
    ]
    try:
        return [each.wait(150) for each in ranks]
    finally:
        for each in ranks:
            each.kill()


def test_ranks_that_were_started_apart_are_one_run(tmp_path):
    write(tmp_path, train=TRAIN)
    assert start_ranks(tmp_path, ["train.py"] * 2, "--stop") == [0, 0]
    profile = only_run(tmp_path)
    assert list(profmagic.ranks(profile.path).steps) == [5, 5]
    assert "train.py" in finding(profile.summary(), "straggler")


@pytest.mark.slow
def test_launchers_on_several_machines_share_a_run(tmp_path):
    write(tmp_path, train=TRAIN)
    shared = loopback()
    launch = [sys.executable, *RUN, "--quiet", "-m", "torch.distributed.run", "--nnodes=2"]
    launch += ["--master-addr=127.0.0.1", f"--master-port={shared['MASTER_PORT']}"]
    nodes = [
        subprocess.Popen(
            [*launch, f"--node-rank={n}", "train.py"], cwd=tmp_path, env=os.environ | shared
        )
        for n in range(2)
    ]
    assert [each.wait(150) for each in nodes] == [0, 0]
    assert list(profmagic.ranks(only_run(tmp_path).path)["rank"]) == [0, 1]


JOINING = "import ctypes, time, torch, torch.distributed as dist\ndist.init_process_group('gloo')\n"


@pytest.mark.slow
def test_stop_ends_a_rank_that_waits_for_those_that_have_gone(tmp_path):
    """Gloo would notice that they have. A wait in native code stands in for NCCL, which does not."""
    lock = "lock = ctypes.create_string_buffer(64)\n"
    lock += "for _ in 'ab':\n    ctypes.CDLL(None).pthread_mutex_lock(lock)\n"
    write(
        tmp_path,
        worker=f"{JOINING}for n in range(99):\n    torch.ones(8) + 1\n",
        server=JOINING + lock,
    )
    assert start_ranks(tmp_path, ["worker.py", "server.py"], "--stop") == [0, 0]


@pytest.mark.slow
def test_stop_leaves_a_rank_alone_if_none_was_stopped(tmp_path):
    write(tmp_path, quick=JOINING, slow=f"{JOINING}time.sleep(11)\nopen('uploaded', 'w')\n")
    assert start_ranks(tmp_path, ["quick.py", "slow.py"], "--stop") == [0, 0]
    assert (tmp_path / "uploaded").exists()
