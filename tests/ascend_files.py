"""Small made-up Ascend recordings, laid out as torch_npu and msprof lay them out."""

import csv
import io
import json

EPOCH_US = 1_750_000_000_000_000
STAMP = "20250101120000"
DETAILS = "Step Id,Stream ID,Name,Type,Accelerator Core,Start Time(us),Duration(us),Wait Time(us)"
SUMMARY = (
    "Device_id,Stream ID,Op Name,OP Type,Task Type,Task Start Time(us),Task Duration(us),"
    "Task Wait Time(us)"
)
SHAPES = ",Input Shapes,Input Data Types,Output Shapes"
# Name, type, core, start, duration, wait, input shapes, their types, output shapes.
KERNELS = [
    (
        "product",
        "MatMulV2",
        "AI_CORE",
        103.125,
        1250.5,
        0,
        '"8,32;32,4"',
        "DT_BF16;DT_BF16",
        '"8,4"',
    ),
    ("激活", "Relu", "AI_VECTOR_CORE", 1361.5, 3.125, 7.875, '"8,4;"', "FLOAT16;INT64", '"8,4"'),
    ("激活", "Relu", "AI_VECTOR_CORE", 1364.75, 2.25, 0.125, '"8,4;"', "FLOAT16;INT64", '"8,4"'),
    ("hcom_allReduce_1", "hcom_allReduce_", "HCCL", 1400.25, 40.75, 33.25, "N/A", "N/A", "N/A"),
]
# What healthy runs log too.
NOISE = (
    "[WARNING] Failed to connect database, please check database of step_trace\n"
    "[WARNING] Unable to get event data\n[ERROR] data list is empty\n"
)


def stamp(offset_us):
    return f"{EPOCH_US + int(offset_us)}.{round(offset_us % 1 * 1000):03d}"


def rows(kernels=KERNELS, header=DETAILS, first=7):
    """`first` is the step in kernel_details.csv, and the device in op_summary."""
    body = [
        [first, "N/A" if core == "HCCL" else 2, name, type, core, stamp(start) + "\t", *rest]
        for name, type, core, start, *rest in kernels
    ]
    return [(header + SHAPES).split(","), *([str(cell) for cell in row] for row in body)]


def as_csv(table, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(table)
    return text.getvalue()


def span(name, pid, tid, start_us, duration_us, category=None, **args):
    event = {"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": stamp(start_us)}
    return event | {"dur": duration_us, "args": args} | ({"cat": category} if category else {})


def process(pid, name):
    return {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}}


def device_events(kernels=KERNELS):
    events = [process(8, "Ascend Hardware"), process(9, "HCCL"), process(10, "Overlap Analysis")]
    for name, _, core, start, duration, *_ in kernels:
        if core == "HCCL":
            events.append(span(name, 9, 0, start, duration))
        else:
            events.append(span(name, 8, 2, start, duration, **{"Task Type": core}))
            events.append(span("Computing", 10, 0, start, duration))
    return events


def torch_events():
    """A step in which aten::mm launches the first of the kernels."""
    inputs = {"Input Dims": "8,32;\r\n32,4", "Input type": "c10::BFloat16;\r\nc10::BFloat16"}
    flow = {"name": "torch_to_npu", "id": 2**60}
    return [
        span("ProfilerStep#7", 1, 1, 0, 1500, "cpu_op"),
        span("aten::mm", 1, 1, 10, 50, "cpu_op", **inputs),
        span("aclnnMm", 1, 1, 20, 10, "cpu_op"),
        *device_events(),
        flow | {"ph": "s", "pid": 1, "tid": 1, "ts": stamp(20)},
        flow | {"ph": "f", "pid": 8, "tid": 2, "ts": stamp(KERNELS[0][3])},
    ]


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def torch_info(rank=None, ended_s=1):
    config = {"common_config": {"activities": ["ProfilerActivity.CPU", "ProfilerActivity.NPU"]}}
    ended = {"collectionTimeEnd": EPOCH_US * 1000 + ended_s * 10**9}
    return {"config": config, "end_info": ended} | ({} if rank is None else {"rank_id": rank})


def torch_folder(folder, events=None, **info):
    return write(
        folder,
        {
            "profiler_info.json": torch_info(**info),
            "ASCEND_PROFILER_OUTPUT/trace_view.json": events or torch_events(),
            "ASCEND_PROFILER_OUTPUT/kernel_details.csv": as_csv(rows()),
        },
    )


def collected(finished=True):
    """What msprof leaves before any export."""
    files = {
        "host/start_info": {},
        "host/data/unaging.api_event.data.slice_0": b"\1\2",
        "device_0/start_info.0": {},
        "device_0/sample.json": {"profLevel": "l1", "hwts_log": ""},
    }
    ended = {
        "host/end_info": {},
        "device_0/end_info.0": {},
        "device_0/data/stars_soc.data.0.slice_0": b"\1\2",
    }
    return files | ended if finished else files


def exported(**tables):
    files = {
        f"mindstudio_profiler_output/{kind}_{STAMP}.csv": text for kind, text in tables.items()
    }
    return files | {"mindstudio_profiler_log/collection_host.log": NOISE}
