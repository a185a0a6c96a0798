"""Findings about the whole cell."""

from profmagic._analysis.findings.catalogue.template import Entries, Entry

_WHERE = (
    "[ It is spent {statement:place}, and most of it on {place:line}.| It is spent {place:place}.]"
)
_WHAT = (
    "{purpose:is(evaluation)}Evaluation|{purpose:is(saving)}Saving|{purpose:is(logging)}Logging"
    "|{purpose:is(rollouts)}Collecting rollouts|{purpose:is(cleaning)}Freeing memory"
)
_BY_PURPOSE = (
    "{purpose:is(evaluation)}Evaluate less often[{trainer:is(transformers)} (raise eval_steps)"
    "|{trainer:is(lightning)} (check_val_every_n_epoch, val_check_interval)"
    "|{trainer:is(keras)} (validation_freq)], on fewer samples"
    "[{trainer:is(lightning)} (limit_val_batches)|{trainer:is(keras)} (validation_steps)], or in "
    "larger batches[{trainer:is(transformers)} (per_device_eval_batch_size)]."
    "|{purpose:is(saving)}Save less often[{trainer:is(transformers)} (raise save_steps)"
    "|{trainer:is(lightning)} (ModelCheckpoint's every_n_train_steps or every_n_epochs)"
    "|{trainer:is(keras)} (ModelCheckpoint's save_freq)], save only the weights"
    "[{trainer:is(transformers)} (save_only_model=True)|{trainer:if} (save_weights_only=True)], "
    "or write to a local disk."
    "|{purpose:is(logging)}Log less often[{trainer:is(transformers)} (raise logging_steps)"
    "|{trainer:is(lightning)} (raise log_every_n_steps)], or collect the values and write or plot "
    "them at the end."
    "|{purpose:is(rollouts)}Step several environments at once, so that the policy sees a batch, "
    "or make the environment's step cheaper."
    "|{purpose:is(cleaning)}Take that call out of the loop. Memory is reused without it."
)
_CHEAPER = "make each sample cheaper: preprocess once, or slice whole batches from tensors."
_SLOWING_DOWN = Entry(
    "by cost",
    "The steps get slower as the cell goes on",
    "A step takes {first_us:duration} around step {first_step:,}, and {last_us:duration} "
    "around step {last_step:,}. That adds {cost:cost}[, mostly {place:place}].",
    "Look for something that grows with each step and is gone through again: a list that is "
    "summed, searched or concatenated, a longer sequence, or a graph that is not detached.",
)

