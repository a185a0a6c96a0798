"""Checks against answers that do not pass through profmagic. `pytest -m gpu` runs them on CUDA.

Those that make sense on a CPU also run there with the other tests, which shows that they work.
"""

import os
import platform
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from gpu_checks import Checks, start_kernel

_NEEDS_CUDA = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        on_a_cpu = [] if metafunc.definition.get_closest_marker("gpu") else ["cpu"]
        devices = [*on_a_cpu, pytest.param("cuda", marks=_NEEDS_CUDA)]
        metafunc.parametrize("device", devices)


@pytest.fixture
def start(device, tmp_path):
    """Starts a kernel that has not touched the device."""
    with ExitStack() as kernels:
        yield lambda **environment: kernels.enter_context(
            start_kernel(tmp_path, device, **environment)
        )


@pytest.fixture(scope="session")
def gpu_report():
    folder = Path(os.environ.get("PROFMAGIC_TEST_REPORT", "gpu-report")).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "report.md").write_text(
        f"# {torch.cuda.get_device_name()}, torch {torch.__version__}, "
        f"Python {platform.python_version()}\n",
        encoding="utf-8",
    )
    return folder


@pytest.fixture
def check(request, device, tmp_path):
    folder = request.getfixturevalue("gpu_report") if device == "cuda" else tmp_path
    return Checks(request.node.name, folder, device)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test makes all of its comparisons, and fails afterwards if any did."""
    if (check := item.funcargs.get("check")) is None:
        return (yield)
    with check:
        return (yield)
