"""Programs that are run in processes of their own."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

TRAIN = """\
"A training script."
from __future__ import annotations
import json, os, sys, time
import torch
import torch.distributed as dist
from torch import nn

def log_slowly():
    time.sleep(0.05)

def main(rank=None, world=2, steps=12):
    if rank is not None:
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(world))
    rank = int(os.environ.get("RANK", -1))
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 1))
    if rank >= 0:
        dist.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model)
    opt = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(steps):
        if rank == 1 and (step > 7 or "later" not in sys.argv):
            log_slowly()
        loss = model(torch.ones(4, 8)).square().sum()
        loss.backward()
        opt.step()
        opt.zero_grad()
        if step == 9 and "kill" in sys.argv:
            time.sleep(2)
            os.kill(os.getpid(), 9)
        if step == 9 and "fail" in sys.argv and rank != 0:
            raise ValueError("bad batch")
        while step == 9 and "linger" in sys.argv and not os.path.exists("go-on"):
            time.sleep(0.05)
    if rank <= 0:
        print("loss", loss.item())

if __name__ == "__main__":
    if "spawn" in sys.argv:
        torch.multiprocessing.spawn(main, nprocs=2)
    else:
        main()
"""
SLOW_LINE = TRAIN.splitlines().index("    time.sleep(0.05)") + 1
BIN = Path(sys.executable).parent


def write(folder, **files):
    for name, text in files.items():
        (folder / f"{name}.py").write_text(dedent(text).lstrip("\n"), encoding="utf-8")


def loopback():
    """The variables with which ranks find each other."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    interface = "lo" if sys.platform == "linux" else "lo0"
    return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": interface}


def python(folder, *arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=200
    )


def last_json(text):
    return json.loads(text.strip().splitlines()[-1])
