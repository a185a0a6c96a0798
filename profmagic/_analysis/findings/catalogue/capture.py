"""Findings that only the process that recorded can know of. They are stored with the run."""

from profmagic._analysis.findings.catalogue.template import Entries, Entry

_NO_STEP = Entry(
    "info",
    "No step was found, so the cell was recorded whole",
    "The cell repeats nothing.",
    "Call profmagic.step() where a step ends, or choose another --step-on.",
)
_OTHER_PROFILERS = {
    "nested": "It ran inside another recording of profmagic's.",
    "in-cell": "The cell started a profiler of its own.",
    "left-running": "A {profiler} was started earlier and never stopped.",
    "torch-unseen": "A torch profiler is warming up, or running on another thread.",
    "msprof": "{variable} is set, which hands the NPU's profiling to msprof. Unless msprof is "
    "meant to record, unset it before the kernel starts.",
    "jax": "An earlier JAX trace is waiting for its jax.profiler.stop_trace().",
    "xla": "XLA's profiler is already recording, perhaps for a profiler server.",
    "torch-xla": "A torch_xla trace was started earlier, and stop_trace() has not ended it.",
}
_DOUBTS = {
    "later-line": "line {line} may have steps of its own",
    "no-optimizer-yet": "they computed gradients, and no optimizer had stepped yet",
    "training-follows": "the function that ran them seems to go on to train",
}

