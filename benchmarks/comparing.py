"""How often a comparison's verdict is wrong: python benchmarks/comparing.py"""

import os
import tempfile
from itertools import pairwise

import torch
from figures import finish, report
from IPython.core.interactiveshell import InteractiveShell
from torch import nn

import profmagic

PAIRS = 10
CELL = """%%profile --quiet -o run
for _ in range({steps}):
    for _ in range({passes}):
        model(x).square().mean().backward()
    opt.step(); opt.zero_grad()
"""


def runs_of(shell, steps, passes):
    for each in passes:
        shell.run_cell(CELL.format(steps=steps, passes=each)).raise_error()
        yield shell.user_ns["run"]


def verdicts(shell, width, steps):
    model = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
    opt = torch.optim.SGD(model.parameters(), lr=1e-6)
    shell.user_ns.update(model=model, opt=opt, x=torch.randn(width, width))
    case = f"width {width}, {steps} steps"
    same = pairwise(runs_of(shell, steps, [2] * (PAIRS + 1)))
    wrong = sum(profmagic.compare(a, b).verdict != "unclear" for a, b in same)
    report(f"the same cell is not unclear, {case}", wrong / PAIRS, 0.1)
    doubled = (runs_of(shell, steps, [2, 4]) for _ in range(PAIRS))
    wrong = sum(profmagic.compare(a, b).verdict != "slower" for a, b in doubled)
    report(f"twice the work is not slower, {case}", wrong / PAIRS, 0.1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PROFMAGIC_DIR"] = folder
        shell = InteractiveShell.instance()
        shell.run_line_magic("load_ext", "profmagic")
        for width, steps in ((32, 8), (32, 30), (256, 8), (256, 30)):
            verdicts(shell, width, steps)
    finish()
