"""Opening large traces, whole process, beside the peers (on Linux).

python benchmarks/reading.py RECORDING.json.gz [PYTHON]

PYTHON, if given, has HolisticTraceAnalysis and torch-tb-profiler installed.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from figures import finish, report

JSON_LOAD = "import json, sys; json.load(open(sys.argv[1]))"
PEERS = {
    "HTA": "import os, sys; from hta.trace_analysis import TraceAnalysis as T\n"
    "T(trace_files={0: sys.argv[1]}, trace_dir=os.path.dirname(sys.argv[1]))",
    "torch-tb-profiler": "import os, sys\n"
    "from torch_tb_profiler.profiler.data import RunProfileData as R\n"
    "R.parse('w', 0, sys.argv[1], os.path.dirname(sys.argv[1]))",
}
TIMES_AS_FAST = {"HTA": 10, "torch-tb-profiler": 6}
# In a process of its own: a child's peak size starts from its parent's.
TILE = (
    "import sys, pathlib, tiling; source, target = map(pathlib.Path, sys.argv[1:3])\n"
    "print(tiling.tile(source, target, lambda size, _: size >= float(sys.argv[3])))"
)
REPLAY = (
    "import sys, time, profmagic; profile = profmagic.load(sys.argv[1])\n"
    "began = time.perf_counter(); profile.what_if(matmul=0.5); print(time.perf_counter() - began)"
)


def measure(*command):
    """The wall time in seconds, and the peak size in MiB."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def best_of_three(commands):
    """They take turns, so that a slow spell of the machine does not fall on one alone."""
    rounds = [{name: measure(*each) for name, each in commands.items()} for _ in range(3)]
    return {name: min(each[name] for each in rounds) for name in commands}


def tiled(path, size):
    command = [sys.executable, "-c", TILE, Path(sys.argv[1]).resolve(), path, str(size)]
    events = int(subprocess.check_output(command, cwd=Path(__file__).parent))
    print(f"{path.stat().st_size / 1e6:,.0f} MB, {events:,} events")
    return path.stat().st_size


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tiled.pt.trace.json")
        summary = (sys.executable, "-m", "profmagic", "summary", path, "--json")

        small_bytes = tiled(path, 1e8)
        commands = {"ours": summary, "json": (sys.executable, "-c", JSON_LOAD, path)}
        if len(sys.argv) > 2:
            commands |= {name: (sys.argv[2], "-c", code, path) for name, code in PEERS.items()}
        best = best_of_three(commands)
        (small_s, small_mib), (json_s, json_mib) = best.pop("ours"), best.pop("json")
        detail = f"{small_s:.2f} s against {json_s:.2f} s and {json_mib:.0f} MiB"
        report("time against json.load", small_s / json_s, 0.6, detail)
        report("peak size", small_mib, 250, unit=" MiB")
        for name, (peer_s, peer_mib) in best.items():
            detail = f"it takes {peer_s:.1f} s ({peer_s / small_s:.1f}×) and {peer_mib:.0f} MiB"
            report(
                f"time against {name}", small_s / peer_s, round(1 / TIMES_AS_FAST[name], 3), detail
            )

        replay_s = float(subprocess.check_output([sys.executable, "-c", REPLAY, path]))
        report("the first what_if()", replay_s, 1, unit=" s")

        growth = tiled(path, 1e9) / small_bytes
        large_s, large_mib = best_of_three({"ours": summary})["ours"]
        report("time per byte against 100 MB", large_s / small_s / growth, 1.1, f"{large_s:.1f} s")
        report("peak size", large_mib, 1024, unit=" MiB")
    finish()
