"""Stands in for CANN's command: exports a kernel of 2 µs for each launch that `native` noted."""

import json
import sys
import time
from pathlib import Path

import ascend_files as made_up


def export(folder):
    work = json.loads(next(folder.glob("device_0/data/*")).read_text())
    if work["fault"] == "export":
        sys.exit(1)
    if work["fault"] == "linger":
        Path("lingering").touch()
        time.sleep(120)
    events, kernels = [made_up.process(7, "CANN")], []
    for number, (time_ns, shapes) in enumerate(work["launches"]):
        launch_us = (time_ns - made_up.EPOCH_US * 1000) // 1000 + 1
        text = '"' + ";".join(",".join(map(str, each)) for each in shapes) + '"'
        inputs = (text, "FLOAT;FLOAT") if shapes and work["level"] != "Level0" else ("N/A", "N/A")
        kernels.append(("product", "MatMulV2", "AI_CORE", launch_us + 1, 2, 0, *inputs, "N/A"))
        flow = {"name": f"HostToDevice{number}", "cat": "HostToDevice", "id": str(number)}
        events += [
            flow | {"ph": "s", "pid": 7, "tid": 1, "ts": made_up.stamp(launch_us)},
            flow | {"ph": "f", "pid": 8, "tid": 2, "ts": made_up.stamp(launch_us + 1)},
        ]
    files = {
        f"msprof_{made_up.STAMP}.json": events + made_up.device_events(kernels),
        f"op_summary_{made_up.STAMP}.csv": made_up.as_csv(
            made_up.rows(kernels, made_up.SUMMARY, 0)
        ),
    }
    made_up.write(folder / "partial", files).rename(folder / "mindstudio_profiler_output")
    # torch_npu gives up on an export that ends before it has noticed the files.
    deadline = time.monotonic() + 60
    while not (folder / "analyze").exists() and time.monotonic() < deadline:
        time.sleep(0.02)


if __name__ == "__main__":
    output = Path(sys.argv[-1].removeprefix("--output="))
    if "--export=on" in sys.argv:
        export(output)
    elif "--analyze=on" in sys.argv:
        (output / "analyze").mkdir()
