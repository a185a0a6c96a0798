"""The processes that a profiled cell starts."""

import shlex
import sys
import venv

import pytest
from scripts import BIN, SLOW_LINE, TRAIN, last_json, loopback, write
from support import Kernel, finding, ids, need_packages, numbers

import profmagic
from profmagic._capture.process.job import SITE_FOLDER
from profmagic._magics.commands import with_our_folder

# Torch's own launcher leaves one behind.
VARIABLES = "{key: value for key, value in os.environ.items() if 'TORCHELASTIC' not in key}"
TORCHRUN = "--nproc-per-node 2 --master-addr 127.0.0.1 --master-port $MASTER_PORT"


@pytest.fixture(scope="module")
def module_kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("children")
    (folder / "repo").mkdir()
    write(folder, train=TRAIN)
    write(folder / "repo", model=TRAIN, start="from model import main\nmain()\n")
    (folder / "go.sh").write_text("python -u train.py\n")
    with Kernel(folder) as kernel:
        kernel.run(f"os.environ['PATH'] = {str(BIN)!r} + os.pathsep + os.environ['PATH']")
        yield kernel


@pytest.fixture
def kernel(module_kernel):
    module_kernel.run(f"fresh(); os.environ.update({loopback()}); p = None")
    # Torch's launcher leaves a handler behind, which raises in a pool's worker as that is ended.
    module_kernel.run("import signal; signal.signal(signal.SIGTERM, signal.SIG_DFL)")
    return module_kernel


def profile(kernel, cell, options=""):
    before = kernel.value(VARIABLES)
    reply = kernel.run(f"%%profile -o p {options}\n{cell}")
    assert kernel.value(VARIABLES) == before
    printed = reply.stdout + reply.stderr
    assert "Traceback" not in printed or "fail" in cell, printed
    assert "profmagicViewer.upgrade" in reply.displays[-1]["text/html"]
    return kernel.value("p.summary()"), reply


@pytest.mark.parametrize(
    "cell",
    [
        "!python -X utf8 -um train",
        "!cd repo && python start.py",
        "!sh go.sh",
        "!cd repo && OMP_NUM_THREADS=1 PYTHONPATH=.. python -m train",
        "import subprocess\nfor _ in range(1):\n    subprocess.run([sys.executable, 'train.py'])",
        "%run train.py",
        "!python -c 'import train; train.main()'",
        "!PYTHONPATH=. python -m profmagic run --quiet --steps 4:7 train.py",
    ],
)
def test_a_script_is_recorded_however_it_is_started(kernel, cell):
    summary, _ = profile(kernel, cell, "--steps 4:7")
    assert (summary["step_signal"], numbers(summary)) == ("optimizer", [4, 5, 6])
    assert summary["cell"]["steps"] == 12 and not ids(summary, "error")
    assert not {"no-operators", "process-unfinished", "process-unrecorded"} & set(ids(summary))
    assert ("started-late" in ids(summary)) == (" -c " in cell)
    assert kernel.value("p.source().query('source == \"opt.step()\"').calls.tolist()") == [12]
    assert kernel.value("profmagic.last().path == p.path")


@pytest.mark.parametrize(
    ("package", "cell"),
    [
        ("torch", f"!torchrun {TORCHRUN} train.py"),
        (
            "accelerate",
            "!ACCELERATE_USE_CPU=1 accelerate launch --multi_gpu --num_processes 2 "
            "--main_process_ip 127.0.0.1 --main_process_port $MASTER_PORT train.py",
        ),
        ("torch", "import train as script\ntorch.multiprocessing.spawn(script.main, nprocs=2)"),
        (
            "torch",
            "import train as script\n"
            "torch.multiprocessing.start_processes(script.main, nprocs=2, start_method='fork')",
        ),
        (
            "accelerate",
            "import accelerate, train as script\naccelerate.notebook_launcher(script.main, "
            "num_processes=2, use_port=os.environ['MASTER_PORT'])",
        ),
    ],
)
def test_ranks_are_one_run_and_stop_together(kernel, package, cell):
    need_packages(package)
    runs = kernel.value("len(profmagic.runs())")
    kernel.run("sys.path.insert(0, os.getcwd())")
    summary, reply = profile(kernel, cell, "--stop")
    assert (summary["rank"], summary["status"], summary["cell"]["steps"]) == (0, "complete", 7)
    assert "kineto" not in reply.stderr
    assert "loss" not in reply.stdout and kernel.value("len(profmagic.runs())") == runs + 1
    assert kernel.value("profmagic.ranks(p.path).steps.tolist()") == [5, 5]
    assert summary["findings"][0]["where"]["line"] == SLOW_LINE


def test_stop_ends_a_cell_that_waits_for_a_stopped_childs_result(kernel):
    cell = "import multiprocessing, train as script\n"
    cell += "with multiprocessing.get_context('fork').Pool(1) as pool:\n    pool.apply(script.main)"
    kernel.run("sys.path.insert(0, os.getcwd())")
    summary, _ = profile(kernel, cell, "--stop")
    assert (summary["status"], summary["cell"]["steps"]) == ("complete", 7)


