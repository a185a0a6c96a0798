"""Recording torch_xla, against a stand-in whose work and profiler are jaxlib's."""

import pytest
from support import PRELUDE, ROOT, Kernel, finding, ids, need_packages, numbers

pytestmark = pytest.mark.libraries

WINDOW = [2, 3, 4, 5, 6]
HELPERS = f"""
sys.path.insert(0, {str(ROOT / "tests" / "stand_ins")!r})
import jax, numpy as np
import torch_xla, torch_xla.debug.profiler as xp
fresh()

product = jax.jit(lambda x: x @ x.T)
arrays = [jax.device_put(np.ones((100 + n, 256), "f")) for n in range(10)]
jax.block_until_ready([product(each) for each in arrays])

def graph(n):
    torch_xla.defer(lambda: product(arrays[n]))

def broken():
    raise RuntimeError("out of HBM")

def held(profile):
    found = profile.events().query("kind == 'operator'")
    return sorted({{(int(step), int(shapes[2:5]) - 100) for step, shapes in zip(found.step, found.shapes)}})
"""
TRAINING = """
for n in range(10):
    model(batch(n)).sum().backward()
    opt.step()
    graph(n)
    torch_xla.sync()
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    need_packages("jax", "google.protobuf")
    on_the_cpu = {"JAX_PLATFORMS": "cpu", "PJRT_DEVICE": "CPU", "TPU_SKIP_MDS_QUERY": "1"}
    with Kernel(tmp_path_factory.mktemp("xla"), PRELUDE + HELPERS, **on_the_cpu) as kernel:
        yield kernel


@pytest.fixture
def kernel(shared):
    shared.run("torch_xla.sync(wait=True); torch_xla._XLAC.cuts = 0")
    return shared


def profile(kernel, cell, options=""):
    """The stand-in brings JAX into the kernel, which the real package does not."""
    return kernel.profile(cell, f"--backend torch {options}")


def test_steps_and_modules_are_torchs_and_the_work_is_xlas(kernel):
    summary = profile(kernel, TRAINING)
    assert (summary["source"], summary["step_signal"]) == ("xla", "optimizer")
    assert kernel.value("held(p)") == [[n, n] for n in WINDOW]
    assert kernel.value("p.modules().set_index('module').calls.to_dict()")["model.0"] == 5
    assert kernel.value("len(p.events().query('kind == \"python\"'))") == 0
    assert kernel.value("torch_xla._XLAC.cuts") == 10
    assert not ids(summary, "warning", "error")


def test_it_is_taken_only_once_the_program_uses_the_device(kernel):
    kernel.run("torch_xla._XLAC._initialized = False")
    assert profile(kernel, "model.to('cpu')\ntrain(8)")["source"] == "kineto"
    assert not kernel.value("torch_xla._XLAC._initialized")
    assert kernel.value("torch.nn.Module.to.__code__.co_name") == "to"
    profile(kernel, f"model.to(torch_xla.device())\n{TRAINING}")
    assert kernel.value("held(p)") == [[n, n] for n in WINDOW]
    assert profile(kernel, "train(8)", "--device cpu")["source"] == "kineto"


def test_lazy_work_stays_lazy_and_that_is_explained(kernel):
    summary = profile(kernel, "graph(0)")
    assert "torch_xla.sync" in finding(summary, "no-operators")
    assert kernel.value("[len(torch_xla._XLAC.pending), torch_xla._XLAC.cuts]") == [1, 0]


def test_a_failure_that_our_wait_receives_goes_to_the_programs_next_call(kernel):
    reply = kernel.attempt("""
        %%profile --backend torch --quiet
        for n in range(8):
            torch_xla.defer(broken) if n == 3 else graph(n)
            torch_xla.sync()
    """)
    assert "out of HBM" in reply.traceback and kernel.value("n") == 4
    kernel.run("torch_xla.sync()")


def test_a_tpu_that_the_profile_lacks_is_unknown_and_not_idle(kernel):
    kernel.run("torch_xla.runtime.kind = 'TPU'")
    summary = profile(kernel, TRAINING, "--device xla")
    kernel.run("torch_xla.runtime.kind = 'CPU'")
    assert (summary["devices"], summary["kernel_time_us"]) == (["cpu", "tpu:0"], None)
    assert numbers(summary) == WINDOW and "no-device-activity" in ids(summary)


@pytest.mark.parametrize("inside", [False, True])
def test_the_programs_own_trace_works(kernel, tmp_path, inside):
    begin = f"xp.start_trace({str(tmp_path)!r})\n"
    kernel.run("" if inside else begin)
    cell = f"{begin * inside}graph(7)\ntorch_xla.sync(wait=True)\nxp.stop_trace()"
    assert "other-profiler" in ids(profile(kernel, cell))
    assert kernel.value(f"profmagic.load({str(tmp_path)!r}).summary()['operator_count']") > 0


def test_the_doctor_tries_torch_xla(kernel):
    kernel.run("""
        def lazily(a, b):
            product(arrays[0]).block_until_ready()
            return a
        real, torch.Tensor.__matmul__ = torch.Tensor.__matmul__, lazily
    """)
    report = kernel.run("%profile_doctor").stdout
    kernel.run("torch.Tensor.__matmul__ = real")
    assert "Recording works with torch_xla 2.9.0" in report and "FAIL" not in report
