"""torch.compile sees no added graph break, recompile or warning."""

import pytest
from support import finding, ids, numbers

SETUP = """
import warnings
warnings.filterwarnings("ignore", "Guards may run slower")  # Torch on Python 3.13.0.
from torch._dynamo.utils import counters
torch._dynamo.reset(); counters.clear()
graphs = []
def backend(graph, _):
    graphs.append(graph)
    return graph.forward
def labelled(x):
    with profmagic.label("inner"):
        return model(x).cos()
def broken(x):
    y = model(x)
    torch._dynamo.graph_break()
    return model(x) + y
def whole_step(x):
    model(x).sum().backward()
    opt.step()
x = batch(0)
"""

COMPILED = {
    "module": "torch.compile(model, backend=backend, fullgraph=True)",
    "function": "torch.compile(lambda x: model(x).cos(), backend=backend, fullgraph=True)",
    "label": "torch.compile(labelled, backend=backend, fullgraph=True)",
    "graph break": "torch.compile(broken, backend=backend)",
    "optimizer": "torch.compile(whole_step, backend=backend)",
}
LOOP = """
with warnings.catch_warnings(record=True) as warned:
    warnings.simplefilter("always")
    for n in range(9):
        compiled(x)
"""
SEEN = (
    "[len(graphs), counters['frames']['total'], sum(counters['graph_break'].values()), len(warned)]"
)


@pytest.mark.parametrize("warm", [False, True], ids=["cold", "warm"])
@pytest.mark.parametrize("compiled", COMPILED.values(), ids=COMPILED)
def test_the_compiler_notices_nothing(kernel, compiled, warm):
    def compiler_saw(run):
        kernel.run(f"fresh()\n{SETUP}\ncompiled = {compiled}")
        if warm:
            kernel.run(LOOP)
        run(LOOP)
        seen = kernel.value(SEEN)
        kernel.run(LOOP)
        return seen, kernel.value(SEEN)

    compiler_saw(kernel.run)  # Some warnings come once in a process.
    assert compiler_saw(kernel.profile) == compiler_saw(kernel.run)
    assert numbers(kernel.value("p.summary()")) == [2, 3, 4, 5, 6]


def test_compiling_inside_the_window_is_kept_out_of_the_figures(kernel):
    kernel.run(SETUP + "def slow_backend(graph, _):\n    time.sleep(1)\n    return graph.forward")
    summary = kernel.profile("""
        compiled = torch.compile(lambda x: x.cos(), backend=slow_backend)
        for n in range(9):
            compiled(x) if n >= 4 else x.cos()
    """)
    assert "in step 4" in finding(summary, "compile-in-window")
    compile_us = kernel.value("list(p.steps().compile_us)")
    assert [us >= 1e6 for us in compile_us] == [False, False, True, False, False]
    assert summary["steps"][2]["duration_us"] < compile_us[2] / 2
    assert kernel.value("int(p.operators().set_index('name').calls['aten::cos'])") == 5


def test_compiling_before_the_window_is_no_finding(kernel):
    kernel.run(SETUP)
    summary = kernel.profile("f = torch.compile(model, backend=backend)\nfor n in range(9): f(x)")
    assert "compile-in-window" not in ids(summary)
