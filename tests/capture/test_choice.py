"""Which back end records, when torch and Paddle share a kernel."""

import pytest
import torch
from paddle_cells import PADDLE
from support import Kernel, finding, ids, need_packages, numbers

from profmagic._capture.source import usage
from profmagic._capture.source.mentions import Mention

pytestmark = pytest.mark.libraries

WINDOW = [2, 3, 4, 5, 6]


TORCH_CELL = """
import torch
net = torch.nn.Linear(7, 1)
sgd = torch.optim.SGD(net.parameters(), lr=0.1)
for n in range(9):
    net(torch.ones(3, 7)).sum().backward(); sgd.step()
"""
PADDLE_CELL = """
import paddle
net = paddle.nn.Linear(7, 1)
sgd = paddle.optimizer.SGD(parameters=net.parameters())
for n in range(9):
    net(paddle.ones([3, 7])).sum().backward(); sgd.step()
"""
FED_BY_TORCH = """
import torch
loader = torch.utils.data.DataLoader(np.ones((40, 7), "float32"), 4)
assert isinstance(loader.sampler, (torch.utils.data.Sampler, torch.utils.data.BatchSampler))
assert torch.utils.data.get_worker_info() is None
for x in loader:
    model(paddle.to_tensor(x.numpy())).sum().backward(); opt.step()
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    need_packages("paddle")
    with Kernel(tmp_path_factory.mktemp("paddle"), prelude=PADDLE) as kernel:
        yield kernel


def check_choice(summary, framework):
    assert summary["source"] == {"torch": "kineto"}.get(framework, framework)
    assert (summary["step_signal"], numbers(summary)) == ("optimizer", WINDOW)
    assert summary["operator_count"] > 0
    assert f"profiler of {framework}" in finding(summary, "backend-chosen")


def quietly(kernel, cell):
    """For a cell whose import prints warnings of its own."""
    kernel.run(f"%%profile -o p --quiet\n{cell.strip()}")
    return kernel.value("p.summary()")


def test_torch_is_first_imported_inside_the_cell(kernel):
    check_choice(quietly(kernel, TORCH_CELL), "torch")


def test_paddle_is_first_imported_inside_the_cell(tmp_path):
    need_packages("paddle")
    with Kernel(tmp_path, prelude="import sys, torch") as kernel:
        assert "backend-chosen" not in ids(kernel.profile("torch.ones(2).sum()"))
        assert not kernel.value("'paddle' in sys.modules")
        check_choice(quietly(kernel, PADDLE_CELL), "paddle")


@pytest.fixture
def both(kernel):
    kernel.run("fresh(); import torch")
    return kernel


def test_cells_of_each_framework_take_turns_with_the_same_names(both):
    for framework, cell in [("paddle", PADDLE_CELL), ("torch", TORCH_CELL)] * 2:
        check_choice(both.profile(cell), framework)


def test_a_torch_loader_does_not_make_it_a_torch_cell(both):
    check_choice(both.profile(FED_BY_TORCH), "paddle")
    both.run("def run():\n    " + "\n    ".join(FED_BY_TORCH.strip().splitlines()))
    check_choice(both.profile("run()"), "paddle")


def test_each_block_of_a_script_has_its_own_choice(both):
    both.run(
        """
        def script():
            with profmagic.profile() as first:
                paddle.ones([2]).sum()
            with profmagic.profile() as second:
                torch.ones(2).sum()
            return [each.result.summary()["source"] for each in (first, second)]
        """
    )
    assert both.value("script()") == ["paddle", "kineto"]


@pytest.mark.parametrize(
    ("framework", "cell"), [("paddle", PADDLE_CELL), ("torch", TORCH_CELL)], ids=["paddle", "torch"]
)
def test_the_choice_follows_functions_and_blocks(both, framework, cell):
    body = "\n    ".join(cell.strip().splitlines())
    both.run(f"def run():\n    {body}")
    check_choice(both.profile("run()"), framework)
    both.run(
        f"def script():\n  with profmagic.profile() as recording:\n    {body}\n  return recording"
    )
    check_choice(both.value("script().result.summary()"), framework)


def test_the_choice_can_be_overridden(both):
    summary = both.profile(TORCH_CELL + "train(9)", "--backend paddle")
    assert summary["source"] == "paddle" and "backend-chosen" not in ids(summary)
    assert both.value("iterations(p)") == WINDOW


def test_the_doctor_tries_each_loaded_framework(both):
    reply = both.run("%profile_doctor")
    text = reply.stdout + str(reply.displays)
    assert "works with paddle" in text and "works with torch" in text and "FAIL" not in text


def test_a_large_object_does_not_hide_the_names_after_it():
    large = {n: {m: [n, m] for m in range(99)} for n in range(99)}
    found = [Mention("large", False), Mention("model", False)]
    assert usage.score(found, {"large": large, "model": torch.nn.ReLU()})["torch"] > 0
