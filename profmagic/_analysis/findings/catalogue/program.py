"""Findings about the program. Advice in PyTorch's words is only for programs that use it."""

from profmagic._analysis.findings.catalogue.template import Entries, Entry

_VARYING = Entry(
    "by saving",
    "Shapes change from step to step",
    "That holds for {share:.0%} of operator time. {slice_name}[ {place:place}] gets "
    "{examples:join(; then )}.",
    "Pad to a few fixed sizes, or group samples of like size."
    "[{in_torch:if} With torch.compile, pass dynamic=True; turn off cudnn.benchmark.]",
)
_GROWTH = (
    "Each step leaves about {rise:size} more on {device}: from {first:size} after step "
    "{first_step} to {last:size} after step {last_step}."
    "[ At that rate it is full in {steps_left:,.0f} steps.]"
)
_EXPOSED = (
    "Exchanges between ranks[ {place:place}] run with no compute beside them for {exposed:share}."
    "[{broadcasts:if} Most of that is broadcasts: DistributedDataParallel sends its buffers before "
    "each forward pass, unless it is given broadcast_buffers=False.]"
)
_REFUSED = Entry(
    "warning",
    "An allocation failed",
    "A request for [{asked:if}{asked:size}|memory][ by {operator}[ ({shapes})]][ in {module}] "
    "failed[ {place:place}]."
    "[ Tensors held {held:size} on {device}[, including {parts:sizes}]."
    "| Until then, the recorded peak on {device} was {peak:size}.]",
    "[{largest:is(activations)}Activations hold the most: use a smaller batch with gradient "
    "accumulation, or activation checkpointing. For inference, turn gradients off."
    "|{largest:is(optimizer state)}The optimizer's state holds the most: use an optimizer with "
    "less, or train fewer parameters."
    "|{largest:is(parameters)}The parameters hold the most: use 16-bit or quantised weights."
    "|{largest:is(gradients)}Gradients hold the most: freeze some parameters."
    "|Use a smaller batch or smaller inputs, and delete the tensors that you no longer need.]",
)

