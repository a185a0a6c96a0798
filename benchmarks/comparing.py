"""How often a comparison's verdict is wrong: python benchmarks/comparing.py [FOLDER]

The runs are kept in FOLDER, if one is given.
"""

import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager

from figures import finish, report
from IPython.core.interactiveshell import InteractiveShell

import profmagic

ROUNDS = 20  # Of each workload.
STEADY = 1.1  # A virtual machine's own speed changes by more, with no load of ours.
SET_UP = """
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.set_num_threads(1)  # Threads that spin take minutes on a machine with too few cores.

def mlp(width):
    return nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))

def train(model, batches, passes):
    opt = torch.optim.SGD(model.parameters(), lr=1e-6)
    for x, in batches:
        for _ in range(passes):
            model(x).square().mean().backward()
        opt.step(); opt.zero_grad()

def batches(count, *shape):
    return [(torch.randn(shape),)] * count

small, wide = mlp(32), mlp(256)
convolutional = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.Conv2d(16, 8, 3))
transformer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
loader = DataLoader(TensorDataset(torch.randn(60 * 16, 256)), batch_size=16)
"""
# Each has a quarter more work with n = 5 than with n = 4.
WORKLOADS = {
    "steps under 1 ms": "train(small, batches(200, 32, 32), {n})",
    "a loop of 8": "train(wide, batches(8, 256, 256), {n})",
    "a DataLoader": "train(wide, loader, {n})",
    "convolutions": "train(convolutional, batches(30, 8, 3, 32, 32), {n})",
    "a larger batch": "train(transformer, batches(30, {n} * 16, 32, 64), 1)",
}


@contextmanager
def other_load(processes):
    spin = [sys.executable, "-c", "while True: pass"]
    running = [subprocess.Popen(spin) for _ in range(processes)]
    try:
        yield
    finally:
        for each in running:
            each.kill()
            each.wait()


def verdicts(shell, cell, name, loads):
    """For the same cell twice, and for more work. Each run has a load of its own."""
    runs = []
    for n, processes in zip((4, 4, 5), loads, strict=True):
        with other_load(processes):
            shell.run_cell(f"%%profile --quiet --name {name}\n{cell.format(n=n)}").raise_error()
        runs.append(profmagic.last())
    more = profmagic.compare(*runs[1:])
    was_steady = all(1 / STEADY < each < STEADY for each in more._difference.drifts)
    return profmagic.compare(*runs[:2]).verdict, more.verdict, was_steady


def measure(shell, machine, loads):
    same, more, steady = Counter(), Counter(), Counter()
    for index, (workload, cell) in enumerate(WORKLOADS.items()):
        found = [verdicts(shell, cell, f"{machine}-{index}", loads()) for _ in range(ROUNDS)]
        its_same, its_more, _ = map(Counter, zip(*found, strict=True))
        print(f"       {workload}: the same {dict(its_same)}, more work {dict(its_more)}")
        steady.update(verdict for _, verdict, was_steady in found if was_steady)
        same, more = same + its_same, more + its_more
    pairs = same.total()
    print(f"       {machine}: more work, where the machine kept its speed: {dict(steady)}")
    report(f"{machine}: the same cell gets a verdict", 1 - same["unclear"] / pairs, 0.05)
    report(f"{machine}: more work is called faster", more["faster"] / pairs, 0)
    return 1 - more["slower"] / pairs


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PROFMAGIC_DIR"] = (sys.argv[1:] or [folder])[0]
        shell, seeded = InteractiveShell.instance(), random.Random(0)
        shell.run_line_magic("load_ext", "profmagic")
        shell.run_cell(SET_UP).raise_error()
        report("quiet: more work is missed", measure(shell, "quiet", lambda: (0, 0, 0)), 0.1)
        choices = (0, 1, os.cpu_count(), os.cpu_count() + 1)
        missed = measure(shell, "busy", lambda: seeded.choices(choices, k=3))
        print(f"       busy: more work is missed: {missed:.3f}")
    finish()
