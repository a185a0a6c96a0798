"""Findings about what a recording lacks or hides. Each profiler needs its own advice."""

from profmagic._analysis.findings.catalogue.ascend import RAW_DATA, SAID
from profmagic._analysis.findings.catalogue.files import FOR_THE_XPLANE
from profmagic._analysis.findings.catalogue.template import Entries, Entry

_XLA_WAIT = "jax.block_until_ready() on the results (in torch_xla, torch_xla.sync(wait=True))"
_WAIT = f"[{{is_tf:if}}.numpy() on a result|{_XLA_WAIT}]"
_NO_PADDLE_OPERATORS = Entry(
    "warning",
    "No operators were recorded",
    "The trace has no Paddle operator. Either none ran in the recorded steps, as when the loop "
    "ends before them, or the profiler's targets lacked the CPU.",
    "Profile the cell that runs the model with %%profile. With paddle.profiler, include "
    "ProfilerTarget.CPU and choose steps that the loop reaches.",
)


def _npu_work_missing(evidence: str, fix: str) -> Entry:
    return Entry("warning", "The NPU's work is missing, so device times are unknown", evidence, fix)


ENTRIES: Entries = {
    ("no-operators", "none-ran"): Entry(
        "warning",
        "No operators were recorded",
        "No operator ran on the recorded thread. Plain Python, NumPy, other frameworks and "
        "other threads are not traced.",
        "Profile the cell that runs the model.",
    ),
    ("no-operators", "elsewhere"): Entry(
        "warning",
        "No operators were recorded",
        "No operator ran on the recorded thread, while other threads or processes were at work.",
        "If another thread runs the model, run it on this one. If a script does, put "
        "`profmagic run` in place of `python`.",
    ),
    ("no-operators", "plain"): Entry(
        "info",
        "No operators were recorded, so only the cell's lines are shown",
        "No operator ran on the recorded thread."
        "[ The longest line is {place:line}, with {took_us:duration}.]",
        "Nothing, if the cell is plain Python or NumPy. Else profile the cell that runs the model.",
    ),
    ("no-operators", "device-only"): Entry(
        "info",
        "Only the device was recorded",
        "The trace has device work but no host operators, so kernels have no shapes.",
        "Record with %%profile, or add ProfilerActivity.CPU to the profiler's activities.",
    ),
    ("no-operators", "snapshot"): Entry(
        "info",
        "This is a memory snapshot, so only memory is shown",
        "[{has_history:if}A snapshot holds the allocator's history, and no operators or kernels."
        "[{lacks_times:if} It has no times, so the axis counts one event a microsecond.]"
        "|It has no history, only the allocator's final state. "
        "torch.cuda.memory._record_memory_history() would keep one.]",
        "For times and shapes too, record with %%profile.",
    ),
    ("no-operators", "paddle"): _NO_PADDLE_OPERATORS,
    ("no-operators", "paddle-device-only"): _NO_PADDLE_OPERATORS._replace(
        severity="info", title="Only the device was recorded"
    ),
    ("no-operators", "xla"): Entry(
        "warning",
        "No operators were recorded",
        "No [{is_tf:if}TensorFlow|XLA] operation ran while recording. A call returns before its "
        "work is done, and stopping the profiler does not wait for it. Plain Python and NumPy are "
        "not traced.",
        f"Profile the cell that runs the model, and end it with {_WAIT}.",
    ),
    ("no-operators", "npu"): Entry(
        "info",
        "There are no PyTorch operators in this recording",
        "They are only in torch_npu's trace_view.json or database. msprof and the kernel tables "
        "know nothing of them.",
        "For a PyTorch program, record with %%profile, or with torch_npu.profiler and "
        "ProfilerActivity.CPU, and open the whole *_ascend_pt folder.",
    ),
    ("no-device-activity", "untraced"): Entry(
        "warning",
        "Work on {devices:join(, )} was not recorded",
        "The program used the device, but the trace holds none of its work, so device times are "
        "unknown. Likely causes: the file is cut off, the profiler was asked for the CPU only, the "
        "tracing library (CUPTI or its like) is missing or does not match the driver, another tool "
        "such as Nsight or DCGM holds it, or the container forbids it."
        "[{log:if} The profiler said: {log:.500}]",
        "Run %profile_doctor, which tries a tiny recording and shows the profiler's own log. Close "
        "other profilers and restart the kernel.",
    ),
    ("no-device-activity", "unsorted"): Entry(
        "info",
        "This device's events are shown but not counted",
        "Its trace mixes work, copies and waits without naming any as kernels. A kernel count or "
        "busy time of 0 does not mean that it was idle.",
        "Read the device's rows in the timeline, or use Profile.events().",
    ),
    ("no-device-activity", "mps"): Entry(
        "info",
        "Host times only: work on MPS is not recorded",
        "PyTorch cannot trace Apple's GPU. Operator times are those of queuing the work, and "
        "device times are unknown.",
        "For kernel times, use torch.mps.profiler with Xcode Instruments.",
    ),
    ("no-device-activity", "xla"): Entry(
        "warning",
        "Work on {devices:join(, )} was not recorded",
        "The program used the device, but the profile holds none of its work, so device times are "
        "unknown. Likely causes: recording stopped before the work ran, the file is cut off, or "
        "the tracing library (CUPTI, ROCm's or libtpu) is missing or held by another profiler.",
        f"Call {_WAIT} before recording stops. Close other profilers and restart the kernel.",
    ),
    ("no-device-activity", "cann-silent"): Entry(
        "error",
        "CANN recorded nothing, so device times are unknown",
        f"The NPU was asked for, but the profiler left no PROF_* folder. {SAID}{RAW_DATA}",
        "Read CANN's log in ~/ascend/log. Stop any other profiler on the device, source CANN's "
        "set_env.sh before starting Jupyter, and record again.",
    ),
    ("no-device-activity", "npu-explained"): Entry(
        "info",
        "Device times are unknown, not zero",
        "The files hold none of the NPU's kernels.",
        "Follow the first finding.",
    ),
    ("no-device-activity", "npu-elsewhere"): Entry(
        "info",
        "Device times are unknown, not zero",
        "This file does not list the NPU's tasks.",
        "Open the folder around it, which has them or shows why there are none.",
    ),
    ("no-device-activity", "npu-damaged"): _npu_work_missing(
        "What is left of the files lists no kernel.", "Copy or export them again."
    ),
    ("no-device-activity", "npu-unlisted"): _npu_work_missing(
        "op_statistic counts {ran:count(kernel)}, but no file here lists them.",
        "Copy the whole folder, with its kernel_details.csv or op_summary.",
    ),
    ("no-device-activity", "npu-timing-off"): _npu_work_missing(
        "sample.json shows that task timing was off.", "Record again with --task-time=l1."
    ),
    ("no-device-activity", "npu-no-raw-data"): _npu_work_missing(
        "The NPU was asked for, but the folder has neither its tasks nor raw data in PROF_*: CANN "
        "recorded nothing, or that part was not copied.",
        "Source CANN's set_env.sh before starting Python, stop any other profiler on the device, "
        "and record again. CANN's own log is in ~/ascend/log.",
    ),
    ("no-device-activity", "npu-not-asked-for"): _npu_work_missing(
        "The program used the NPU, but only the host's events are here.",
        "Record with ProfilerActivity.NPU among the activities, and with msprof on PATH.",
    ),
    ("no-shapes", "operators"): Entry(
        "info",
        "Shapes were not recorded",
        "No operator in the trace has its input shapes, so neither have the kernels.",
        "[{is_ours:if}Leave out --no-shapes.|Record with record_shapes=True, or %%profile.]",
    ),
    ("no-shapes", "paddle"): Entry(
        "info",
        "Paddle recorded no shapes",
        "No operator has its input shapes, so FLOPs are unknown too. Paddle records none on a CPU, "
        "even with record_shapes=True.",
        "paddle.summary(model, input_size) lists each layer's shapes."
        "[{on_device:if} On a GPU, try record_shapes=True.]",
    ),
    ("no-shapes", "xla"): Entry(
        "info",
        "Shapes were not recorded",
        "Shapes and FLOPs come from the compiled programs, which this file lacks.",
        "Record with enable_hlo_proto on, and without --no-shapes.",
    ),
    ("no-shapes", "tensorflow"): Entry(
        "info",
        "Shapes were not recorded",
        "No operator in this profile has its input shapes.",
        "Nothing, unless you need them. Only some versions of TensorFlow record them; "
        "model.summary() lists each layer's.",
    ),
    ("no-shapes", "xla-json"): Entry(
        "info",
        "Shapes were not recorded",
        "Shapes and FLOPs come from the compiled programs, which the JSON form leaves out.",
        FOR_THE_XPLANE,
    ),
    ("no-shapes", "npu-operators"): Entry(
        "info",
        "The operators' shapes were not recorded",
        "No operator has its input shapes.[{kernels_have_shapes:if} The kernels have their own.]",
        "Record with record_shapes=True, or with %%profile and without --no-shapes.",
    ),
    ("no-shapes", "npu-kernels"): Entry(
        "info",
        "[{recovered:if}Kernel shapes were recovered from the operators that launched them"
        "|The kernels have no shapes]",
        "[{has_table:if}The kernel table has no shapes, as at Level0, the profiler's default."
        "|A timeline has no kernel shapes. They are in kernel_details.csv or op_summary, from "
        "Level1 on.][{recovered:if} {recovered:,} of {kernels:count(kernel)} show their operator's "
        'inputs instead, marked "operator" under shapes_from.]',
        "Record with record_shapes=True and experimental_config=torch_npu.profiler."
        "_ExperimentalConfig(profiler_level=ProfilerLevel.Level1, aic_metrics=AiCMetrics."
        "PipeUtilization), as %%profile does. With msprof, use --task-time=l1.",
    ),
    ("no-memory", "on-the-device"): Entry(
        "info",
        "The recorded steps show no memory on the device",
        "Either they allocate nothing there, or the allocator does not report to the profiler."
        "[{in_torch:if} That is so with backend:cudaMallocAsync, and with a custom one.]",
        "history() has the readings after each step, where the allocator gives them."
        "[{in_torch:if} For more, start the kernel without PYTORCH_CUDA_ALLOC_CONF.]",
    ),
    ("no-memory", "xla-json"): Entry(
        "info",
        "This is the JSON form of the profile, which has less in it",
        "It leaves out memory[{is_tf:if}|, asynchronous operations, and all shapes but a TPU's].",
        FOR_THE_XPLANE,
    ),
    ("no-memory", "xla-cpu"): Entry(
        "info",
        "XLA records no memory on a CPU",
        "Its profiler follows the allocators of GPUs and TPUs only.",
        "jax.jit(f).lower(*args).compile().memory_analysis() gives a function's needs.",
    ),
    ("compile-in-window", ""): Entry(
        "warning",
        "Code was compiled while recording",
        "Compiling took {took_us:duration}[{steps:if} in {steps:steps}]. That time and the "
        "operators that the compiler ran are left out of the step figures and operator tables.",
        "Run the cell again, or record later steps with --steps. If it keeps compiling, "
        "TORCH_LOGS=recompiles says why.",
    ),
    ("compile-in-window", "xla"): Entry(
        "warning",
        "Code was compiled while recording",
        "[Compiling took {took_us:duration}[{steps:if} in {steps:steps}]|XLA compiled a function]. "
        "That time is left out of the step figures; tracing in Python is not.",
        "Run it once before recording, or record later steps. Each new shape compiles again"
        "[{is_tf:if}|: jax.config.update('jax_explain_cache_misses', True) says why (in torch_xla, "
        "PT_XLA_DEBUG_LEVEL=2)].",
    ),
    ("lines-incomplete", ""): Entry(
        "info",
        "Some of the cell's time is in no line",
        "A loop ran too many statements to note them all[ {loop:place}], so the lines lack "
        "{lost_us:duration}. Operators and steps are complete.",
        "Move that loop into a function, which then counts as one line. %%prun sees inside it.",
    ),
    ("work-outside-steps", ""): Entry(
        "warning",
        "Step times leave out most of the work",
        "{outside_us:duration} of work ran between or after the steps. A call returns before its "
        "work is done, so a step that does not wait times only the asking.",
        f"End each step with {_XLA_WAIT}, or record with %%profile.",
    ),
    ("steps-awaited", ""): Entry(
        "info",
        "Each recorded step waited for its work",
        "A call returns before its work is done, so profmagic waited at each step's end. That wait "
        "is in the step's time but in no line's or label's. Steps then cannot overlap: unrecorded, "
        "the host prepares the next one meanwhile, which can hide data loading.",
        f"For the speed with overlap, time the whole loop and end it with {_XLA_WAIT}.",
    ),
    ("copies-as-kernels", ""): Entry(
        "info",
        "Part of the kernel time is copying",
        "[{nearly_all:if}Nearly all|{share:.0%}] of the kernel time is in operations that copy, or "
        "wait for a copy, such as copy-done. XLA lists them among the kernels, and so do the "
        "tables here. In the split of a step they count as copies.",
        "Look for offloading to the host, resharding and changes of layout.",
    ),
    ("operators-timed-in-part", ""): Entry(
        "info",
        "Some operators ran for longer than their times say",
        "XLA times an operator only until it has passed its work to the thread pool. Up to "
        "{share:.0%} of the computing happened after that, in no operator's own time. Those "
        "operators' times are too short to rank them by or to give a true FLOP/s. Step times are "
        "unaffected.",
        'The row "XLA\'s thread pool" shows which operators went on, and for how long at most.',
    ),
    ("check-failed", ""): Entry(
        "info",
        "The check for {check} failed, so that finding may be missing",
        "This is a fault in profmagic, and the other findings are not affected. {fault}",
        "Set PROFMAGIC_DEBUG=1 and try again to get the traceback, and report it.",
    ),
}
