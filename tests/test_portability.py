"""Without Windows or macOS at hand, what they lack is taken away from this Python."""

import subprocess
import sys

import pytest

RECORDING = """
import ctypes, os, signal, sys, time, torch, psutil, pandas, plotly.graph_objects, IPython
{take_away}
import profmagic
model = torch.nn.Linear(4, 4)
with profmagic.profile(name='a:b*"é?', budget=500) as recording:
    for _ in range(9):
        with profmagic.label("训练"):
            model(torch.ones(2, 4)); time.sleep(0.03)
run = profmagic.load(recording.result.path)
assert not set(run.path.name) & set('<>:"|?*'), run.path
assert not run.findings, run.findings
assert "训练" in set(run.events().name) and len(run.steps()) == 5 and len(run.modules()) == 1
for suffix in ("html", "csv", "json", "ipynb"):
    run.export("out." + suffix)
"""
LACKS = {
    "windows": """
signal.SIGBREAK = signal.SIGUSR2
del signal.SIGURG, signal.pthread_kill, os.register_at_fork, os.fork, os.getuid, os.RTLD_NOLOAD, os.RTLD_LAZY
sys.modules["fcntl"] = sys.modules["resource"] = sys.modules["pwd"] = None
sys.platform = "win32"
""",
    "macos": "sys.platform = 'darwin'\ndel os.sched_getaffinity",
}


@pytest.mark.skipif(sys.platform != "linux", reason="this is the real thing")
@pytest.mark.parametrize("take_away", LACKS.values(), ids=LACKS)
def test_recording_and_exporting_need_nothing_of_linux(tmp_path, take_away):
    (tmp_path / "script.py").write_text(RECORDING.format(take_away=take_away), encoding="utf-8")
    # Text files there are not UTF-8 unless the code says so.
    command = [sys.executable, "-X", "warn_default_encoding", "script.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "profmagic" not in "".join(
        each for each in done.stderr.splitlines() if "EncodingWarning" in each
    )
