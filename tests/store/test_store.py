"""No run is lost. Colab and its Drive are stand-ins: a shell class and a mount table."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
from support import Kernel, cli, finding, ids, numbers

import profmagic

COLAB = """
import collections, psutil
shell = get_ipython()
shell.__class__ = type("Shell", (type(shell),), {"__module__": "google.colab._shell"})
mounts = []
Mount = collections.namedtuple("Mount", "mountpoint fstype")
psutil.disk_partitions = lambda all: mounts
def mount():
    os.makedirs("drive/MyDrive")
    mounts.append(Mount(os.path.abspath("drive"), "fuse.drive"))
"""


def test_a_run_folder(kernel):
    summary = kernel.profile("train(9)", "--name demo")
    folder = Path(summary["path"])
    assert folder.parent == kernel.folder / "profmagic-runs"
    (trace,) = folder.glob("*.pt.trace.json.gz")
    names = ("context.json.gz", "ledger.json.gz", "run.json")
    assert sorted(folder.iterdir()) == [*(folder / each for each in names), trace]
    manifest = json.loads((folder / "run.json").read_text())
    assert (manifest["format"], manifest["cell_source"].strip()) == (2, "train(9)")
    assert manifest["options"]["active"] == 5
    assert {"torch", "python", "profmagic"} <= set(manifest["versions"])
    assert not {"host_name", "traceName"} & set(json.loads(gzip.decompress(trace.read_bytes())))
    assert profmagic.load(folder).summary() == summary
    assert profmagic.load(trace).summary()["steps"] == summary["steps"]


def test_a_run_may_be_moved_or_zipped(kernel, tmp_path):
    summary = kernel.profile("train(20)", "--repeat 2")
    moved = shutil.move(summary["path"], tmp_path / "other name")
    zipped = shutil.make_archive(tmp_path / "run", "zip", tmp_path, "other name")
    for path in (moved, zipped):
        assert profmagic.load(path).summary() == summary | {"path": str(path)}


def test_chdir_does_not_move_the_run(own_kernel):
    home = own_kernel.folder
    cell = "os.makedirs('inner'); os.chdir('inner'); train(9)"
    assert Path(own_kernel.profile(cell, "--dir out")["path"]).parent == home / "out"
    assert Path(own_kernel.profile(cell)["path"]).parent == home / "profmagic-runs"


@pytest.mark.parametrize(
    ("option", "folder"),
    [('"with space"', "with space"), ("'a \"b\"'", 'a "b"'), ("性能/{x}$y", "性能/{x}$y")],
)
def test_awkward_paths(kernel, option, folder):
    summary = kernel.profile("work(0)", f"--dir {option}")
    assert Path(summary["path"]).parent == kernel.folder / folder
    assert profmagic.load(summary["path"]).summary()["operator_count"] > 0


def test_home_and_the_environment_variable(tmp_path):
    with Kernel(
        tmp_path, HOME=str(tmp_path / "home"), PROFMAGIC_DIR=str(tmp_path / "set")
    ) as kernel:
        assert (
            Path(kernel.profile("work(0)", "--dir ~/runs")["path"]).parent == tmp_path / "home/runs"
        )
        assert Path(kernel.profile("work(0)")["path"]).parent == tmp_path / "set"


@pytest.mark.parametrize("name", ["../../out", "/etc/x", "..", "a:b*?", "名字" * 200, "CON"])
def test_any_name_stays_in_the_root(kernel, name):
    path = Path(kernel.profile("work(0)", f"--name {name}")["path"])
    assert path.parent == kernel.folder / "profmagic-runs"
    assert path.is_dir()


def test_an_unwritable_dir_is_an_error_before_the_cell_runs(kernel):
    (kernel.folder / "file").touch()
    reply = kernel.attempt("%%profile --dir file/runs\nran = True")
    assert reply.error == "UsageError"
    assert str(kernel.folder / "file" / "runs") in reply.stderr
    assert kernel.value("'ran' not in globals()")


def test_runs_come_back_after_a_restart(tmp_path):
    with Kernel(tmp_path) as first, Kernel(tmp_path) as second:
        requests = [each.send("%%profile --name same\nwork(1)") for each in (first, second)]
        assert [first.collect(requests[0]).status, second.collect(requests[1]).status] == ["ok"] * 2
        newest = first.profile("work(2)", "--name same")["path"]
        elsewhere = first.profile("work(3)", "--dir elsewhere")["path"]
    with Kernel(tmp_path) as kernel:
        assert kernel.value("list(profmagic.runs().name)") == ["cell", "same", "same", "same"]
        assert kernel.value("str(profmagic.last().path)") == elsewhere
        assert kernel.value("iterations(profmagic.load('same'))") == [2]
        assert newest in kernel.run("%profile_runs").stdout
        assert newest in kernel.run("%profile_open same").displays[0]["text/plain"]
        assert "does not exist" in kernel.attempt("%profile_open absent").stderr
    assert elsewhere in cli("runs", cwd=tmp_path).stdout


def test_a_killed_kernel_leaves_its_window_and_nothing_that_was_replaced(own_kernel):
    request = own_kernel.send("""
        %%profile
        for n in range(20):
            work(500)
        train(20)
        print("now", flush=True); time.sleep(600)
    """)
    own_kernel.collect(request, until="now")
    own_kernel.kill()
    (folder,) = (own_kernel.folder / "profmagic-runs").iterdir()
    summary = profmagic.load(folder).summary()
    assert (summary["status"], summary["step_signal"]) == ("unfinished", "optimizer")
    assert numbers(summary) == [2, 3, 4, 5, 6]
    assert len(list(folder.iterdir())) == 3


@pytest.mark.parametrize("errno", [5, 28, 107])
def test_a_failing_target_keeps_the_run_elsewhere(kernel, errno):
    kernel.run(f"""
        import shutil
        copyfile = shutil.copyfile
        def failing(source, target):
            if broken and "target" in target.parts:
                raise OSError({errno}, os.strerror({errno}))
            return copyfile(source, target)
        shutil.copyfile, broken = failing, False
    """)
    summary = kernel.profile("train(9); broken = True", "--dir target")
    kernel.run("shutil.copyfile = copyfile")
    assert Path(summary["path"]).parent == kernel.folder / "profmagic-runs"
    assert summary["path"] in finding(summary, "saved-elsewhere")
    assert profmagic.load(summary["path"]).summary() == summary
    assert list((kernel.folder / "target").iterdir()) == []


@pytest.mark.parametrize("cell", ["{}; train(9)", "train(9); {}"], ids=["early", "late"])
def test_a_removed_folder_keeps_the_run_elsewhere(kernel, cell):
    summary = kernel.profile(cell.format("__import__('shutil').rmtree('gone')"), "--dir gone")
    assert "removed" in finding(summary, "saved-elsewhere")
    assert numbers(profmagic.load(summary["path"]).summary()) == [2, 3, 4, 5, 6]


STAGING = "glob.glob(tempfile.gettempdir() + '/profmagic-*/')"
MISHAPS = {
    "vanishes": f"[shutil.rmtree(each) for each in {STAGING}]",
    "takes no more": f"[(shutil.rmtree(each), open(each[:-1], 'w').close()) for each in {STAGING}]",
}


@pytest.mark.parametrize("mishap", MISHAPS.values(), ids=MISHAPS)
def test_a_stored_window_outlives_the_temporary_folder(tmp_path, mishap):
    (tmp_path / "tmp").mkdir()
    with Kernel(tmp_path, TMPDIR=str(tmp_path / "tmp")) as kernel:
        kernel.run("import glob, shutil, tempfile; fresh()")
        wait = "while not glob.glob('runs/*/run.json'): time.sleep(0.01)"
        summary = kernel.profile(f"train(20)\n{wait}\n{mishap};", "--dir runs")
        assert (summary["status"], numbers(summary)) == ("complete", [2, 3, 4, 5, 6])
        assert profmagic.load(summary["path"]).summary() == summary
        assert list((tmp_path / "runs").iterdir()) == [Path(summary["path"])]

        # A later window that cannot be written costs only itself.
        kernel.run(
            f"%%profile -o p --quiet --dir later --wait 3 --repeat 2\ntrain(12)\n{mishap}\ntrain(9)"
        )
        later = kernel.value("profmagic.load(p.path).summary()")
    if mishap == MISHAPS["vanishes"]:
        assert numbers(later) == [4, 5, 6, 7, 8, 13, 14, 15, 16, 17]
    else:
        assert numbers(later) == [4, 5, 6, 7, 8] and "recording-failed" in ids(later)


def test_when_no_copy_can_be_made_the_stored_run_stays(kernel):
    kernel.run("import glob, shutil; copyfile = shutil.copyfile")
    kernel.run("""
        %%profile -o p --quiet --dir full
        train(20)
        while not glob.glob("full/*/run.json"): time.sleep(0.01)
        shutil.copyfile = lambda *_: os.mkdir("/")
    """)
    kernel.run("shutil.copyfile = copyfile")
    assert "could not be saved" in finding(kernel.value("p.summary()"), "recording-failed")
    (folder,) = (kernel.folder / "full").iterdir()
    stored = profmagic.load(folder).summary()
    assert (stored["status"], numbers(stored)) == ("unfinished", [2, 3, 4, 5, 6])


def test_the_loop_goes_on_while_a_window_is_copied(kernel):
    kernel.run("""
        import shutil
        copyfile, loop_has_ended = shutil.copyfile, threading.Event()
        def slow(*paths):
            assert loop_has_ended.wait(60)
            return copyfile(*paths)
        shutil.copyfile = slow
    """)
    summary = kernel.profile("train(30)\nloop_has_ended.set()", "--wait 3 --active 2 --repeat 3")
    kernel.run("shutil.copyfile = copyfile")
    assert numbers(summary) == [4, 5, 10, 11, 16, 17]
    assert profmagic.load(summary["path"]).summary() == summary


def test_from_a_deleted_folder(own_kernel):
    own_kernel.run("os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone')")
    reply = own_kernel.attempt("%%profile --dir runs\nwork(0)")
    assert (reply.error, reply.traceback) == ("UsageError", "")
    assert "has been deleted" in reply.stderr
    for options in ("", f"--dir {own_kernel.folder}/whole"):
        assert own_kernel.profile("work(0)", options)["operator_count"] > 0


def test_colab_without_and_with_drive(own_kernel):
    kernel = own_kernel
    kernel.run(COLAB)
    assert "drive.mount" in finding(kernel.profile("work(0)"), "not-durable")
    assert ids(kernel.profile("work(0)")) == []

    reply = kernel.attempt("%%profile --dir drive/MyDrive/runs\nwork(0)")
    assert "drive.mount" in reply.stderr
    assert not (kernel.folder / "drive").exists()

    kernel.run("mount()")
    on_drive = kernel.folder / "drive/MyDrive/profmagic-runs"
    assert Path(kernel.profile("work(0)")["path"]).parent == on_drive

    summary = kernel.profile("mounts.clear(); __import__('shutil').rmtree('drive'); work(0)")
    assert "saved-elsewhere" in ids(summary)
    assert not (kernel.folder / "drive").exists()


def test_a_folder_called_mydrive_is_not_drive_and_kaggle_is_not_colab(tmp_path):
    (tmp_path / "drive/MyDrive").mkdir(parents=True)
    with Kernel(tmp_path, KAGGLE_KERNEL_RUN_TYPE="Interactive") as kernel:
        kernel.run(COLAB)
        summary = kernel.profile("work(0)")
    assert ids(summary) == []
    assert "MyDrive" not in summary["path"]


def test_a_damaged_or_newer_manifest_says_so(kernel):
    manifest = Path(kernel.profile("work(0)", "--dir damaged")["path"]) / "run.json"
    text = manifest.read_text()
    for changed, message in [
        (text[:200], "is damaged"),
        (text.replace('"format": 2', '"format": 3'), "newer"),
    ]:
        manifest.write_text(changed)
        with pytest.raises(profmagic.ProfileError, match=message):
            profmagic.load(manifest.parent)


def test_the_doctor(own_kernel):
    said = own_kernel.run("%profile_doctor").stdout
    assert "Recording works" in said
    assert f"Runs can be stored in {own_kernel.folder}" in said
    assert own_kernel.value("len(profmagic.runs())") == 0

    (own_kernel.folder / "file").touch()
    own_kernel.run("os.environ['PROFMAGIC_DIR'] = 'file/runs'; torch.profiler.profile().start()")
    said = own_kernel.run("%profile_doctor").stdout
    assert "other-profiler" in said
    assert "file/runs cannot be written" in said


@pytest.mark.parametrize("share", [0.01, 0.9])
def test_a_run_with_a_damaged_window_opens_as_far_as_it_goes(kernel, share):
    folder = Path(kernel.profile("train(20)", "--wait 3 --active 2 --repeat 2")["path"])
    window = max(folder.glob("window-*"))
    window.write_bytes(window.read_bytes()[: int(window.stat().st_size * share)])
    profile = profmagic.load(folder)
    summary = profile.summary()
    assert (summary["status"], numbers(summary)[:2]) == ("partial", [4, 5])
    assert profile.events().start_us.max() < 1e8
    assert "damaged" in profile._repr_html_()
