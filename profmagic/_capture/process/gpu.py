"""How busy the program's NVIDIA GPUs are, where the nvidia-ml-py package is installed.

NVML numbers the GPUs differently from CUDA, and ignores CUDA_VISIBLE_DEVICES. So CUDA's driver is
asked on which of them the program has a context, and for their addresses. That makes no context.
"""

from __future__ import annotations

import ctypes
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_SUCCESS = 0


class GpuMeter:
    def __init__(self) -> None:
        self._has_tried = False
        self._driver: Any = None
        self._nvml: Any = None

    def share(self) -> float | None:
        """For the busiest one, since JAX has a context even on GPUs that it leaves idle."""
        if not self._has_tried:
            self._has_tried = True
            self._open()
        if (nvml := self._nvml) is not None:
            with suppress(nvml.NVMLError):  # A GPU that is split by MIG does not tell.
                handles = map(nvml.nvmlDeviceGetHandleByPciBusId, self._addresses_in_use())
                shares = (nvml.nvmlDeviceGetUtilizationRates(each).gpu / 100 for each in handles)
                return max(shares, default=None)
        return None

    def close(self) -> None:
        nvml, self._nvml, self._has_tried = self._nvml, None, True
        if nvml is not None:
            with suppress(nvml.NVMLError):
                nvml.nvmlShutdown()  # NVML counts its users, so the program's own use goes on.

    def _open(self) -> None:
        with suppress(ImportError, OSError):
            self._driver = ctypes.CDLL(_DRIVER)
            nvml = import_module("pynvml")
            with suppress(nvml.NVMLError):
                nvml.nvmlInit()
                self._nvml = nvml

    def _addresses_in_use(self) -> list[bytes]:
        """Until the program has initialised CUDA, each of these calls fails and does nothing."""
        driver, found = self._driver, []
        count, device, flags, is_active = (ctypes.pointer(ctypes.c_int()) for _ in range(4))
        address = ctypes.create_string_buffer(32)
        driver.cuDeviceGetCount(count)
        for index in range(count[0]):
            if (
                driver.cuDeviceGet(device, index) == _SUCCESS
                and driver.cuDevicePrimaryCtxGetState(device[0], flags, is_active) == _SUCCESS
                and is_active[0]
                and driver.cuDeviceGetPCIBusId(address, len(address), device[0]) == _SUCCESS
            ):
                found.append(address.value)
        return found
