"""The memory of two runs, in figures that can stand side by side."""

from __future__ import annotations

from profmagic._analysis.digest import Digest
from profmagic._trace.model import HOST


def peak_bytes(a: Digest, b: Digest) -> dict[str, tuple[int | None, int | None]]:
    """By label. The recorded steps' peak is a last resort: it misses most of a leak, but counts
    all that an earlier run leaked."""
    first, second = map(_in_the_cell if a.cell and b.cell else _in_the_recording, (a, b))
    return {label: (first.get(label), second.get(label)) for label in first | second}


def _in_the_recording(seen: Digest) -> dict[str, int]:
    return {f"Peak memory on {name} while recording": at for name, at in seen.peak_bytes.items()}


def _in_the_cell(seen: Digest) -> dict[str, int]:
    assert seen.cell
    # The readings fall between steps, when a step's activations are gone.
    on_devices = [size for name, size in seen.peak_bytes.items() if name != HOST]
    peaks = {
        "Peak memory on the device": max([seen.cell.peak_bytes("allocated_bytes"), *on_devices]),
        "Peak memory of the process": seen.cell.peak_bytes("process_bytes"),
    }
    found = {label: size for label, size in peaks.items() if size}
    # A process keeps what tensors free, so its own peak can hide a saving.
    for curve in seen.curves:
        if curve.device == HOST and curve.has_addresses(seen.trace):
            found["Rise in CPU tensors while recording"] = curve.rise_bytes(seen.trace)
    return found
