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
from itertools import compress, product

import numpy as np
from figures import finish, report
from IPython.core.interactiveshell import InteractiveShell

import profmagic

ROUNDS = 20  # Of each workload.
FULL_SPEED = 1.1  # A virtual machine's own speed changes by more, with no load of ours.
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


def three_runs(shell, cell, name, loads):
    """The same cell twice, and then with more work. Each run has a load of its own."""
    runs = []
    for n, processes in zip((4, 4, 5), loads, strict=True):
        with other_load(processes):
            shell.run_cell(f"%%profile --quiet --name {name}\n{cell.format(n=n)}").raise_error()
        runs.append(profmagic.last())
    return runs


def verdicts(pairs):
    return Counter(profmagic.compare(*each).verdict for each in pairs)


def on_a_quiet_machine(runs):
    """Of one cell's runs, those whose recorded and later steps were nearly as quick as any.

    This looks neither at the other cell's runs nor at a comparison.
    """
    times = [(p.summary()["cell"]["mean_step_us"], p.steps().duration_us.mean()) for p in runs]
    is_quick = (times < FULL_SPEED * np.percentile(times, 10, axis=0)).all(axis=1)
    return list(compress(runs, is_quick))


def measure(shell, machine, loads):
    """Returns each workload's three lists of runs."""
    same, more, every = Counter(), Counter(), []
    for index, (workload, cell) in enumerate(WORKLOADS.items()):
        rounds = [three_runs(shell, cell, f"{machine}-{index}", loads()) for _ in range(ROUNDS)]
        its_same, its_more = (verdicts(each[at : at + 2] for each in rounds) for at in (0, 1))
        print(f"       {workload}: the same {dict(its_same)}, more work {dict(its_more)}")
        same, more = same + its_same, more + its_more
        every.append(list(zip(*rounds, strict=True)))
    pairs = same.total()
    report(f"{machine}: the same cell gets a verdict", 1 - same["unclear"] / pairs, 0.05)
    report(f"{machine}: more work is called faster", more["faster"] / pairs, 0)
    print(f"       {machine}: more work is missed: {1 - more['slower'] / pairs:.3f}")
    return every


def measure_when_quiet(every):
    """Each workload counts alike."""
    found = [
        verdicts(product(on_a_quiet_machine(first + second), on_a_quiet_machine(more)))
        for first, second, more in every
    ]
    missed = [1 - each["slower"] / each.total() for each in found]
    detail = ", ".join(f"{each['slower']} of {each.total()}" for each in found)
    report("on a quiet machine, more work is missed", np.mean(missed), 0.1, f"found {detail}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PROFMAGIC_DIR"] = (sys.argv[1:] or [folder])[0]
        shell, seeded = InteractiveShell.instance(), random.Random(0)
        shell.run_line_magic("load_ext", "profmagic")
        shell.run_cell(SET_UP).raise_error()
        measure_when_quiet(measure(shell, "idle", lambda: (0, 0, 0)))
        choices = (0, 1, os.cpu_count(), os.cpu_count() + 1)
        measure(shell, "busy", lambda: seeded.choices(choices, k=3))
    finish()
