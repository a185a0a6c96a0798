"""Why an Ascend folder has no op_summary."""

import html
import json

import pytest
from ascend_files import (
    NOISE,
    STAMP,
    SUMMARY,
    as_csv,
    collected,
    exported,
    process,
    rows,
    span,
    torch_events,
    torch_info,
    write,
)
from support import cli, finding, ids

import profmagic

CAUSES = {"not-exported", "collection-cut-short", "no-kernel-ran"}
API = "Level,API Name,Time(us),Count\nacl,aclrtSetDevice,12.5,1\n"
LAUNCHED = API + "node,launch,3.5,2\n"
MARKERS = (
    "Device_id,kernel_name,kernel_type,stream_id,task_id,task_time(us),task_start(us)\n"
    "0,N/A,PROFILING_ENABLE,0,1,0.02,1750000000000000.1\t\n"
    "0,N/A,PROFILING_DISABLE,0,2,0.02,1750000000000900.1\t\n"
)
PLACEHOLDERS = SUMMARY + "\n0,2,N/A,N/A,PLACE_HOLDER_SQE,1750000000000000.1,0.0,0\n"
HOST_TIMELINE = {
    f"mindstudio_profiler_output/msprof_{STAMP}.json": [
        process(5, "CANN"),
        span("AscendCL@aclrtSetDevice", 5, 1, 0, 12.5),
    ]
}
LOADED_AND_UNLOADED = {
    "device_0/start_info.0": {},
    "device_0/end_info.0": {},
    "device_0/data/AclModule.acl_api.0.slice_0": b"\1",
    "device_0/summary/acl_0_1.csv": "Name,Type,Start Time,Duration(us),Process ID,Thread ID\n"
    "aclmdlLoadFromFile,model,5000000,900.5,7,7\naclmdlUnload,model,6000000,80,7,7\n",
    "device_0/summary/acl_statistic_0_1.csv": "Name,Type,Time(%),Time(us),Count\n"
    "aclmdlLoadFromFile,model,92,900.5,1\naclmdlUnload,model,8,80,1\n",
    "device_0/summary/fusion_op_0_1.csv": "Model Name,Fusion Op,Original Ops\nnet,conv,conv;relu\n",
    "device_0/log/collection.log": NOISE + "[WARNING] Unable to find TaskTime data\n",
}
UNPARSED = {"profiler_info.json": torch_info(), "FRAMEWORK/torch.op_range": b"\1"} | {
    f"PROF_000001_1_X/{name}": content for name, content in collected().items()
}
OPERATORS_ONLY = {"ASCEND_PROFILER_OUTPUT/trace_view.json": torch_events()[:3]}

# The files, the cause, words of its evidence and fix, and the kernel count.
CASES = {
    "raw": (collected(), "not-exported", ["msprof --export=on --output='/"], None),
    "raw torch": (UNPARSED, "not-exported", ["analyse('/"], None),
    "failed parse": (
        UNPARSED
        | OPERATORS_ONLY
        | {"logs/profiler_1.log": "[INFO] start\n[ERROR] msprof command not found\n"},
        "not-exported",
        ["msprof command not found", "set_env.sh"],
        None,
    ),
    "killed": (collected(False), "collection-cut-short", ["no end_info", "aclFinalize"], None),
    "killed and exported": (
        collected(False) | exported(api_statistic=LAUNCHED) | HOST_TIMELINE,
        "collection-cut-short",
        ["device_0 has a start_info but no end_info"],
        None,
    ),
    "disk full": (
        collected() | {"mindstudio_profiler_log/collection_host.log": "Collect data failed\n"},
        "collection-cut-short",
        ["full disk"],
        None,
    ),
    "only markers": (
        collected() | exported(api_statistic=API, task_time=MARKERS),
        "no-kernel-ran",
        ["PROFILING_ENABLE", "msprof --query=on"],
        0,
    ),
    "placeholders": (
        collected() | exported(api_statistic=API, op_summary=PLACEHOLDERS),
        "no-kernel-ran",
        ["PLACE_HOLDER_SQE"],
        0,
    ),
    "launched in vain": (
        collected() | exported(api_statistic=LAUNCHED, task_time=MARKERS),
        "no-kernel-ran",
        ["did try to launch"],
        None,
    ),
    "no inference, only the totals": (
        {name.removeprefix("device_0/"): text for name, text in LOADED_AND_UNLOADED.items()}
        | {"summary/acl_0_1.csv": ""},
        "no-kernel-ran",
        ["aclmdlLoadFromFile"],
        0,
    ),
    "no inference": (
        LOADED_AND_UNLOADED,
        "no-kernel-ran",
        ["aclmdlLoadFromFile", "no inference", "Unable to find TaskTime data"],
        0,
    ),
}