@pytest.mark.parametrize(
    ("start", "is_found"),
    [
        ("import os, jax as j; j.jit", True),
        ("from src import other, trainer", True),
        ("from src import (\n    other,\n    trainer as t,\n)", True),
        ("# As profmagic.profile() would.\nimport src.trainer", True),
        ("from src import other  # import jax", False),
    ],
)
def test_a_framework_is_found_behind_any_form_of_import(kernel, tmp_path, start, is_found):
    (tmp_path / "src").mkdir()
    write(tmp_path / "src", __init__="", other="", trainer="from jax import jit")
    write(tmp_path, go=f"import sys; sys.exit()\n{start}")
    summary, reply = profile(kernel, f"!python {tmp_path / 'go.py'}", "--step-on loop:9")
    assert ("The script took" in reply.displays[-1]["text/plain"]) == is_found
    assert not is_found or "on line 9" in finding(summary, "short-run")


@pytest.mark.parametrize(
    "command",
    [
        "PYTHONPATH=@. python train.py",
        "export PYTHONPATH=@'/my repo'; python train.py",
        "echo 'a' && env A=1 PYTHONPATH=@~/src python train.py",
        "export PYTHONPATH=lib; cd $PYTHONPATH",
        "echo PYTHONPATH=. > .env",
        "echo 'cd x; PYTHONPATH=. python a.py' > go.sh",
        'echo "say \\"x\\"; PYTHONPATH=. python a.py" > go.sh',
        "MY_PYTHONPATH=. python train.py",
    ],
)
def test_only_a_real_assignment_of_the_path_gets_our_folder(command):
    ours = f"{shlex.quote(SITE_FOLDER)}:"
    assert with_our_folder(command.replace("@", "")) == command.replace("@", ours)


@pytest.mark.parametrize("before", [None, "one"])
def test_a_commands_path_is_as_without_us(own_kernel, before):
    own_kernel.run(f"os.environ['PYTHONPATH'] = {before!r}" if before else "%env PYTHONPATH=")
    values = ["lib", "", "$UNSET", "$PYTHONPATH", "$PYTHONPATH:lib", "lib:$PYTHONPATH", ".:lib"]
    show = f"{sys.executable} -c 'import sys; print(sys.path)'"
    cell = "\n".join([f"!{show}", *(f"!PYTHONPATH={each} {show}" for each in values)])
    plain = own_kernel.run(cell).stdout
    assert own_kernel.run(f"%%profile --quiet\n{cell}").stdout == plain and "lib" in plain


def test_a_script_out_of_reach_gets_advice_that_fits(kernel):
    summary, _ = profile(kernel, "!python -I train.py")
    assert "`profmagic run`" in summary["findings"][0]["fix"]


def test_a_script_that_runs_no_model_is_left_alone_and_that_is_said(kernel):
    start = (
        "import sys\nprint(sorted({'re', 'json', 'numpy', 'profmagic'} & {*sys.modules} - BEFORE))"
    )
    before = kernel.run("!python -c 'import sys; print(set(sys.modules))'").stdout.strip()
    write(kernel.folder, prepare=f"BEFORE = {before}\n{start}\nimport torch\ntorch.zeros(3)")
    summary, reply = profile(kernel, "!python prepare.py")
    assert reply.stdout.strip() == "[]"
    assert kernel.value("[each.name for each in p.path.iterdir() if each.is_dir()]") == []
    assert "`profmagic run`" in finding(summary, "process-unrecorded")

    summary, _ = profile(kernel, "!python prepare.py && python train.py")
    assert numbers(summary) == [2, 3, 4, 5, 6] and "process-unrecorded" not in ids(summary)


def test_a_script_that_hides_its_training_is_recorded_from_there(kernel):
    write(kernel.folder, hidden="import torch\n__import__('train').main()")
    summary, _ = profile(kernel, "!python hidden.py")
    assert numbers(summary) == [2, 3, 4, 5, 6]
    assert "started-late" in ids(summary) and "process-unrecorded" not in ids(summary)


def test_a_failed_rank_is_named(kernel):
    summary, _ = profile(kernel, f"!torchrun {TORCHRUN} train.py fail")
    assert "train.py fail` ended with ValueError: bad batch" in finding(
        summary, "process-unfinished"
    )


def test_a_killed_child_keeps_its_steps(kernel):
    summary, _ = profile(kernel, "!python train.py kill")
    assert (summary["status"], numbers(summary)) == ("unfinished", [2, 3, 4, 5, 6])
    for each in (summary, profmagic.load(summary["path"]).summary()):
        assert "killed or crashed" in finding(each, "process-unfinished")


