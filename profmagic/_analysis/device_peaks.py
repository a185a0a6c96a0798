"""What a device can do at best, for the models whose figures are known.

The figures are the makers' datasheet ones, without sparsity. Arithmetic is as tabulated in PyTorch
Lightning (`fabric/utilities/throughput.py`) and, for AMD, PyTorch (`_inductor/analysis/
device_info.py`). A model that is not listed gets no peak, rather than a relative's.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from profmagic._trace.model import Device


class Peak(NamedTuple):
    source: str
    gigabytes_per_s: float
    float32: float  # This and the next two are TFLOP/s.
    tf32: float | None
    half: float  # With the matrix units.


_PEAKS = {
    r"\bT4$": Peak("NVIDIA's T4 datasheet", 300, 8.1, None, 65),
    r"\bL4$": Peak("NVIDIA's L4 datasheet", 300, 30.3, 60, 121),
    r"\bA40$": Peak("NVIDIA's A40 datasheet", 696, 37.4, 74.8, 149.7),
    r"\bV100-SXM2": Peak("NVIDIA's V100 datasheet (SXM2)", 900, 15.7, None, 125),
    r"\bV100-DGXS": Peak("NVIDIA's DGX Station datasheet", 900, 15.7, None, 125),
    r"\bV100-PCIE": Peak("NVIDIA's V100 datasheet (PCIe)", 900, 14, None, 112),
    r"\bA100-(SXM4|PCIE)-40GB$": Peak("NVIDIA's A100 datasheet (40 GB)", 1555, 19.5, 156, 312),
    r"\bA100-SXM4-80GB$": Peak("NVIDIA's A100 datasheet (80 GB, SXM)", 2039, 19.5, 156, 312),
    r"\bA100 80GB PCIe$": Peak("NVIDIA's A100 datasheet (80 GB, PCIe)", 1935, 19.5, 156, 312),
    r"\bH100 80GB HBM3$": Peak("NVIDIA's H100 datasheet (SXM)", 3350, 66.9, 494.7, 989.4),
    r"\bH200$": Peak("NVIDIA's H200 datasheet (SXM)", 4800, 66.9, 494.7, 989.4),
    r"\bMI210$": Peak("AMD's MI210 brochure", 1600, 45.3, None, 181),
    r"\bMI300X$": Peak("AMD's MI300X datasheet", 5300, 163.4, 653.7, 1307.4),
}
# Turing chips that were sold without them.
_NO_TENSOR_CORES = re.compile(r"GTX 16|\bMX\d|\bT(400|500|550|600|1000|1200|2000)\b")


def peak_of(device: Device) -> Peak | None:
    return next(
        (peak for model, peak in _PEAKS.items() if re.search(model, device.model or "")), None
    )


def fast_types(device: Device) -> tuple[str, ...]:
    """The types that its matrix units take, the best for training first; empty if unknown."""
    model, capability = device.model or "", device.compute_capability or (0, 0)
    if re.search(r"\bMI[23]\d\d", model):
        return ("bfloat16", "float16")
    if capability >= (8, 0):
        return ("bfloat16", "float16", "tf32")
    return ("float16",) if capability >= (7, 0) and not _NO_TENSOR_CORES.search(model) else ()


def most_gain_from_16_bits(device: Device) -> float:
    """As a factor on float32. Volta and Turing have 8, and no later model listed has over 16."""
    if peak := peak_of(device):
        return peak.half / peak.float32
    return 8 if (device.compute_capability or (0, 0))[0] == 7 else 16