def causes(summary):
    return [each for each in ids(summary) if each in CAUSES]


@pytest.mark.parametrize("case", CASES)
def test_the_cause_the_evidence_and_the_next_command(case, tmp_path):
    files, cause, words, kernel_count = CASES[case]
    profile = profmagic.load(write(tmp_path / "my run", files))
    summary = profile.summary()
    assert causes(summary) == [cause]
    assert ids(summary, "error", "warning") == [cause]
    assert [each for each in words if each not in finding(summary, cause)] == []
    assert (summary["kernel_count"], summary["devices"]) == (kernel_count, ["cpu", "npu:0"])
    shown = json.dumps(summary) + repr(profile)
    assert not [each for each in ("Failed to connect", "event data", "CUPTI") if each in shown]
    assert html.escape(summary["findings"][0]["title"]) in profile._repr_html_()


@pytest.mark.parametrize(
    ("case", "names"),
    [
        ("no inference", ["aclmdlLoadFromFile", "aclmdlUnload"]),
        ("killed and exported", ["AscendCL@aclrtSetDevice"]),
        ("failed parse", ["ProfilerStep#7", "aten::mm", "aclnnMm"]),
    ],
)
def test_the_hosts_data_is_kept(case, names, tmp_path):
    assert profmagic.load(write(tmp_path, CASES[case][0])).events().name.tolist() == names


def test_a_healthy_run_is_not_blamed_for_its_log(tmp_path):
    healthy = exported(op_summary=as_csv(rows(header=SUMMARY, first=0)), api_statistic=LAUNCHED)
    summary = profmagic.load(write(tmp_path / "whole", collected() | healthy)).summary()
    assert (summary["kernel_count"], ids(summary, "error", "warning")) == (4, [])
    summary = profmagic.load(write(tmp_path / "killed", collected(False) | healthy)).summary()
    assert (summary["kernel_count"], ids(summary, "warning")) == (4, ["collection-cut-short"])


@pytest.mark.parametrize(
    ("files", "evidence"),
    [
        (exported(op_statistic="OP Type,Count\nRelu,12\n"), "counts 12 kernels"),
        (exported(op_summary="") | HOST_TIMELINE, "lists no kernel"),
        (exported(api_statistic=API) | {"device_0/sample.json": {"task_time": "off"}}, "timing"),
    ],
)
def test_kernels_that_are_only_missing_are_unknown(files, evidence, tmp_path):
    summary = profmagic.load(write(tmp_path, collected() | files)).summary()
    assert (summary["kernel_count"], causes(summary)) == (None, [])
    assert evidence in finding(summary, "no-device-activity")


def test_the_command_line(tmp_path):
    folder = write(tmp_path, LOADED_AND_UNLOADED)
    doctor, summary = cli("doctor", folder), cli("summary", folder / "device_0")
    assert (doctor.returncode, doctor.stdout.count("FAIL"), summary.returncode) == (1, 1, 0)
    for output in (doctor.stdout, summary.stdout):
        assert "no-kernel-ran" in output
        assert "aclmdlExecute" in output
