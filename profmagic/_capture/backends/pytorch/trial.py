"""A little work for the doctor to record."""

from __future__ import annotations

import torch

from profmagic._capture.backends.pytorch.devices import present_family


def tiny_workload() -> str:
    """Leaves the random number generators alone. Returns what it ran on."""
    ones = torch.ones(64, 64, device=present_family("auto") or "cpu")
    (ones @ ones).sum().item()
    return f"torch {torch.__version__}"
