"""Findings about the processes that a cell or a script starts."""

from profmagic._analysis.findings.catalogue.template import Entries, Entry

ENTRIES: Entries = {
    ("process-unrecorded", "lacks-profmagic"): Entry(
        "warning",
        "A child process was not recorded, because its Python lacks this profmagic",
        "`{command}` ran unchanged under {python}. Recording needs profmagic {version} there, and "
        "Python 3.10 or later.",
        "Install it with `{python:shell} -m pip install profmagic=={version}`, and run this again.",
    ),
    ("process-unrecorded", "failed"): Entry(
        "warning",
        "A child process could not be recorded",
        "`{command}` ran unchanged. Recording it failed with {fault}",
        "If that is no error of its own, run `python -m profmagic doctor` with the same Python.",
    ),
    ("process-unrecorded", "no-model"): Entry(
        "info",
        "A script was not recorded, because it seemed to run no model",
        "`{command}` imports {framework}, but its text shows no sign of a model, and it neither "
        "trained nor evaluated a torch model. It ran unchanged.",
        "Nothing, if it only prepares data. Else put `profmagic run` in place of `python`.",
    ),
    ("process-running", ""): Entry(
        "warning",
        "A child process was still running at the end",
        "`{command}` (process {pid}) went on, and so did its recording. It stores its recorded "
        "steps when they end, and the rest when it exits.",
        "Wait for it, then open the run again: %profile_open {path:shell}",
    ),
    ("process-unfinished", "died"): Entry(
        "warning",
        "A child process ended without storing its whole run",
        "`{command}` (process {pid}) was killed or crashed. Recorded steps that it had stored by "
        "then are kept.",
        "Look at its output. If there is no error, it may have run out of memory. A pool kills its "
        "workers at the end of a `with` block: call its close() and join() first.",
    ),
    ("short-run", "no-such-loop"): Entry(
        "warning",
        "--step-on loop was not used",
        "This process has no loop outside functions[ on line {line}], so its steps were found "
        "as usual.",
        "Name a loop at the top level of the script, or call profmagic.step() where a step ends.",
    ),
    ("unrecorded-work", "threads-go-on"): Entry(
        "warning",
        "Threads were still at work when the last line ended",
        "{threads:join(, )} went on. The figures leave that out, and only the main thread is "
        "recorded.",
        "To see their work, call their function on the main thread.",
    ),
    ("process-unfinished", "ranks"): Entry(
        "warning",
        "Some ranks are missing",
        "Nothing is stored for rank {missing:join(, )}[{more:if}, …]. Such a rank is still "
        "running, was killed early, or wrote to a folder on another machine.",
        "Open the run again once all ranks have ended. On several machines, give all of them the "
        "same shared folder with --dir.",
    ),
    ("process-unfinished", "rank-failed"): Entry(
        "warning",
        "[{is_rank:if}Rank|Process] {rank} failed",
        "[`{command}`|It] ended with {error}",
        "load(path, rank={rank}) opens what it recorded until then.",
    ),
    ("started-late", ""): Entry(
        "info",
        "Recording began when this process first used a model",
        "Its imports and other set-up until then are not in the figures.",
        "Nothing, unless it is slow to start. To time that too, train in a script's own process, "
        "and start that with `profmagic run`.",
    ),
    ("no-operators", "gpu-not-chosen"): Entry(
        "warning",
        "No operators were recorded in this process",
        "It chooses its GPUs or starts processes for them, which a running profiler would disturb. "
        "So the profiler waited for a model on a GPU or a backward pass, and saw neither.",
        "Call model.eval() once the model is on its GPU, or set CUDA_VISIBLE_DEVICES earlier: in "
        "a cell of its own, or before the command.",
    ),
}
