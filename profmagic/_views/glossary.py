"""Every table column: its title, how it is formatted, and what it means."""

from __future__ import annotations

from typing import NamedTuple


class Column(NamedTuple):
    title: str
    format: str  # One of those in frontend/src/format.ts.
    help: str
    sums: str | None = None  # The per-slice figure that it adds up, so that a range can redo it.


COLUMNS = {
    "name": Column("Operator", "name", "An operator, as called on the host (the CPU)."),
    "kernel": Column(
        "Kernel", "name", "A function that ran on the device. Hover for its full name."
    ),
    "kind": Column("Kind", "word", "The kind of work: that of its operator, or else by its name."),
    "operator": Column("Launched by", "name", "The innermost operator that launched the kernel."),
    "shapes": Column(
        "Input shapes",
        "shapes",
        "The sizes of the operator's tensor inputs. A kernel has those of its operator.",
    ),
    "dtypes": Column("Types", "dtypes", "The element types of the tensor inputs."),
    "calls": Column("Calls", "count", "How often it ran in the recorded steps.", "calls"),
    "self_us": Column(
        "Self host",
        "time",
        "Host time in the operator itself, without the operators and launches that it calls. "
        "Self times can be added up.",
        "self_ns",
    ),
    "total_us": Column(
        "Total host",
        "time",
        "Host time from call to return, with everything that it calls. Totals overlap, so they "
        "cannot be added up.",
        "total_ns",
    ),
    "self_device_us": Column(
        "Self device",
        "time",
        "Device time of the kernels and copies that the operator itself launched.",
        "self_device_ns",
    ),
    "device_us": Column(
        "Total device",
        "time",
        "Device time of all the work launched by the operator and by those that it calls.",
        "device_ns",
    ),
    "kernel_us": Column(
        "Device time", "time", "The kernel's time on the device, summed.", "total_ns"
    ),
    "flops_per_s": Column(
        "Achieved",
        "rate",
        "Arithmetic operations per second, from the shapes. Known for matrix products, "
        "convolutions, attention and recurrent layers.",
    ),
    "grid": Column("Grid", "shapes", "How many blocks of threads were launched."),
    "block": Column("Block", "shapes", "How many threads each block has."),
    "occupancy_percent": Column(
        "Occupancy",
        "percent",
        "The share of the GPU's thread slots that the launch can fill. It is calculated from "
        "the launch, not measured, and low is not always slow.",
    ),
    "launch_delay_us": Column(
        "Delay",
        "time",
        "Mean time from the launch to the kernel's start. Long means that work is queued; "
        "near zero, that the device waits for the host.",
    ),
    "tensor_cores": Column(
        "Tensor cores", "word", "Whether it uses the matrix units, where its name tells."
    ),
    "shapes_from": Column(
        "Shapes from", "word", "Whether the shapes are the kernel's own, or its operator's."
    ),
    "statement": Column("Statement", "name", "A statement of the cell."),
    "line_us": Column("Host time", "time", "Time on this line, with everything that it calls."),
    "cell_line_us": Column(
        "Time",
        "time",
        "Host time on this line in the whole cell, with everything that it calls. A loop's line "
        "leaves out its body: it is the time to fetch the next item.",
    ),
    "line_calls": Column(
        "Calls", "count", "How often it ran in the whole cell. A loop's line counts each turn."
    ),
    "line_device_us": Column(
        "Device time", "time", "The device work that this line launched, whenever it ran."
    ),
    "allocated_bytes": Column(
        "Allocated", "size", "All the memory that it asked for, however soon that was freed."
    ),
    "at_peak_bytes": Column(
        "Held at peak", "size", "What it had allocated that was still live at the memory peak."
    ),
    "module": Column("Module", "name", "A module, by its attribute path."),
    "type": Column("Class", "name", "The module's class."),
    "module_calls": Column("Calls", "count", "Forward calls in the recorded steps."),
    "forward_us": Column("Forward", "time", "Host time in its forward calls, with its children."),
    "backward_us": Column(
        "Backward", "time", "Host time computing the gradients of the operators that it ran."
    ),
    "forward_device_us": Column(
        "Fwd device", "time", "The device work that its forward calls launched."
    ),
    "backward_device_us": Column("Bwd device", "time", "The device work for its gradients."),
    "purpose": Column("For", "word", "What the memory is for. The legend explains each."),
    "source": Column("Line", "name", "The line that allocated it."),
    "blocks": Column("Tensors", "count", "How many separate allocations were live."),
    "bytes": Column("Size", "size", "Their size together, at the peak."),
}