ENTRIES: Entries = {
    ("short-run", "too-few"): Entry(
        "warning",
        "[{reached:if}Only {recorded} of {wanted} steps were recorded"
        "|The steps to be recorded were not reached]",
        "The cell ran {ran:count(step)} ({meaning}), and the schedule records from step {first}. "
        "Shown: {shown:steps}.[{shows_step_0:if} Step 0 includes one-off start-up costs.]",
        "Run more steps, choose others with --steps A:B, or say what a step is with --step-on.",
    ),
    ("short-run", "passed-over"): Entry(
        "warning",
        "The cell's own steps were too few to record",
        "It ran {ran:count(step)} ({meaning}), and recording had stopped by then. A step shown "
        "here is {shown_meaning}.",
        "Run more steps, or use --step-on {signal}.",
    ),
    ("short-run", "no-repeats"): _NO_STEP,
    ("short-run", "signal-unseen"): _NO_STEP._replace(
        severity="warning", evidence="--step-on {step_on} saw no step."
    ),
    ("unrecorded-work", "elsewhere"): Entry(
        "info",
        "Work on other threads or in child processes was not recorded",
        "[Other threads ({threads:join(, )}[{more_threads:if}, …]) used {thread_us:duration} of "
        "CPU time. ][{process_us:if}Child processes used {process_us:duration} of CPU time. "
        "|{forks:is(1)}The cell forked 1 child process. "
        "|{forks:if}The cell forked {forks} child processes. ]"
        "[{threads:if}Only the cell's own thread is recorded.|These figures leave that out.]",
        "Nothing, if that is a DataLoader or a compiler that keeps up. To see the work, run it on "
        "the cell's thread once (num_workers=0).[{process_us:if} If a script trains and was not "
        "recorded, as after `python -I`, put `profmagic run` in place of `python`.]",
    ),
    ("unrecorded-work", "replicas"): Entry(
        "warning",
        "The forward pass of nn.DataParallel was not recorded",
        "It runs on a thread for each GPU, where operators, modules and lines cannot be recorded. "
        "Its kernels are counted, but have no operator or shapes.",
        "To see inside it, profile model.module on one GPU. For speed, use "
        "DistributedDataParallel.",
    ),
    ("memory-inflated", ""): Entry(
        "warning",
        "Recording shapes kept tensors alive",
        "Torch's profiler held {kept:size} of tensors that the program had let go, as it does with "
        "torch.func and sparse CSR tensors. The memory shown is too high by up to that much, and a "
        "leak cannot be told from it. It was freed when recording stopped.",
        "For true memory figures, or if memory ran out, record again with --no-shapes.",
    ),
    ("budget-reached", "memory"): Entry(
        "warning",
        "Recording stopped early to stay within its memory budget",
        "The budget is {budget_mb:,.4g} MB. The cell ran on; the figures cover "
        "[{has_steps:if}the whole steps|what ran] until then.",
        "Record fewer steps, mark smaller ones with profmagic.step(), use --no-memory and "
        "--no-shapes, or raise --budget.",
    ),
    ("budget-reached", "step-too-large"): Entry(
        "warning",
        "The cell's own steps are too large for the memory budget",
        "Recording {meaning} takes more than the budget of {budget_mb:,.4g} MB. A step shown here "
        "is {shown_meaning}, which is only a part of it.",
        "To see a whole step, raise --budget, or use --no-memory and --no-shapes.",
    ),
    ("no-shapes", "swapped"): Entry(
        "info",
        "Shapes were recorded only until the cell swapped tensors",
        "Torch cannot swap a tensor whose shape its profiler has recorded, as it does to convert "
        "some models. So recording went on without shapes.",
        "Convert or load the model in a cell of its own.",
    ),
    ("budget-reached", "device-buffer"): Entry(
        "warning",
        "The profiler's device buffer filled up",
        "It then drops device events, so late kernels are missing and device times are too low.",
        "Record fewer steps with --active.",
    ),
    ("steps-not-located", ""): Entry(
        "warning",
        "The recording is shown whole, because its steps could not be located",
        "The profiler's trace lacks the marks that profmagic put at the steps' edges. The figures "
        "cover all that it holds, warm-up included, and not the cell's lines or modules.",
        "Record again. If it recurs, run %profile_doctor to check the profiler.",
    ),
    **{
        ("other-profiler", cause): Entry(
            "warning",
            "Another profiler was running, so this one stood aside",
            f"{evidence} Two profilers cannot record at once.",
            "Use one at a time. Stop one that was left running with its stop(), or restart the "
            "kernel.",
        )
        for cause, evidence in _OTHER_PROFILERS.items()
    },
    ("no-operators", "tensorflow"): Entry(
        "info",
        "TensorFlow's operators are not recorded",
        "The cell's time, lines and memory are here, but %%profile does not drive TensorFlow's "
        "profiler. It does open what that writes.",
        'Run a few steps inside `with tf.profiler.experimental.Profile("logs"):`, and then '
        "`%profile_open logs`.",
    ),
    ("backend-chosen", ""): Entry(
        "info",
        "Recorded with the profiler of {framework}",
        "{others:join( and )} [{several:if}are|is] loaded too, and that work would not show here. "
        "The choice follows what the cell's names refer to.",
        "If it is wrong, use --backend {others:join( or --backend )}.",
    ),
    **{
        ("not-stopped", cause): Entry(
            "info",
            "--stop did not end the cell",
            f"The recorded steps might only have been preparation: {doubt}.",
            "Add --step-on {step_on} to stop there regardless.",
        )
        for cause, doubt in _DOUBTS.items()
    },
    ("no-stacks", "paddle"): Entry(
        "info",
        "--stack had no effect",
        "Paddle's profiler does not record Python's calls. Lines and layers are recorded "
        "regardless.",
        "Name the parts that matter with profmagic.label().",
    ),
    **{
        ("recording-failed", cause): Entry(
            "error" if cause == "whole" else "warning",
            f"{what} failed; the cell itself was not affected",
            "{fault}",
            "Run %profile_doctor to check the profiler and the disk. The run's run.json has the "
            "traceback under `faults`, and PROFMAGIC_DEBUG=1 raises it.",
        )
        for cause, what in (("whole", "Recording"), ("part", "Part of recording or saving"))
    },
    ("recording-failed", "not-saved"): Entry(
        "error",
        "The run could not be saved; the cell itself was not affected",
        "{fault}. What is shown here is not in the run's folder.",
        "Keep it with the result's export(), to a disk that has room. Then run %profile_doctor.",
    ),
    ("saved-elsewhere", ""): Entry(
        "warning",
        "The run was saved in another folder",
        "{intended} could not be written ({error}). It is in {path}.",
        "Copy that folder to where you want it; a run opens from anywhere.",
    ),
    ("not-durable", ""): Entry(
        "info",
        "Runs on this machine vanish with the Colab VM",
        "Google Drive is not mounted. The output in the notebook is kept, but the run's files are "
        "not.",
        "Mount Drive, and later runs go there: {command}",
    ),
}
