"""What recording costs, as ratios to a peer in the same process: python benchmarks/capture.py"""

import gc
import os
import subprocess
import sys
import tempfile
import time
from statistics import median
from unittest import mock

import torch
from figures import finish, report
from IPython.core.interactiveshell import InteractiveShell
from torch import nn

from profmagic._api.keeper import RunKeeper
from profmagic._capture.window.budget import release_freed_memory

ROUNDS = 15
SAME_OPTIONS = {"record_shapes": True, "profile_memory": True}

LOOP = """
stamps = []
for n in range({steps}):
    stamps.append(time.perf_counter())
    model(x).square().mean().backward(); opt.step(); opt.zero_grad()
stamps.append(time.perf_counter())
"""


def step_s(shell, first, stop):
    stamps = shell.user_ns["stamps"]
    return median(stamps[n + 1] - stamps[n] for n in range(first, stop))


def use(shell, model, x):
    opt = torch.optim.SGD(model.parameters(), lr=1e-4)
    shell.user_ns.update(model=model, x=x, opt=opt, time=time, torch=torch)


def paired(what, most, ours, theirs, rounds=ROUNDS):
    """Alternates the two, so that both meet the same noise."""

    def measured(side):
        # Neither should pay for the other's garbage, or be spared page faults by its freed memory.
        gc.collect()
        release_freed_memory()
        return side()

    pairs = [(measured(ours), measured(theirs)) for _ in range(rounds)]
    detail = " against ".join(f"{median(side) * 1000:,.2f} ms" for side in zip(*pairs, strict=True))
    report(what, median(a / b for a, b in pairs), most, detail)


def inside_the_window(shell):
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    use(shell, nn.TransformerEncoder(layer, 2), torch.randn(8, 32, 64))
    cell = LOOP.format(steps=24)

    def ours():
        shell.run_cell("%%profile --quiet --active 21" + cell).raise_error()
        return step_s(shell, 2, 22)

    def theirs():
        with torch.profiler.profile(**SAME_OPTIONS):
            shell.run_cell(cell).raise_error()
        return step_s(shell, 2, 22)

    paired("steps inside the window", 1.15, ours, theirs)


def plain_loops(shell):
    """What 50 loops of plain Python add to a training cell, among 10,000 live tensors."""
    use(shell, nn.Linear(8, 8), torch.randn(8, 8))
    shell.user_ns["alive"] = [torch.ones(1) for _ in range(10_000)]
    loops = "for i in range(20): y = str(i)\n" * 50
    cell = f"began = time.perf_counter()\n{loops}ended = time.perf_counter()" + LOOP.format(steps=9)

    def ours():
        shell.run_cell("%%profile --quiet\n" + cell).raise_error()
        return (shell.user_ns["ended"] - shell.user_ns["began"]) / 50

    loop_ms = median(ours() for _ in range(ROUNDS)) * 1000
    report("a loop of plain Python", loop_ms, 1, unit=" ms")
    del shell.user_ns["alive"]


def the_pause_after_the_window(shell):
    """The part of it that is for reading and storing the window, against torch's own stop."""
    layer = nn.TransformerEncoderLayer(16, 2, 16, batch_first=True)
    use(shell, nn.TransformerEncoder(layer, 24), torch.randn(2, 4, 16))

    def ours():
        spent, keep = [], RunKeeper.keep

        def timed(*arguments):
            began = time.perf_counter()
            keep(*arguments)
            spent.append(time.perf_counter() - began)

        with mock.patch.object(RunKeeper, "keep", timed):
            shell.run_cell("%%profile --quiet" + LOOP.format(steps=9)).raise_error()
        return spent[0]

    def theirs():
        with torch.profiler.profile(**SAME_OPTIONS):
            shell.run_cell(LOOP.format(steps=7)).raise_error()
        return time.perf_counter() - shell.user_ns["stamps"][-1]

    paired("the loop's wait for reading and storing a window", 1, ours, theirs, rounds=5)


def until_the_output(shell):
    layers = [each for _ in range(4) for each in (nn.Linear(8, 8), nn.ReLU())]
    use(shell, nn.Sequential(*layers), torch.randn(8, 8))
    cell = LOOP.format(steps=420)

    def ours():
        shell.run_cell("%%profile --quiet --step-on cell -o p" + cell).raise_error()
        profile = shell.user_ns["p"]
        assert profile._repr_html_() and repr(profile)
        elapsed = time.perf_counter() - shell.user_ns["stamps"][-1]
        shell.user_ns["operators"] = profile.summary()["operator_count"]
        return elapsed

    def theirs():
        with torch.profiler.profile(**SAME_OPTIONS) as profiler:
            shell.run_cell(cell).raise_error()
        assert profiler.key_averages().table()
        return time.perf_counter() - shell.user_ns["stamps"][-1]

    ours()
    what = f"end of recording to output, {shell.user_ns['operators']:,} operators"
    paired(what, 0.3, ours, theirs, rounds=7)


def loading():
    def timed(statement):
        code = (
            "import time; from IPython.core.interactiveshell import InteractiveShell as Shell\n"
            f"shell = Shell.instance(); t = time.perf_counter(); {statement}\n"
            "print(time.perf_counter() - t)"
        )
        return float(subprocess.check_output([sys.executable, "-c", code]))

    load_ext = "shell.run_line_magic('load_ext', 'profmagic')"
    paired("%load_ext", 0.15, lambda: timed(load_ext), lambda: timed("import torch"), rounds=5)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(PROFMAGIC_DIR=folder, KINETO_LOG_LEVEL="6")
        shell = InteractiveShell.instance()
        shell.run_line_magic("load_ext", "profmagic")
        for benchmark in (
            inside_the_window,
            plain_loops,
            the_pause_after_the_window,
            until_the_output,
        ):
            benchmark(shell)
    loading()
    finish()
