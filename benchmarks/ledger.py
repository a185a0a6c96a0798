"""What following the whole cell costs, beside other profilers: python benchmarks/ledger.py

pyinstrument and line_profiler must be installed. The cost differs before and from Python 3.12.
"""

import gc
import os
import random
import resource
import sys
import tempfile
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from statistics import median

import line_profiler
import pyinstrument
import torch
from figures import finish, report
from IPython.core.interactiveshell import InteractiveShell

TRAINING = """
class Net(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second = torch.nn.Linear(width, width), torch.nn.Linear(width, width)
        self.head = torch.nn.Linear(width, 10)

    def forward(self, x):
        x = torch.relu(self.first(x))
        x = torch.relu(self.second(x))
        return self.head(x)

def train(model, loader, opt):
    model.train()
    total = 0
    for x, y in loader:
        stamps.append(time.perf_counter())
        opt.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        opt.step()
        total += loss.item()
    return total

def set_up(width):
    global model, opt, loader
    data, model = [(torch.randn(width), 3)] * (STEPS * 16), Net(width)
    opt = torch.optim.SGD(model.parameters(), lr=1e-4)
    loader = torch.utils.data.DataLoader(data, batch_size=16)
"""
STEPS, FIRST_AFTER_THE_WINDOW = 208, 7

HOT_LOOP = """
total = 0
for n in range(1_500_000):
    if n % 3:
        total += n * n
    else:
        total -= 1
"""
HOT_FUNCTION = "def count():" + HOT_LOOP.replace("\n", "\n    ")


def under_each_tool(shell, cell, functions, seconds, rounds):
    """Each tool's median ratio to no profiler, and the time without one. They take turns."""
    tools = {
        "": nullcontext,
        "profmagic": nullcontext,
        "pyinstrument": pyinstrument.Profiler,
        "line_profiler": lambda: line_profiler.LineProfiler(*functions),
    }
    if not functions:  # It follows nothing else.
        del tools["line_profiler"]

    def timed(name):
        gc.collect()
        with tools[name]():
            shell.run_cell("%%profile --quiet\n" * (name == "profmagic") + cell).raise_error()
        return seconds()

    # What ran just before has an effect of a few percent, so the order changes.
    shuffled = partial(random.Random(0).sample, list(tools), len(tools))
    taken = [{name: timed(name) for name in shuffled()} for _ in range(rounds)]
    ratios = {name: median(each[name] / each[""] for each in taken) for name in tools if name}
    return ratios, median(each[""] for each in taken)


def beside_the_others(what, most, ratios, seconds):
    others = (f"{name} {ratio:.3f}" for name, ratio in ratios.items() if name != "profmagic")
    report(what, ratios["profmagic"], most, f"of {seconds * 1000:.1f} ms; {', '.join(others)}")


def steps_of_5_ms(shell):
    # Once it has freed a large block, glibc keeps smaller ones. Otherwise a tool that happens to
    # free one makes the steps quicker than they are without it.
    bytearray(30_000_000)
    names = shell.user_ns
    names.update(torch=torch, time=time, STEPS=STEPS)
    shell.run_cell(TRAINING).raise_error()
    cell = "stamps = []\ntotal = train(model, loader, opt)"

    def step_s():
        stamps = names["stamps"][FIRST_AFTER_THE_WINDOW:]
        return (stamps[-1] - stamps[0]) / (len(stamps) - 1)

    width = 512
    for _ in range(4):
        names["set_up"](width)
        shell.run_cell(cell).raise_error()
        width = 16 * round(width * (0.005 / step_s()) ** 0.5 / 16)
    functions = [names["train"], names["Net"].forward]
    most = 1.02 if sys.version_info >= (3, 12) else 1.05
    beside_the_others(
        "steps after the window", most, *under_each_tool(shell, cell, functions, step_s, 31)
    )


def hot_loops(shell):
    names = shell.user_ns
    shell.run_cell(HOT_FUNCTION).raise_error()
    for where, loop, functions in (
        ("the cell", HOT_LOOP, []),
        ("a function", "count()", [names["count"]]),
    ):
        cell = f"began = time.perf_counter()\n{loop}\nloop_s = time.perf_counter() - began"
        measured = under_each_tool(shell, cell, functions, lambda: names["loop_s"], 11)
        beside_the_others(f"a hot loop in {where}", 1.5, *measured)


def a_million_steps(shell):
    """This goes first, since it reads the process's peak size."""
    shell.run_cell("import profmagic, torch; x = torch.ones(2)").raise_error()
    cell = "%%profile --quiet -o p\nfor n in range({}):\n    x.neg_()\n    profmagic.step()"
    sizes_kb, peaks_mb = [], []
    for steps in (1000, 1_000_000):
        shell.run_cell(cell.format(steps)).raise_error()
        sizes_kb.append(len(shell.user_ns["p"]._repr_html_()) / 1e3)
        peaks_mb.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6)
    profile = shell.user_ns["p"]
    assert profile.summary()["cell"]["steps"] == 1_000_000
    stored_kb = sum(each.stat().st_size for each in Path(profile.path).iterdir()) / 1e3
    added_mb, growth = peaks_mb[1] - peaks_mb[0], sizes_kb[1] / sizes_kb[0]
    report("a million steps' memory", added_mb, 20, f"{stored_kb:.0f} kB on disk", unit=" MB")
    report("their output, against a thousand's", growth, 1.1, f"{sizes_kb[1]:.0f} kB")


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(PROFMAGIC_DIR=folder, KINETO_LOG_LEVEL="6")
        shell = InteractiveShell.instance()
        shell.run_line_magic("load_ext", "profmagic")
        for benchmark in (a_million_steps, steps_of_5_ms, hot_loops):
            benchmark(shell)
    finish()
