"""Every table column: its title, how it is formatted, and what it means."""

from __future__ import annotations

from typing import NamedTuple


class Column(NamedTuple):
    title: str
    format: str  # One of those in frontend/src/format.ts.
    help: str
    sums: str | None = None  # The per-slice figure that it adds up, so that a range can redo it.
    # Where a table is too narrow, the columns with the highest number give way first. They are
    # then shown below it, for the chosen row.
    gives_way: int = 0
    least_px: int = 0  # If it needs more than is usual for its format.


_DETAIL = 9  # Never a column on the screen.

COLUMNS = {
    "name": Column("Operator", "name", "An operation of the framework, as the CPU called it."),
    "kernel": Column(
        "Operator, or kernel",
        "name",
        "An operator with these inputs. It opens into its kernels: the functions that ran on the "
        "device. Hover for a full name.",
        least_px=255,
    ),
    "kernel_shapes": Column(
        "Input shapes", "shapes", "The sizes of the operator's tensor inputs.", least_px=255
    ),
    "kind": Column("Kind", "word", "The kind of work, such as a matrix product.", gives_way=3),
    "operator": Column("Launched by", "name", "The operator that launched it.", gives_way=_DETAIL),
    "shapes": Column(
        "Input shapes",
        "shapes",
        "The sizes of the operator's tensor inputs. A kernel has those of its operator.",
    ),
    "dtypes": Column("Types", "dtypes", "The element types of the tensor inputs.", gives_way=4),
    "calls": Column("Calls", "count", "How often it ran in the recorded steps.", "calls"),
    "kernel_calls": Column("Kernels", "count", "How many kernels ran.", "calls"),
    "self_us": Column(
        "Self host",
        "time",
        "Time on the host (the CPU) in the operator itself, without the operators that it calls. "
        "Self times can be added up.",
        "self_ns",
    ),
    "total_us": Column(
        "Total host",
        "time",
        "Time on the host (the CPU) from call to return, with everything that it calls. Totals "
        "overlap, so they cannot be added up.",
        "total_ns",
        gives_way=1,
    ),
    "self_device_us": Column(
        "Self device",
        "time",
        "Time on the device (such as a GPU) of the kernels and copies that the operator itself "
        "launched.",
        "self_device_ns",
    ),
    "device_us": Column(
        "Total device",
        "time",
        "Device time of all the work launched by the operator and by those that it calls.",
        "device_ns",
        gives_way=2,
    ),
    "kernel_us": Column("Device time", "time", "The time on the device, summed.", "total_ns"),
    "flops_per_s": Column(
        "Achieved",
        "rate",
        "Arithmetic operations per second, from the shapes. Known for matrix products, "
        "convolutions, attention and recurrent layers.",
        gives_way=1,
    ),
    "grid": Column("Grid", "shapes", "How many blocks of threads were launched.", None, _DETAIL),
    "block": Column("Block", "shapes", "How many threads each block has.", None, _DETAIL),
    "occupancy_percent": Column(
        "Occupancy",
        "percent",
        "The share of the GPU's thread slots that the launch can fill. It is calculated from "
        "the launch, not measured, and low is not always slow.",
        gives_way=_DETAIL,
    ),
    "launch_delay_us": Column(
        "Delay",
        "time",
        "Mean time from the launch to the kernel's start. Long means that work is queued; "
        "near zero, that the device waits for the CPU.",
        gives_way=2,
    ),
    "tensor_cores": Column(
        "Tensor cores",
        "word",
        "Whether it uses the matrix units, where its name tells.",
        gives_way=_DETAIL,
    ),
    "shapes_from": Column(
        "Shapes from",
        "word",
        "Whether the shapes are the kernel's own, or its operator's.",
        gives_way=_DETAIL,
    ),
    "statement": Column("Statement", "name", "A statement of your code."),
    "line_us": Column(
        "Host time", "time", "The CPU's time on this line, with everything that it calls."
    ),
    "cell_line_us": Column(
        "Time",
        "time",
        "Time on this line from start to end, with everything that it calls. A loop's line "
        "leaves out its body: it is the time to fetch the next item.",
    ),
    "line_calls": Column(
        "Calls", "count", "How often it ran from start to end. A loop's line counts each iteration."
    ),
    "line_device_us": Column(
        "Device time", "time", "The device work that this line launched, whenever it ran."
    ),
    "allocated_bytes": Column(
        "Allocated",
        "size",
        "All the memory that it asked for, however soon that was freed.",
        gives_way=5,
    ),
    "at_peak_bytes": Column(
        "Held at peak",
        "size",
        "What it had allocated that was still in use when memory was fullest.",
        gives_way=1,
    ),
    "module": Column("Module", "name", "A module's name in its parent, and its class."),
    "path": Column("Path", "word", "The module's attribute path.", gives_way=_DETAIL),
    "type": Column("Class", "name", "The module's class.", gives_way=_DETAIL),
    "module_calls": Column("Calls", "count", "Forward calls in the recorded steps."),
    "both_us": Column("Total", "time", "The CPU's time in its forward and backward passes."),
    "forward_us": Column(
        "Forward", "time", "The CPU's time in its forward calls, with its children.", gives_way=3
    ),
    "backward_us": Column(
        "Backward", "time", "The CPU's time computing its gradients.", gives_way=3
    ),
    "both_device_us": Column(
        "Total device", "time", "The device work of its forward and backward passes."
    ),
    "forward_device_us": Column(
        "Fwd device", "time", "The device work that its forward calls launched.", gives_way=2
    ),
    "backward_device_us": Column(
        "Bwd device", "time", "The device work for its gradients.", gives_way=2
    ),
    "purpose": Column("For", "word", "What the memory is for. The legend explains each."),
    "source": Column("Line", "name", "The line that allocated it."),
    "blocks": Column("Tensors", "count", "How many separate allocations.", gives_way=3),
    "bytes": Column("Size", "size", "Their size together, at the peak."),
    "peak_module": Column("Module", "name", "The module that allocated it.", gives_way=1),
    "peak_shapes": Column("Input shapes", "shapes", "Those of its operator.", gives_way=2),
}
