"""CUDA graphs, compiled and captured by hand."""

import pytest
from support import ids

pytestmark = pytest.mark.gpu

MODEL = """
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(2048, 2048), nn.GELU(), nn.Linear(2048, 2048)).cuda()
opt, x = torch.optim.SGD(model.parameters(), lr=0.01), torch.randn(4096, 2048, device="cuda")
"""
COMPILED = """
compiled = torch.compile(model, mode="reduce-overhead")
def step():
    opt.zero_grad()
    compiled(x).square().mean().backward()
    opt.step()
"""
BY_HAND = """
side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    model(x).square().mean().backward()
torch.cuda.current_stream().wait_stream(side)
opt.zero_grad()
with torch.cuda.graph(graph):
    model(x).square().mean().backward()
    opt.step()
step = graph.replay
"""


@pytest.mark.parametrize("making", [COMPILED, BY_HAND], ids=["compiled", "by_hand"])
def test_graphs_give_the_same_results_and_the_true_step(start, check, making):
    ours, alone = start(), start()
    summary = ours.profile(f"{MODEL}{making}for n in range(60):\n    step()")
    alone.run(f"{MODEL}{making}for n in range(10):\n    step()")
    step_us = alone.value("wall_us('for n in range(50): step()') / 50")
    weights = "sum(each.double().abs().sum().item() for each in model.parameters())"
    check.same("Weights afterwards", ours.value(weights), alone.value(weights))
    check.same("Steps", summary["cell"]["steps"], 60)
    check.time("Mean step", summary["cell"]["mean_step_us"], step_us)
    check.time("Recorded step", summary["step_time_us"], step_us)
    check.same("Alarms", [*{"kernels-missing", "device-times-damaged"} & {*ids(summary)}], [])
    check.same("The graph's memory is explained", "graph-memory" in ids(summary), True)
    check.note("Allocated peak", summary["peak_memory_bytes"].get("cuda:0"))
    check.note("Reserved", ours.value("torch.cuda.memory_reserved()"))
