"""Findings that only Ascend recordings have."""

from profmagic._analysis.findings.catalogue.template import Entries, Entry

SAID = '[It said: "{log}"|It gave no reason.]'
RAW_DATA = "[ The raw data is kept in {raw_data}.]"
_AS_WRITTEN = "Open the file as the profiler wrote it, or import the start column as text."
_NOT_PARSED = Entry(
    "error",
    "The NPU was recorded, but torch_npu could not parse the data",
    "[{obstacle:is(daemon)}Its parser does not run in a daemon process."
    "|{obstacle:is(no-msprof)}CANN's msprof, which it needs, is not on this process's PATH."
    "|{obstacle:is(interrupt)}The parse was interrupted.|" + SAID + "] The output lacks "
    "[{lacks_timeline:if}a whole trace_view.json[{tables:if}, ]][{tables:join(, )}]." + RAW_DATA,
    "[{obstacle:is(daemon)}Record in the main process."
    "|{obstacle:is(no-msprof)}Source CANN's set_env.sh before starting Jupyter, and record again."
    "|{obstacle:is(interrupt)}It can take minutes."
    "|The details are in the recording, under {logs:join( and )}.] To parse this recording, unzip "
    "it, run `chmod -R go-w {folder}` and, with CANN's set_env.sh sourced, `from "
    "torch_npu.profiler.profiler import analyse; analyse({folder:python}, max_process_number=1)`. "
    "Then open that folder with %profile_open.",
)
_NO_KERNEL_RAN = Entry(
    "error",
    "No kernel ran on the NPU while it was being recorded",
    "[{finished:if}The collection finished and was exported. ]"
    "[The device's only tasks are {tasks:join(, )}."
    "|The export has no device task, so there is nothing to put in op_summary.]"
    '[ The log says "{log}".] '
    "[The host did try to launch work ({launch}), but none of it was timed."
    "|The program loaded a model ({load}) and never called aclmdlExecute: it ran no inference."
    "|{calls:if}None of the host's {calls:count(call)} launches work."
    "|Most likely the program ran no inference or operator on the NPU.]"
    "[{from_msprof:if}{has_logs:if} Database warnings in the log are not the cause: healthy runs "
    "have them.]",
    "[{launch:if}Look for a failed launch in ~/ascend/log, wait for the device before the program "
    "ends|{load:if}Run at least one inference (aclmdlExecute) between loading and unloading the "
    "model|Run the model on the NPU while the profiler is on], and record again"
    "[{from_msprof:if} with `msprof --output=DIR --application=PROGRAM`"
    "[. `msprof --query=on --output={folder:shell}` lists the models and iterations that it "
    "holds]].",
)

ENTRIES: Entries = {
    ("not-exported", "msprof"): Entry(
        "error",
        "The recording has not been exported",
        "There is no op_summary because nothing has been exported to mindstudio_profiler_output or "
        "summary. Only CANN can decode the raw data."
        "[ {unfinished} has no end_info either, so the data may end early.]",
        "On a machine with CANN, run `msprof --export=on --output={folder:shell}`, then open it "
        "again.",
    ),
    ("not-exported", "torch-npu"): Entry(
        "error",
        "The recording has not been exported",
        "[{parser_ran:if}torch_npu's parser ran but wrote no device data, as when msprof is not on "
        "PATH.|torch_npu has not turned the raw data into ASCEND_PROFILER_OUTPUT.]"
        '[ Its log says: "{log:.300}"]'
        "[{lacks_raw_data:if} The raw data (FRAMEWORK and PROF_*) is not in this copy of the "
        "folder.]",
        "On a machine with CANN, source its set_env.sh and run `from torch_npu.profiler.profiler "
        "import analyse; analyse({folder:python})`, then open it again.",
    ),
    ("not-exported", "not-parsed"): _NOT_PARSED,
    ("not-exported", "partly-parsed"): _NOT_PARSED._replace(
        severity="warning", title="The NPU was recorded, but torch_npu could not parse all the data"
    ),
    ("no-kernel-ran", "no-operators"): _NO_KERNEL_RAN,
    # With operators there is still a profile of the host to read.
    ("no-kernel-ran", "with-operators"): _NO_KERNEL_RAN._replace(severity="warning"),
    ("part-of-recording", ""): Entry(
        "info",
        "This file is only part of a recording",
        "The timeline, the kernels' shapes and the memory are in separate files.",
        "Open {folder} to see them together.",
    ),
    ("file-skipped", ""): Entry(
        "info", "The host's calls could not be read", "{error}", "Export the recording again."
    ),
    ("kernels-missing", ""): Entry(
        "warning",
        "The kernel table holds only part of the run",
        "It lists {listed:count(kernel)} besides collectives, but op_statistic counts {counted:,}. "
        "The figures cover those that are listed.",
        "Use the table as the profiler wrote it, or export the recording again.",
    ),
    ("files-disagree", ""): Entry(
        "warning",
        "The timeline and the kernel table list different kernels",
        "The figures are the table's. Left out are {kernels:,} of the timeline's kernels that it "
        "does not list. The files may be from different runs, or one was edited.",
        "Export the recording again, or open each file by its own path.",
    ),
    ("cells-missing", ""): Entry(
        "info",
        "Part of the kernel table has slipped out of its columns",
        "{file} lacks a cell in {rows:count(row)}, first on line {line}. Such a row is counted "
        "with whatever stands under the duration, and without shapes.",
        "Open the file as the profiler wrote it.",
    ),
    ("times-rounded", "lost"): Entry(
        "warning",
        "The kernel table has lost its start times",
        "[A spreadsheet has rounded the start times in {file} to such as {example}."
        "|{file} has no column of start times.] Counts, durations and shapes are unaffected. "
        "Kernels that no timeline file places are laid end to end with their wait times, which "
        "hides any overlap: the timeline, the total duration and the busy time are then estimates.",
        _AS_WRITTEN,
    ),
    ("times-rounded", "coarse"): Entry(
        "warning",
        "The kernel table's start times are rounded to 10 µs",
        "A spreadsheet keeps 15 digits. Counts, durations and shapes are unaffected, but short "
        "kernels that no timeline file places seem to overlap, so busy and compute times come out "
        "too low.",
        _AS_WRITTEN,
    ),
}
