"""Small traces in Kineto's format, made to order."""

import json


def span(category, name, ts, dur, pid=1, tid=1, **args):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": ts,
        "dur": dur,
        "args": args,
    }


def operator(name, ts, dur, dims=None, **args):
    if dims is not None:
        args |= {"Input Dims": dims, "Input type": ["float"] * len(dims)}
    return span("cpu_op", name, ts, dur, **args)


def launched(name, correlation, launch_ts, ts, dur, call="cudaLaunchKernel", stream=7, **args):
    return [
        span("cuda_runtime", call, launch_ts, 2, correlation=correlation),
        span("kernel", name, ts, dur, pid=0, tid=stream, correlation=correlation, **args),
    ]


def allocation(ts, change, total, address):
    args = {"Bytes": change, "Total Allocated": total, "Total Reserved": 2**30, "Addr": address}
    args |= {"Device Type": 1, "Device Id": 0}
    return {
        "ph": "i",
        "cat": "cpu_instant_event",
        "name": "[memory]",
        "pid": 1,
        "tid": 1,
        "ts": ts,
        "args": args,
    }


def gpu_events(steps=3, name="aten::mm"):
    """Each 1000 µs step loads for 100 µs, then computes for 600 and reduces for 100 more."""
    events = []
    for step in range(steps):
        at, id = 1000 * step + 1000, 10 * step + 1
        events += [
            span("user_annotation", f"ProfilerStep#{step + 4}", at, 1000),
            span("user_annotation", "enumerate(DataLoader)#_Iter.__next__", at, 100),
            operator(name, at + 100, 100, [[8, 32], [32, 16]], **{"Sequence number": id}),
            allocation(at + 110, 4096 * (step + 1), 2**20 + 4096 * (step + 1), 64),
            *launched(
                "void ns::gemm<float, 4>(float*)", id, at + 148, at + 150, 400, grid=[2, 1, 1]
            ),
            operator("MmBackward0", at + 300, 100, **{"Sequence number": id, "Fwd thread id": 1}),
            *launched("volta_sgemm_nt", id + 1, at + 310, at + 550, 200),
            *launched("ncclKernel_AllReduce", id + 2, at + 320, at + 650, 200, stream=9),
            allocation(at + 900, -4096 * (step + 1), 2**20, 64),
        ]
    return events


def document(events, **header):
    devices = [{"id": 0, "name": "Test GPU"}]
    return {"schemaVersion": 1, "deviceProperties": devices, "traceEvents": events, **header}


def write(path, events, **header):
    path.write_text(json.dumps(document(events, **header), indent=1))
    return path


def figures(profile):
    """All that does not depend on where or how the trace was stored."""
    summary = profile.summary()
    kept = {key: summary[key] for key in summary if key not in ("path", "findings", "other_traces")}
    return kept, profile.kernels(by_shape=True).to_csv(), profile.operators(by_shape=True).to_csv()
