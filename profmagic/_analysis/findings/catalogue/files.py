"""Findings about files that are damaged, incomplete or passed over."""

from profmagic._analysis.findings.catalogue.template import Entries, Entry

FOR_THE_XPLANE = (
    "[{is_ours:if}Run `pip install protobuf` and record again: the full form needs it."
    "|Open the *.xplane.pb file that was written beside this one, or their folder.]"
)
_HOW_TO_FINISH = (
    "[{from_torch:if}Record again, and let the program reach the profiler's stop()."
    "|Record again with `msprof --output=DIR --application=PROGRAM`, and let the program call "
    "aclFinalize and exit by itself.]"
)

_UNKNOWN = (
    " So the device's time is unknown[ in {steps:steps}], and in the operators, lines and modules "
    "that this touches. The totals of kernel time and busy time leave that work out."
    "[{has_others:if} The split of a step and the findings rest on the other steps."
    "| A step may have taken longer than is shown.]"
)
_RECORD_AGAIN = (
    "Record again, with fewer steps and no other profiler running. If it recurs, restart the "
    "kernel, and try another version of the framework or the driver."
)

ENTRIES: Entries = {
    ("kernels-missing", "launches"): Entry(
        "warning",
        "Kernels are missing from the recording",
        "{lost:,} of {launches:,} launches have no kernel." + _UNKNOWN,
        f"[{{is_cut_off:if}}Copy the file again, since it is damaged.|{_RECORD_AGAIN}]",
    ),
    ("kernels-missing", "in-graphs"): Entry(
        "warning",
        "Most kernels of the replayed graphs are missing from the recording",
        "Around {lost:count(replay)} the device seems to stand still for longer than their "
        "kernels run, although work is waiting. Some drivers report only a part of a graph."
        + _UNKNOWN,
        "Record with a newer driver and CUDA, or once with the graphs turned off.",
    ),
    ("device-times-damaged", "impossible"): Entry(
        "warning",
        "Some of the device's times cannot be true",
        "{damaged:,} of {work:,} kernels and copies have no start, start before their launch, or "
        "end after something that had to wait for them. The profiler wrote them so, and copying "
        "the file again will not help." + _UNKNOWN,
        _RECORD_AGAIN,
    ),
    ("device-times-damaged", "against-the-ledger"): Entry(
        "warning",
        "The trace does not agree with the device's own clock",
        "The recorded steps took {ledger_us:duration} by that clock, and only {trace_us:duration} "
        "in the trace, which has lost work or mistimed it. Its device times are left unknown. The "
        "figures for the whole cell do not rest on them.",
        _RECORD_AGAIN,
    ),
    ("trace-repaired", ""): Entry(
        "info",
        "The trace was not valid JSON and was repaired",
        "The profiler wrote a quote, a control character, a stray byte or a word such as inf "
        "without escaping it. Times are unaffected.",
        "Nothing to do here. Other tools may refuse the original; Profile.export('trace.json') "
        "writes a valid copy.",
    ),
    ("trace-truncated", "file"): Entry(
        "warning",
        "[{ends_early:if}The trace is cut off|Part of the trace is damaged]",
        "[{ends_early:if}The file ends early. ][{lost:if}{lost:,} of its events could not be "
        "read. ]The figures cover the {left:,} events that are left.[{ends_early:if} "
        "[{format:is(kineto)}Device events come late in a file, so they are the first to be lost."
        "|{format:is(paddle)}Paddle writes outer ranges first, so every step can lack operators."
        "|Whole threads and devices can be missing.]]",
        "Copy or download the file again. If the profiler was killed while writing, record again.",
    ),
    ("trace-truncated", "run"): Entry(
        "warning", "Part of the run is missing", "{error}", "Copy the whole folder again."
    ),
    ("trace-truncated", "newer-is-empty"): Entry(
        "warning",
        "A newer trace here is empty, and was passed over",
        "{file} has no content: its export failed or has not finished.",
        "Check that this is the trace you meant, or record again.",
    ),
    ("trace-truncated", "newer-is-damaged"): Entry(
        "warning",
        "A newer run here cannot be opened, and was passed over",
        "{error}",
        "Check that this is the recording you meant.",
    ),
    ("trace-truncated", "xla-json"): Entry(
        "warning",
        "The trace may be incomplete",
        "It has {events:,} events. The JSON form keeps only the earliest million (in some "
        "versions, five million) and does not say when it has dropped the rest.",
        FOR_THE_XPLANE,
    ),
    ("trace-truncated", "npu"): Entry(
        "warning",
        "Part of the recording is cut off or damaged",
        "{errors:join( )}[{more:if} So it is with {more} more.] The figures cover what is left.",
        "Copy the files again. If the export was stopped while writing, export again.",
    ),
    ("collection-cut-short", "xla"): Entry(
        "warning",
        "The profiler reported a problem, so events may be missing",
        "It said: {log:.500}",
        "If it dropped events, record fewer steps.",
    ),
    ("collection-cut-short", "npu-some-kernels"): Entry(
        "warning",
        "The collection did not finish, so its last kernels may be missing",
        "{unfinished} has a start_info but no end_info. The figures cover what had been written.",
        _HOW_TO_FINISH,
    ),
    ("collection-cut-short", "npu-no-kernels"): Entry(
        "error",
        "The collection was cut short before the device's tasks were saved",
        "{unfinished} has a start_info but no end_info[{lacks_raw_data:if}, and the device left no "
        "raw data], so there is no op_summary. The process was killed, is still running, or never "
        "called aclFinalize.",
        _HOW_TO_FINISH,
    ),
    ("collection-cut-short", "npu-failed"): Entry(
        "error",
        "The collection failed before the device's tasks were saved",
        'The log says "{log}". The usual causes are a full disk and a folder that the process may '
        "not write to.",
        f"Check `df -h` and the folder's owner, and read ~/ascend/log. {_HOW_TO_FINISH}",
    ),
    ("ranks-not-compared", ""): Entry(
        "info",
        "The ranks were not compared, so a straggler would go unnoticed",
        "[{error}|Together their traces are over 2 GiB.]",
        "Compare them with profmagic.ranks(folder, executor).",
    ),
}
