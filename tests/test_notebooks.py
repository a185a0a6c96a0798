"""The example notebooks, and the one that a Profile exports, run from top to bottom."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import nbformat
import pytest
import torch
from profiles import viewer_content
from scripts import loopback
from support import ROOT, cli, missing, need_packages, numbers
from traces import gpu_events, write

import profmagic

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def execute(notebook, folder):
    """Returns the outputs."""
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    copy, output = shutil.copy(notebook, folder / "copy.ipynb"), folder / "executed.ipynb"
    command = [sys.executable, "-m", "jupyter", "execute", copy, f"--output={output}"]
    subprocess.run(command, check=True, cwd=folder, env=environment, timeout=600)
    return [each for cell in nbformat.read(output, 4).cells for each in cell.get("outputs", [])]


def runs_in(folder):
    """Oldest first."""
    return [profmagic.load(path) for path in profmagic.runs(folder / "profmagic-runs").path[::-1]]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_saved_without_outputs_widgets_or_local_paths(path):
    notebook = json.loads(path.read_text(encoding="utf-8"))
    nbformat.validate(notebook)
    assert "widgets" not in notebook["metadata"]
    assert not any(cell.get("outputs") for cell in notebook["cells"])
    assert not re.search(r"/(home|tmp|Users|root)/", json.dumps(notebook))


def test_the_quickstart(tmp_path):
    outputs = execute(ROOT / "notebooks" / "quickstart.ipynb", tmp_path)
    assert not [each for each in outputs if each.get("name") == "stderr"]
    (run,) = runs_in(tmp_path)
    assert len(run.steps()) == 5


@pytest.mark.slow
def test_the_script_and_its_late_rank(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", loopback()["GLOO_SOCKET_IFNAME"])
    monkeypatch.setenv("PET_MASTER_PORT", loopback()["MASTER_PORT"])
    execute(ROOT / "notebooks" / "scripts.ipynb", tmp_path)
    alone, job = runs_in(tmp_path)
    assert numbers(alone.summary()) == numbers(job.summary()) == [20, 21, 22, 23, 24]
    late = next(each for each in job.findings if each.id == "straggler")
    assert (late.title[-6:], late.where["function"]) == ("rank 0", "upload_metrics")


def test_the_investigation_finds_and_fixes_each_fault(tmp_path):
    outputs = execute(ROOT / "notebooks" / "investigation.ipynb", tmp_path)
    faults = {
        "input-bound": "Signals.__getitem__",
        "python-bound": "accuracy",
        "memory-growth": "remember",
    }
    found = [
        {
            each.id: each.where and each.where["function"]
            for each in run.findings
            if each.id in faults
        }
        for run in runs_in(tmp_path)
    ]
    assert found == [dict(list(faults.items())[fixed:]) for fixed in range(4)]
    shown = [each.get("data", {}).get("text/plain", "").partition("\n")[0] for each in outputs]
    for verdict in (
        "loaded is faster than before: .* The reason is the data loader",
        "counted is faster than loaded: .* in accuracy",
        ".* Memory grew with every step, and is now flat",
    ):
        assert any(re.match(verdict, each) for each in shown), shown
    assert outputs[-1].text.endswith("faster\n")


def test_the_gpu_checks_find_their_tests_in_an_archive(tmp_path):
    if torch.cuda.is_available():
        pytest.skip("they would take minutes here")
    with zipfile.ZipFile(tmp_path / "profmagic-main.zip", "w") as archive:
        for path in [ROOT / "pyproject.toml", *ROOT.glob("tests/*.py"), *ROOT.glob("tests/gpu/*")]:
            archive.write(path, "profmagic-main" / path.relative_to(ROOT))
    *printed, report = execute(ROOT / "notebooks" / "gpu-checks.ipynb", tmp_path)
    assert "needs a CUDA device" in "".join(each.text for each in printed)
    assert "No check ran" in report.data["text/markdown"]


def test_opening_traces(tmp_path):
    outputs = execute(ROOT / "notebooks" / "opening-traces.ipynb", tmp_path)
    assert any("steps 1–3" in each.get("data", {}).get("text/plain", "") for each in outputs)
    report = viewer_content((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert report["sliceCount"] == len(profmagic.load(tmp_path / "logs").events())


@pytest.mark.libraries
@pytest.mark.slow
def test_transformers(tmp_path):
    need_packages("transformers", "accelerate")
    probe = (
        "import huggingface_hub as hub; hub.hf_hub_download('distilbert/distilgpt2', 'config.json')"
    )
    if subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode:
        missing("distilgpt2 cannot be downloaded")
    execute(ROOT / "notebooks" / "transformers.ipynb", tmp_path)
    generation, training = runs_in(tmp_path)
    assert (generation.summary()["step_signal"], numbers(training.summary())) == ("forward", [1, 2])
    assert "model.transformer.h.5.attn.c_proj" in set(generation.modules().module)
    peak = training.memory().max(numeric_only=True)
    assert peak.optimizer_bytes == 2 * peak.parameters_bytes == 2 * 4 * 81_912_576


def test_the_analysis_notebook(tmp_path):
    trace = write(tmp_path / "it's.json", gpu_events())
    assert cli("report", trace, "-o", tmp_path / "n.ipynb").returncode == 0
    outputs = execute(tmp_path / "n.ipynb", tmp_path)
    assert "A step takes 1.00 ms" in outputs[0].data["text/html"]
    assert not [each for each in outputs if each.output_type in ("error", "stream")]