def test_a_child_that_outlives_the_cell_finishes_its_run(kernel):
    start = (
        "child = __import__('subprocess').Popen([sys.executable, 'train.py', 'linger'], stdout=-3)"
    )
    summary, _ = profile(kernel, f"{start}\ntime.sleep(1)")
    assert f"%profile_open {summary['path']}" in finding(summary, "process-running")
    (kernel.folder / "go-on").touch()
    assert kernel.value("child.wait()") == 0
    later = profmagic.load(summary["path"]).summary()
    assert (later["status"], later["cell"]["steps"]) == ("complete", 12)
    assert "process-running" not in ids(later)


def test_a_cell_that_trains_is_shown_and_its_helpers_are_left_alone(kernel):
    cell = """
data = torch.utils.data.TensorDataset(torch.ones(24, 7))
for (x,) in torch.utils.data.DataLoader(data, batch_size=2, num_workers=1):
    model(x).sum().backward()
    opt.step()
!python -c "import sys; print([each for each in ('torch', 'numpy', 'profmagic') if each in sys.modules])"
"""
    summary, reply = profile(kernel, cell)
    assert reply.stdout.strip() == "[]" and summary["cell"]["steps"] == 12
    assert kernel.value("[each.name for each in p.path.iterdir() if each.is_dir()]") == []


def test_a_pools_worker_records_nothing_after_the_cell(kernel):
    kernel.run("sys.path.insert(0, os.getcwd()); import train as script, multiprocessing")
    profile(kernel, "pool = multiprocessing.get_context('fork').Pool(1)", "--stop")
    kernel.run("pool.apply_async(script.main).get(100); pool.close(); pool.join()")
    assert kernel.value("[each.name for each in p.path.iterdir() if each.is_dir()]") == []


def test_an_existing_sitecustomize_runs_and_the_path_is_as_before(tmp_path):
    (tmp_path / "own").mkdir()
    write(tmp_path / "own", sitecustomize="MARK = 'theirs'")
    show = "import json, sitecustomize, sys\nprint(json.dumps([sitecustomize.MARK, sys.path, sys.argv, sys.orig_argv, sys.flags.optimize]))"
    write(tmp_path, plain=show, training=f"if False:\n    import os, torch.optim\n{show}")
    with Kernel(tmp_path, "import os, sys", PYTHONPATH=str(tmp_path / "own")) as kernel:
        for words in ("plain.py", "-O training.py a 'b c'", "-O -m training -m", "-Omtraining"):
            cell = f"!{sys.executable} {words}"
            plain = last_json(kernel.run(cell).stdout)
            assert plain[0] == "theirs" and last_json(profile(kernel, cell)[1].stdout) == plain
        kernel.run("%%profile --quiet\nos.environ['PYTHONPATH'] += os.pathsep + 'more'")
        assert kernel.value("os.environ['PYTHONPATH'].split(os.pathsep)") == [
            str(tmp_path / "own"),
            "more",
        ]


def test_a_python_without_profmagic_runs_unharmed(kernel, tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    write(tmp_path, torch="NAME = 'a stand-in'", job="import torch\nprint(torch.NAME)")
    other = tmp_path / "other" / "bin" / "python"
    summary, reply = profile(kernel, f"!{other} {tmp_path / 'job.py'}")
    assert reply.stdout.strip() == "a stand-in"
    assert f"{other} -m pip install profmagic" in finding(summary, "process-unrecorded")
    assert "no-operators" not in ids(summary)


@pytest.mark.parametrize("target", ["job.py", "-c 'import job'"])
def test_a_module_that_only_shares_torchs_name_is_imported_unharmed(kernel, tmp_path, target):
    write(tmp_path, torch="NAME = 'a stand-in'", job="import torch\nprint(torch.NAME)")
    summary, reply = profile(kernel, f"!cd {tmp_path} && python {target}")
    assert reply.stdout.strip() == "a stand-in"
    assert "no attribute 'optim'" in finding(summary, "process-unrecorded")


def test_a_script_that_records_itself_goes_on_doing_so(kernel):
    own = "import profmagic, train\nwith profmagic.profile(active=2, name='own'):\n    train.main()"
    write(kernel.folder, own=own)
    summary, _ = profile(kernel, "!python own.py")
    assert numbers(summary) == [2, 3] and "-own-" in summary["path"]


def test_the_profiler_waits_for_a_cell_that_chooses_its_gpus(kernel):
    """Here a count of one stands in for a GPU."""
    kernel.run("count, torch.cuda.device_count = torch.cuda.device_count, lambda: 1")
    try:
        cell = (
            "os.environ.get('CUDA_VISIBLE_DEVICES')\nearly = torch.autograd._profiler_enabled()\n"
        )
        assert numbers(kernel.profile(f"{cell}train(9)")) == [2, 3, 4, 5, 6]
        assert kernel.value("early") is False
        assert "waited for a model" in finding(kernel.profile(f"{cell}work(1)"), "no-operators")
    finally:
        kernel.run("torch.cuda.device_count = count")
