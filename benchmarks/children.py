"""How much later a child process that does not train starts under `%%profile`.

python benchmarks/children.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

from figures import finish, report

from profmagic._capture.process.job import Job

ROUNDS = 40
# Each prints when its own work can begin. Importing torch varies by far more than we add to it,
# so that child times our part itself.
NOW = "import time; print(time.time())"
AFTER_TORCH = (
    "import time, torch; began = time.perf_counter(); from profmagic._scripts import late; "
    "late.await_torch(); print(time.perf_counter() - began)"
)


def printed(arguments, folder):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, check=True)
    return float(done.stdout)


def start_s(arguments, folder, job):
    with job.offered() if job else nullcontext():
        began = time.time()
        return printed(arguments, folder) - began


with tempfile.TemporaryDirectory() as folder:
    job = Job(folder, folder, "cell", {}, os.getpid())
    Path(folder, "tool.py").write_text(f"{NOW}\nimport argparse, json\n")
    Path(folder, "prepare.py").write_text(f"{NOW}; raise SystemExit\nimport torch, torchvision\n")
    for name, arguments in (
        ("python -c", ["-c", NOW]),
        ("A script of yours", ["tool.py"]),
        ("One that imports torch and runs no model", ["prepare.py"]),
    ):
        turns = [None, job, job, None] * ROUNDS
        times = [(each, start_s(arguments, folder, each)) for each in turns]
        plain_ms = statistics.median(s for each, s in times if not each) * 1000
        later_ms = statistics.median(s for each, s in times if each) * 1000 - plain_ms
        report(f"{name} starts later by", later_ms, 20, f"{plain_ms:.0f} ms without us", " ms")
    added_ms = statistics.median(printed(["-c", AFTER_TORCH], folder) for _ in range(7)) * 1000
    report("Importing torch takes longer by", added_ms, 20, unit=" ms")
finish()
