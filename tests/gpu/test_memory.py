"""The peak, and what it consists of."""

import shutil

import pytest
from support import ids

MLP = """
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256)).to(DEVICE)
opt, x = torch.optim.Adam(model.parameters()), torch.randn(1024, 256, device=DEVICE)
for n in range(12):
    model(x).square().mean().backward()
    opt.step()
    weights = sum(each.nbytes for each in model.parameters())
    gradients = sum(each.grad.nbytes for each in model.parameters())
    opt.zero_grad()
"""


def test_an_mlp_with_adam(start, check, device):
    kernel = start()
    summary = kernel.profile(MLP)
    shutil.copytree(summary["path"], check.folder / "run", dirs_exist_ok=True)
    kernel.run("held = p.memory()[p.memory().device.str.startswith(DEVICE)]")
    most, least = (
        kernel.value(f"held.filter(like='_bytes').{each}().to_dict()") for each in ("max", "min")
    )
    check.same("Parameters", most["parameters_bytes"], kernel.value("weights"))
    check.same("Gradients", most["gradients_bytes"], kernel.value("gradients"))
    state = "sum(t.nbytes for each in opt.state.values() for t in each.values() if t.dim())"
    check.same("Optimizer state", most["optimizer_bytes"], kernel.value(state))
    check.same("Gradients after zero_grad()", least["gradients_bytes"], 0)
    check.same("Activations between steps", least["activations_bytes"], 0)
    if device == "cuda":
        peak = kernel.value("torch.cuda.max_memory_allocated()")
        check.same("Peak", summary["peak_memory_bytes"].get("cuda:0"), peak)


@pytest.mark.gpu
@pytest.mark.parametrize("setting", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_other_allocators(start, check, setting):
    kernel = start(PYTORCH_CUDA_ALLOC_CONF=setting)
    summary = kernel.profile(MLP)
    if (peak := summary["peak_memory_bytes"].get("cuda:0")) is None:
        check.same("A reason for no peak", "no-memory" in ids(summary), True)
    else:
        check.same("Peak", peak, kernel.value("torch.cuda.max_memory_allocated()"))
