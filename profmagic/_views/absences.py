"""Why a view is empty, in words that are true of the recording's own format."""

from __future__ import annotations

from profmagic._analysis.report import Report

_TO_RECORD_MEMORY = {
    "kineto": "Give torch.profiler profile_memory=True.",
    "paddle": "Give paddle.profiler.Profiler profile_memory=True.",
    "ascend": "Give torch_npu.profiler profile_memory=True, and open its whole folder.",
    "xla": "XLA's profiler follows memory only on GPUs and TPUs, and only in its .xplane.pb file.",
}


def no_memory(report: Report) -> str:
    run = report.trace.run
    if run and not run.options.get("memory"):
        return "Memory was not recorded, because of --no-memory."
    if said := _finding(report, "no-memory"):
        return said
    if run and report.trace.source != "xla":
        return "No tensor was allocated or freed in the recorded steps."
    return (
        f"This trace has no memory in it. {_TO_RECORD_MEMORY.get(report.trace.source, '')}".strip()
    )


def no_operators(report: Report) -> str:
    if len(report.digest.kernels["name"]):
        return (
            "This recording has no operators on the host. Its work is listed under Kernel shapes."
        )
    return _finding(report, "no-operators", "recording-failed", "other-profiler") or (
        "No operator ran while this was recorded."
    )


def _finding(report: Report, *ids: str) -> str | None:
    found = (each for each in report.findings if each.id in ids)
    return next((f"{each.title}. {each.evidence} {each.fix}" for each in found), None)