ENTRIES: Entries = {
    ("stalls", ""): Entry(
        "by cost",
        f"[[{_WHAT}]{{purpose:if}} holds up some steps|Some steps take far longer than the others]",
        "Stalls[ in {steps:steps}] add {cost:cost}[, where a usual step takes {usual_us:duration}]."
        + _WHERE,
        f"[{_BY_PURPOSE}|Do that work less often, or after the loop.]"
        "[ To see its operators, use --steps {record}.]",
    ),
    ("stalls", "every-step"): Entry(
        "by cost",
        f"[{_WHAT}|Other work] holds up the steps",
        "It runs {times:,} times in {steps:,} steps, and takes {cost:cost}." + _WHERE,
        f"[{_BY_PURPOSE}|Do that work less often, or after the loop.]",
    ),
    ("time-outside-steps", ""): Entry(
        "by cost",
        f"[{{when:is(before)}}Set-up|{_WHAT}|Work {{when}} the steps] takes much of the time",
        "[It comes up {times:,} times outside the steps"
        "|{when:is(between)}It comes up once between two steps|It runs {when} the steps], "
        "and takes {cost:cost}." + _WHERE,
        "[{when:is(before)}Move it out of the cell, so that it runs once, or cache its result."
        f"|{_BY_PURPOSE}|{{when:is(after)}}Make it cheaper, or move it out of the cell."
        "|Do that work less often, or in larger batches. Quicker steps would not shorten it.]"
        " To see its operators, use --step-on cell.",
    ),
    ("slowing-down", "by-degrees"): _SLOWING_DOWN,
    ("slowing-down", "at-once"): _SLOWING_DOWN._replace(
        fix="Look at what that line does in the later steps and not in the first ones."
    ),
    ("python-bound", ""): Entry(
        "by cost",
        "[{has_operators:if}A Python loop runs tiny operations one by one"
        "|{is_loop:if}A Python loop takes much of the time"
        "|{has_framework:if}Python code outside the framework takes much of the time"
        "|Python code takes much of the time]",
        "It keeps the CPU busy for {cost:cost}."
        "[ The hottest line is {place:line}[; it ran {runs:count(time)}].]",
        "[{is_loop:if}Replace the loop by operations on whole [{has_framework:if}tensors|arrays], "
        "or by a set or dictionary if it searches."
        "|{has_framework:if}That line runs no operator. Use tensor operations for it, or prepare "
        "its result in a DataLoader's workers.|Do that work on whole arrays, or less often.] "
        "If the result is the same each time, compute it once.",
    ),
    ("recompiling", ""): Entry(
        "by cost",
        "Code is compiled again and again",
        "[{name}|A function] was compiled[{is_at_least:if} at least] {times:count(time)}"
        "[ {place:place}][{others:if}, and {others:count(other function)} repeatedly too]. "
        "The repeats take {cost:cost}.[ The compiler's reason: {reason}.]",
        "[{framework:is(torch)}[{changes:is(shape)}Pad inputs to a few fixed sizes, or pass "
        "dynamic=True.|{changes:is(number)}The compiled code holds for one value of that number. "
        "Keep it in a tensor or a buffer, or use it outside the compiled code."
        "|Pad inputs to a few fixed sizes or pass dynamic=True, pass changing numbers as tensors, "
        "and call torch.compile once, outside the loop.] TORCH_LOGS=recompiles gives every reason."
        "|{framework:is(jax)}Pad inputs to a few fixed sizes, keep changing values out of "
        "static_argnums, and call jax.jit once, outside the loop. "
        "jax.config.update('jax_explain_cache_misses', True) gives every reason."
        "|Pad inputs to a few fixed sizes, and pass changing numbers as tensors.]",
    ),
    ("input-bound", "cell"): Entry(
        "by cost",
        "The [{is_mostly_outside:if}cell|step] waits for its data",
        "Fetching batches takes {cost:cost}[ {place:place}]."
        "[ Of that, {outside_us:duration} is outside the steps, as in an evaluation.]"
        "[ It takes {wait_us:duration} of a mean step of {step_us:duration}.]",
        "[{is_quick:if}Each batch is quick, so [{workers:if}more ]workers would gain little. Use "
        "larger batches, or keep the data in tensors and slice whole batches from them."
        "|{is_one_line:if}That line is most of it: make it cheaper, or do its work once, before "
        "training. Or give the DataLoader num_workers=2 or more and persistent_workers=True."
        "|{workers:is(0)}Batches are made in the main process. Give the DataLoader num_workers=2 "
        f"or more and persistent_workers=True, or {_CHEAPER}"
        "|{more_workers:if}The DataLoader's {workers:count(worker)} cannot keep up. Raise "
        f"num_workers, up to {{cores}}, or {_CHEAPER}"
        f"|The DataLoader's {{workers:count(worker)}} cannot keep up, so {_CHEAPER}"
        "|Prepare batches ahead of time, or on another thread or process while the model works.]",
    ),
    ("input-bound", "restarts"): Entry(
        "by cost",
        "The DataLoader starts its workers anew in each epoch",
        "Each of {passes:,} epochs waits {start_us:duration} for its first batch. In all, waiting "
        "for data takes {cost:cost}[ {place:place}].",
        "Make the DataLoader once, with persistent_workers=True. If samples are cheap, try "
        "num_workers=0.",
    ),
    ("memory-growth", "cell"): Entry(
        "warning",
        "Memory grows with every step",
        "Each step leaves about {rise:size} more [on {device}|in the process]: from {first:size} "
        "at step {first_step:,} to {last:size} at step {last_step:,}."
        "[ At that rate it is full in {steps_left:,.0f} steps.]"
        "[ What stays is made by {slice_name}[ {maker:place}].]"
        "[ It is most likely kept {keeper:place}.]",
        "Keep only what you need of each step, such as a number, or only the last few steps'."
        "[{in_torch:if} A tensor that is not .detach()ed keeps its whole graph.]",
    ),
    ("memory-growth", "optimizer"): Entry(
        "info",
        "The optimizer's state grows in the recorded steps",
        "Each step adds about {rise:size} to it[ {place:place}].",
        "Nothing, if it keeps a history: L-BFGS grows until it has history_size updates.",
    ),
    ("no-steps", ""): Entry(
        "info",
        "No step was found, so the cell was recorded whole",
        "The loop {place:place} runs {turns:count(time)}, and takes {loop_us:duration} of the "
        "cell's {cell_us:duration}. A loop inside a function makes steps only if it calls a model "
        "or an optimizer of torch or Paddle.",
        "To time each step and record only a few, call profmagic.step() at the end of its body.",
    ),
    ("memory-growth", "ended"): Entry(
        "info",
        "Memory grows in the recorded steps, but not to the end",
        "Each recorded step leaves about {rise:size} more[ {place:place}]. The later steps do not.",
        "Nothing, if that is a buffer that fills up.",
    ),
    ("slow-first-step", ""): Entry(
        "info",
        "Step 0 took longer than all the others together, and is not shown",
        "It took {first_us:duration} of {whole_us:duration}[, mostly {place:place}]. "
        "[Compiling took {compiling_us:duration} of that.|A first step pays for compiling and "
        "starting up, and in generation for the whole prompt.]",
        "To see it, use --steps 0:1.",
    ),
    ("steps-not-typical", ""): Entry(
        "info",
        "The recorded steps are not typical of the cell",
        "Without the wait for data, a step takes {recorded_us:duration} in {recorded:steps}, and "
        "{typical_us:duration} where the cell spends most of its time. The operators and kernels "
        "shown are those of the recorded steps.",
        "To record typical steps, use --steps {record}.",
    ),
    ("lines-incomplete", "estimated"): Entry(
        "info",
        "The lines of a very fast loop were timed only part of the time",
        "That keeps it near its own speed. Its total is exact, but {estimated_us:duration} of it "
        "is shared among its lines by estimate, and their calls are not counted."
        "[ The slowest is {place:line}.]",
        "Nothing, unless you need each line exactly: line_profiler times all, at a higher cost.",
    ),
    ("lines-incomplete", "functions"): Entry(
        "info",
        "Lines inside functions were not timed",
        "Another tool, such as a debugger or coverage, was tracing Python. A function's time is on "
        "the line of the cell that called it.",
        "Turn that tool off, or use Python 3.12 or later, where both can run at once.",
    ),
}
