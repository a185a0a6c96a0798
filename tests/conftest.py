import os

import pytest
from hypothesis import settings
from support import Kernel

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_settings(tmp_path_factory):
    """Keeps the tests away from the user's own runs and configuration."""
    home = tmp_path_factory.mktemp("settings")
    for name in ("XDG_CACHE_HOME", "IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR"):
        os.environ[name] = str(home / name)
    os.environ.pop("PROFMAGIC_DIR", None)
    os.environ["PROFMAGIC_DEBUG"] = "1"  # A fault of ours fails the test that meets it.
    os.environ["OMP_NUM_THREADS"] = "1"  # Tests run side by side, and spinning threads starve them.
    # Nothing may look for a TPU.
    os.environ.update(JAX_PLATFORMS="cpu", PJRT_DEVICE="CPU", TPU_SKIP_MDS_QUERY="1")


@pytest.fixture(scope="module")
def module_kernel(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("kernel")) as kernel:
        yield kernel


@pytest.fixture
def kernel(module_kernel):
    """Shared by a module's tests, with a new model and optimizer for each."""
    module_kernel.run("fresh()")
    return module_kernel


@pytest.fixture
def own_kernel(tmp_path):
    """For a test that might crash its kernel or leave it changed."""
    with Kernel(tmp_path) as kernel:
        kernel.run("fresh()")
        yield kernel