ENTRIES: Entries = {
    ("input-bound", ""): Entry(
        "by saving",
        "The step waits for its data",
        "[{on_device:if}The device sits idle for {waited:share} while a batch is fetched"
        "|Fetching batches takes {waited:share}][ {place:place}]."
        "[{awaited:if} Without the profiler, some of that may overlap with the step before.]",
        "[{in_main_process:if}Batches are made in the main process. Give the DataLoader "
        "num_workers=2 or more and persistent_workers=True, or make each sample cheaper: "
        "preprocess once, or slice whole batches from tensors."
        "|{in_workers:if}The DataLoader's workers cannot keep up. Raise num_workers up to the "
        "number of cores, set persistent_workers=True, or make each sample cheaper."
        "|Prepare batches ahead of time, or on another thread or process while the model works.]",
    ),
    ("host-sync", "device"): Entry(
        "by saving",
        "The host waits for the device, which then waits for the host",
        "The host stops {stops:count(time)}{saving:per_step} until the device has caught up, for "
        "{blocked:share}, mostly in {slice_name}[ {place:place}]. Each stop empties the device's "
        "queue.",
        "Keep values on the device, and read them back only every so many steps."
        "[{in_torch:if} .item(), .cpu(), print(tensor), `if tensor:`, boolean masks and "
        "synchronize() all wait; so does .to(device) without non_blocking=True.]",
    ),
    ("host-sync", "scalar-reads"): Entry(
        "by saving",
        "Values are read out of tensors one at a time",
        ".item() is called {reads:count(time)}{saving:per_step}[ {place:place}], and that code "
        "takes {spent:share}.",
        "Work on the whole tensor, as in (a == b).sum(), and call .item() or .tolist() once.",
    ),
    ("launch-bound", ""): Entry(
        "by saving",
        "The device finishes its kernels faster than the host launches them",
        "The host launches {launches:count(kernel)}{saving:per_step}, half of them shorter than "
        "{usual_us:duration}, and between them the device idles for {idle:share}."
        "[{has_stacks:if} Recording Python stacks slows the host, and so overstates this.]",
        "Use a larger batch, or fewer and larger operations."
        "[{in_torch:if}[{is_compiled:if} The model is compiled already; "
        'mode="reduce-overhead" would launch its kernels as one graph.'
        '| model = torch.compile(model, mode="reduce-overhead") fuses them.]]',
    ),
    ("cold-start", ""): Entry(
        "warning",
        "Much of this recording is a cold start",
        "First calls take {cold_us:duration} of the {whole_us:duration} recorded ({share:.0%}), "
        "chiefly in {slice_name}[ {place:place}]. They set up the device, load kernels, reserve "
        "memory and choose algorithms, and later calls will not.",
        "Warm up first: [{is_ours:if}run the cell again, or record later steps with --steps."
        "|run the code once or twice before the profiler starts.]",
    ),
    ("host-operator", ""): Entry(
        "by saving",
        "An operator runs on the CPU while the device has nothing to do",
        "The device idles for {idle:share} while the host is in {slice_name}[ {place:place}].",
        '[{in_torch:if}Make its tensors on the device, with device="{device}", or move them there '
        "first.|Do that work on the device.] If it prepares data, do it ahead of time.",
    ),
    ("per-tensor-optimizer", ""): Entry(
        "by saving",
        "The optimizer updates one tensor at a time",
        "Each update[ {place:place}] launches {kernels:count(kernel)}. That takes the host "
        "{host_us:duration}, for {device_us:duration} of work on the device.",
        "Make the optimizer with fused=True, as in torch.optim.AdamW(model.parameters(), "
        "fused=True), or with foreach=True if it has no fused form.",
    ),
    ("fusable-chains", ""): Entry(
        "by saving",
        "Chains of small kernels each read and write the same tensors",
        "{kernels:count(kernel)}{saving:per_step} that do elementwise work, reductions or copies "
        "run in {chains:count(chain)}, and take {spent:share}[, most of it in {module}]"
        "[ {place:place}]. Fused, each chain would be one kernel.",
        "model = torch.compile(model) fuses them. So do F.rms_norm, F.layer_norm and "
        "F.scaled_dot_product_attention, in place of code that spells those out.",
    ),
    ("layout-conversions", ""): Entry(
        "by saving",
        "Convolutions convert their tensors to another layout and back",
        "{kernels:count(kernel)}{saving:per_step} only rearrange data for a convolution"
        "[ {place:place}], and take {spent:share}.",
        "model = model.to(memory_format=torch.channels_last), and the same for its input.",
    ),
    ("graph-copies", ""): Entry(
        "by saving",
        "Tensors are copied into and out of CUDA graphs",
        "A graph works at fixed addresses. Beside the replays, {copies:count(transfer)}"
        "{saving:per_step} within the device[ {place:place}] take {spent:share}.",
        "Capture more of the step in one graph (torch.compile(fullgraph=True) shows where it "
        "breaks), or write inputs straight into the tensors that the graph was captured with.",
    ),
    ("pageable-copy", ""): Entry(
        "by saving",
        "Data reaches the device from memory that is not pinned",
        "{copies:count(transfer)}{saving:per_step}[ of {moved:size} in all][ {place:place}] cannot "
        "overlap with compute, and hold up the device for {exposed:share}.",
        "[{in_torch:if}[{has_loader:if}Give the DataLoader pin_memory=True|Call .pin_memory() once "
        "on the tensor], and copy with .to(device, non_blocking=True). Data that fits can stay on "
        "the device."
        "|Copy from pinned memory, or keep data that fits on the device.]",
    ),
    ("exposed-communication", ""): Entry(
        "by saving",
        "Communication is not hidden behind compute",
        _EXPOSED + " That includes any wait for slower ranks.",
        "First rule out a slow rank with profmagic.ranks(folder). Then do more work per exchange "
        "(a larger batch[{trains:if}, or gradient accumulation[{in_torch:if} under no_sync()]]), "
        "[{in_32_bits:if}send 16-bit values, ]or start collectives earlier and wait for them "
        "later.",
    ),
    ("exposed-communication", "late-rank"): Entry(
        "by saving",
        "The exchanges between ranks mostly wait for [rank {rank}|a late rank]",
        _EXPOSED + " For {waiting:.0%} of their time they [wait for rank {rank}|do not move data, "
        "to judge by their sizes and by the quickest of them].",
        "A faster network would not help. [Open rank {rank}'s recording|Find the late rank with "
        "profmagic.ranks(folder)], and look for larger batches, slower data loading or extra work "
        "such as logging.",
    ),
    ("straggler", ""): Entry(
        "by saving",
        "The other ranks wait for rank {rank}",
        "Rank {rank} spends {own_us:duration} a step exchanging data, the others typically "
        "{others_us:duration}, of a {step_us:duration} step ({steps:count(step)} compared). The "
        "last to arrive waits least.[ It spends {extra_us:duration} a step more than the others "
        "{place:place}.][ Without that delay, rank {next_rank} would set the pace.]",
        "Share that work among the ranks, or do it less often. Usual causes are larger batches, "
        "slower data loading and logging. load(path, rank={rank}) opens that rank.",
    ),
    ("straggler", "cell"): Entry(
        "warning",
        "The other ranks wait for rank {rank}",
        "From the second step on, it spends {extra_us:duration} more than they do {place:place}. "
        "The recorded steps alone do not tell this.[ Without that delay, rank {next_rank} would "
        "set the pace.] Fixing it would save about {cell_saving_us:duration} in all.",
        "Share that work among the ranks, or do it less often. Usual causes are evaluating, saving "
        "and logging on one rank. load(path, rank={rank}) opens that rank.",
    ),
    ("straggler", "briefly"): Entry(
        "info",
        "The other ranks wait for rank {rank} in the recorded steps, but little in the rest",
        "The delay is {place:place}. Fixing it would save about {cell_saving_us:duration} in all.",
        "To see the usual steps, record later ones with --steps.",
    ),
    ("fp32-matmul", ""): Entry(
        "by saving",
        "Matrix products and convolutions run in float32",
        "They take {spent:share} on the {device}, whose matrix units are fastest with 16 bits."
        "[ Its peak is {gain:.0f} times as high in {dtype}.]",
        '[{in_torch:if}Run the forward pass under torch.autocast("cuda", dtype=torch.{dtype})'
        "[{dtype:is(float16)}, with a GradScaler for training]."
        '[{has_tf32:if} torch.set_float32_matmul_precision("high") gains part of that.]'
        "|Use mixed precision, with {dtype}.]",
    ),
    ("bf16-matmul", ""): Entry(
        "by saving",
        "This GPU has no matrix units for bfloat16",
        "Matrix products and convolutions in bfloat16 take {spent:share}. The {device} runs them "
        "no faster than float32, and its peak is {gain:.0f} times as high in float16.",
        '[{in_torch:if}Use float16: torch.autocast("cuda", dtype=torch.float16), with a GradScaler '
        "for training.|Use float16, with loss scaling for training.] Its range is smaller, so "
        "watch for overflow.",
    ),
    ("graph-memory", ""): Entry(
        "info",
        "[{reserved:if}The peak is the memory that is reserved, since CUDA graphs hide what is "
        "allocated|The peak leaves out the memory of CUDA graphs]",
        "A replayed graph works in a pool of its own, where no allocation is seen. So the memory "
        "timeline of {device} is too low.[ The allocator has reserved {reserved:size} there, which "
        "includes those pools and whatever it has cached.]",
        "To see what the memory is for, record once without the graphs.",
    ),
    ("unaligned-shapes", ""): Entry(
        "by saving",
        "Matrix sizes do not suit the tensor cores",
        "16-bit products with a size that is no multiple of {alignment}, chiefly {size:,}, take "
        "{spent:share}[ {place:place}]. Such sizes get slower kernels.",
        "Pad {size:,} to {aligned:,}, or better {well_aligned:,}. It is usually a vocabulary, a "
        "number of classes or a sequence length.",
    ),
    ("varying-shapes", "costly"): _VARYING._replace(
        evidence=_VARYING.evidence
        + " Compiling and reserving memory for new shapes takes {set_up_us:duration} a step."
    ),
    ("varying-shapes", "free"): _VARYING._replace(
        severity="info",
        evidence=_VARYING.evidence + " No cost of that shows here, but the steps are not alike.",
        fix="Nothing, unless you compile the model or have it autotuned. Then: pad to a few fixed "
        "sizes, or group samples of like size.",
    ),
    ("memory-growth", "piles-up"): Entry(
        "warning",
        "Memory grows with every step",
        _GROWTH + "[ What stays is made by {slice_name}[ {maker:place}]."
        "| What stays is made {maker:place}.][ It is most likely kept {keeper:place}.]",
        "Look for a list or running total that holds each step's tensors.[{in_torch:if} Keep "
        "loss.item() or a .detach()ed summary instead, and evaluate under no_grad().]",
    ),
    ("memory-growth", "replaced"): Entry(
        "info",
        "Memory grows with every step",
        _GROWTH + " Old tensors are freed and larger ones take their place, as in a KV cache.",
        "Nothing, if that is meant and bounded. Else look for a tensor that is appended to.",
    ),
    ("out-of-memory", "fatal"): _REFUSED._replace(
        severity="error", title="The cell ran out of memory"
    ),
    ("out-of-memory", "at-the-end"): _REFUSED,
    # Libraries try large workspaces and batch sizes on purpose.
    ("out-of-memory", "survived"): _REFUSED._replace(
        severity="info", evidence=_REFUSED.evidence + " The program went on."
    ),
}
